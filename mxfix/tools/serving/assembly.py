"""Settles what a checkpoint does not record: shapes that it runs, their layout, and the bucket that they belong to."""

from __future__ import annotations

import copy
import operator
from typing import Hashable, Mapping, Sequence

from mxfix import events
from mxfix.graph.early_pooling import ROUNDED_UP
from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import all_axes
from mxfix.tools.serving import example_shapes
from mxfix.tools.serving.interface import listed, refusal
from mxfix.tools.serving.layout import Layout
from mxfix.tools.serving.loopless_buckets import AGREES
from mxfix.tools.serving.network import Model, Network
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.transforms.verdict.doubts import DoubtError
from mxfix.transforms.verdict.resizing import Evidence


def assemble(graphs: list[SavedGraph], model: Model, trained_on: InputShapes | None, key: Hashable = None) -> Network:
    """`key` is the bucket that `trained_on` belongs to, if the user said so."""
    graphs = sorted(graphs, key=lambda each: each.rank, reverse=True)
    example = trained_on or _guess(graphs[0], model)
    layout, owner = Layout(graphs[0], model.interface, example), graphs[0]
    if example:
        shapes = layout.with_states(example)
        if trained_on:
            owner = _owner(graphs, layout, shapes, key)
            owner.take_as_own(shapes)
        if trained_on or _holds_the_batch_size(owner, layout, shapes):
            _free_the_batch_size(owner, graphs, layout, shapes, model)
        if not trained_on and len(graphs) == 1 and not owner.sources and not model.is_one_for_all:
            example = _at_its_own_length(owner, layout, shapes)
    return Network(graphs, owner, model, layout, example)


def knowing(network: Network, shapes: Mapping[str, Sequence[int]]) -> Network:
    """The network as trained on these shapes, if it could not tell its own without them and shows no others."""
    trained_on = {name: tuple(map(operator.index, shapes[name])) for name in network.inputs if name in shapes}
    is_whole = all(min(trained_on.get(name, ()), default=0) > 0 for name in network.inputs)
    if network.trained_on or not is_whole:
        return network
    if network.reading_for(trained_on) is not network:
        events.emit(ROUNDED_UP)
        network = network.reading_for(trained_on)
    misfit = network.layout.misfit(network.longest, network.with_states(trained_on))
    is_contradicted = isinstance(misfit, DoubtError) and misfit.evidence is Evidence.FITS_ANOTHER
    if len(network.graphs) == 1 and (is_contradicted or (misfit and not isinstance(misfit, DoubtError))):
        return network
    if network.longest.sources and (len(network.graphs) > 1 or (network.example and not misfit)):
        return network
    return assemble(list(map(copy.copy, network.graphs)), network.model, trained_on)


def _guess(saved: SavedGraph, model: Model) -> InputShapes | None:
    return example_shapes.guess(saved, model.interface.inputs, model.weight_shapes, model.interface.with_states)


def _owner(graphs: list[SavedGraph], layout: Layout, shapes: InputShapes, key: Hashable) -> SavedGraph:
    """The bucket that was trained on these shapes. Several may accept them."""
    fitting = [each for each in graphs if not objection(each.analysis, shapes)]
    if not fitting:
        reason = objection(graphs[0].analysis, shapes)
        raise refusal(f"The graph cannot have been trained on {listed(shapes)}.\n{reason}", "Mend trained_on.")
    named = [each for each in fitting if each.key == key]
    if named or len(fitting) == 1:
        return (named or fitting)[0]
    for each in fitting:
        evidence = each.evidence_of_length(shapes, layout.times(shapes))
        is_its_key = each.key == layout.length(shapes)
        if evidence is Evidence.FITS or (is_its_key and evidence in AGREES):
            return each
    return fitting[0]


def _holds_the_batch_size(saved: SavedGraph, layout: Layout, shapes: InputShapes) -> bool:
    more = layout.with_rows(shapes, layout.rows(shapes) + 1)
    return layout.misfit(saved, more, set(all_axes(more)) - layout.batch(more)) is not None


def _free_the_batch_size(
    owner: SavedGraph, graphs: list[SavedGraph], layout: Layout, shapes: InputShapes, model: Model
) -> None:
    if owner.free_the_batch_size(shapes, layout.batch_of_the_first(shapes), model.dtype):
        for other in graphs:
            own = _guess(other, model) if other is not owner else None
            if own:
                other.free_the_batch_size(layout.with_states(own), layout.batch_of_the_first(own), model.dtype)


def _at_its_own_length(saved: SavedGraph, layout: Layout, guessed: InputShapes) -> InputShapes | None:
    """A guess takes any length that the graph accepts, which need not be one that it is right for."""
    misfit = layout.misfit(saved, guessed)
    gaps = dict.fromkeys([0, *(each.gap for each in misfit.doubts)] if isinstance(misfit, DoubtError) else [0])
    candidates = (layout.longer(guessed, gap) for gap in gaps if gap > -(layout.length(guessed) or 1))
    found = next((shapes for shapes in candidates if not layout.misfit(saved, shapes)), None)
    return found and {name: found[name] for name in layout.interface.inputs}
