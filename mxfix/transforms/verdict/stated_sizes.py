"""Tells a width from a length, where an operator states the size of an axis that it makes.

The 64 of `zeros((2, 64))` is a width, whatever the length, if that axis goes on to meet a weight, or an axis of
the same size that does not itself stem from a stated size. The 20 of `repeat(code, 20)` meets neither.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

from mxfix.graph import roles
from mxfix.graph.model import Entry, Graph, Node, Shape, Shapes, size
from mxfix.graph.op_info import Action, Role
from mxfix.transforms.verdict.resizing import SMALL, Resizing
from mxfix.transforms.verdict.windows import is_sized_like_an_input, slices_take_all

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
    axis: int  # counted from the end, so -1 is the last


def stated_axes(resizing: Resizing, index: int, *, reads_an_input: bool) -> Iterator[Stated]:
    """The axes that the node makes and that keep their size, unless that is too small to come from a length."""
    node, output = resizing.graph.nodes[index], resizing.output(index)
    data = resizing.inputs(index)[0] if node.inputs and node.op != "one_hot" else None
    is_a_table = node.action is Action.SLICE and not reads_an_input
    makes_axes = node.info.sizes and node.action in (*_STATE_A_SIZE, Action.RESIZE, Action.SORT, Action.GATHER)
    if is_sized_like_an_input(node):
        return  # it takes the size of its second input
    if not output.old or not (makes_axes or is_a_table or not node.inputs or node.may_vary):
        return
    shape, before = output.old, (data and data.old) or ()
    if node.action is Action.RESIZE and len(before) != len(shape):  # a grid, made from the numbers of a transform
        before = (*shape[:2], 1, 1)
    is_a_factor = node.action is Action.REPEAT or any(name.startswith("scale") for name in node.attrs)
    for axis in [-1] if node.op == "one_hot" else range(-len(shape), 0):
        was = before[axis] if len(before) >= -axis else 1
        varied = data is not None and axis + len(before) in data.varying_axes()
        count = shape[axis] // was if is_a_factor and not varied else shape[axis]
        is_inferred = roles.is_constant_fill(node) and (node.numbers("shape") or (0,) * len(shape))[axis] in (0, -1)
        if axis + len(shape) in output.varying_axes():
            # Rows may be copied once for each row, unless they go on to meet as many heads, say.
            is_of_unknown_rows = resizing.how.is_batch and not resizing.how.is_own and node.action is Action.REPEAT
            yield from [Stated(index, axis)] if is_of_unknown_rows and shape[axis] > SMALL * was else []
            continue
        if (was == shape[axis] and not varied) or is_inferred:
            continue
        # Where only the rows change, a size counts if it is theirs; or, if those are not known, if it comes first.
        may_be_rows = axis == -len(shape) and (resizing.is_like_a_length(count) or not resizing.how.is_own)
        may_be_rows |= count in resizing.own_lengths and count > SMALL
        if resizing.how.is_batch and not may_be_rows:
            continue
        if is_a_table and slices_take_all(resizing, node, before, axis + len(before)):
            continue
        is_among_fixed = node.action is Action.SORT and not varied  # as the best five classes are
        # An image is scaled alike in both directions, and the factor is judged on the axis that varies.
        is_judged = is_a_factor and any(output.varying_axes()) and not resizing.is_like_a_length(count)
        if not (resizing.is_small(count) or is_among_fixed or (node.action is Action.RESIZE and is_judged)):
            yield Stated(index, axis)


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
    waiting: list[tuple[Entry, int]] = [((stated.node, 0), stated.axis)]
    seen, is_of_copies = set(waiting), bool(graph.nodes[stated.node].inputs)
    while waiting:
        entry, axis = waiting.pop()
        for index in graph.readers[entry[0]]:
            node, before, after = graph.nodes[index], shapes[entry], shapes.get((index, 0))
            if entry not in node.inputs or after is None:
                continue
            others = [shapes.get(each, ()) for each in node.inputs if each[0] in firm]
            if _holds(node, node.inputs.index(entry), before, axis, others):
                return True
            if node.action is Action.CROP and node.inputs[0] == entry and after[axis] < before[axis]:
                return True  # it is only an upper limit
            onward = _onward(node, before, after, axis)
            # Copies that are divided into a width and a length are not pinned by the width alone.
            if onward and node.action is Action.RESHAPE and after[onward] % before[axis] and is_of_copies:
                continue
            if onward is not None and ((index, 0), onward) not in seen:
                seen.add(((index, 0), onward))
                waiting.append(((index, 0), onward))
    return False


def _holds(node: Node, slot: int, shape: Shape, axis: int, others: list[Shape]) -> bool:
    """Whether the node fixes this axis of an input, by its own settings or by other inputs whose shapes are firm."""
    if node.roles[slot] in (Role.WEIGHT, Role.STATE):
        return True
    if not others:
        return False
    if node.op == "FullyConnected":
        return axis == -1 or (node.flag("flatten") and axis != -len(shape))
    if node.action is Action.SLIDE:
        return axis == 1 - len(shape)
    if Role.LABEL in node.info.inputs:
        return any(shape[axis] in other for other in others)
    if node.op == "RNN":
        return axis == -1
    if node.action is Action.PRODUCT:
        is_transposed = node.flag("transpose_b" if slot else "transpose_a")
        return axis == (-1 if is_transposed == bool(slot) else -min(2, len(shape))) or (
            node.op != "dot" and axis < -2 and any(each[axis:][:1] == (shape[axis],) for each in others)
        )
    if node.op == "Concat" and (node.axis - axis) % len(shape) == 0:
        return False
    is_side_by_side = node.action in (*_SIDE_BY_SIDE, Action.NORMALISE) and not roles.weight_slots(node)
    if node.op == "softmax":  # its lengths lack the last axis
        return any(each == shape[:-1] for each in others) and axis < -1
    return is_side_by_side and any(len(each) >= -axis and each[axis] == shape[axis] for each in others)


def _onward(node: Node, before: Shape, after: Shape, axis: int) -> int | None:
    """Where the axis is in the node's output, alone or joined with others; or its outer part, if it is divided."""
    rank = len(before)
    if node.action is Action.RESHAPE and size(before) == size(after):
        outer = size(before[rank + axis :])
        holders = [at for at in range(-len(after), 0) if size(after[at:]) >= outer]
        return holders[-1] if holders else None
    if node.action is Action.EMBED and len(after) == rank + 1:
        return axis - 1
    if node.op == "transpose":
        return [(each or 0) % rank for each in node.numbers("axes") or range(rank)[::-1]].index(axis + rank) - rank
    if node.op == "SwapAxis":
        one, other = (node.axes(name)[0] % rank - rank for name in ("dim1", "dim2"))
        return {one: other, other: one}.get(axis, axis)
    if rank == len(after) and node.op not in ("dot", "batch_dot"):
        return axis if node.op == "Concat" or after[axis] == before[axis] else None
    if node.action is Action.BROADCAST:
        return axis
    if before.count(before[axis]) == after.count(before[axis]) == 1:
        return after.index(before[axis]) - len(after)
    if node.op in ("SliceChannel", "_copy") and axis == -1 and after[-1] == before[-1]:
        return axis if node.op != "SliceChannel" or node.axis % rank < rank - 1 else None
    return None
