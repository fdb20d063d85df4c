"""What each series reads, and which inputs of a merge are one run of steps."""

from __future__ import annotations

from typing import Iterator, NamedTuple, Union

from mxfix.graph.loops.series import Loops, Place, Series
from mxfix.graph.loops.sources import FEWEST_STEPS, Obstacle
from mxfix.graph.model import Entry


class Fixed(NamedTuple):
    """Every step reads the same thing."""

    entry: Entry


class Stepping(NamedTuple):
    """Step t reads step t + offset of a series. The step at the open end reads `initial`, if there is one."""

    series: Series
    offset: int
    output: int
    initial: Entry | None


class Run(NamedTuple):
    """Consecutive steps of one series, from `skipped` after the first to `dropped` before the last."""

    series: Series
    output: int
    skipped: int
    dropped: int
    reverse: bool
    sample: Entry


Wire = Union[Fixed, Stepping]


def wires(loops: Loops, series: Series) -> list[Wire]:
    steps = range(series.first, series.last + 1)
    nodes = [loops.graph.nodes[series.members[step]] for step in steps]
    return [_wire(loops, series, list(entries)) for entries in zip(*(node.inputs for node in nodes))]


def _wire(loops: Loops, series: Series, entries: list[Entry]) -> Wire:
    if len({(loops.twins[index], output) for index, output in entries}) == 1:
        return Fixed(entries[0])
    relative = []
    for step, entry in enumerate(entries, series.first):
        place = loops.place(entry)
        relative.append(place and (place.series, place.step - step, place.output))
    if relative[0] and len(set(relative)) == 1:
        return Stepping(*relative[0], None)
    if relative[-1] and relative[-1][1] < 0 and len(set(relative[1:])) == 1:
        return Stepping(*relative[-1], entries[0])
    if relative[0] and relative[0][1] > 0 and len(set(relative[:-1])) == 1:
        return Stepping(*relative[0], entries[-1])
    middle = len(entries) // 2
    reader, read = loops.graph.nodes[series.members[series.first + middle]], loops.graph.nodes[entries[middle][0]]
    if read.is_variable:
        raise Obstacle(reader.name, f"reads {read.name!r}, a weight or input that belongs to one step")
    raise Obstacle(reader.name, f"reads {read.name}, but the other steps do not read its counterparts")


def stand_ins(loops: Loops) -> dict[Place, Entry]:
    """What plays a series' part in a first step that was written apart, as the start of a running sum is."""
    wiring = {series: wires(loops, series) for series in loops.series if series.spans_source}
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


def runs(loops: Loops, entries: list[Entry]) -> Iterator[Run | Entry]:
    """The inputs of a merge, with each stretch that covers a loop, but for one step at either end, as a Run."""
    places = [loops.place(entry) for entry in entries]
    start = 0
    while start < len(entries):
        stop = _end_of_stretch(places, start)
        first, last = places[start], places[stop - 1]
        if first and last and stop - start >= FEWEST_STEPS:
            skipped, dropped = min(first.step, last.step), first.series.source.length - 1 - max(first.step, last.step)
            if skipped <= 1 and dropped <= 1:
                yield Run(first.series, first.output, skipped, dropped, first.step > last.step, entries[start])
                start = stop
                continue
        yield from entries[start:stop]
        start = stop


def _end_of_stretch(places: list[Place | None], start: int) -> int:
    first = places[start]
    if first is None:
        return start + 1
    stops = []
    for direction in (1, -1):
        stop = start + 1
        while stop < len(places) and places[stop] == first._replace(step=first.step + direction * (stop - start)):
            stop += 1
        stops.append(stop)
    return max(stops)
