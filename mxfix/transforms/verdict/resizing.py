"""One graph with its shapes at two sizes, and the doubts that its rules raise."""

from __future__ import annotations

import enum
from typing import Collection, Iterable, Mapping, NamedTuple

from mxfix.graph.model import Entry, Graph, Shapes
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.sizes import Dim, ShapeChange, inherited, output_dims
from mxfix.transforms.loops.description import LoopDescription
from mxfix.transforms.loops.sources import Source

SMALL = 3  # the largest margin, stride, kernel or count that is not taken for a share of the length
MAY_HOLD = "which may come from the length"


class Evidence(enum.IntEnum):
    """What a doubt says about whether the graph was written for the old size. The highest among them decides."""

    NONE = enum.auto()
    SAME_NUMBER = enum.auto()  # a number equals the length, which may be chance
    SAME_ON_A_STEP = enum.auto()  # the same on one step's values, where it is right either way
    DIVISOR = enum.auto()  # it divides by the length
    OTHER_DIVISOR = enum.auto()
    FITS = enum.auto()  # a window or a reshape takes exactly the whole axis
    FITS_ANOTHER = enum.auto()


class Doubt(NamedTuple):
    """A reason why an operator may be wrong at the new size. `reason` completes the sentence "Operator ..."."""

    operator: str
    reason: str
    evidence: Evidence = Evidence.NONE
    gap: int = 0  # how much longer the axis that it seems written for is than the old one
    is_certain: bool = False  # if so, nobody can vouch for it
    is_of_a_scalar: bool = False


class SizeChange(NamedTuple):
    """What is known about the two sizes."""

    lengths: frozenset[int]  # the old sizes of the input axes and loops that change
    is_own: bool = True  # the graph was written for the old size; otherwise that is a request, held against a probe
    is_batch: bool = False  # only the batch size changes
    is_near: bool = False  # the graph accepts only sizes close to the old one
    steps: Mapping[Source, int] = {}  # the loops that are unrolled again, with their new lengths
    rewritten: Collection[int] = ()  # the nodes whose sizes were made to follow the length


class Resizing:
    """The shapes in `old` and `new` are both keyed by the edges of the old graph.

    `new` need only cover the `measured` nodes and their inputs. One member stands for a whole series of a loop.
    """

    def __init__(
        self, loops: LoopDescription, old: Shapes, new: Shapes, how: SizeChange, measured: Iterable[int] | None = None
    ) -> None:
        self.loops, self.graph, self.old, self.new, self.how = loops, loops.graph, old, new, how
        self.order: list[int] = list(range(len(self.graph.nodes)))  # each node after its inputs
        self.judged: list[int] = []
        self._stand_ins: dict[int, int] = {}
        for index in self.order if measured is None else sorted(measured):
            if index not in self._stand_ins:
                self.judged.append(index)
                self._stand_ins.update(dict.fromkeys(self.members(index), index))
        self._dims: dict[Entry, list[Dim]] = {}

    def members(self, index: int) -> list[int]:
        """The nodes that play this node's part in the steps of its loop, or else the node alone."""
        place = self.loops.place((index, 0))
        if place is None:
            return [index]
        return list(place.series.members.values()) or sorted({at for at, _ in place.series.source.steps})

    def change(self, entry: Entry) -> ShapeChange:
        if entry not in self.new:
            entry = self._stand_ins.get(entry[0], entry[0]), entry[1]
        return ShapeChange.at(entry, self.old, self.new)

    def output(self, index: int) -> ShapeChange:
        return self.change((index, 0))

    def inputs(self, index: int) -> list[ShapeChange]:
        return list(map(self.change, self.graph.nodes[self._stand_ins.get(index, index)].inputs))

    def dims(self, entry: Entry) -> list[Dim]:
        """The factors of each axis of an edge. Empty if its shapes are not known."""
        if not self._dims:
            for index in filter(set(self.judged).__contains__, self.order):
                node, change = self.graph.nodes[index], self.output(index)
                inputs = list(map(self._known_dims, node.inputs))
                if change.is_comparable:
                    self._dims[index, 0] = output_dims(node, inputs, change) or inherited(change, inputs)
        return self._known_dims(entry)

    def _known_dims(self, entry: Entry) -> list[Dim]:
        change, made = self.change(entry), self._dims.get((self._stand_ins.get(entry[0], entry[0]), 0), [])
        is_as_made = [dim.extent for dim in made] == list(zip(change.old or (), change.new or ()))
        return made if is_as_made else inherited(change, [made]) if change.is_comparable else []

    def works_along_a_varying_axis(self, index: int) -> bool:
        node, data = self.graph.nodes[index], self.inputs(index)[0]
        rank = len(data.old or ())
        first = 2 if node.text("mode") == "spatial" else int(node.has(Trait.BATCH_FIRST))
        along = node.axes() or ([1] if node.text("mode") == "channel" else range(first, rank))
        return any(axis % rank in data.varying_axes() for axis in along if rank)

    def combines_positions(self) -> bool:
        """Whether the varying axis is attended to, sorted, scanned or slid along, as rows of a batch never are."""
        for index in self.judged:
            node, data = self.graph.nodes[index], (self.inputs(index) or [self.output(index)])[0]
            if len(data.varying_axes()) > 1 or (node.action is Action.SCAN and 0 in data.varying_axes()):
                return True
            if node.action in (Action.NORMALISE, Action.SORT, Action.SLIDE) and self.works_along_a_varying_axis(index):
                return True
        return False

    @property
    def own_lengths(self) -> frozenset[int]:
        """The lengths that the graph was written for, if those are known."""
        return frozenset(each for each in self.how.lengths if each > 1 and self.how.is_own)

    def is_near_a_length(self, count: int) -> bool:
        return count > 1 and any(abs(count - length) <= 1 for length in self.own_lengths)

    def is_like_a_length(self, count: int) -> bool:
        """Whether a count is a length, a neighbour, a half or a multiple of one. Even a small one may be."""
        return self.is_near_a_length(count) or (
            count > 1 and any(count % each == 0 or count in (each // 2, (each + 1) // 2) for each in self.own_lengths)
        )

    def is_small(self, count: int) -> bool:
        return count <= SMALL and not self.is_like_a_length(count)


def value_inputs(graph: Graph, index: int) -> list[int]:
    """The nodes whose values a node reads, as opposed to their shapes."""
    node = graph.nodes[index]
    return [source for (source, _), role in zip(node.inputs, node.roles) if role is not Role.SHAPE]
