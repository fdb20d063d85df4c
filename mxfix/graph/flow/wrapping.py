"""Puts a `cond` or `while_loop` inside a `_CachedOp` whose results have shapes.

From 1.5 their own have none, so that few graphs can be bound around them.
"""

from __future__ import annotations

from typing import Any, Mapping

from mxfix.graph import subgraphs
from mxfix.graph.flow.terms import FOREACH, Body, Flow, Term, Value, rewrite, walk, write
from mxfix.graph.model import Shape, size


def has_open_shapes(flow: Term) -> bool:
    return isinstance(flow, Flow) and flow.op != FOREACH


def wrap(graph: Body, shapes: Mapping[Value, Shape], attrs: dict[str, Any]) -> None:
    """Wrap the outermost operators with open shapes, if `shapes` has those of their outputs."""
    read = {*graph.heads, *(value for term in walk(graph.heads) for value in term.inputs)}

    def wrapped(flow: Term) -> list[Value] | None:
        if not (isinstance(flow, Flow) and has_open_shapes(flow) and all(each in shapes for each in flow.outputs)):
            return None
        outputs = [output for output in flow.outputs if output in read] or flow.outputs
        wrapper = Term("_CachedOp", flow.name, flow.inputs)
        flow.inputs = [Value(Term("null", f"input{slot}")) for slot in range(len(flow.inputs))]
        heads = [_filled(each, shapes[each]) if each.output < flow.stacked else each for each in outputs]
        wrapper.attrs = {"subgraph": subgraphs.dumps(write(heads, attrs))}
        wrapper.attrs.update({key: value for key, value in flow.attrs.items() if key == "__ctx_group__"})
        results = {}
        for place, output in enumerate(outputs):
            model = Term("_zeros_without_dtype", f"{flow.name}_shape{output.output}", shape=shapes[output])
            results[output] = Value(wrapper, place).shaped_like(Value(model))
        return [results.get(output, Value(wrapper)) for output in flow.outputs]

    rewrite(graph, wrapped)


def _filled(stack: Value, shape: Shape) -> Value:
    """A `while_loop` sizes its stacked output itself, so it must not write into planned memory."""
    return stack.then("Reshape", shape=(-1,)).then("broadcast_to", shape=(size(shape),)).then("Reshape", shape=shape)
