"""Says what keeps a loop from being a cell of the RNN operator's, by the most telling thing in its step."""

from __future__ import annotations

from typing import Iterator

from mxfix.graph import roles
from mxfix.graph.model import Node
from mxfix.graph.op_info import Action, Trait
from mxfix.transforms.fuse.algebra import FUNCTIONS, function_of
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.loops.description import Irregular, Recurrence, Series, Stepping, stepping

_CHOOSES = "it chooses between old and new states (zoneout, or a mask)"
_ONLY_MOVE = (Action.RESHAPE, Action.SLICE, Action.SPLIT, Action.JOIN)


def why_not_a_cell(facts: LoopGraph, recurrence: Recurrence, otherwise: str) -> str:
    """Complete the sentence "The loop is not fused, since ..."."""
    return next(_reasons(facts, recurrence), otherwise)


def _reasons(facts: LoopGraph, recurrence: Recurrence) -> Iterator[str]:
    body = recurrence.body
    wires = [wire for series in body for wire in series.reads]
    yield from (f"{wire.operator} {wire.reason}" for wire in wires if isinstance(wire, Irregular))
    carried = {wire.series for wire in recurrence.carried}
    if any(_attends(series, body) for series in body):
        yield "its input is chosen by its own state (attention)"
    if any(_chooses(facts, series, body) for series in body):
        yield _CHOOSES
    if any(series.node.op == "Dropout" for series in body):
        yield "it drops out parts of its state"
    for series in filter(lambda each: roles.is_projection(each.node), body):
        if any(_gates_a_state(each, carried) for each in _data_of(series)):
            yield "it resets its state before the product with the weights, and the RNN operator does so after"
    for series in body:
        if not _may_be_in_a_cell(series.node):
            operator = f"{function_of(series.node)} ({facts.node(series.entry(series.first)).name})"
            yield f"its step holds the operator {operator}, which no LSTM, GRU or plain cell has"
    if any(roles.is_projection(each.node) and _is_a_gated_tanh(_data_of(each)) for each in carried):
        yield "it projects its output"


def _attends(series: Series, body: list[Series]) -> bool:
    """Whether it weighs what comes from outside the loop by a softmax."""
    is_a_product = series.node.op == "batch_dot" or (
        series.node.info.arithmetic == "mul" and not series.node.info.scalar
    )
    if not is_a_product or all(isinstance(wire, Stepping) and wire.series in body for wire in series.reads):
        return False
    shares = [_before_moves(wire.series) for wire in stepping(series) if not wire.offset]
    return any(each.node.has(Trait.GIVES_SHARES) and each in body for each in shares)


def _chooses(facts: LoopGraph, series: Series, body: list[Series]) -> bool:
    """Whether it keeps an old state as it is, for some rows or by chance."""
    node = series.node
    keeps = [wire for wire in stepping(series) if wire.series in body and wire.offset]
    widths = {facts.shapes.get(entry, ())[-1:] for entry in node.inputs}
    from_outside = any(wire.series not in body for wire in stepping(series))
    is_masked = node.op == "broadcast_mul" and len(widths) == 2 and (1,) in widths and from_outside
    return is_masked or (node.op == "where" and bool(keeps))


def _data_of(layer: Series) -> list[Series]:
    """What a layer multiplies by its weights in the same step, part by part if that is joined."""
    data = [wire.series for wire in stepping(layer)[:1] if not wire.offset]
    return [wire.series for wire in stepping(data[0]) if not wire.offset] if data and data[0].node.is_merge else data


def _functions_read(product: Series) -> set[str]:
    is_a_product = product.node.info.arithmetic == "mul"
    factors = [wire.series for wire in stepping(product) if is_a_product and not wire.offset]
    return {function_of(_before_moves(each).node) for each in factors}


def _before_moves(series: Series) -> Series:
    """What computed these values in the same step, before they were cut or rearranged."""
    read = [wire.series for wire in stepping(series) if not wire.offset]
    return _before_moves(read[0]) if series.node.info.keeps_values and len(read) == 1 else series


def _gates_a_state(product: Series, carried: set[Series]) -> bool:
    reads_a_state = any(wire.offset and wire.series in carried for wire in stepping(product))
    return reads_a_state and "sigmoid" in _functions_read(product)


def _is_a_gated_tanh(data: list[Series]) -> bool:
    return any(_functions_read(each) == {"sigmoid", "tanh"} for each in data)


def _may_be_in_a_cell(node: Node) -> bool:
    is_arithmetic = node.info.arithmetic in ("add", "sub", "mul") or node.op in ("negative", "_copy")
    return is_arithmetic or function_of(node) in FUNCTIONS or roles.is_projection(node) or node.action in _ONLY_MOVE
