"""Puts a loop or branch inside a `_CachedOp`, for two faults that it has in an executor.

From 1.5 the results of `cond` and `while_loop` have no shapes, so that few graphs can be bound around them. And each
of the three records its steps at every forward pass, but differentiates the oldest record. A `_CachedOp` makes its
operators anew for each pass.
"""

from __future__ import annotations

from typing import Any, Collection, Mapping

from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.model import Shape, numbers, size
from mxfix.graph.operators import FOREACH
from mxfix.subgraphs.control_flow.terms import Body, Flow, rewrite, walk


def has_open_shapes(flow: Term) -> bool:
    return isinstance(flow, Flow) and flow.op != FOREACH


def wrap(graph: Body, shapes: Mapping[Value, Shape], attrs: Mapping[str, Any], anyway: Collection[str]) -> None:
    """Wrap the outermost operators: those with open shapes that `shapes` supplies, and those of the kinds `anyway`."""
    unsized = _behind_unsized_constants(graph)
    read = {*graph.heads, *(value for term in walk(graph.heads) for value in term.inputs)}

    def wrapped(flow: Term) -> list[Value] | None:
        if not isinstance(flow, Flow):
            return None
        if has_open_shapes(flow) and all(each in shapes for each in flow.outputs):
            flow.inputs = [
                _sized(each, shapes[each]) if each.term in unsized and each in shapes else each for each in flow.inputs
            ]
            return _with_shapes(flow, [each for each in flow.outputs if each in read] or flow.outputs, shapes, attrs)
        if flow.op not in anyway:
            return None
        wrapper = _wrapper(flow, flow.outputs, attrs, inner_name="")  # so a monitor sees the outputs' own names
        return [Value(wrapper, each.output) for each in flow.outputs]

    rewrite(graph, wrapped)


def _wrapper(flow: Flow, heads: list[Value], attrs: Mapping[str, Any], inner_name: str) -> Term:
    wrapper = Term("_CachedOp", flow.name, flow.inputs)
    flow.name, flow.inputs = inner_name, [Value(Term("null", f"input{slot}")) for slot in range(len(flow.inputs))]
    wrapper.attrs = {"subgraph": graph_from(heads, attrs).to_json()}
    wrapper.attrs.update({key: value for key, value in flow.attrs.items() if key == "__ctx_group__"})
    return wrapper


def _with_shapes(
    flow: Flow, outputs: list[Value], shapes: Mapping[Value, Shape], attrs: Mapping[str, Any]
) -> list[Value]:
    heads = [_filled(each, shapes[each]) if each.output < flow.stacked else each for each in outputs]
    wrapper = _wrapper(flow, heads, attrs, flow.name)
    results = {output: _sized(Value(wrapper, place), shapes[output]) for place, output in enumerate(outputs)}
    return [results.get(output, Value(wrapper)) for output in flow.outputs]


def _sized(value: Value, shape: Shape) -> Value:
    return value.shaped_like(Value(Term("_zeros_without_dtype", f"{value.term.name}_shape{value.output}", shape=shape)))


def _behind_unsized_constants(graph: Body) -> set[Term]:
    """A cell's initial state is written with 0 for the batch size, which only its reader can tell."""
    found: set[Term] = set()
    for term in walk(graph.heads):
        is_unsized = not term.inputs and not {0, -1}.isdisjoint(numbers(term.attrs.get("shape", "")))
        if is_unsized or any(value.term in found for value in term.inputs):
            found.add(term)
    return found


def _filled(stack: Value, shape: Shape) -> Value:
    """A `while_loop` sizes its stacked output itself, so it must not write into planned memory."""
    return stack.then("Reshape", shape=(-1,)).then("broadcast_to", shape=(size(shape),)).then("Reshape", shape=shape)
