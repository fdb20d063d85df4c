"""The steps of a loop that is no cell of the RNN operator's, as one body that a `foreach` can repeat.

The body is the last step: all that the loop's last results need, and the step before does not. Each earlier step is
compared with it node by node. What the body reads is a state if it comes from the step before, a sequence if it
differs from step to step, and otherwise fixed.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph
from mxfix.transforms.fuse.chains import name_of
from mxfix.transforms.fuse.levels import Block
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.loops.description import Recurrence, Series, stepping, upstream
from mxfix.transforms.loops.series import identity

_DIFFER = "its steps do not all compute the same"


class BodyInput(NamedTuple):
    """An input of one of the body's nodes that comes from outside the step."""

    node: int
    slot: int


class ScanStep(NamedTuple):
    """The last step may lack the nodes that only a further step would read."""

    nodes: dict[int, int]  # its counterpart of each node of the body
    reads: dict[BodyInput, Entry]

    def edge(self, of_the_body: Entry) -> Entry | None:
        return (self.nodes[of_the_body[0]], of_the_body[1]) if of_the_body[0] in self.nodes else None


class Scan(NamedTuple):
    name: str
    steps: list[ScanStep]  # in the order in which they run
    states: dict[BodyInput, Entry]  # the edge of the body that the next step reads there
    stacked: list[Entry]  # the edges of the body that are read elsewhere, for more than their final value
    reverse: bool
    # The loop also takes the step that was written apart, and hands its states through. So it never has no step.
    passes_the_first: bool = False
    apart: frozenset[int] = frozenset()  # the nodes of that step whose results the loop then gives

    @property
    def body(self) -> list[int]:
        return sorted(self.steps[0].nodes)

    def column(self, port: BodyInput) -> list[Entry]:
        return [step.reads[port] for step in self.steps if port in step.reads]

    def initial(self, edge: Entry) -> Entry:
        return self.steps[0].reads[min(port for port, handed_on in self.states.items() if handed_on == edge)]

    def block(self, facts: LoopGraph) -> Block:
        given = self.apart.intersection(self.initial(edge)[0] for edge in self.stacked if self.passes_the_first)
        results = [*(index for step in self.steps for index in step.nodes.values()), *sorted(given)]
        reads = [entry for step in self.steps for port, entry in step.reads.items() if port not in self.states]
        starts = [self.steps[0].reads[port] for port in self.states]
        starts += [entry for index in self.apart for entry in facts.graph.nodes[index].inputs]
        needed = [index for index, _ in reads] + [index for index, _ in starts if index not in self.apart]
        return Block(list(dict.fromkeys(results)), needed, [])


def scan_of(facts: LoopGraph, recurrence: Recurrence) -> Scan:
    """Raises OperatorError."""
    loop = _Loop(facts, recurrence)
    template = _Body(loop, loop.last_step())
    steps = template.steps(loop.length)
    if len(steps) == loop.length - 1:
        template, steps = _cut_later(template, steps[0]) or (template, steps)
    # A first step that starts from one of its own values, as from `zeros_like(output)`, is no step like the others.
    before = facts.graph.upstream(steps[0].reads[port][0] for port in template.states)
    steps = steps if before.isdisjoint(steps[0].nodes.values()) else steps[1:]
    if len(steps) < max(2, loop.length - 2):
        raise OperatorError(reason=_DIFFER)
    stacked = _read_elsewhere(facts, steps, set(template.states.values()))
    scan = Scan(name_of(facts, recurrence), steps, template.states, stacked, loop.direction < 0)
    if all(facts.are_twins(scan.column(port)) for port in steps[0].reads if port not in scan.states):
        raise OperatorError(reason="its steps read no sequence")
    lacks_the_first = len(steps) == loop.length - 1 and any(map(loop.is_last, template.own.reads.values()))
    if not lacks_the_first or steps[-1] is not template.own or not set(stacked) <= set(scan.states.values()):
        return scan
    return scan._replace(passes_the_first=True, apart=_written_apart(facts, scan, recurrence))


def _cut_later(template: _Body, second: ScanStep) -> tuple[_Body, list[ScanStep]] | None:
    """All the steps, if the first only seems to differ since the body begins too early.

    A mask on the state is missing in the last step, where nothing reads it. So it was taken for the next step's.
    """
    loop, own = template.loop, template.own
    early = loop.behind(template.match(second)[1], set(own.nodes))
    looks_ahead = any(loop.is_last(entry) for port, entry in own.reads.items() if port.node in early)
    if looks_ahead or early == own.nodes.keys():
        return None
    try:
        last = {loop.moved((index, 0), -1)[0]: index for index in own.nodes.keys() - early}
        earlier = _Body(loop, early | last.keys())
    except OperatorError:
        return None
    steps = earlier.steps(loop.length - 1)
    reads = {
        port: loop.graph.nodes[last[port.node]].inputs[port.slot] for port in earlier.own.reads if port.node in last
    }
    is_whole = len(steps) == loop.length - 1 and all(
        reads.get(port, edge) == edge for port, edge in earlier.states.items()
    )
    return (earlier, [*steps, ScanStep(last, reads)]) if is_whole else None


def _read_elsewhere(facts: LoopGraph, steps: list[ScanStep], states: set[Entry]) -> list[Entry]:
    graph = facts.graph
    inside = {index for step in steps for index in step.nodes.values()}
    readers = {reader for index in inside for reader in graph.readers[index]} - inside
    read: dict[int, set[int]] = {}
    for index, output in [*graph.heads, *(entry for reader in readers for entry in graph.nodes[reader].inputs)]:
        read.setdefault(index, set()).add(output)
    edges = {
        (own, output)
        for step in steps
        for own, index in step.nodes.items()
        for output in read.get(index, ())
        if step is not steps[-1] or (own, output) not in states
    }
    return sorted(edges)


