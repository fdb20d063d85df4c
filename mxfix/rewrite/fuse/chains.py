"""The steps of a loop that compute one cell.

The last step is recognised by algebra. Each earlier one is then compared with it node by node, which is cheap and
leaves nothing to trust. A first step that was written without a state is recognised by algebra again.
"""

from __future__ import annotations

from typing import NamedTuple

from mxfix.graph.loops.description import BOTH_WAYS, FORWARD, Irregular, Recurrence, Series
from mxfix.graph.model import Entry
from mxfix.rewrite.fuse.algebra import FUNCTIONS, Expansion, function_of, substitute
from mxfix.rewrite.fuse.cells import NO_KNOWN_CELL, Cell, recognise, sources_of
from mxfix.rewrite.fuse.facts import Facts, Unfusable

FEEDBACK = "its input depends on its own earlier output (attention, or feedback)"
_TELLING_OPERATORS = {
    "where": "it chooses between old and new states (zoneout, or a mask)",
    "Dropout": "it drops out parts of its state",
    "softmax": FEEDBACK,
    "SoftmaxActivation": FEEDBACK,
}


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


def name_of(facts: Facts, recurrence: Recurrence) -> str:
    """An operator by which the user can find the loop."""
    weighted = [series for series in recurrence.body if series.node.op in ("FullyConnected", "dot")]
    series = (weighted or recurrence.body)[0]
    return facts.node(series.entry(series.first)).name


def is_running_total(recurrence: Recurrence) -> bool:
    """Python's sum(steps) is a merge, not a cell."""
    return [series.node.op for series in recurrence.body] == ["elemwise_add"]


def chain_of(facts: Facts, recurrence: Recurrence) -> Chain:
    """Raises Unfusable with the most telling reason."""
    reasons = []
    carried = [wire.series for wire in recurrence.carried]
    for series in dict.fromkeys([*carried, *recurrence.body]) if recurrence.direction != BOTH_WAYS else ():
        if len(series.members) > 1 and _may_be_an_output(facts, series):
            try:
                return _Template(facts, recurrence, series).chain()
            except Unfusable as reason:
                reasons += [str(reason)] if series in carried and str(reason) != NO_KNOWN_CELL else []
    wires = [wire for series in recurrence.body for wire in series.reads]
    irregular = [f"{wire.operator} {wire.reason}" for wire in wires if isinstance(wire, Irregular)]
    telling = [_TELLING_OPERATORS[each.node.op] for each in recurrence.body if each.node.op in _TELLING_OPERATORS]
    raise Unfusable([*irregular, *sorted(telling), *reasons, NO_KNOWN_CELL][0])


def _may_be_an_output(facts: Facts, series: Series) -> bool:
    entry = series.entry(series.last)
    return facts.bare(entry) == entry and len(facts.shapes.get(entry, ())) == 2


class _Template:
    """The last step, on the assumption that `series` is the cell's output."""

    def __init__(self, facts: Facts, recurrence: Recurrence, series: Series) -> None:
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
            raise Unfusable(NO_KNOWN_CELL)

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
        raise Unfusable(NO_KNOWN_CELL)

    def chain(self) -> Chain:
        steps: list[Step] = []
        wanted = [self.output] if self.memory is None else [self.output, self.memory]
        while wanted and len(steps) < self.series.source.length:
            step = self._like_the_last(wanted) or self._without_a_state(wanted)
            if step is None:
                break
            steps.append(step)
            wanted = step.previous
        if len(steps) < max(2, len(self.series.members) - 1):
            raise Unfusable("its steps do not all compute the same")
        name, reverse = name_of(self.facts, self.recurrence), self.recurrence.direction != FORWARD
        return Chain(name, self.cell, self.inputs, sorted(self.expansion.weights), steps[::-1], reverse)

    def _like_the_last(self, results: list[Entry]) -> Step | None:
        """The step with this output and memory, if it repeats the last one operator for operator."""
        facts, expansion = self.facts, self.expansion
        counterparts: dict[Entry, Entry] = {}
        waiting = list(zip(filter(None, (self.output, self.memory)), results))
        while waiting:
            own, other = map(facts.bare, waiting.pop())
            if own in counterparts:
                if facts.twin(counterparts[own]) != facts.twin(other):
                    return None
                continue
            counterparts[own] = other
            if facts.shapes.get(own) != facts.shapes.get(other):
                return None
            if facts.twin(own) in expansion.weights and facts.twin(own) != facts.twin(other):
                return None
            if own[0] in expansion.opened or own[0] in expansion.fills:
                node, its = facts.node(own), facts.node(other)
                if (node.op, node.attrs, own[1], len(node.inputs)) != (its.op, its.attrs, other[1], len(its.inputs)):
                    return None
                waiting += zip(node.inputs, its.inputs) if own[0] in expansion.opened else ()
        opened = {other[0] for own, other in counterparts.items() if own[0] in expansion.opened}
        inputs, previous = ([counterparts[each] for each in entries] for entries in (self.inputs, self.previous))
        return self._step(results, inputs, previous, opened)

    def _without_a_state(self, results: list[Entry]) -> Step | None:
        """The step with this output and memory, if it is what the cell gives for a state of zeros."""
        facts, width = self.facts, self.cell.width
        first = Expansion(facts, self.rows, ())
        try:
            forms = [first.of(entry, 0, width) for entry in results]
        except Unfusable:
            return None
        owns, inputs = [each for each in (self.output, self.memory) if each], list(first.inputs)
        if list(map(facts.shape, [*results, *inputs])) != list(map(facts.shape, [*owns, *self.inputs])):
            return None
        sources = {**dict.fromkeys([*self.expansion.states, *self.expansion.inputs]), **dict(zip(self.inputs, inputs))}
        if forms != [substitute(self.expansion.of(own, 0, width), sources) for own in owns]:
            return None
        return self._step(results, inputs, [], first.opened)

    def _step(self, results: list[Entry], inputs: list[Entry], previous: list[Entry], opened: set[int]) -> Step:
        output, *memory = results
        activations = {index for index in opened if function_of(self.facts.graph.nodes[index]) in FUNCTIONS}
        return Step(output, memory[0] if memory else None, inputs, previous, activations - {output[0]})
