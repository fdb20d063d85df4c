"""Puts a loop or branch inside a `_CachedOp`, which gives it what MXNet's own operators lack.

An executor tells a `_CachedOp` whether the pass is for training, but not a body, whose `Dropout` then never drops.
And from 1.5 the results of `cond` and `while_loop` have no shapes, so that few graphs can be bound around them.
"""

from __future__ import annotations

from typing import Any, Mapping

from mxfix.graph import subgraphs
from mxfix.graph.flow.terms import FOREACH, Body, Flow, Term, Value, rewrite, walk, walk_all, write
from mxfix.graph.model import Shape, size

_DIFFERS_IN_TRAINING = ("Dropout", "BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "Custom")


def has_open_shapes(flow: Term) -> bool:
    return isinstance(flow, Flow) and flow.op != FOREACH


def differs_in_training(flow: Flow) -> bool:
    return any(
        term.op in _DIFFERS_IN_TRAINING
        or term.attrs.get("act_type") == "rrelu"
        or (term.op == "RNN" and float(term.attrs.get("p", 0)) > 0)
        for body in flow.bodies
        for term in walk_all(body.heads)
    )


def wrap(graph: Body, shapes: Mapping[Value, Shape], attrs: dict[str, Any]) -> None:
    """Wrap the outermost operators that can train, and those with open shapes for whose outputs `shapes` has them."""
    read = {*graph.heads, *(value for term in walk(graph.heads) for value in term.inputs)}

    def wrapped(flow: Term) -> list[Value] | None:
        if not isinstance(flow, Flow):
            return None
        has_shapes = has_open_shapes(flow) and all(output in shapes for output in flow.outputs)
        if not (has_shapes or differs_in_training(flow)):
            return None
        outputs = [output for output in flow.outputs if output in read] or flow.outputs
        wrapper = Term("_CachedOp", flow.name, flow.inputs)
        flow.inputs = [Value(Term("null", f"input{slot}")) for slot in range(len(flow.inputs))]
        heads = [_filled(each, shapes[each]) if has_shapes and each.output < flow.stacked else each for each in outputs]
        wrapper.attrs = {"subgraph": subgraphs.dumps(write(heads, attrs))}
        wrapper.attrs.update({key: value for key, value in flow.attrs.items() if key == "__ctx_group__"})
        results = {output: Value(wrapper, place) for place, output in enumerate(outputs)}
        if has_shapes:
            for output, result in results.items():
                model = Term("_zeros_without_dtype", f"{flow.name}_shape{output.output}", shape=shapes[output])
                results[output] = result.shaped_like(Value(model))
        return [results.get(output, Value(wrapper)) for output in flow.outputs]

    rewrite(graph, wrapped)


def _filled(stack: Value, shape: Shape) -> Value:
    """A `while_loop` sizes its stacked output itself, so it must not write into planned memory.

    After no step at all it gives one value, which is spread over the whole shape.
    """
    return stack.then("Reshape", shape=(-1,)).then("broadcast_to", shape=(size(shape),)).then("Reshape", shape=shape)
