"""`mx.onnx.export_model` on mxfix's converters. The file has the inputs and outputs that MXNet would give it."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import re
from typing import Any, NamedTuple, Sequence

import numpy as np
import onnx
import onnx.shape_inference

from mxfix import events
from mxfix.checkpoint.reader import Checkpoint
from mxfix.conversion import OPSET, TOLERANCE
from mxfix.conversion.axes import FreeAxes
from mxfix.conversion.errors import UncheckedError, refusal, refusing
from mxfix.conversion.source import ExportedGraph, Ports
from mxfix.conversion.translation import Translation, translate
from mxfix.conversion.writer import type_code
from mxfix.conversion.writing import check_destination, on_approval
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, Shape
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.types import Symbol, Weights
from mxfix.transforms.losses import without_losses

# MXNet shortens the names of outputs.
_ENDINGS = {"_state_output$": "1", "_statecell_output$": "2", r"_output(\d*)$": r"\1"}


class GivenInput(NamedTuple):
    """What the caller says of one input. In `axes`, a free one is None or has a name."""

    shape: Shape
    dtype: np.dtype
    axes: tuple[int | str | None, ...]


def given_inputs(shapes: Any, types: Any, dynamic: bool, dynamic_shapes: Any) -> list[GivenInput]:
    if shapes is None or not all(np.ndim(shape) == 1 for shape in shapes):
        raise refusal(f"in_shapes is {shapes}.", "Give a list with a shape for each input.", (TypeError,))
    types = types if isinstance(types, list) else [types] * len(shapes)
    if dynamic_shapes is not None and not dynamic:
        raise refusal("dynamic_input_shapes is given.", "Pass dynamic=True too.", (AssertionError,))
    if dynamic_shapes is None:
        dynamic_shapes = [[None] * len(shape) for shape in shapes] if dynamic else shapes
    if len(types) != len(shapes) or list(map(len, dynamic_shapes)) != list(map(len, shapes)):
        message = "in_types and dynamic_input_shapes have to match in_shapes, input by input and axis by axis."
        raise refusal(message, also=(AssertionError,))
    found = []
    for shape, dtype, declared in zip(shapes, types, dynamic_shapes):
        axes = tuple(each if each is None or isinstance(each, str) else int(each) for each in declared)
        sizes = tuple(axis if isinstance(axis, int) and axis > 0 else int(size) for axis, size in zip(axes, shape))
        found.append(GivenInput(sizes, np.dtype(dtype), axes))
    return found


def export_model(
    network: Symbol | str,
    weights: Weights,
    given: list[GivenInput],
    path: str,
    *,
    dynamic: bool,
    infers_shapes: bool,
    verbose: bool,
) -> None:
    check_destination(path)
    graph = Checkpoint({network: network}, "").graphs()[network] if isinstance(network, str) else graph_of(network)
    with refusing():
        graph, inputs = _with_its_inputs(graph, weights, given)
        source = _source(graph, weights, inputs)
        translation = translate(source)
        for layer in translation.layers if verbose else ():
            logging.info("Converted %s (%s)", layer.node.name, layer.node.op)
        model = translation.model._replace(inputs=[_port(name, each.dtype, each.axes) for name, each in inputs.items()])
        if dynamic:
            ranks = [[None] * each.rank for each in translation.outputs]
            model = model._replace(
                outputs=list(map(_port, source.outputs, (each.dtype for each in translation.outputs), ranks))
            )
        with on_approval(model, path) as draft:
            if infers_shapes:
                with contextlib.suppress(onnx.shape_inference.InferenceError):
                    onnx.shape_inference.infer_shapes_path(draft)
            _check(draft, source, translation)


def _port(name: str, dtype: np.dtype, axes: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, type_code(dtype), axes)


def _with_its_inputs(graph: Graph, weights: Weights, given: list[GivenInput]) -> tuple[Graph, dict[str, GivenInput]]:
    """The graph to export, and the inputs of the file. MXNet matches those with the shapes by their position.

    Where MXNet could export the losses, their values stay outputs and their labels inputs. Else they are cut off.
    """

    def inputs_of(each: Graph) -> list[str]:
        return list(dict.fromkeys(node.name for node in each.nodes if node.is_variable and node.name not in weights))

    # MXNet passes over the label that is named after the last node.
    dropped = f"{graph.nodes[-1].name}_label"
    wanted = [name for name in inputs_of(graph) if name != dropped]
    losses = {node.op for node in graph.nodes if node.action is Action.LOSS}
    readers = {graph.nodes[reader].op for index in graph.variables([dropped]) for reader in graph.readers[index]}
    is_whole = len(given) >= len(wanted) and readers <= {"LogisticRegressionOutput"}
    if is_whole and losses <= set(mx.onnx.get_operator_support(OPSET)):
        return without_losses(graph, graph.heads), dict(zip(wanted, given))
    cut = without_losses(graph, weights=weights)
    kept = inputs_of(cut)
    names = next(
        (each for each in (kept, wanted, inputs_of(graph)) if len(each) == len(given) and set(kept) <= set(each)), None
    )
    if names is None:
        message = f"The graph takes the inputs {kept}, and in_shapes has {len(given)} shapes."
        raise refusal(message, "Give one for each, in this order, or give the missing weights.", (IndexError,))
    if losses:
        events.fixed("export of a loss", "The losses were exported as what they predict, without their labels.")
    return cut, {name: each for name, each in zip(names, given) if name in kept}


def _source(graph: Graph, weights: Weights, inputs: dict[str, GivenInput]) -> ExportedGraph:
    # MXNet lists each output once, in the order in which they are computed.
    graph = graph.with_heads(sorted(set(graph.heads)))
    symbol = symbol_of(_without_declared_shapes(graph, inputs))
    read = set(symbol.list_inputs())
    weights = {name: array.as_in_context(mx.cpu()) for name, array in weights.items() if name in read}
    data = {name: each for name, each in inputs.items() if name in read}
    of_weights = {name: array.shape for name, array in weights.items()}
    axes = FreeAxes(Analysis(symbol), of_weights, {name: each.shape for name, each in data.items()}, vet=lambda _: None)
    free = [
        InputAxis(name, at)
        for name, each in data.items()
        for at, axis in enumerate(each.axes)
        if axis != each.shape[at]
    ]
    axes.free_others({place: f"axis{place.number}" for place in free})
    outputs = list(map(_shortened, symbol.list_outputs()))
    dtypes = {name: each.dtype for name, each in data.items()}
    unread = {name: np.zeros(each.shape, each.dtype) for name, each in inputs.items() if name not in read}
    ports = Ports(list(data), [], [], outputs, dtypes, takes_ids=False, unread=unread)
    return ExportedGraph(symbol, weights, axes, ports)


def _without_declared_shapes(graph: Graph, inputs: dict[str, GivenInput]) -> Graph:
    """A shape that an input declares would hold its free axes fixed."""
    plain = {index: Term.like(graph.nodes[index]) for index in graph.variables(inputs)}
    for term in plain.values():
        term.attrs.pop("__shape__", None)
    return rebuilt(graph, plain)


def _shortened(name: str) -> str:
    ending = next((each for each in _ENDINGS if re.search(each, name)), None)
    return re.sub(ending, _ENDINGS[ending], name) if ending else name


def _check(path: str, source: ExportedGraph, translation: Translation) -> None:
    """Like MXNet's exporter, this works without a runtime and for types that only a GPU runs. Then ONNX checks it."""
    with contextlib.suppress(UncheckedError):
        if importlib.util.find_spec("onnxruntime"):
            from mxfix.conversion.checking.checks import check

            check(path, source, translation, TOLERANCE)
            return
    events.stood_aside("checking an export", "ONNX Runtime is missing, or one side cannot run the network")
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise OperatorError(reason=f"The file would not be valid ONNX: {error}") from error
