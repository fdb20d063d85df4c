"""The steps of a loop that compute one cell.

The last step is recognised by algebra. Each earlier one is then compared with it node by node, which is cheap and
leaves nothing to trust. A first step that was written without a state is recognised by algebra again.
"""

from __future__ import annotations

from typing import Hashable, NamedTuple

from mxfix.graph import roles
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Node
from mxfix.transforms.fuse.algebra import FUNCTIONS, Expansion, function_of, substitute
from mxfix.transforms.fuse.cells import NO_KNOWN_CELL, Cell, recognise, sources_of
from mxfix.transforms.fuse.levels import Block
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.fuse.reasons import why_not_a_cell
from mxfix.transforms.loops.description import BOTH_WAYS, FORWARD, Recurrence, Series


class Step(NamedTuple):
    output: Entry
    memory: Entry | None
    inputs: list[Entry]  # in the order of Chain.inputs
    previous: list[Entry]  # the state, and an LSTM's memory; empty for a first step that was written without
    activations: set[int]


class Chain(NamedTuple):
    name: str
    cell: Cell
    inputs: list[Entry]  # as the cell's gates name them
    weights: list[Entry]
    steps: list[Step]  # in the order in which they run
    reverse: bool
    kind: Hashable  # equal for cells that are written alike, whatever their names, length and batch size

    def block(self, facts: LoopGraph) -> Block:
        results = filter(None, [*(step.output for step in self.steps), self.steps[-1].memory])
        reads = [*self.weights, *self.steps[0].previous, *(entry for step in self.steps for entry in step.inputs)]
        hidden = [index for step in self.steps for index in step.activations]
        return Block([index for index, _ in results], [index for index, _ in reads], hidden)


class _Part(NamedTuple):
    entry: Entry
    node: Node
    reads: list[Entry]  # none for an operator that only fills a shape


def name_of(facts: LoopGraph, recurrence: Recurrence) -> str:
    """An operator by which the user can find the loop."""
    weighted = [series for series in recurrence.body if roles.is_projection(series.node)]
    series = (weighted or recurrence.body)[0]
    return facts.node(series.entry(series.first)).name


def is_running_total(recurrence: Recurrence) -> bool:
    """Python's sum(steps) is a merge, not a cell."""
    return [series.node.op for series in recurrence.body] == ["elemwise_add"]


def chain_of(facts: LoopGraph, recurrence: Recurrence) -> Chain:
    """Raises OperatorError with the most telling reason."""
    reasons = []
    carried = [wire.series for wire in recurrence.carried]
    for series in dict.fromkeys([*carried, *recurrence.body]) if recurrence.direction != BOTH_WAYS else ():
        if len(series.members) > 1 and _may_be_an_output(facts, series):
            try:
                return _Template(facts, recurrence, series).chain()
            except OperatorError as reason:
                reasons += [str(reason)] if series in carried and str(reason) != NO_KNOWN_CELL else []
    raise OperatorError(reason=why_not_a_cell(facts, recurrence, [*reasons, NO_KNOWN_CELL][0]))


def _may_be_an_output(facts: LoopGraph, series: Series) -> bool:
    entry = series.entry(series.last)
    return facts.bare(entry) == entry and len(facts.shapes.get(entry, ())) == 2


