"""Follows time through reshapes.

Each axis is a product of factors, and each factor has an old and a new value. Six steps of two rows, joined along
axis 0 and unrolled for nine, give an axis with the factors 6 -> 9 and 2 -> 2. A reshape only regroups factors, so
`reshape((6, 2, -1))` has to become `reshape((9, 2, -1))`, and that holds if the batch size is 6 too.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence, Tuple

from mxfix.graph.model import Node, Shape, size


class Factor(NamedTuple):
    old: int
    new: int

    @property
    def varies(self) -> bool:
        return self.old != self.new


Axis = Tuple[Factor, ...]  # the outermost factor first


class Regrouped(NamedTuple):
    axes: list[Axis]
    presumed: list[Factor]  # parts of a factor that were taken for a loop's length, which has yet to bear them out


def whole(axis: Axis) -> Factor:
    return Factor(size(each.old for each in axis), size(each.new for each in axis))


def inherited(old: Shape, new: Shape, inputs: Sequence[Sequence[Axis]]) -> list[Axis]:
    """An axis that changes as an input's does has that axis' factors."""
    axes = []
    for extent in map(Factor, old, new):
        alike = {axis for axes in inputs for axis in axes if whole(axis) == extent} if extent.varies else set()
        alike.discard((extent,))  # an initial state shows no factors of its own
        axes.append(alike.pop() if len(alike) == 1 else (extent,))
    return axes


def joined(extent: Factor, pieces: Sequence[Axis]) -> Axis:
    """The axis along which a Concat joins these pieces."""
    piece = whole(pieces[0])
    if len(set(pieces)) > 1 or extent.old % piece.old or extent.new % piece.new:
        return (extent,)
    return (Factor(extent.old // piece.old, extent.new // piece.new), *pieces[0])


def regrouped(axes: Sequence[Axis], old: Shape, lengths: list[int]) -> Regrouped | None:
    """The factors of a reshape's output, whose old shape is `old`. None if it cuts across one that varies.

    Such a factor may be cut only into the steps of one of the loops to come, whose `lengths` are given.
    """
    waiting = [factor for axis in reversed(axes) for factor in reversed(axis) if factor != (1, 1)]
    result = Regrouped([], [])
    for extent in old:
        taken: list[Factor] = []
        while extent > 1 and waiting:
            factor = waiting.pop()
            while not factor.varies and waiting and not waiting[-1].varies:
                factor = whole((factor, waiting.pop()))
            if extent % factor.old == 0:
                taken.append(factor)
                extent //= factor.old
                continue
            parts = _cut(factor, extent, lengths) if not (factor.varies and taken) else None
            if parts is None:
                return None
            waiting += reversed(parts[1:])
            taken.append(parts[0])
            extent //= parts[0].old
            result.presumed.extend(part for part in parts if part.varies)
        result.axes.append(tuple(taken))
    return None if waiting else result


def _cut(factor: Factor, extent: int, lengths: list[int]) -> list[Factor] | None:
    rest, spare = divmod(factor.old, extent)
    if spare:
        return None
    if not factor.varies:
        return [Factor(extent, extent), Factor(rest, rest)]
    if extent in lengths and lengths.count(rest) == (rest == extent) and factor.new % rest == 0:
        return [Factor(extent, factor.new // rest), Factor(rest, rest)]
    return None


def spelled_out(reshape: Node, rank: int) -> dict[int, int]:
    """For each output axis whose size the reshape states, the position of that size in its `shape`."""
    spec = [number or 0 for number in reshape.numbers("shape")]
    backward = reshape.flag("reverse")
    positions = [position for position, number in enumerate(spec) if number != -4]
    if backward:
        positions.reverse()
    stated, axis = {}, 0
    for position in positions:
        if spec[position] > 0:
            stated[rank - 1 - axis if backward else axis] = position
        axis += rank - len(positions) + 1 if spec[position] == -2 else 1
    return stated
