"""The steps of an export: choose the graph, free its axes, translate it, check it, and write it."""

from __future__ import annotations

import functools
import operator
from contextlib import suppress
from typing import Mapping, Sequence

import numpy as np
import onnx

from mxfix.conversion.axes import BATCH, LENGTH, FreeAxes
from mxfix.conversion.checking.checks import check
from mxfix.conversion.errors import refusal, refusing
from mxfix.conversion.running import compiled
from mxfix.conversion.source import ExportedGraph, Ports
from mxfix.conversion.translation import translate
from mxfix.conversion.writing import check_destination, on_approval
from mxfix.errors import ShapeError
from mxfix.graph.analysis import Analysis
from mxfix.graph.model import Shape
from mxfix.graph.sizes import InputAxis, all_axes
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Arrays, Symbol
from mxfix.tools.onnx.options import Exported, ExportOptions, Port
from mxfix.tools.onnx.states import FINAL, with_states
from mxfix.tools.onnx.users_data import feeds_of
from mxfix.tools.serving.network import Network
from mxfix.transforms.dynamic_length import InputLayout
from mxfix.transforms.fuse.fusing import fused_for
from mxfix.transforms.fuse.support import FusionUse
from mxfix.transforms.samples import first_to_draw
from mxfix.transforms.verdict.doubts import DoubtError
from mxfix.transforms.verdict.resizing import Evidence

_OF_AN_IMAGE = "height", "width"
_OFFER = "To export it for this one {}, pass --fixed-length (in Python, fixed_length=True)."


def export_checked(network: Network, path: str, given: Mapping[str, Sequence[int]], options: ExportOptions) -> Exported:
    if not 0 <= options.tolerance < float("inf"):
        raise ValueError(f"tolerance must be a number from 0 up, not {options.tolerance}")
    if options.continued and not options.states:
        raise ValueError("A sequence can be continued only in a file with states.")
    check_destination(path)
    with refusing():
        source = _source(network, given, options)
        translation = translate(source)
        _refuse_if_random(source)
        inputs, outputs = _tensors(translation.model.inputs), _tensors(translation.model.outputs)
        own = [] if options.check_on is None else list(feeds_of(options.check_on, network, source, inputs))
        with on_approval(translation.model, path) as draft:
            reference = functools.partial(_as_trained, network, source)
            found = check(draft, source, translation, options.tolerance, own, reference)
    checked_at = {name: sorted(sizes) for name, sizes in source.axes.sizes.items()}
    return Exported(inputs, outputs, checked_at, found.largest, found.sensitive)


def _refuse_if_random(source: ExportedGraph) -> None:
    drawing = first_to_draw(source.graph)
    if drawing:
        raise refusal(
            f"Operator {drawing} draws random numbers, so the file cannot be checked.",
            "Export the layers before it by naming those as the outputs.",
        )


