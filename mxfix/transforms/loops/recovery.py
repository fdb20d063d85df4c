"""From a graph to the description of its loops: what each series reads, and which series form one loop."""

from __future__ import annotations

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import Entry, Graph
from mxfix.transforms.loops.description import Fixed, Irregular, Loop, LoopDescription, Series, Stepping, Wire, stepping
from mxfix.transforms.loops.series import find_series, identity


def loops_of(analysis: Analysis) -> LoopDescription:
    """Recovered once for each symbol. Its node indices are those of `analysis.internals()`."""
    if analysis.loops is None:
        analysis.loops = describe(analysis.graph)
    return analysis.loops


def describe(graph: Graph) -> LoopDescription:
    """Find the loops. What follows no rule is marked Irregular; only too many sequences raise an OperatorError."""
    found = find_series(graph)
    for series in found.series:  # the list grows as series are adopted
        _adopt_inputs(found, series)
    for series in found.series:
        _wire(found, series)
    waiting = list(found.series)
    while waiting:
        for wire in stepping(waiting.pop()):
            if _move_to_readers(found, wire):
                waiting.append(wire.series)
    found.loops = _loops(found)
    return found


def _columns(found: LoopDescription, series: Series) -> list[list[Entry]]:
    """For each input of the series' node, what the steps read there."""
    nodes = [found.graph.nodes[series.members[step]] for step in sorted(series.members)]
    return [list(entries) for entries in zip(*(node.inputs for node in nodes))]


def _are_the_same(found: LoopDescription, entries: list[Entry]) -> bool:
    twin, own_output = found.twins[entries[0][0]], entries[0][1]
    return all(found.twins[index] == twin and output == own_output for index, output in entries)


def _adopt_inputs(found: LoopDescription, series: Series) -> None:
    """A node that each step makes afresh belongs to the body even if it reads no sequence, as noise does not."""
    for entries in _columns(found, series):
        indices = [index for index, _ in entries]
        if any(map(found.is_repeated, indices)) or len({found.twins[index] for index in indices}) < len(indices):
            continue
        nodes = [found.graph.nodes[index] for index in indices]
        if not nodes[0].is_variable and not nodes[0].subgraphs and len(set(map(identity, nodes))) == 1:
            adopted = Series(series.source, nodes[-1], dict(enumerate(indices, series.first)))
            found.series.append(adopted)
            found.assign(adopted, adopted.members)


def _wire(found: LoopDescription, series: Series) -> None:
    series.reads = [_rule(found, series, entries) for entries in _columns(found, series)]


def _rule(found: LoopDescription, series: Series, entries: list[Entry]) -> Wire:
    if _are_the_same(found, entries):
        return Fixed(entries[0])
    first, last = (_relative(found, entries[end], step) for end, step in ((0, series.first), (-1, series.last)))
    if first and _follows(first, entries, series.first):
        return first
    if last and last.offset < 0 and _follows(last, entries[1:], series.first + 1):
        return last._replace(initial=entries[0])
    if first and first.offset > 0 and _follows(first, entries[:-1], series.first):
        return first._replace(initial=entries[-1])
    middle = len(entries) // 2
    reader, read = found.graph.nodes[series.members[series.first + middle]], found.graph.nodes[entries[middle][0]]
    if read.is_variable:
        return Irregular(reader.name, f"reads {read.name!r}, a weight or input that belongs to one step")
    return Irregular(reader.name, f"reads {read.name}, but the other steps do not read its counterparts")


def _relative(found: LoopDescription, entry: Entry, step: int) -> Stepping | None:
    place = found.place(entry)
    return place and Stepping(place.series, place.step - step, place.output, None)


def _follows(wire: Stepping, entries: list[Entry], start: int) -> bool:
    """Whether the wire gives these entries, from this step on."""
    steps, members = range(start + wire.offset, start + wire.offset + len(entries)), wire.series.members
    if wire.series.is_source:
        return bool(entries) and entries == [wire.series.source.entries.get(step) for step in steps]
    return bool(entries) and entries == [(members.get(step), wire.output) for step in steps]


def _move_to_readers(found: LoopDescription, wire: Stepping) -> bool:
    """A series that only the next step reads, such as the product of state and weight, becomes part of that step.

    Its copy that reads the initial state joins it, so that the states themselves are what is carried.
    """
    series, nodes = wire.series, found.graph.nodes
    if abs(wire.offset) != 1 or wire.initial is None or series.is_source or found.is_repeated(wire.initial[0]):
        return False
    copy = wire.initial[0]
    if nodes[copy].is_variable or identity(nodes[copy]) != identity(series.node):
        return False
    for own, entry in zip(series.reads, nodes[copy].inputs):
        if not (_are_the_same(found, [own.entry, entry]) if isinstance(own, Fixed) else _reads_its_step(own)):
            return False
    readers = _series_that_read(found, series)
    if readers is None:
        return False
    for reader in readers:
        for other in stepping(reader):
            if other.series is series and other != wire._replace(output=other.output, initial=(copy, other.output)):
                return False
    members = {step - wire.offset: index for step, index in series.members.items()}
    members[series.first if wire.offset < 0 else series.last] = copy
    if min(members) < 0 or max(members) >= series.source.length:
        return False
    found.assign(series, members)
    for each in (series, *readers):
        _wire(found, each)
    return True


def _reads_its_step(wire: Wire) -> bool:
    return isinstance(wire, Stepping) and wire.offset == 0


def _series_that_read(found: LoopDescription, series: Series) -> set[Series] | None:
    """None if something outside the series' own loop reads it."""
    members = set(series.members.values())
    places = [found.place((reader, 0)) for index in members for reader in found.graph.readers[index]]
    readers = {place.series for place in places if place and not place.series.is_source}
    if None in places or any(index in members for index, _ in found.graph.heads):
        return None
    return readers if all(reader.source is series.source for reader in readers) else None


def _loops(found: LoopDescription) -> list[Loop]:
    groups = {source: [source] for source in found.sources}
    for series in found.series:
        for wire in stepping(series):
            one, other = groups[series.source], groups[wire.series.source]
            if one is not other:
                one += other
                groups.update(dict.fromkeys(other, one))
    loops = []
    for source in found.sources:
        sources = sorted(groups[source], key=lambda each: each.index)
        if sources[0] is source:
            loops.append(Loop(sources, _in_order([series for series in found.series if series.source in sources])))
    return loops


def _in_order(body: list[Series]) -> list[Series]:
    ordered: dict[Series, None] = {}
    stack = sorted(body, key=lambda series: -series.members[series.last])
    while stack:
        needed = [wire.series for wire in stepping(stack[-1]) if not wire.offset and not wire.series.is_source]
        missing = [series for series in needed if series not in ordered]
        if missing:
            stack += missing
        else:
            ordered[stack.pop()] = None
    return list(ordered)
