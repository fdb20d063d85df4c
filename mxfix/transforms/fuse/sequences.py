"""Lists of steps, as one tensor each.

A Sheet is a tensor with time first that holds one old edge for each step. A sequence that is cut into steps is one,
and so is the output of an RNN operator. The same operator on every step of a sheet gives another. Where the old
graph merges a list of steps, the new one reads their sheet; where it reads one step, that step is cut out again.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple, Sequence, Union

from mxfix.graph.builder import Edge, Value, make
from mxfix.graph.model import Entry, Node, Shape
from mxfix.graph.op_info import Action
from mxfix.transforms.fuse.building import concat, holding_length, move_axis, reshape, reverse_time, total
from mxfix.transforms.fuse.foreach import on_each_step
from mxfix.transforms.fuse.lifting import Operand, lift
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.loops.sources import FEWEST_STEPS, Source

MOST_DEPTH = 100  # of operators between two sheets


class Sheet:
    def __init__(self, value: Edge, length: int) -> None:
        self.value, self.length = value, length
        self._split = holding_length(make("SliceChannel", value, num_outputs=length, axis=0, squeeze_axis=True))

    def step(self, step: int) -> Edge:
        if 0 < step < self.length - 1:
            return Value(self._split.term, step)
        begin, end = (0, 1) if step == 0 else (-1, None)
        return reshape(make("slice_axis", self.value, axis=0, begin=begin, end=end), -3, -2)


class Spot(NamedTuple):
    sheet: Sheet
    step: int


class Stretch(NamedTuple):
    """Consecutive steps of a sheet, in either order."""

    sheet: Sheet
    steps: range

    def value(self) -> Edge:
        value, skipped, dropped = self.sheet.value, min(self.steps), self.sheet.length - 1 - max(self.steps)
        if skipped or dropped:
            part = make("slice_axis", value, axis=0, begin=skipped, end=-dropped or None)
            value = holding_length(part) if max(skipped, dropped) > 1 else part
        return reverse_time(value) if self.steps.step < 0 else value


Piece = Union[Stretch, Entry]


class Sequences:
    def __init__(self, facts: LoopGraph, levels: dict[int, int], *, rolls: bool) -> None:
        """With `rolls` the graph is for inference only, and may hold a `foreach`."""
        self.facts, self.levels, self.rolls = facts, levels, rolls
        self.spots: dict[Entry, Spot] = {}
        self.replaced: dict[Entry, Edge] = {}
        self._refused: set[tuple[Entry, ...]] = set()

    def replace(self, entry: Entry) -> Edge:
        """What stands for an old edge. Ask only once all sheets are made, or a dropout might be drawn twice."""
        if entry in self.spots and entry not in self.replaced:
            sheet, step = self.spots[entry]
            self.replaced[entry] = sheet.step(step)
        return self.replaced.get(entry, entry)

    def add_sheet(self, value: Edge, entries: Sequence[Entry | None]) -> None:
        """None stands for a step that the old graph lacks, and that nothing will read."""
        sheet = Sheet(value, len(entries))
        self.spots.update({entry: Spot(sheet, step) for step, entry in enumerate(entries) if entry})

    def add_source(self, source: Source) -> None:
        """Does nothing if the steps leave out a part of their sequence."""
        whole, piece = self.facts.shapes.get(source.sequence), self.facts.shapes.get(min(source.steps))
        if not whole or not piece:
            return
        axis = source.axis % len(whole)
        thickness = whole[axis] // source.length if source.is_split else 1
        expected = (*whole[:axis], *([] if source.squeezes else [thickness]), *whole[axis + 1 :])
        if whole[axis] != thickness * source.length or piece != expected:
            return
        value = self.replaced.get(source.sequence, source.sequence)
        if not source.squeezes:
            value = reshape(value, *[0] * axis, -4, -1, thickness, -2)
        sheet = Sheet(move_axis(value, axis, 0), source.length)
        self.spots.update({entry: Spot(sheet, step) for entry, step in source.steps.items()})
        # An output is named after its node, which for one of a split's cannot be imitated.
        self.replaced.update({entry: entry for entry in self.facts.graph.heads if entry in source.steps})

    def whole(self, entries: Sequence[Entry]) -> Edge:
        """These edges as one tensor with time first."""
        pieces = self.pieces(entries)
        if any(isinstance(piece, Stretch) for piece in pieces):
            return _joined(pieces)
        return holding_length(make("stack", *entries, axis=0, num_args=len(entries)))

    def padded(self, entries: Sequence[Entry], *, at_the_end: bool) -> Edge:
        """The same with one more step, whose values do not matter."""
        widened = _widened(self.pieces(entries), at_the_end=at_the_end)
        if widened:
            return widened.value()
        whole = self.whole(entries)
        spare = make("slice_axis", whole, axis=0, begin=0, end=1)
        return concat([whole, spare] if at_the_end else [spare, whole], axis=0)

    def pieces(self, entries: Sequence[Entry], depth: int = 0) -> list[Piece]:
        """The edges as stretches of sheets where they can be, making new sheets on the way."""
        for _, alike in itertools.groupby(entries, self._kind):
            self._lift(tuple(alike), depth)
        pieces: list[Piece] = []
        spots = [self.spots.get(entry) for entry in entries]
        start = 0
        while start < len(entries):
            stretch = _stretch_at(spots, start)
            pieces.append(stretch or entries[start])
            start += len(stretch.steps) if stretch else 1
        return pieces

    def merge(self, index: int) -> None:
        """If the node joins or adds up a list of steps, lets it read their sheets."""
        node = self.facts.graph.nodes[index]
        entries = self._terms(index) if node.op == "elemwise_add" else node.inputs
        shape = self.facts.shapes.get((index, 0))
        if len(entries) < FEWEST_STEPS or shape is None:
            return
        if node.op in ("add_n", "elemwise_add"):
            pieces = self.pieces(entries)
            sums = [
                make("sum", each.value(), axis=0, name=f"{node.name}_of_steps") if isinstance(each, Stretch) else each
                for each in pieces
            ]
            merged = total(sums)
        else:
            axis = node.axis % len(shape)
            stacked = entries if node.op == "stack" else self._before_expanding(entries, axis, shape)
            pieces = self.pieces(stacked or entries)
            if stacked:
                merged = move_axis(_joined(pieces), 0, axis)
            else:
                merged = concat([_end_to_end(each, axis) for each in pieces], axis)
        if any(isinstance(piece, Stretch) for piece in pieces):
            self.replaced[index, 0] = merged

    def _before_expanding(self, entries: list[Entry], axis: int, shape: Shape) -> list[Entry]:
        """Concat of expand_dims is how most cells spell `stack`."""
        nodes = [self.facts.node(entry) for entry in entries]
        expands = all(node.op == "expand_dims" and node.axis % len(shape) == axis for node in nodes)
        return [node.inputs[0] for node in nodes] if expands else []

    def _terms(self, index: int) -> list[Entry]:
        """What a running total adds up. Python's `sum` starts it with 0."""
        nodes, terms = self.facts.graph.nodes, []
        while True:
            left, right = sorted(nodes[index].inputs, key=lambda entry: -self.levels[entry[0]])
            terms.append(right)
            if not self.is_subtotal(left[0]):
                break
            index = left[0]
        first = self.facts.node(left)
        starts_at_zero = first.op == "_plus_scalar" and float(first.attrs["scalar"]) == 0
        return [first.inputs[0] if starts_at_zero else left, *reversed(terms)]

    def is_subtotal(self, index: int) -> bool:
        """Whether the node is a sum whose only use is that one more, earlier, term is added to it."""
        nodes, readers = self.facts.graph.nodes, self.facts.graph.readers[index]
        if nodes[index].op != "elemwise_add" or len(readers) != 1 or nodes[readers[0]].op != "elemwise_add":
            return False
        others = [source for source, _ in nodes[readers[0]].inputs if source != index]
        is_own_result = any((index, 0) in each for each in (self.spots, self.replaced, self.facts.graph.heads))
        return not is_own_result and any(self.levels.get(other, 0) < self.levels[index] for other in others)

    def _kind(self, entry: Entry) -> object:
        """Equal for neighbours that one operator could compute together; None for what needs or allows no sheet."""
        node = self.facts.node(entry)
        if entry in self.spots or entry in self.replaced or not node.inputs or entry not in self.facts.shapes:
            return None
        shapes = [self.facts.shapes.get(each) for each in node.inputs]
        return None if None in shapes else (self.levels[entry[0]], node.op, node.attrs, entry[1], shapes)

    def _lift(self, entries: tuple[Entry, ...], depth: int) -> None:
        """Makes a sheet of edges of one kind, if each input is the same for all of them or lies in sheets."""
        if len(set(entries)) < max(2, len(entries)) or depth > MOST_DEPTH or entries in self._refused:
            return
        if any(self._kind(entry) is None for entry in entries) or (entries[0][1] and not self.rolls):
            return
        self._refused.add(entries)
        node = self.facts.node(entries[0])
        columns = list(zip(*(self.facts.node(entry).inputs for entry in entries)))
        found = [None if self.facts.are_twins(column) else self.pieces(column, depth + 1) for column in columns]
        stepping = [pieces for pieces in found if pieces]
        if not stepping or not all(any(isinstance(piece, Stretch) for piece in pieces) for pieces in stepping):
            return
        before, after = self._widen(stepping)
        operands = [
            Operand(_joined(pieces) if pieces else column[0], self.facts.shape(column[0]), steps=bool(pieces))
            for column, pieces in zip(columns, found)
        ]
        for output, value in self._for_all_steps(node, operands, entries).items():
            self.add_sheet(value, [*before, *((index, output) for index, _ in entries), *after])

    def _widen(self, columns: list[list[Piece]]) -> tuple[list[None], list[None]]:
        """Where all columns lack the same end of a sheet, take it in. A sequence of one step would leave nothing."""
        for at_the_end in (False, True) if self.rolls else ():
            widened = list(filter(None, (_widened(pieces, at_the_end=at_the_end) for pieces in columns)))
            if len(widened) == len(columns):
                for pieces, stretch in zip(columns, widened):
                    pieces[:] = [stretch]
                return ([], [None]) if at_the_end else ([None], [])
        return [], []

    def _for_all_steps(self, node: Node, operands: list[Operand], entries: Sequence[Entry]) -> dict[int, Edge]:
        """By output, the operator's results. Empty if it has no form for all steps."""
        outputs = [entries[0][1]]
        if node.action is Action.SPLIT:
            outputs = list(itertools.takewhile(lambda at: (entries[0][0], at) in self.facts.shapes, itertools.count()))
        value = lift(node, operands, self.facts.shape(entries[0]), in_inference=self.rolls)
        if value is not None and outputs == [0]:
            return {0: value}
        if isinstance(value, Value) and node.action is Action.SPLIT:
            return {output: value._replace(output=output) for output in outputs}
        if not self.rolls or node.subgraphs:
            return {}
        values, steps = [each.value for each in operands], [each.steps for each in operands]
        return dict(zip(outputs, on_each_step(node, values, steps, outputs)))


