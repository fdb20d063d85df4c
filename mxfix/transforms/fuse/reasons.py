"""Says what keeps a loop from being a cell of the RNN operator's, by the most telling thing in its step."""

from __future__ import annotations

from typing import Iterator

from mxfix.graph import roles
from mxfix.graph.model import Node
from mxfix.graph.op_info import Action
from mxfix.transforms.fuse.algebra import FUNCTIONS, function_of
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.loops.description import Irregular, Recurrence, Series, stepping

_CHOOSES = "it chooses between old and new states (zoneout, or a mask)"
_ATTENDS = "its input is chosen by its own state (attention)"
_TELLING_OPERATORS = {
    "softmax": _ATTENDS,
    "SoftmaxActivation": _ATTENDS,
    "where": _CHOOSES,
    "Dropout": "it drops out parts of its state",
}
_ONLY_MOVE = (Action.RESHAPE, Action.SLICE, Action.SPLIT, Action.JOIN)


def why_not_a_cell(facts: LoopGraph, recurrence: Recurrence, otherwise: str) -> str:
    """Complete the sentence "The loop is not fused, since ..."."""
    return next(_reasons(facts, recurrence), otherwise)


def _reasons(facts: LoopGraph, recurrence: Recurrence) -> Iterator[str]:
    body = recurrence.body
    wires = [wire for series in body for wire in series.reads]
    yield from (f"{wire.operator} {wire.reason}" for wire in wires if isinstance(wire, Irregular))
    yield from (reason for op, reason in _TELLING_OPERATORS.items() if any(each.node.op == op for each in body))
    yield from (_CHOOSES for series in body if _scales_rows(facts, series.node))
    carried = {wire.series for wire in recurrence.carried}
    for series in filter(lambda each: roles.is_projection(each.node), body):
        if any(_gates_a_state(each, carried) for each in _data_of(series)):
            yield "it resets its state before the product with the weights, and the RNN operator does so after"
    for series in body:
        if not _may_be_in_a_cell(series.node):
            name = facts.node(series.entry(series.first)).name
            yield f"its step holds a {function_of(series.node)} ({name}), which the RNN operator does not compute"
    if any(roles.is_projection(each.node) and _is_a_gated_tanh(_data_of(each)) for each in carried):
        yield "it projects its output"


def _scales_rows(facts: LoopGraph, node: Node) -> bool:
    widths = {facts.shapes.get(entry, ())[-1:] for entry in node.inputs}
    return node.op == "broadcast_mul" and len(widths) == 2 and (1,) in widths


def _data_of(layer: Series) -> list[Series]:
    """What a layer multiplies by its weights in the same step, part by part if that is joined."""
    data = [wire.series for wire in stepping(layer)[:1] if not wire.offset]
    return [wire.series for wire in stepping(data[0]) if not wire.offset] if data and data[0].node.is_merge else data


def _functions_read(product: Series) -> set[str]:
    is_a_product = product.node.info.arithmetic == "mul"
    return {function_of(wire.series.node) for wire in stepping(product) if is_a_product and not wire.offset}


def _gates_a_state(product: Series, carried: set[Series]) -> bool:
    reads_a_state = any(wire.offset and wire.series in carried for wire in stepping(product))
    return reads_a_state and "sigmoid" in _functions_read(product)


def _is_a_gated_tanh(data: list[Series]) -> bool:
    return any(_functions_read(each) == {"sigmoid", "tanh"} for each in data)


def _may_be_in_a_cell(node: Node) -> bool:
    is_arithmetic = node.info.arithmetic in ("add", "sub", "mul") or node.op in ("negative", "_copy")
    return is_arithmetic or function_of(node) in FUNCTIONS or roles.is_projection(node) or node.action in _ONLY_MOVE
