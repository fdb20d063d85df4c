"""Puts a loop or branch inside a `_CachedOp`, for two faults that it has in an executor.

From 1.5 the results of `cond` and `while_loop` have no shapes, so that few graphs can be bound around them. And each
of the three records its steps at every forward pass, but differentiates the oldest record. A `_CachedOp` makes its
operators anew for each pass.
"""

from __future__ import annotations

from typing import Any, Collection, Mapping

from mxfix.graph import subgraphs
from mxfix.graph.flow.terms import FOREACH, Body, Flow, Term, Value, rewrite, walk, write
from mxfix.graph.model import Shape, size


def has_open_shapes(flow: Term) -> bool:
    return isinstance(flow, Flow) and flow.op != FOREACH


def wrap(graph: Body, shapes: Mapping[Value, Shape], attrs: dict[str, Any], anyway: Collection[str]) -> None:
    """Wrap the outermost operators: those with open shapes that `shapes` supplies, and those of the kinds `anyway`."""
    read = {*graph.heads, *(value for term in walk(graph.heads) for value in term.inputs)}

    def wrapped(flow: Term) -> list[Value] | None:
        if not isinstance(flow, Flow):
            return None
        is_given_shapes = has_open_shapes(flow) and all(each in shapes for each in flow.outputs)
        if not (is_given_shapes or flow.op in anyway):
            return None
        outputs = [output for output in flow.outputs if output in read] or flow.outputs
        wrapper = Term("_CachedOp", flow.name, flow.inputs)
        flow.inputs = [Value(Term("null", f"input{slot}")) for slot in range(len(flow.inputs))]
        heads = [
            _filled(each, shapes[each]) if is_given_shapes and each.output < flow.stacked else each for each in outputs
        ]
        wrapper.attrs = {"subgraph": subgraphs.dumps(write(heads, attrs))}
        wrapper.attrs.update({key: value for key, value in flow.attrs.items() if key == "__ctx_group__"})
        results = {output: Value(wrapper, place) for place, output in enumerate(outputs)}
        for output in outputs if is_given_shapes else ():
            model = Term("_zeros_without_dtype", f"{flow.name}_shape{output.output}", shape=shapes[output])
            results[output] = results[output].shaped_like(Value(model))
        return [results.get(output, Value(wrapper)) for output in flow.outputs]

    rewrite(graph, wrapped)


def _filled(stack: Value, shape: Shape) -> Value:
    """A `while_loop` sizes its stacked output itself, so it must not write into planned memory."""
    return stack.then("Reshape", shape=(-1,)).then("broadcast_to", shape=(size(shape),)).then("Reshape", shape=shape)
