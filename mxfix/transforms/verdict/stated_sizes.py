"""Tells a width from a length, where a stated size could be either.

The 64 of `zeros((2, 64))` is a width, whatever the length, if that axis goes on to meet a weight, or an axis of
the same size that does not itself stem from a stated size.
"""

from __future__ import annotations

from typing import NamedTuple

from mxfix.graph import roles
from mxfix.graph.model import Entry, Graph, Node, Shape, Shapes
from mxfix.graph.op_info import Action, Role

_SIDE_BY_SIDE = (Action.ELEMENTWISE, Action.BROADCAST, Action.EXPAND, Action.JOIN)
_STATE_A_SIZE = (Action.FILL, Action.EXPAND, Action.REPEAT, Action.EMBED)


def size_attribute(node: Node) -> str:
    """The attribute in which the node states the size of what it makes, or "" if it has none."""
    if node.op == "_arange" and node.attrs.get("stop", "None") == "None":
        return "start"  # arange(n)
    return node.info.sizes[0] if node.info.sizes and node.action in _STATE_A_SIZE else ""


class Stated(NamedTuple):
    """An axis of a node's output whose size the node states."""

    node: int
    axis: int  # counted from the end, so -1 is the last; 0 if it cannot be told


def unpinned(graph: Graph, shapes: Shapes, stated: set[Stated]) -> set[Stated]:
    """Those that nothing else holds to their size. One that is pinned can pin others."""
    variables = graph.downstream(index for index, node in enumerate(graph.nodes) if node.is_variable)
    while stated:
        firm = variables - graph.downstream(each.node for each in stated)
        remaining = {each for each in stated if not _is_pinned(graph, shapes, firm, each)}
        if remaining == stated:
            break
        stated = remaining
    return stated


def _is_pinned(graph: Graph, shapes: Shapes, firm: set[int], stated: Stated) -> bool:
    waiting: list[tuple[Entry, int]] = [((stated.node, 0), stated.axis)] if stated.axis else []
    seen = set(waiting)
    while waiting:
        entry, axis = waiting.pop()
        for index in graph.readers[entry[0]]:
            node, before, after = graph.nodes[index], shapes[entry], shapes.get((index, 0))
            if entry not in node.inputs or after is None:
                continue
            others = [shapes.get(each, ()) for each in node.inputs if each[0] in firm]
            if _holds(node, before, axis, others):
                return True
            onward = _onward(node, before, after, axis)
            if onward is not None and ((index, 0), onward) not in seen:
                seen.add(((index, 0), onward))
                waiting.append(((index, 0), onward))
    return False


def _holds(node: Node, shape: Shape, axis: int, others: list[Shape]) -> bool:
    """Whether the node's other inputs, whose shapes are firm, fix this axis."""
    if not others:
        return False
    if node.op == "FullyConnected":
        return axis == -1 or (node.flag("flatten") and axis != -len(shape))
    if node.action is Action.SLIDE:
        return axis == 1 - len(shape)
    if Role.LABEL in node.info.inputs:
        return any(shape[axis] in other for other in others)
    if node.op == "RNN" or (node.op == "dot" and not node.flag("transpose_a")):
        return axis == -1 and any(shape[axis] in other or len(other) == 1 for other in others)
    if node.op == "Concat" and (node.axis - axis) % len(shape) == 0:
        return False
    is_side_by_side = node.action in _SIDE_BY_SIDE and not roles.weight_slots(node)
    return is_side_by_side and any(len(each) >= -axis and each[axis] == shape[axis] for each in others)


def _onward(node: Node, before: Shape, after: Shape, axis: int) -> int | None:
    """Where the axis is in the node's output."""
    reorders = node.action is Action.TRANSPOSE or node.op in ("Reshape", "dot", "batch_dot")
    if len(before) == len(after) and not reorders:
        return axis if node.op == "Concat" or after[axis] == before[axis] else None
    if before.count(before[axis]) == after.count(before[axis]) == 1:
        return after.index(before[axis]) - len(after)
    if node.op in ("SliceChannel", "expand_dims", "Reshape") and axis == -1 and after[-1] == before[-1]:
        return axis if node.op != "SliceChannel" or node.axis % len(before) < len(before) - 1 else None
    return None
