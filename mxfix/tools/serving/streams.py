"""A network with a sequence that comes piece by piece, and the proof that pieces equal one call."""

from __future__ import annotations

from typing import Callable, Collection, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from mxfix.errors import MxfixError
from mxfix.graph.errors import OperatorError
from mxfix.graph.inference import native_reason
from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import InputAxis, resized
from mxfix.host import mx
from mxfix.host.types import Arrays
from mxfix.tools.serving.continued import continued_axes, rows_of
from mxfix.tools.serving.network import Free, Network
from mxfix.tools.serving.program import CompiledGraph
from mxfix.tools.serving.saved_graph import objection
from mxfix.transforms.pieces.causality import Causality, TimeAxis, doubled
from mxfix.transforms.samples import Spread, agree, first_to_draw, sample

# Takes the states, or None, and a piece. Gives the outputs and the states, or None if it cannot run so short a piece.
RunPiece = Callable[[Optional[Arrays], Arrays], Optional[Tuple[List[np.ndarray], Arrays]]]

_SHORT, _ROWS = 6, 2
_SHORT_PIECES = [1, 2, 4]  # the steps at which they end


class Stream(NamedTuple):
    free: Free
    causality: Causality
    batch: frozenset[InputAxis]


def stream_of(
    network: Network,
    shapes: InputShapes,
    continued: Collection[str],
    *,
    side_by_side: bool = False,
    is_fixed: bool = False,
) -> Stream:
    """`shapes` are those of a first piece. Without `continued`, the graph has to show it. Raises OperatorError.

    With `is_fixed`, every piece will have the length of these shapes.
    """
    layout = network.layout
    if is_fixed:
        shapes = network.with_states(shapes)
    elif network.example and layout.ranks(network.example) == layout.ranks(shapes):
        shapes = network.with_states(network.example)
    else:
        short = [axis for axis in layout.times(shapes) if axis.size_in(shapes) < _SHORT]
        shapes = network.with_states(resized(shapes, dict.fromkeys(short, _SHORT)))
    free = network.free(shapes)
    if free.analysis is None:
        raise OperatorError(reason=f"No one graph serves all its lengths. {free.reason}")
    axes = continued_axes(free.analysis, shapes, layout.times(shapes), continued, side_by_side=side_by_side)
    of_rows = {name: InputAxis(name, each.batch) for name, each in layout.axes(shapes).items()}
    batch = rows_of(free.analysis, shapes, [of_rows.pop(axes[0].name), *of_rows.values()])
    # The proof costs least on few rows and steps.
    for sizes in (dict.fromkeys(batch, _ROWS), dict.fromkeys(() if is_fixed else axes, _SHORT)):
        are_alike, smaller = len({axis.size_in(shapes) for axis in sizes}) == 1, resized(shapes, sizes)
        if are_alike and not _misfit(network, free, smaller, axes):
            shapes = smaller
    causality = Causality(free.analysis, shapes, axes, is_fixed=is_fixed)
    reason = _misfit(network, free, shapes, axes)
    if reason:
        raise OperatorError(reason=reason)
    drawing = first_to_draw(causality.graph)
    if drawing:
        raise OperatorError(drawing, "draws random numbers, so no two calls agree")
    return Stream(free, causality, batch)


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


def prove(stream: Stream, network: Network, run: RunPiece) -> None:
    """Run a sequence in pieces and in one call. Raises OperatorError unless the results agree."""
    causality, random = stream.causality, np.random.RandomState(0)
    graph, axes = causality.graph, causality.continued
    whole = CompiledGraph(causality.analysis, network.weights, network.context, packs=False)
    halves = {axis: [axis.size_in(causality.shapes)] for axis in axes}
    short = [] if causality.is_fixed else [(Spread.SIGNED, dict.fromkeys(axes, _SHORT_PIECES))]
    for spread, cuts in [(Spread.UNIT, halves), (Spread.SIGNED, halves), *short]:
        arrays = {
            name: np.zeros(shape, network.dtypes[name])
            if name in network.states
            else sample(graph, causality.new, name, network.dtypes[name], random, spread)
            for name, shape in causality.shapes.items()
            if name in causality.analysis.names
        }
        try:
            results, expected = list(_in_pieces(run, arrays, cuts)), whole(arrays)
        except mx.base.MXNetError as error:
            raise OperatorError(reason=f"MXNet failed on a trial: {native_reason(error)}") from None
        if len(results) == len(next(iter(cuts.values()))) + 1:
            joined = [_joined(each, causality.times.get(head)) for head, each in zip(graph.heads, zip(*results))]
            for head, one, other in zip(graph.heads, expected, joined):
                if not agree([one], [other]):
                    raise OperatorError(graph.nodes[head[0]].name, "gave other results on a trial in pieces")
        elif cuts is halves:
            raise OperatorError(reason="Its graph for a piece rejects the shapes of a trial.")


def _in_pieces(run: RunPiece, arrays: Arrays, cuts: dict[InputAxis, list[int]]) -> Iterator[list[np.ndarray]]:
    parts = {axis.name: np.split(arrays[axis.name], at, axis.number) for axis, at in cuts.items()}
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
