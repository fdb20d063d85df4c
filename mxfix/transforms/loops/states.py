"""Where the states of unrolled loops begin and end, whatever their cells compute."""

from __future__ import annotations

from mxfix.graph import roles
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph
from mxfix.transforms.loops.description import Fixed, Loop, Stepping
from mxfix.transforms.loops.recovery import describe


def initial_states(graph: Graph) -> dict[str, Entry]:
    """The variables that loops start from, each with what the second step reads in its place."""
    found = {}
    for loop in _loops(graph):
        computed = graph.downstream(index for source in loop.sources for index, _ in source.steps)
        fixed = [wire.entry for series in loop.body for wire in series.reads if isinstance(wire, Fixed)]
        read_by_every_step = roles.carried(graph, fixed)
        for wire in _carried(loop):
            # A step may hand on more than its state, such as the state joined to the next input or to a context.
            if wire.initial and wire.initial[0] not in computed:
                variables = roles.carried(graph, [wire.initial])
                if not variables & read_by_every_step:
                    found.update({graph.nodes[index].name: _ends(wire)[0] for index in variables})
    return found


def final_states(graph: Graph) -> set[Entry]:
    return {_ends(wire)[1] for loop in _loops(graph) for wire in _carried(loop)}


def _loops(graph: Graph) -> list[Loop]:
    try:
        return describe(graph).loops
    except OperatorError:
        return []


def _carried(loop: Loop) -> list[Stepping]:
    return [wire for recurrence in loop.recurrences() for wire in recurrence.carried]


def _ends(wire: Stepping) -> list[Entry]:
    """A state after the step that runs first, and after the one that runs last."""
    ends = [wire.series.entry(step, wire.output) for step in (wire.series.first, wire.series.last)]
    return ends if wire.offset < 0 else ends[::-1]