def _widened(pieces: list[Piece], *, at_the_end: bool) -> Stretch | None:
    """The whole sheet, if the pieces are all of one but for a step before them, or after them."""
    stretch = pieces[0]
    if len(pieces) > 1 or not isinstance(stretch, Stretch):
        return None
    whole = range(stretch.sheet.length)[:: stretch.steps.step]
    return Stretch(stretch.sheet, whole) if stretch.steps == (whole[:-1] if at_the_end else whole[1:]) else None


def _stretch_at(spots: list[Spot | None], start: int) -> Stretch | None:
    first = spots[start]
    for direction in (1, -1) if first else ():
        assert first is not None
        count = 1
        while spots[start + count : start + count + 1] == [Spot(first.sheet, first.step + direction * count)]:
            count += 1
        if count > 1:
            return Stretch(first.sheet, range(first.step, first.step + direction * count, direction))
    return None


def _joined(pieces: list[Piece]) -> Edge:
    parts = [each.value() if isinstance(each, Stretch) else make("expand_dims", each, axis=0) for each in pieces]
    return concat(parts, axis=0)


def _end_to_end(piece: Piece, axis: int) -> Edge:
    """The piece's steps joined along one of their own axes."""
    if not isinstance(piece, Stretch):
        return piece
    return reshape(move_axis(piece.value(), 0, axis), *[0] * axis, -3, -2)
