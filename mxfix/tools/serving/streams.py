"""Which inputs of a network are continued from piece to piece, and the proof that pieces equal one call."""

from __future__ import annotations

import itertools
from typing import Callable, Collection, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from mxfix.errors import MxfixError
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, resized
from mxfix.tools.serving.interface import Arrays
from mxfix.tools.serving.network import Free, Network
from mxfix.tools.serving.program import CompiledGraph
from mxfix.tools.serving.samples import agree, first_to_draw, sample
from mxfix.tools.serving.saved_graph import objection
from mxfix.transforms.pieces.causality import Causality, TimeAxis, doubled

Group = Tuple[InputAxis, ...]  # axes of time that have one length, as those of words and their mask
# Takes the states, or None, and a piece. Gives the outputs and the states, or None if it cannot run so short a piece.
RunPiece = Callable[[Optional[Arrays], Arrays], Optional[Tuple[List[np.ndarray], Arrays]]]

_SHORT, _ROWS, _MOST_TIED = 6, 2, 3


class Stream(NamedTuple):
    free: Free
    causality: Causality
    batch: frozenset[InputAxis]


class AmbiguousError(OperatorError):
    """Several sequences could be the one that is continued."""

    def __init__(self, groups: list[Group]) -> None:
        self.names = [group[0].name for group in groups]
        super().__init__(reason=f"Any of the sequences {self.names} could be the one that is continued.")


def stream_of(network: Network, shapes: InputShapes, continued: Collection[str]) -> Stream:
    """`shapes` are those of a first piece. Without `continued`, the graph has to show it. Raises OperatorError."""
    layout = network.layout
    is_like_the_example = network.example and layout.ranks(network.example) == layout.ranks(shapes)
    shapes = network.with_states(network.example if network.example and is_like_the_example else shapes)
    shapes = resized(
        shapes, {axis: _SHORT for axis in layout.times(shapes) if axis.size_in(shapes) < _SHORT and not network.example}
    )
    free = network.free(shapes)
    if free.analysis is None:
        raise OperatorError(reason=f"No one graph serves all its lengths. {free.reason}")
    batch = layout.batch(shapes)
    groups = _chosen(_groups(free, shapes, layout.times(shapes)), free, shapes, continued)
    axes = [axis for group in groups for axis in group]
    # The proof costs least on few rows and steps.
    for sizes in (dict.fromkeys(batch, _ROWS), dict.fromkeys(axes, _SHORT)):
        if len({axis.size_in(shapes) for axis in sizes}) == 1 and not _misfit(
            network, free, resized(shapes, sizes), axes
        ):
            shapes = resized(shapes, sizes)
    causality = Causality(free.analysis, shapes, axes)
    reason = _misfit(network, free, shapes, axes)
    if reason:
        raise OperatorError(reason=reason)
    _check_one_axis_is_time(network, shapes, axes)
    drawing = first_to_draw(causality.graph)
    if drawing:
        raise OperatorError(drawing, "draws random numbers, so no two calls agree")
    return Stream(free, causality, batch)


def _check_one_axis_is_time(network: Network, shapes: InputShapes, axes: list[InputAxis]) -> None:
    """A loop over the pixels of an image grows with its height and with its width, and a piece could be of either."""
    for name, time in axes:
        for cut in network.longest.cuts_after(name)[:1]:
            others = set(cut.axes_of(name, shapes)) - {time}
            if any(shapes[name][axis] > 1 for axis in others):
                raise OperatorError(cut.name, f"runs along several axes of {name!r} at once")


def _misfit(network: Network, free: Free, shapes: InputShapes, axes: list[InputAxis]) -> str | None:
    """Why the graph is not the one for these shapes and for twice their length."""
    assert free.analysis is not None
    for each in (shapes, doubled(shapes, axes)):
        try:
            if network.is_proven_free(free):
                network.check_beside_the_length(each)
            elif network.analysis_for(each) is not free.analysis:
                return "It has its length written in."
        except (OperatorError, MxfixError) as error:
            return str(error)
    return objection(free.analysis, shapes) or objection(free.analysis, doubled(shapes, axes))


def _groups(free: Free, shapes: InputShapes, times: list[InputAxis]) -> list[Group]:
    """Each axis with the fewest others that have to grow with it. If none will do, with all that are as long."""
    assert free.analysis is not None
    groups, waiting = [], list(times)
    while waiting:
        first = waiting.pop(0)
        alike = [axis for axis in waiting if axis.size_in(shapes) == first.size_in(shapes)]
        companies = (each for count in range(_MOST_TIED) for each in itertools.combinations(alike, count))
        fitting = (each for each in companies if not objection(free.analysis, doubled(shapes, [first, *each])))
        groups.append((first, *next(fitting, alike)))
        waiting = [axis for axis in waiting if axis not in groups[-1]]
    return groups


