"""The loops of a graph, described without their length. Unrolling, fusing and export all read this.

Take this program:

    state = h0
    for x in split(data, num_outputs=T, axis=1, squeeze_axis=True):
        state = tanh(FullyConnected(x, W) + FullyConnected(state, U))
        outputs.append(state)
    Group([stack(*outputs), state])

Whatever T was, `describe` finds one Loop, with one Source (`data`, cut along axis 1) and a body of four Series:

    i2h  = FullyConnected  reads Stepping(x, 0), Fixed(W)
    h2h  = FullyConnected  reads Stepping(h, -1, initial=h0), Fixed(U)
    plus = elemwise_add    reads Stepping(i2h, 0), Stepping(h2h, 0)
    h    = tanh            reads Stepping(plus, 0)

`x` is the Series of the source's own pieces. `h2h`, `plus` and `h` form a Recurrence that runs forward. After the
loop, `stack` reads Run(h), and the graph's second output is the Place of h's last step.

Steps are numbered by their position in the sequence, so a cell that runs backward reads Stepping(h, +1). Stacked
layers and both directions are one Loop with several recurrences, unless their steps are merged and cut again.
"""

from __future__ import annotations

from typing import NamedTuple, Union

from mxfix.graph.model import Entry, Graph, Node
from mxfix.transforms.loops.sources import FEWEST_STEPS, Source

FORWARD, BACKWARD, BOTH_WAYS = 1, -1, 0


class Fixed(NamedTuple):
    """Every step reads the same thing. That may be the end of another loop: ask `LoopDescription.place`."""

    entry: Entry


class Stepping(NamedTuple):
    """Step t reads step t + offset of a series. The step at the open end reads `initial`, if there is one."""

    series: Series
    offset: int
    output: int
    initial: Entry | None


class Irregular(NamedTuple):
    """The steps follow no one rule, as when each has a weight of its own."""

    operator: str
    reason: str


Wire = Union[Fixed, Stepping, Irregular]


class Series:
    """The node that plays one part in each step, or the pieces into which a source cuts its sequence."""

    def __init__(self, source: Source, node: Node, members: dict[int, int]) -> None:
        self.source = source  # whose steps it is numbered by
        self.node = node  # any one of the members: all have its operator and attributes
        self.set_members(members)
        self.reads: list[Wire] = []  # one for each of the node's inputs

    def set_members(self, members: dict[int, int]) -> None:
        self.members = members  # each step's node; empty for a source's pieces
        self.first = min(members, default=0)
        self.last = max(members, default=self.source.length - 1)

    def __repr__(self) -> str:
        return f"<Series {self.node.op} {self.node.name}, steps {self.first} to {self.last}>"

    @property
    def is_source(self) -> bool:
        return not self.members

    @property
    def is_whole(self) -> bool:
        """Whether every step has it. A first step that was written apart lies outside the loop."""
        return self.is_source or len(self.members) == self.source.length

    def entry(self, step: int, output: int = 0) -> Entry:
        """The edge of the graph that holds one step's result."""
        return self.source.entries[step] if self.is_source else (self.members[step], output)


class Place(NamedTuple):
    """One step's result."""

    series: Series
    step: int
    output: int

    @property
    def is_first(self) -> bool:
        return self.step == 0

    @property
    def is_last(self) -> bool:
        return self.step == self.series.source.length - 1


class StepRange(NamedTuple):
    """Consecutive steps of one series, from `skipped` after the first to `dropped` before the last."""

    series: Series
    output: int
    skipped: int
    dropped: int
    reverse: bool

    def entries(self) -> list[Entry]:
        steps = range(self.skipped, self.series.source.length - self.dropped)
        return [self.series.entry(step, self.output) for step in (reversed(steps) if self.reverse else steps)]


Read = Union[Fixed, Place, StepRange]


