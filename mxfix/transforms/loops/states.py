"""Where the states of unrolled loops begin and end, whatever their cells compute."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from mxfix.graph import roles
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph
from mxfix.transforms.loops.recovery import describe


class _Carried(NamedTuple):
    initial: Entry | None
    first: Entry  # after the first step
    final: Entry


def _carried(graph: Graph) -> Iterator[_Carried]:
    try:
        loops = describe(graph).loops
    except OperatorError:
        return
    for wire in (wire for loop in loops for recurrence in loop.recurrences() for wire in recurrence.carried):
        ends = [(wire.series.members[step], wire.output) for step in (wire.series.first, wire.series.last)]
        yield _Carried(wire.initial, *(ends if wire.offset < 0 else ends[::-1]))


def initial_states(graph: Graph) -> dict[str, Entry]:
    """The variables that loops start from, each with what the second step reads in its place."""
    return {
        graph.nodes[index].name: each.first
        for each in _carried(graph)
        for index in roles.carried(graph, filter(None, [each.initial]))
    }


def final_states(graph: Graph) -> set[Entry]:
    return {each.final for each in _carried(graph)}
