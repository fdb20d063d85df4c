"""Writes the graph for new lengths, from the outputs backward, so that nothing unread is made."""

from __future__ import annotations

import functools
import re
from typing import Any, Dict, NamedTuple, Tuple, Union

from mxfix.graph.builder import Builder, Wanted
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph, Node
from mxfix.transforms.loops.description import (
    Fixed,
    Irregular,
    LoopDescription,
    Place,
    Series,
    Stepping,
    StepRange,
    Wire,
)
from mxfix.transforms.loops.series import spans_source
from mxfix.transforms.loops.sources import Source

# A node of the new graph: an old node's index, or a series and a step.
Key = Union[int, Tuple[Series, int]]
# New values of attributes, by old node. Any member stands for its whole series.
Rewrites = Dict[int, Dict[str, str]]


class Witness(NamedTuple):
    """One old node and a new one made from it, whose shapes can be compared."""

    old: int
    new: int
    inputs: list[tuple[Entry, Entry]]  # old and new; a run has one pair
    names: frozenset[str]  # of all the old nodes that it stands for


class Emitter(Builder):
    """`lengths` holds the sources whose length changes. All else is copied."""

    def __init__(self, loops: LoopDescription, lengths: dict[Source, int], rewrites: Rewrites) -> None:
        super().__init__(loops.graph)
        self.loops, self.lengths = loops, lengths
        self._rewrites = dict(rewrites)
        for index, attrs in rewrites.items():
            place = loops.place((index, 0))
            self._rewrites.update(dict.fromkeys(place.series.members.values() if place else (), attrs))
        self.witnesses: dict[Any, Witness] = {}
        self._origins: list[Any] = []  # for each new node, its key in `witnesses`
        self._merged_from: dict[int, list[Entry]] = {}  # for each input of a new merge, an old edge like it
        self._wires: dict[Series, list[Wire]] = {}
        self._last_steps: dict[Series, int] = {}
        self._splits = {source.index: length for source, length in lengths.items() if source.is_split}

    def graph(self, entries: list[Entry] | None = None) -> Graph:
        """Write these edges of the old graph, or else its outputs, for the new lengths."""
        if entries is None:
            outputs = [output for _, output in self._merged(None)]
        else:
            outputs = [self._outside(entry, "at the outputs") for entry in entries]
        return Graph(self.nodes, self.write(outputs), self.old.attrs)

    def witness_of(self, new: int) -> Witness:
        return self.witnesses[self._origins[new]]

    def _needs(self, key: Key) -> list[Wanted]:
        if isinstance(key, int):
            node = self.old.nodes[key]
            if not node.is_merge:
                return [self._outside(entry, key) for entry in node.inputs]
            merged = self._merged(key)
            self._merged_from[key] = [entry for entry, _ in merged]
            return [output for _, output in merged]
        series, step = key
        if not series.members:
            return [self._outside(series.source.sequence, series.source.index)]
        if series not in self._wires:
            self._wires[series] = self._checked(series, series.reads)
        return [self._follow(series, step, wire) for wire in self._wires[series]]

    def _checked(self, series: Series, found: list[Wire]) -> list[Wire]:
        for wire in found:
            if isinstance(wire, Irregular):
                raise OperatorError(*wire)
            if isinstance(wire, Stepping) and self._growth(wire.series.source) != self._growth(series.source):
                one, other = (self.lengths.get(each, each.length) for each in (series.source, wire.series.source))
                raise OperatorError(self._name(series), f"pairs two sequences step by step, of {one} and {other} steps")
        return found

    def _growth(self, source: Source) -> int:
        return self.lengths.get(source, source.length) - source.length

    def _name(self, series: Series) -> str:
        return self.loops.graph.nodes[series.members.get(series.last, series.source.index)].name

    def _follow(self, series: Series, step: int, wire: Wire) -> Wanted:
        reader = series.members[series.last]
        if isinstance(wire, Fixed):
            return self._outside(wire.entry, reader)
        assert isinstance(wire, Stepping)
        if wire.initial is not None and step == (series.first if wire.offset < 0 else self._last_step(series)):
            return self._outside(wire.initial, reader)
        return self._at(wire.series, step + wire.offset, wire.output)

    def _outside(self, entry: Entry, reader: int | str) -> Wanted:
        place = self.loops.place(entry)
        if place is None or place.series.source not in self.lengths:
            return entry
        self._check_is_an_end(entry, reader)
        return self._at(place.series, place.step and self.lengths[place.series.source] - 1, place.output)

    def _check_is_an_end(self, entry: Entry, reader: int | str) -> None:
        """From outside a loop, only its first and its last step keep their meaning."""
        place = self.loops.place(entry)
        if place and place.series.source in self.lengths and 0 < place.step < place.series.source.length - 1:
            raise self._picks_a_step(reader, place.step, place.series.source.length)

    def _picks_a_step(self, reader: int | str, step: int, length: int) -> OperatorError:
        graph = self.loops.graph
        if isinstance(reader, str):
            return OperatorError(reader, f"picks step {step} of {length}, which is neither the first nor the last")
        node = graph.nodes[reader]
        for index, _ in node.inputs:
            if graph.nodes[index].is_variable and len(graph.readers[index]) == 1:
                return OperatorError(
                    node.name, f"reads step {step} with {graph.nodes[index].name!r}, a weight of that step alone"
                )
        return self._picks_a_step(node.name, step, length)

    def _at(self, series: Series, step: int, output: int) -> Wanted:
        source = series.source
        if series.first <= step <= self._last_step(series):
            return (source.index, step) if source.is_split and not series.members else ((series, step), output)
        peeled = _stand_ins(self.loops).get(Place(series, step, output))
        if peeled is not None and 0 <= step < series.first:
            return self._outside(peeled, series.members[series.first])
        raise OperatorError(self._name(series), f"needs a longer sequence than {self.lengths[source]}")

    def _last_step(self, series: Series) -> int:
        if series not in self._last_steps:
            if not spans_source(series):
                reason = f"runs for steps {series.first} to {series.last} only, of {series.source.length}"
                raise OperatorError(self._name(series), reason)
            self._last_steps[series] = series.last + self._growth(series.source)
        return self._last_steps[series]

    def _merged(self, index: int | None) -> list[tuple[Entry, Wanted]]:
        reader = "at the outputs" if index is None else self.loops.graph.nodes[index].name
        merged: list[tuple[Entry, Wanted]] = []
        parts = self.loops.reads(index)
        for part in parts:
            if isinstance(part, Place):
                self._check_is_an_end(part.series.entry(part.step), reader)  # first, so that this operator is named
        for part in parts:
            if not isinstance(part, StepRange):
                entry = part.entry if isinstance(part, Fixed) else part.series.entry(part.step, part.output)
                merged.append((entry, self._outside(entry, reader)))
            elif part.series.source in self.lengths:
                steps = range(part.skipped, self.lengths[part.series.source] - part.dropped)
                ordered, sample = reversed(steps) if part.reverse else steps, part.entries()[0]
                merged += [(sample, self._at(part.series, step, part.output)) for step in ordered]
            else:
                merged += [(entry, entry) for entry in part.entries()]
        if not merged:
            raise OperatorError(reader, "would have no step left to merge")
        return merged

    def _node(self, key: Key, needs: list[Entry]) -> Node:
        origin = key if isinstance(key, int) else key[0]
        old = origin if isinstance(origin, int) else origin.members.get(origin.last, origin.source.index)
        model = self.old.nodes[old]
        node = Node(model.op, model.name, needs, model.attrs, model.subgraphs)
        if not isinstance(key, int):
            node.name = self._step_name(*key)
            if not key[0].members:
                node.attrs = key[0].source.attrs_at(key[1])
        elif key in self._splits:
            node.attrs = {**model.attrs, "num_outputs": str(self._splits[key])}
        elif model.is_merge:
            node.attrs = {**model.attrs, "num_args": str(len(needs))}
        if old in self._rewrites:
            node.attrs = {**node.attrs, **self._rewrites[old]}
        if origin not in self.witnesses:
            self.witnesses[origin] = self._witness(origin, old, needs)
        self._origins.append(origin)
        return node

    def _witness(self, origin: int | Series, old: int, inputs: list[Entry]) -> Witness:
        """For the node that is being written, which is the first to come from this old node or series."""
        nodes = self.old.nodes
        stands_for = [old] if isinstance(origin, int) else origin.members.values()
        first = min(stands_for, default=old)  # the step that is computed first, as this one is
        if nodes[old].is_merge:
            pairs = list(dict(zip(self._merged_from.get(old, nodes[old].inputs), inputs)).items())
        else:
            pairs = list(zip(nodes[first].inputs, inputs))
        return Witness(first, len(self.nodes), pairs, frozenset(nodes[index].name for index in stands_for))

    def _step_name(self, series: Series, step: int) -> str:
        """The old name where there is one; else the last step's, renumbered if it holds its step."""
        if step in series.members:
            return self.loops.graph.nodes[series.members[step]].name
        before, after = _around_step(self._name(series), series.last if series.members else None)
        return f"{before}{step}{after}"


