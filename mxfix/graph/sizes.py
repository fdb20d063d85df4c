"""Which axes of a graph's values vary with its inputs, and what each axis is made of.

MXNet's inference, asked at an old and a new size, says which axes vary. It cannot say in which order an axis holds
several sizes, so that is followed here. Six steps of two rows, joined along axis 0 and then given nine steps, make a
Dim with the factors 6 -> 9 and 2 -> 2. A reshape only regroups factors, so `reshape((6, 2, -1))` has to become
`reshape((9, 2, -1))`, and that holds if the batch size is 6 too.
"""

from __future__ import annotations

import functools
import math
from typing import Iterable, Mapping, NamedTuple, Sequence, Tuple

from mxfix.graph.errors import InferenceError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import Entry, InputShapes, Node, Shape, Shapes, size
from mxfix.graph.op_info import Action
from mxfix.graph.operators import REST, SPLIT


class InputAxis(NamedTuple):
    name: str
    number: int

    def size_in(self, shapes: Mapping[str, Shape]) -> int:
        return shapes[self.name][self.number]


def all_axes(shapes: Mapping[str, Shape]) -> list[InputAxis]:
    return [InputAxis(name, axis) for name in sorted(shapes) for axis in range(len(shapes[name]))]


def changed_axes(old: Mapping[str, Shape], new: Mapping[str, Shape]) -> frozenset[InputAxis]:
    return frozenset(InputAxis(name, at) for name in old for at in ShapeChange(old[name], new[name]).varying_axes())


def resized(shapes: Mapping[str, Shape], sizes: Mapping[InputAxis, int]) -> InputShapes:
    """The shapes with other sizes on these axes."""
    return {
        name: tuple(sizes.get(InputAxis(name, axis), extent) for axis, extent in enumerate(shape))
        for name, shape in shapes.items()
    }


class ShapeChange(NamedTuple):
    """The shape of one edge at the old size and at the new. None is a shape that could not be inferred."""

    old: Shape | None
    new: Shape | None

    @classmethod
    def at(cls, entry: Entry, old: Shapes, new: Shapes) -> ShapeChange:
        return cls(old.get(entry), new.get(entry))

    @property
    def varies(self) -> bool:
        return self.old != self.new

    def varying_axes(self) -> list[int]:
        return [axis for axis, (was, now) in enumerate(zip(self.old or (), self.new or ())) if was != now]

    @property
    def is_comparable(self) -> bool:
        return bool(self.old and self.new and len(self.old) == len(self.new))


def outputs_vary(probe: ShapeProbe, old: Mapping[str, Shape], new: Mapping[str, Shape]) -> bool | None:
    """Whether the two sets of inputs give outputs of different shapes. None if the graph rejects either."""
    try:
        return probe.infer(old).outputs != probe.infer(new).outputs
    except InferenceError:
        return None