class _Template:
    """The last step, on the assumption that `series` is the cell's output."""

    def __init__(self, facts: LoopGraph, recurrence: Recurrence, series: Series) -> None:
        self.facts, self.recurrence, self.series = facts, recurrence, series
        last = series.last if recurrence.direction == FORWARD else series.first
        before = last - recurrence.direction
        self.output, state = series.entry(last), series.entry(before)
        self.rows, width = facts.shape(self.output)
        memories = self._memories(last, before)
        self.expansion = Expansion(facts, self.rows, {state, *memories})
        self.form = self.expansion.of(self.output, 0, width)
        self.cell = cell = recognise(self.form, state, width)
        self.previous = [state] if cell.memory is None else [state, cell.memory]
        self.memory = None if cell.memory is None else self._own_memory(memories.get(cell.memory))
        read = {source for gate in cell.gates for terms in gate for source in sources_of(terms)}
        self.inputs = [entry for entry in self.expansion.inputs if entry in read]
        if not self.inputs or read != {state, *self.inputs}:
            raise OperatorError(reason=NO_KNOWN_CELL)
        self.results = [self.output] if self.memory is None else [self.output, self.memory]
        self.parts = self._parts()
        edges = {entry for part in self.parts for entry in part.reads}
        self.leaves = edges - {part.entry for part in self.parts if part.reads}
        self.weights = [entry for entry in edges if facts.twin(entry) in self.expansion.weights]
        self.activations = [part.entry for part in self.parts if function_of(part.node) in FUNCTIONS]

    def _parts(self) -> list[_Part]:
        """The step's operators, each before those that it reads."""
        parts: dict[Entry, _Part] = {}
        waiting = list(self.results)
        while waiting:
            entry = waiting.pop()
            node, is_opened = self.facts.node(entry), entry[0] in self.expansion.opened
            if entry not in parts and (is_opened or entry[0] in self.expansion.fills):
                parts[entry] = _Part(entry, node, list(map(self.facts.bare, node.inputs)) if is_opened else [])
                waiting += parts[entry].reads
        return [parts[entry] for entry in sorted(parts, reverse=True)]

    def _kind(self) -> Hashable:
        numbers: dict[Entry, int] = {}
        operators = [
            (node.op, tuple(node.attrs.items()), *(numbers.setdefault(each, len(numbers)) for each in [entry, *reads]))
            for entry, node, reads in self.parts
        ]
        return tuple(operators), tuple(sorted(map(self.facts.shape, self.weights)))

    def _memories(self, last: int, before: int) -> dict[Entry, Entry]:
        """For each carried value that a tanh reads, the last step's by the one before."""
        found = {}
        squashed = {
            self.facts.bare(self.facts.node(series.entry(last)).inputs[0])
            for series in self.recurrence.body
            if function_of(series.node) == "tanh" and last in series.members
        }
        for series in self.recurrence.body:
            if {last, before} <= series.members.keys() and series.entry(last) in squashed:
                found[series.entry(before)] = series.entry(last)
        return found

    def _own_memory(self, memory: Entry | None) -> Entry:
        """The edge that the next step would read as its memory must be the one inside this step's output."""
        if memory is not None and self.facts.shape(memory) == self.facts.shape(self.output):
            form = frozenset(self.expansion.of(memory, 0, self.cell.width).items())
            if any(("tanh", form) in monomial for monomial in self.form):
                return memory
        raise OperatorError(reason=NO_KNOWN_CELL)

    def chain(self) -> Chain:
        steps: list[Step] = []
        wanted = self.results
        while wanted and len(steps) < self.series.source.length:
            step = self._like_the_last(wanted) or self._without_a_state(wanted)
            if step is None:
                break
            steps.append(step)
            wanted = step.previous
        if len(steps) < max(2, len(self.series.members) - 1):
            raise OperatorError(reason="its steps do not all compute the same")
        name, reverse = name_of(self.facts, self.recurrence), self.recurrence.direction != FORWARD
        return Chain(name, self.cell, self.inputs, sorted(self.expansion.weights), steps[::-1], reverse, self._kind())

    def _like_the_last(self, results: list[Entry]) -> Step | None:
        """The step with this output and memory, if it repeats the last one operator for operator."""
        facts, nodes, original = self.facts, self.facts.graph.nodes, self.facts.originals.get
        counterparts = dict(zip(self.results, results))
        for own, node, reads in self.parts:
            other = counterparts[own]
            its = nodes[other[0]]
            if its.op != node.op or its.attrs != node.attrs or other[1] != own[1]:
                return None
            for read, entry in zip(reads, map(original, its.inputs, its.inputs)):
                if counterparts.setdefault(read, entry) != entry and not facts.are_twins([counterparts[read], entry]):
                    return None
        for own in self.leaves:
            other = counterparts[own]
            if other != own and facts.shapes.get(own) != facts.shapes.get(other):
                return None
        for own in self.weights:
            if counterparts[own] != own and not facts.are_twins([own, counterparts[own]]):
                return None
        inputs, previous = ([counterparts[each] for each in entries] for entries in (self.inputs, self.previous))
        return self._step(results, inputs, previous, {counterparts[own][0] for own in self.activations})

    def _without_a_state(self, results: list[Entry]) -> Step | None:
        """The step with this output and memory, if it is what the cell gives for a state of zeros."""
        facts, width = self.facts, self.cell.width
        first = Expansion(facts, self.rows, ())
        try:
            forms = [first.of(entry, 0, width) for entry in results]
        except OperatorError:
            return None
        owns, inputs = self.results, list(first.inputs)
        if list(map(facts.shape, [*results, *inputs])) != list(map(facts.shape, [*owns, *self.inputs])):
            return None
        sources = {**dict.fromkeys([*self.expansion.states, *self.expansion.inputs]), **dict(zip(self.inputs, inputs))}
        if forms != [substitute(self.expansion.of(own, 0, width), sources) for own in owns]:
            return None
        activations = {index for index in first.opened if function_of(facts.graph.nodes[index]) in FUNCTIONS}
        return self._step(results, inputs, [], activations)

    def _step(self, results: list[Entry], inputs: list[Entry], previous: list[Entry], activations: set[int]) -> Step:
        output, *memory = results
        return Step(output, memory[0] if memory else None, inputs, previous, activations - {output[0]})