def _trained_shapes(network: Network, given: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
    """Once every input has its shape, other names do no harm: they are the labels, which are cut off."""
    shapes = {name: tuple(map(operator.index, shape)) for name, shape in given.items()} or network.example or {}
    for name in network.inputs:
        if name not in shapes:
            raise TypeError(f"Give the shapes on which {network.inputs} were trained; got those of {list(given)}.")
        if min(shapes[name], default=0) < 1:
            raise ValueError(f"The shape of {name!r} must have positive sizes, not {shapes[name]}.")
    return network.with_states({name: shapes[name] for name in [*network.inputs, *network.states] if name in shapes})


def _source(network: Network, given: Mapping[str, Sequence[int]], options: ExportOptions) -> ExportedGraph:
    trained = _trained_shapes(network, given)
    symbol = _graph(network, trained, options)
    weights = network.weights
    of_weights = {name: array.shape for name, array in weights.items()}
    vet = functools.partial(_vet, network, symbol)
    axes = _free_axes(network, FreeAxes(Analysis(symbol), of_weights, trained, vet), options)
    states, outputs = [name for name in network.states if name in symbol.list_inputs()], network.outputs
    found = with_states(network, Analysis(symbol), trained, options) if options.states else None
    others = [name for name in states if not found or (name not in found.states and found.graph.variables([name]))]
    # What starts a recurrence may well be data, such as an image's features. Its shape tells that the user has it.
    data, zeros = [*network.inputs, *filter(given.__contains__, others)], [name for name in others if name not in given]
    if not found:
        return ExportedGraph(symbol, weights, axes, Ports(data, [], zeros, outputs, network.dtypes))
    finals = [name + FINAL for name in found.finals]
    ports = Ports(data, found.states, zeros, [*outputs, *finals], found.dtypes, found.shapes)
    return ExportedGraph(symbol_of(found.graph), weights, axes, ports)


def _graph(network: Network, trained: dict[str, Shape], options: ExportOptions) -> Symbol:
    own = network.analysis_for(trained)
    if options.fixed_length:
        dtypes = {name: dtype.name for name, dtype in network.dtypes.items()}
        return fused_for(own, trained, FusionUse(dtypes=dtypes)).symbol
    if _is_cut_by_channel(network, trained):
        return own.symbol
    free = network.free(trained)
    if free.symbol is None:
        raise refusal(f"The length cannot be freed. {free.reason}", _OFFER.format("length"))
    if free.listed:
        raise refusal("The length cannot be freed. The graph has one output for each step.", _OFFER.format("length"))
    return free.symbol


def _is_cut_by_channel(network: Network, trained: dict[str, Shape]) -> bool:
    """Whether what looks like a loop only takes images apart by colour or by class, and has no length to free."""
    are_images = all(len(trained[name]) == 4 for name in network.inputs)
    is_across = all(axis.number == 1 for axis in network.layout.times(trained))
    return are_images and is_across and len(network.graphs) == 1 and network.free(trained).symbol is None


def _vet(network: Network, symbol: Symbol, shapes: dict[str, Shape]) -> None:
    """A graph that is exported as it was saved may hold its length in a constant, or read only a part of its input."""
    if symbol is not network.longest.analysis.symbol:
        network.check_beside_the_length(shapes)
        return
    misfit = network.misfit(network.longest, shapes)
    if misfit:
        raise misfit


def _free_axes(network: Network, axes: FreeAxes, options: ExportOptions) -> FreeAxes:
    layouts = network.layout.axes(axes.trained)
    rows = {name: axes.trained[name][layout.batch] for name, layout in layouts.items()}
    # An input that all rows share, such as a temperature, keeps its shape. Regions have rows of their own.
    size = next((rows[name] for name in network.inputs if rows[name] > 1), 1)
    batch = [InputAxis(name, layout.batch) for name, layout in layouts.items() if rows[name] == size]
    axes.free_batch(batch)
    if options.fixed_length:
        return axes
    if axes.objections:
        raise refusal(f"The batch size cannot be freed: {axes.objections[batch[0]]}", _OFFER.format("shape"))
    looped = [] if _is_cut_by_channel(network, axes.trained) else network.layout.times(axes.trained)
    others = {
        InputAxis(name, axis): _word_for(axis, len(axes.trained[name]), layouts[name])
        for name in network.inputs
        for axis, size in enumerate(axes.trained[name])
        if size > 1 and axis != layouts[name].time and InputAxis(name, axis) not in batch
    }
    axes.free_others({**dict.fromkeys(looped, LENGTH), **others})
    for place in looped if network.longest.cuts else _unless_another_is_free(looped, axes):
        # A graph of a single step, as for decoding, has no length to free.
        if place in axes.objections and place.size_in(axes.trained) > 1:
            raise refusal(f"The length cannot be freed: {axes.objections[place]}", _OFFER.format("length"))
    _refuse_a_doubted_image([place for place, word in others.items() if word in _OF_AN_IMAGE], axes)
    return axes


def _refuse_a_doubted_image(places: list[InputAxis], axes: FreeAxes) -> None:
    """A network that runs on images of other sizes is not tied to one size unasked."""
    for place in places:
        doubt = axes.objections.get(place)
        is_fixed = all(each in axes.objections for each in all_axes({place.name: axes.trained[place.name]})[2:])
        # A window that just covers the image shows that the network was made for this one size.
        names = doubt.names_to_vouch_for(()) if isinstance(doubt, DoubtError) and doubt.evidence < Evidence.FITS else []
        if is_fixed and names:
            vouch = " ".join(f"--length-free {name}" for name in names)
            raise refusal(
                f"The image size cannot be freed: {doubt}",
                f"{_OFFER.format('size')} If the network is right at any size, say so: {vouch}",
            )


def _word_for(axis: int, rank: int, layout: InputLayout) -> str:
    if axis == layout.batch:
        return "rows"
    if rank > 3 and axis >= rank - 2:
        return _OF_AN_IMAGE[axis - rank]
    return LENGTH if rank <= 3 and layout.time is None else f"axis{axis}"


def _unless_another_is_free(times: list[InputAxis], axes: FreeAxes) -> list[InputAxis]:
    """Without a loop, a weight may fix what looked like the time axis, beside the real one.

    A doubt is not of that kind: the graph accepts other lengths, and may be wrong for them.
    """
    free = {place.name for word, places in axes.places.items() if word != BATCH for place in places}
    doubted = [place for place in times if isinstance(axes.objections.get(place), DoubtError)]
    return doubted if free.intersection(place.name for place in times) else times


def _as_trained(network: Network, source: ExportedGraph, arrays: Arrays) -> list[np.ndarray] | None:
    """What the user's own graph computes, with its cells. It starts from zeros, and may not unroll to this length."""
    if any(arrays[name].any() for name in source.states):
        return None
    data = {name: arrays[name] for name in source.data}
    shapes = network.with_states({name: array.shape for name, array in data.items()})
    with suppress(ShapeError):
        symbol = network.analysis_for(shapes).symbol
        zeros = {name: np.zeros(shapes[name], network.dtypes[name]) for name in network.states}
        return compiled(symbol, source.weights)({**zeros, **data})
    return None


def _tensors(described: Sequence[onnx.ValueInfoProto]) -> list[Port]:
    return [
        Port(
            each.name,
            onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type).name,
            [axis.dim_param or axis.dim_value for axis in each.type.tensor_type.shape.dim],
        )
        for each in described
    ]
