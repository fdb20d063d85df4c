"""Arrays that stand for the weights of a graph that comes without its file of weights."""

from __future__ import annotations

import contextlib
from typing import Collection, Iterator

from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.model import InputShapes
from mxfix.host.arrays import unallocated
from mxfix.host.types import Weights
from mxfix.tools.serving.interface import state_of
from mxfix.tools.serving.loading import unset_states
from mxfix.transforms.unroll import unrolled_for


def stand_ins(analysis: Analysis, shapes: InputShapes, labels: Collection[str]) -> Weights:
    """One for each variable that is no input, label or state, in the shape that these inputs give it.

    Raises OperatorError if they give it none, even when the graph is unrolled again.
    """
    others = {name: unallocated((1,)) for name in roles.weights(analysis.graph)}
    states = {
        name: state_of(analysis.graph, name, None, {}, at) for name, at in unset_states(analysis.graph, others).items()
    }
    names = analysis.names.difference(shapes, labels, states)
    # The rows are along one of the first two axes.
    starts = [
        {name: state.shape(rows) for name, state in states.items() if state} for rows in next(iter(shapes.values()))[:2]
    ]
    errors = []
    for graph in _as_saved_and_unrolled(analysis, shapes, starts):
        for start in [{}, *filter(None, starts)]:
            try:
                found = graph.exact_shapes({**start, **shapes}).named
            except InferenceError as error:
                errors.append(error)
                continue
            if names <= found.keys():
                return {name: unallocated(found[name]) for name in names}
            unknown = ", ".join(map(repr, sorted(names - found.keys())[:5]))
            errors.append(InferenceError("", f"The shape of {unknown} cannot be inferred from these."))
    raise errors[-1]


def _as_saved_and_unrolled(analysis: Analysis, shapes: InputShapes, starts: list[InputShapes]) -> Iterator[Analysis]:
    yield analysis
    for start in filter(None, starts):
        with contextlib.suppress(OperatorError):
            yield from _unrolled(analysis, {**start, **shapes})
    yield from _unrolled(analysis, shapes)


def _unrolled(analysis: Analysis, shapes: InputShapes) -> Iterator[Analysis]:
    # Only the shapes of the weights are wanted, and no scalar changes those.
    scalars = {node.op for node in analysis.graph.nodes if node.info.scalar}
    unrolled = unrolled_for(analysis, shapes, None, scalars)
    if unrolled:
        yield Analysis(unrolled[0])
