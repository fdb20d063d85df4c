"""Puts a `foreach` in the place of a Scan's steps."""

from __future__ import annotations

from typing import Hashable

from mxfix.graph.builder import Edge, Term, Value, make
from mxfix.graph.model import Entry
from mxfix.transforms.fuse.building import reverse_time
from mxfix.transforms.fuse.foreach import LoopWriter
from mxfix.transforms.fuse.scans import BodyInput, Scan
from mxfix.transforms.fuse.sequences import Sequences


class RolledScan:
    """Ports that read the same in every step share one input of the loop."""

    def __init__(self, scan: Scan, sequences: Sequences) -> None:
        self.scan, self.sequences, self.facts = scan, sequences, sequences.facts
        self._order = -1 if scan.reverse else 1
        self._keys = {port: self._key(port) for port in scan.steps[0].reads}
        self._states = {self._keys[port]: port for port in sorted(scan.states)}
        self._copies: dict[int, Term] = {}
        for index in sorted(scan.apart):
            node = self.facts.graph.nodes[index]
            self._copies[index] = Term.like(node, map(self._copied, node.inputs))

    def _key(self, port: BodyInput) -> Hashable:
        twins = tuple(map(self.facts.twin, self.scan.column(port)))
        return (self.scan.states[port], twins[0]) if port in self.scan.states else twins

    def _copied(self, entry: Entry) -> Edge:
        return Value(self._copies[entry[0]], entry[1]) if entry[0] in self._copies else entry

    def _turned(self, value: Edge) -> Edge:
        return reverse_time(value) if self.scan.reverse else value

    def write(self) -> None:
        scan, loop = self.scan, self._loop()
        terms: dict[int, Term] = {}
        for index in scan.body:
            node = self.facts.graph.nodes[index]
            inputs = [
                Value(terms[source], output) if source in terms else loop.variables[self._keys[BodyInput(index, slot)]]
                for slot, (source, output) in enumerate(node.inputs)
            ]
            terms[index] = Term.like(node, inputs)
        edges = {edge: Value(terms[edge[0]], edge[1]) for edge in [*scan.stacked, *scan.states.values()]}
        states = [edges[scan.states[port]] for port in self._states.values()]
        if scan.passes_the_first:
            flags = [loop.variables["started", key] for key in self._states]
            given = [loop.variables[key] for key in self._states]
            states = [make("where", *each) for each in zip(flags, states, given)]
            # Where two states hand on one edge, the first is the one whose start `Scan.initial` names.
            edges.update(reversed([(scan.states[port], each) for port, each in zip(self._states.values(), states)]))
            states += [make("ones_like", flag) for flag in flags]
        self._hand_on(loop.finish([edges[edge] for edge in scan.stacked], states))

    def _loop(self) -> LoopWriter:
        scan = self.scan
        sequences: dict[Hashable, Edge] = {}
        fixed: dict[Hashable, Edge] = {}
        for key, port in {self._keys[port]: port for port in sorted(self._keys) if port not in scan.states}.items():
            column = scan.column(port)[:: self._order]
            if self.facts.are_twins(column):
                fixed[key] = column[0]
            elif scan.passes_the_first:
                sequences[key] = self._turned(self.sequences.padded(column, at_the_end=scan.reverse))
            elif len(column) < len(scan.steps):
                sequences[key] = self._turned(self.sequences.padded(column, at_the_end=not scan.reverse))
            else:
                sequences[key] = self._turned(self.sequences.whole(column))
        starts = {key: self._copied(scan.steps[0].reads[port]) for key, port in self._states.items()}
        if scan.passes_the_first:
            starts.update({("started", key): make("zeros_like", start) for key, start in starts.items()})
        return LoopWriter(self.facts.prefix(scan.body) or "loop", sequences, starts, fixed)

    def _hand_on(self, outputs: list[Value]) -> None:
        scan = self.scan
        for edge, output in zip(scan.stacked, outputs):
            entries: list[Entry | None] = [step.edge(edge) for step in scan.steps]
            if scan.passes_the_first:
                entries.insert(0, scan.initial(edge) if scan.initial(edge)[0] in scan.apart else None)
            self.sequences.add_sheet(self._turned(output), entries[:: self._order])
        for port, final in zip(self._states.values(), outputs[len(scan.stacked) :]):
            last = scan.steps[-1].edge(scan.states[port])
            self.sequences.replaced.update({last: final} if last else {})
