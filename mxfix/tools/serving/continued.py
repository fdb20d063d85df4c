"""Which of a network's sequences goes on from piece to piece. The others are read once."""

from __future__ import annotations

import itertools
from typing import Collection, NamedTuple, Tuple

from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, ShapeChange, resized
from mxfix.tools.serving.saved_graph import objection
from mxfix.transforms.pieces.causality import doubled, states_of

Group = Tuple[InputAxis, ...]  # axes of time that have one length, as those of words and their mask
_MOST_TIED = 3


class AmbiguousError(OperatorError):
    """Several sequences could be the one that is continued."""

    def __init__(self, groups: list[Group]) -> None:
        self.names = [group[0].name for group in groups]
        super().__init__(reason=f"Any of the sequences {self.names} could be the one that is continued.")


class _Reach(NamedTuple):
    """Of one group of sequences."""

    loops: set[int]  # that run along it
    grown: set[int]  # the loops whose data grows with it along any axis
    nodes: set[int]  # that depend on it
    is_in_an_output: bool  # as an axis


def continued_axes(
    analysis: Analysis, shapes: InputShapes, times: list[InputAxis], named: Collection[str], *, side_by_side: bool
) -> list[InputAxis]:
    """The axes of the `named` inputs, or else of the sequence that the graph shows, with those that go with them.

    With `side_by_side`, all sequences go on that feed no other's loop.
    """
    names = [axis.name for axis in times]
    if not names or not set(named) <= set(names):
        asked = sorted(set(named) - set(names))
        raise OperatorError(
            reason=f"{asked} is not among its sequences, {names}." if names else "It takes no sequence."
        )
    groups = _groups(analysis, shapes, times)
    if named:
        return [axis for group in groups if any(each.name in named for each in group) for axis in group]
    reach = {group: _reach(analysis, shapes, group) for group in groups}
    _check_no_loop_is_overlooked(analysis, list(reach.values()))
    # An encoder's sequence feeds the decoder's loop, and not the other way round.
    last = [one for one in groups if not any(reach[other].loops & reach[one].nodes for other in groups if other != one)]
    likely = [group for group in last if reach[group].is_in_an_output and not side_by_side] or last or groups
    if len(likely) > 1 and not side_by_side:
        raise AmbiguousError(likely)
    return [axis for group in likely for axis in group]


def _check_no_loop_is_overlooked(analysis: Analysis, found: list[_Reach]) -> None:
    """A loop that grows with no sequence may still be the decoder, unless it only prepares what another reads."""
    graph, grown = analysis.graph, set().union(*(each.grown for each in found))
    feeding = graph.upstream(set().union(*(each.loops for each in found)))
    for index, node in enumerate(graph.nodes):
        has_states = node.action is Action.SCAN and states_of(node, index)
        if has_states and index not in grown | feeding and any(each.loops for each in found):
            raise OperatorError(node.name, "is a loop along none of the sequences, and may be the one that goes on")


def rows_of(analysis: Analysis, shapes: InputShapes, candidates: list[InputAxis]) -> frozenset[InputAxis]:
    """Those of these axes that hold the rows, as the first does. A shared table may be as long by chance."""
    first, *others = [axis for axis in candidates if axis.size_in(shapes) == candidates[0].size_in(shapes)]
    for shared in (each for count in range(_MOST_TIED) for each in itertools.combinations(others, count)):
        batch = frozenset([first, *others]).difference(shared)
        trials = [resized(shapes, dict.fromkeys(batch, rows)) for rows in (2, 3)]
        if not any(objection(analysis, each) for each in trials):
            old, new = map(analysis.internals().shapes, trials)
            if all(len(ShapeChange.at(entry, old, new).varying_axes()) < 2 for entry in old):
                return batch
    return frozenset([first, *others])


def _groups(analysis: Analysis, shapes: InputShapes, times: list[InputAxis]) -> list[Group]:
    """Each axis with the fewest others that have to grow with it. If none will do, with all that are as long."""
    groups, waiting = [], list(times)
    while waiting:
        first = waiting.pop(0)
        alike = [axis for axis in waiting if axis.size_in(shapes) == first.size_in(shapes)]
        companies = (each for count in range(_MOST_TIED) for each in itertools.combinations(alike, count))
        fitting = (each for each in companies if not objection(analysis, doubled(shapes, [first, *each])))
        groups.append((first, *next(fitting, alike)))
        waiting = [axis for axis in waiting if axis not in groups[-1]]
    return groups


def _reach(analysis: Analysis, shapes: InputShapes, group: Group) -> _Reach:
    graph, longer = analysis.graph, doubled(shapes, group)
    old, new = map(analysis.internals().shapes, [shapes, shapes if objection(analysis, longer) else longer])
    scans = {index: node.inputs[0] for index, node in enumerate(graph.nodes) if node.action is Action.SCAN}
    return _Reach(
        {index for index, data in scans.items() if 0 in ShapeChange.at(data, old, new).varying_axes()},
        {index for index, data in scans.items() if ShapeChange.at(data, old, new).varies},
        graph.downstream(graph.variables(axis.name for axis in group)),
        any(ShapeChange.at(head, old, new).varies for head in graph.heads),
    )