class Recurrence(NamedTuple):
    """Series that feed each other from step to step. The rest of a body could run on all steps at once."""

    body: list[Series]
    direction: int  # FORWARD, BACKWARD or BOTH_WAYS
    carried: list[Stepping]  # the states: what a step reads of its neighbour, each with its initial value


class Loop(NamedTuple):
    sources: list[Source]  # several if sequences are read side by side, such as words and their mask
    body: list[Series]  # each after those that it reads in the same step

    def recurrences(self) -> list[Recurrence]:
        """Each after those that feed it."""
        behind = {series: upstream(series) for series in self.body}
        found: list[Recurrence] = []
        taken: set[Series] = set()
        for series in sorted(self.body, key=lambda each: len(behind[each] | {each})):
            if series in behind[series] and series not in taken:
                body = [each for each in self.body if each in behind[series] and series in behind[each]]
                taken.update(body)
                wires = [wire for each in body for wire in stepping(each) if wire.offset and wire.series in body]
                directions = {FORWARD if wire.offset < 0 else BACKWARD for wire in wires}
                direction = directions.pop() if len(directions) == 1 else BOTH_WAYS
                found.append(Recurrence(body, direction, list(dict.fromkeys(wires))))
        return found


def stepping(series: Series) -> list[Stepping]:
    return [wire for wire in series.reads if isinstance(wire, Stepping)]


def upstream(series: Series) -> set[Series]:
    reached: set[Series] = set()
    waiting = [series]
    while waiting:
        fresh = {wire.series for wire in stepping(waiting.pop())} - reached
        reached |= fresh
        waiting += fresh
    return reached


class LoopDescription:
    """All the loops of one graph. `recovery.describe` makes it."""

    def __init__(self, graph: Graph, twins: list[int]) -> None:
        self.graph = graph
        self.twins = twins  # for each node, the first that computes the same
        self.loops: list[Loop] = []
        self.sources: list[Source] = []
        self.series: list[Series] = []
        self._pieces: dict[Entry, Place] = {}
        self._members: dict[int, tuple[Series, int]] = {}

    def add_source(self, source: Source) -> None:
        self.sources.append(source)
        pieces = Series(source, source.node, {})
        self._pieces.update({entry: Place(pieces, step, 0) for entry, step in source.steps.items()})

    def assign(self, series: Series, members: dict[int, int]) -> None:
        series.set_members(members)
        self._members.update({index: (series, step) for step, index in members.items()})

    def place(self, entry: Entry) -> Place | None:
        """None if the edge is outside every loop."""
        member = self._members.get(entry[0])
        return Place(*member, entry[1]) if member else self._pieces.get(entry)

    def is_repeated(self, index: int) -> bool:
        """Whether the node is part of a body, or cuts a sequence into steps."""
        return index in self._members or (index, 0) in self._pieces

    def reads(self, reader: int | None) -> list[Read]:
        """The inputs of a node outside the loops, or the graph's outputs if `reader` is None."""
        node = None if reader is None else self.graph.nodes[reader]
        entries = self.graph.heads if node is None else node.inputs
        places = [self.place(entry) for entry in entries]
        found: list[Read] = []
        start = 0
        while start < len(entries):
            run = _run_at(places, start) if node is None or node.is_merge else None
            found.append(run or places[start] or Fixed(entries[start]))
            start += len(run.entries()) if run else 1
        return found


def _run_at(places: list[Place | None], start: int) -> StepRange | None:
    """The stretch that starts here, if it covers its loop but for one step at either end."""
    first = places[start]
    if first is None or 1 < first.step < first.series.source.length - 2:
        return None
    for direction in (FORWARD, BACKWARD):
        count = 1
        while places[start + count : start + count + 1] == [first._replace(step=first.step + direction * count)]:
            count += 1
        low, high = sorted((first.step, first.step + direction * (count - 1)))
        dropped = first.series.source.length - 1 - high
        if count >= FEWEST_STEPS and low <= 1 and dropped <= 1:
            return StepRange(first.series, first.output, low, dropped, reverse=direction == BACKWARD)
    return None
