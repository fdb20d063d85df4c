"""Which of a network's sequences goes on from piece to piece. The others are read once."""

from __future__ import annotations

import itertools
from typing import Collection, NamedTuple, Tuple

from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, ShapeChange
from mxfix.tools.serving.saved_graph import objection
from mxfix.transforms.pieces.causality import doubled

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
    nodes: set[int]  # that depend on it
    is_in_an_output: bool  # as an axis


def continued_axes(
    analysis: Analysis, shapes: InputShapes, times: list[InputAxis], named: Collection[str]
) -> list[InputAxis]:
    """The axes of the `named` inputs, or else of the sequence that the graph shows, with those that go with them."""
    names = [axis.name for axis in times]
    if not names or not set(named) <= set(names):
        asked = sorted(set(named) - set(names))
        raise OperatorError(
            reason=f"{asked} is not among its sequences, {names}." if names else "It takes no sequence."
        )
    groups = _groups(analysis, shapes, times)
    if named or len(groups) == 1:
        return [axis for group in groups if not named or any(each.name in named for each in group) for axis in group]
    reach = {group: _reach(analysis, shapes, group) for group in groups}
    # An encoder's sequence feeds the decoder's loop, and not the other way round.
    last = [one for one in groups if not any(reach[other].loops & reach[one].nodes for other in groups if other != one)]
    likely = [group for group in last or groups if reach[group].is_in_an_output] or last or groups
    if len(likely) > 1:
        raise AmbiguousError(likely)
    return list(likely[0])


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
        graph.downstream(graph.variables(axis.name for axis in group)),
        any(ShapeChange.at(head, old, new).varies for head in graph.heads),
    )