class Factor(NamedTuple):
    old: int
    new: int

    @property
    def varies(self) -> bool:
        return self.old != self.new

    def over(self, other: Factor) -> Factor | None:
        """The quotient, if it is whole at both sizes."""
        is_whole = min(other) > 0 and self.old % other.old == 0 and self.new % other.new == 0
        return Factor(self.old // other.old, self.new // other.new) if is_whole else None


class Dim(Tuple[Factor, ...]):
    """An axis of a value as a product of factors, the outermost first. No factor is 1, nor are two fixed in a row."""

    @classmethod
    def of(cls, factors: Iterable[Factor]) -> Dim:
        kept: list[Factor] = []
        for factor in factors:
            if kept and not (factor.varies or kept[-1].varies):
                kept[-1] = Factor(kept[-1].old * factor.old, kept[-1].new * factor.new)
            elif factor != (1, 1):
                kept.append(factor)
        return cls(kept)

    @property
    def extent(self) -> Factor:
        return Factor(size(each.old for each in self), size(each.new for each in self))


class FactorCut(NamedTuple):
    """A reshape ends this output axis with a piece of a varying factor, and leaves the rest to the next."""

    axis: int
    piece: Factor
    rest: Factor


class Regrouping(NamedTuple):
    dims: list[Dim]
    cuts: list[FactorCut]


def output_dims(node: Node, inputs: list[list[Dim]], output: ShapeChange) -> list[Dim] | None:
    """The axes of a node's output, from those of its inputs. None for a reshape that no order of factors explains.

    An input whose axes are not known has an empty list.
    """
    if node.action is Action.RESHAPE and inputs[0]:
        found = regrouping(inputs[0], output)
        return found.dims if found else None
    dims = inherited(output, inputs)
    if node.op == "Concat" and all(inputs):
        dims[node.axis] = _joined(dims[node.axis].extent, [each[node.axis] for each in inputs])
    elif node.op == "SliceChannel" and len(inputs[0]) == len(dims):
        dims[node.axis] = _part(inputs[0][node.axis], node.number("num_outputs", 1)) or dims[node.axis]
    return dims


def inherited(output: ShapeChange, inputs: Sequence[Sequence[Dim]] = ()) -> list[Dim]:
    """The axes of an output, where each that varies as one of an input's does has that one's factors."""
    dims = []
    for extent in map(Factor, output.old or (), output.new or ()):
        whole = Dim.of([extent])  # as an initial state has it, which shows no factors of its own
        alike = {dim for each in inputs for dim in each if len(dim) > 1 and dim.extent == extent}
        dims.append(alike.pop() if len(alike) == 1 else whole)
    return dims


def _joined(extent: Factor, pieces: Sequence[Dim]) -> Dim:
    """The axis along which these pieces are joined. It ends in the factors in which they all end."""
    shared = min(pieces, key=len)
    while any(piece[len(piece) - len(shared) :] != shared for piece in pieces):
        shared = Dim(shared[1:])
    nexts = [piece[-len(shared) - 1] if len(piece) > len(shared) else Factor(1, 1) for piece in pieces]
    common = functools.reduce(math.gcd, (1 if each.varies else each.old for each in nexts))
    shared = Dim.of([Factor(common, common), *shared])
    (old, old_rest), (new, new_rest) = map(divmod, extent, shared.extent)
    return Dim.of([extent] if old_rest or new_rest else [Factor(old, new), *shared])


def _part(dim: Dim, count: int) -> Dim | None:
    """One of `count` equal parts of an axis, if they divide its outermost factor."""
    if not dim or dim[0].varies or dim[0].old % count:
        return None
    return Dim.of([Factor(dim[0].old // count, dim[0].old // count), *dim[1:]])


def _next_factor(waiting: list[Factor]) -> Factor:
    factor = waiting.pop()
    while not factor.varies and waiting and not waiting[-1].varies:
        factor = Dim((factor, waiting.pop())).extent
    return factor


def regrouping(dims: Sequence[Dim], output: ShapeChange) -> Regrouping | None:
    """How a reshape shares out the factors of its input. None if it would have to change their order."""
    waiting = [factor for dim in dims for factor in dim][::-1]
    result = Regrouping([], [])
    for axis, wanted in enumerate(map(Factor, output.old or (), output.new or ())):
        taken: list[Factor] = []
        while wanted != (1, 1):
            factor = _next_factor(waiting) if waiting else None
            left, rest = (wanted.over(factor), factor.over(wanted)) if factor else (None, None)
            if factor and left:
                taken.append(factor)
                wanted = left
            elif factor and rest and (factor.varies or not wanted.varies):
                result.cuts.extend([FactorCut(axis, wanted, rest)] if factor.varies else [])
                waiting.append(rest)
                taken.append(wanted)
                break
            else:
                return None
        result.dims.append(Dim.of(taken))
    return None if waiting else result


def regrouped(dims: Sequence[Dim], old: Shape, lengths: Sequence[int] = ()) -> Shape | None:
    """The new shape of a reshape's output, whose old shape is `old`. None if it cuts across a factor that varies.

    Such a factor may be cut only into the steps of one of the loops to come, whose `lengths` are given.
    """
    waiting, new = [factor for dim in dims for factor in dim][::-1], []
    for extent in old:
        taken: list[Factor] = []
        while extent > 1 and waiting:
            factor = _next_factor(waiting)
            if extent % factor.old:
                piece = _piece(factor, extent, lengths) if not (factor.varies and taken) else None
                rest = piece and factor.over(piece)
                if piece is None or rest is None:
                    return None
                waiting.append(rest)
                factor = piece
            taken.append(factor)
            extent //= factor.old
        new.append(Dim.of(taken).extent.new)
    return None if waiting else tuple(new)


def _piece(factor: Factor, extent: int, lengths: Sequence[int]) -> Factor | None:
    rest, spare = divmod(factor.old, extent)
    if spare or not factor.varies:
        return None if spare else Factor(extent, extent)
    is_a_loop = extent in lengths and lengths.count(rest) == (rest == extent) and factor.new % rest == 0
    return Factor(extent, factor.new // rest) if is_a_loop else None


def spelled_out(reshape: Node, rank: int) -> dict[int, int]:
    """For each output axis whose size the reshape states, the position of that size in its `shape`."""
    spec = [number or 0 for number in reshape.numbers("shape")]
    backward = reshape.flag("reverse")
    positions = [position for position, number in enumerate(spec) if number != SPLIT]
    if backward:
        positions.reverse()
    stated, axis = {}, 0
    for position in positions:
        if spec[position] > 0:
            stated[rank - 1 - axis if backward else axis] = position
        axis += rank - len(positions) + 1 if spec[position] == REST else 1
    return stated


def loses_values(node: Node, data: Shape | None, result: Shape | None) -> bool:
    """Whether the node is a Reshape to another number of values, which inference allows from MXNet 1.5."""
    return node.op == "Reshape" and data is not None and result is not None and size(data) != size(result)