def _chosen(groups: list[Group], free: Free, shapes: InputShapes, continued: Collection[str]) -> list[Group]:
    names = [axis.name for group in groups for axis in group]
    if not groups or not set(continued) <= set(names):
        asked = sorted(set(continued) - set(names))
        raise OperatorError(
            reason=f"{asked} is not among its sequences, {names}." if names else "It takes no sequence."
        )
    if continued or len(groups) == 1:
        return [group for group in groups if not continued or any(axis.name in continued for axis in group)]
    assert free.analysis is not None
    internals = free.analysis.internals()
    graph, old = internals.graph, internals.shapes(shapes)
    loops, reaches_outputs = {}, {}
    for group in groups:
        new = {} if objection(free.analysis, doubled(shapes, group)) else internals.shapes(doubled(shapes, group))
        varying = {entry for entry, shape in new.items() if shape != old.get(entry)}
        scans = [at for at, node in enumerate(graph.nodes) if node.action is Action.SCAN]
        loops[group] = {
            at
            for at in scans
            if graph.nodes[at].inputs[0] in varying
            and new[graph.nodes[at].inputs[0]][0] != old[graph.nodes[at].inputs[0]][0]
        }
        reaches_outputs[group] = not varying.isdisjoint(graph.heads)
    # An encoder's sequence feeds the decoder's loop, and not the other way round.
    fed = {group: graph.downstream(graph.variables(axis.name for axis in group)) for group in groups}
    last = [one for one in groups if not any(loops[other] & fed[one] for other in groups if other != one)] or groups
    last = [group for group in last if reaches_outputs[group]] or last
    if len(last) > 1:
        raise AmbiguousError(last)
    return last


def prove(stream: Stream, network: Network, run: RunPiece) -> None:
    """Run a sequence in pieces and in one call. Raises OperatorError unless the results agree."""
    causality, random = stream.causality, np.random.RandomState(0)
    graph, axes = causality.graph, causality.continued
    whole = CompiledGraph(causality.analysis, network.weights, network.context, packs=False)
    halves = [[axis.size_in(causality.shapes) for axis in axes]]
    for is_signed, cuts in [
        (False, halves),
        (True, [[1] * len(axes), [2] * len(axes), [4] * len(axes)]),
        (True, halves),
    ]:
        arrays = {
            name: np.zeros(shape, network.dtypes[name])
            if name in network.states
            else sample(graph, causality.new, name, network.dtypes[name], random, is_signed=is_signed)
            for name, shape in causality.shapes.items()
            if name in causality.analysis.names
        }
        results = list(_in_pieces(run, arrays, dict(zip(axes, zip(*cuts)))))
        if len(results) == len(cuts) + 1:
            joined = [_joined(each, causality.times.get(head)) for head, each in zip(graph.heads, zip(*results))]
            for head, expected, actual in zip(graph.heads, whole(arrays), joined):
                if not agree([expected], [actual]):
                    raise OperatorError(graph.nodes[head[0]].name, "gave other results on a trial in pieces")
        elif cuts is halves:
            raise OperatorError(reason="Its graph for a piece rejects the shapes of a trial.")


def _in_pieces(run: RunPiece, arrays: Arrays, cuts: dict[InputAxis, tuple[int, ...]]) -> Iterator[list[np.ndarray]]:
    parts = {axis.name: np.split(arrays[axis.name], list(at), axis.number) for axis, at in cuts.items()}
    states = None
    for pieces in zip(*parts.values()):
        result = run(states, {**arrays, **dict(zip(parts, pieces))}) if all(each.size for each in pieces) else None
        if result is None:
            return
        outputs, states = result
        yield outputs


def _joined(pieces: Sequence[np.ndarray], time: TimeAxis | None) -> np.ndarray:
    """What one call gives, from what the pieces gave."""
    if time is None:
        return pieces[-1]
    before, after = pieces[0].shape[: time.axis], pieces[0].shape[time.axis + 1 :]
    unfolded = [each.reshape((*before, time.outer, -1, *after)) for each in pieces]
    return np.concatenate(unfolded, time.axis + 1).reshape((*before, -1, *after))