@functools.lru_cache(maxsize=1024)
def _around_step(name: str, step: int | None) -> tuple[str, str]:
    numbers = [match for match in re.finditer(r"\d+", name) if match.group() == str(step)]
    return (name[: numbers[0].start()], name[numbers[0].end() :]) if len(numbers) == 1 else (f"{name}_step", "")


def _stand_ins(loops: LoopDescription) -> dict[Place, Entry]:
    """What plays a series' part in a first step that was written apart, as the start of a running sum is."""
    wiring = {series: series.reads for series in loops.series if spans_source(series)}
    waiting = [
        (Place(wire.series, series.first + wire.offset, wire.output), wire.initial)
        for series, found in wiring.items()
        for wire in found
        if isinstance(wire, Stepping) and wire.initial is not None and wire.offset < 0
    ]
    standing: dict[Place, Entry] = {}
    while waiting:
        place, entry = waiting.pop()
        if place in standing or place.step < 0 or place.series not in wiring:
            continue
        standing[place] = entry
        node, usual = loops.graph.nodes[entry[0]], loops.graph.nodes[place.series.members[place.series.first]]
        if (node.op, node.attrs) == (usual.op, usual.attrs):
            waiting += [
                (Place(wire.series, place.step + wire.offset, wire.output), read)
                for wire, read in zip(wiring[place.series], node.inputs)
                if isinstance(wire, Stepping)
            ]
    return standing