def _written_apart(facts: LoopGraph, scan: Scan, recurrence: Recurrence) -> frozenset[int]:
    """The initial states that a first step computes from the sequence, with the nodes between them."""
    graph = facts.graph
    from_steps = graph.downstream(index for series in recurrence.body for index, _ in series.source.steps)
    initials = {scan.steps[0].reads[port][0] for port in scan.states} & from_steps
    between = graph.upstream(initials) & graph.downstream(initials)
    return frozenset() if any(map(facts.loops.is_repeated, between)) else frozenset(between)


class _Loop:
    """The nodes of a recurrence, and how they follow each other."""

    def __init__(self, facts: LoopGraph, recurrence: Recurrence) -> None:
        self.facts, self.graph, self._recurrence = facts, facts.graph, recurrence
        self.length = max(series.source.length for series in recurrence.body)
        longest = max(recurrence.body, key=lambda series: len(series.members))
        self.direction = 1 if longest.members[longest.last] > longest.members[longest.first] else -1
        self.parts = {index for series in _with_noise(recurrence) for index in series.members.values()}

    def last_step(self) -> set[int]:
        members = (index for series in self._recurrence.body for index in series.members.values())
        ends = [index for index in members if self.parts.isdisjoint(self.graph.readers[index])]
        before = self.behind([self.moved((index, 0), -1)[0] for index in ends], self.parts)
        return self.behind(ends, self.parts) - before

    def is_last(self, entry: Entry) -> bool:
        """Whether the edge belongs to the step of the sequence that is read last."""
        place = self.facts.loops.place(entry)
        return place is not None and (place.is_last if self.direction > 0 else place.is_first)

    def moved(self, entry: Entry, steps: int) -> Entry:
        """The edge that plays this one's part so many steps later."""
        place = self.facts.loops.place(entry)
        if place is None or place.step + steps * self.direction not in place.series.members:
            raise OperatorError(reason=_DIFFER)
        return place.series.entry(place.step + steps * self.direction, place.output)

    def behind(self, starts: Iterable[int], within: set[int]) -> set[int]:
        reached = set(starts)
        waiting = list(reached)
        while waiting:
            fresh = {index for index, _ in self.graph.nodes[waiting.pop()].inputs if index in within} - reached
            reached |= fresh
            waiting += fresh
        return reached


class _Body:
    """The step whose nodes are the body."""

    def __init__(self, loop: _Loop, nodes: set[int]) -> None:
        self.loop, self.facts, self.graph = loop, loop.facts, loop.graph
        ports = {
            BodyInput(at, slot): each for at in sorted(nodes) for slot, each in enumerate(self.graph.nodes[at].inputs)
        }
        self.own = ScanStep(
            {at: at for at in nodes}, {port: each for port, each in ports.items() if each[0] not in nodes}
        )
        self.states = {port: loop.moved(entry, 1) for port, entry in self.own.reads.items() if entry[0] in loop.parts}
        if not nodes.issuperset(index for index, _ in self.states.values()):
            raise OperatorError(reason="a step reads further back than the one before it")
        if any(self.graph.nodes[index].subgraphs for index in nodes):
            raise OperatorError(reason="its step holds a loop or a branch")

    def steps(self, most: int) -> list[ScanStep]:
        """Its own, and those before it that are like it."""
        steps = [self.own]
        while len(steps) < most:
            step, differing = self.match(steps[-1])
            if differing or (len(steps) > 1 and not self._keeps_what_is_fixed(step, steps[1])):
                break
            steps.append(step)
        return steps[::-1]

    def match(self, later: ScanStep) -> tuple[ScanStep, set[int]]:
        """The step that gives the states which a later one reads, and the nodes of the body that it does not repeat."""
        nodes, step, differing = self.graph.nodes, ScanStep({}, {}), set()

        def pair(own: Entry, other: Entry) -> None:
            if not self.facts.are_twins([(step.nodes.setdefault(own[0], other[0]), own[1]), other]):
                differing.add(own[0])

        for port, edge in self.states.items():
            pair(edge, later.reads[port])
        for index in sorted(self.own.nodes, reverse=True):
            if index not in step.nodes or identity(nodes[step.nodes[index]]) != identity(nodes[index]):
                differing.add(index)
                continue
            for slot, (own, other) in enumerate(zip(nodes[index].inputs, nodes[step.nodes[index]].inputs)):
                if own[0] in self.own.nodes:
                    pair(own, other)
                elif self.facts.shapes.get(own) == self.facts.shapes.get(other):
                    step.reads[BodyInput(index, slot)] = other
                else:
                    differing.add(index)
        return step, differing

    def _keeps_what_is_fixed(self, step: ScanStep, last_but_one: ScanStep) -> bool:
        twins = self.facts.are_twins
        fixed = [port for port, own in self.own.reads.items() if twins([own, last_but_one.reads[port]])]
        return all(twins([self.own.reads[port], step.reads[port]]) for port in fixed)


def _with_noise(recurrence: Recurrence) -> set[Series]:
    """The recurrence's series, and those that it reads which come from no sequence, such as a dropout of ones."""
    read = {wire.series for series in recurrence.body for wire in stepping(series)}
    return set(recurrence.body).union(*({each, *upstream(each)} for each in read if reads_no_sequence(each)))


def reads_no_sequence(series: Series) -> bool:
    return not any(each.is_source for each in [series, *upstream(series)])


def is_read_on_the_way(graph: Graph, total: Recurrence) -> bool:
    """Whether more than the end of a running total is read."""
    members = sorted(total.body[0].members.values())
    return any(len(graph.readers[index]) > 1 for index in members[1:-1])
