"""Prepares a graph for MXNet's own ONNX exporter, where that would fail on it or write another network."""

from __future__ import annotations

from typing import Any, Container, NamedTuple

from mxfix.graph.analysis import Internals
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Node, Shape
from mxfix.graph.op_info import Trait
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.transforms.losses import without_losses
from mxfix.transforms.onnx_spelling import spelled_for_onnx


class Export(NamedTuple):
    """A graph, with a shape and a type for each of its inputs. The exporter matches them by position."""

    symbol: Symbol
    shapes: list[Shape]
    types: list[int]
    free_shapes: list[tuple[Any, ...]] | None


def without_its_losses(export: Export, weights: Container[str], opset: int) -> Export:
    """Cut the losses off, unless the exporter can convert them and has a shape for each label that it wants."""
    graph = graph_of(export.symbol)
    # The exporter reads the graph without its mixed-precision casts.
    operators = {node.op for node in graph.nodes} - {"amp_cast", "amp_multicast"}
    if not any(node.info.is_predicting_loss or node.has(Trait.GIVES_THE_LOSS) for node in graph.nodes):
        return export
    # The exporter drops the label that is named after the last node.
    dropped = f"{graph.nodes[-1].name}_label"
    inputs = [name for name in export.symbol.list_inputs() if name not in weights]
    wanted = [name for name in inputs if name != dropped]
    readers = [graph.nodes[reader].op for index in graph.variables([dropped]) for reader in graph.readers[index]]
    do_without_label = {"LogisticRegressionOutput", *(["SoftmaxOutput"] if opset < 13 else [])}
    if (
        len(export.shapes) >= len(wanted)
        and do_without_label.issuperset(readers)
        and operators.issubset(mx.onnx.get_operator_support())
    ):
        return export
    cut = symbol_of(without_losses(graph))
    kept = [name for name in cut.list_inputs() if name not in weights]
    meant = next((names for names in (kept, wanted, inputs) if len(names) == len(export.shapes)), None)
    if meant is None or not set(kept) <= set(meant):
        return export
    places = [meant.index(name) for name in kept]
    free_shapes = export.free_shapes and [export.free_shapes[place] for place in places]
    return Export(cut, [export.shapes[at] for at in places], [export.types[at] for at in places], free_shapes)


def with_plain_attributes(export: Export, weights: dict[str, Shape]) -> Export:
    """Spell out the attributes that the exporter would misread, such as the `flatten` of `FullyConnected`."""
    internals = Internals(export.symbol)
    inputs = [name for name in export.symbol.list_inputs() if name not in weights]
    try:
        shapes = internals.shapes({**weights, **dict(zip(inputs, map(tuple, export.shapes)))})
    except InferenceError:
        return export
    respelled = {}
    for index, node in enumerate(internals.graph.nodes):
        attrs = _plain_attributes(node, len(shapes.get(node.inputs[0], ())) if node.inputs else 0)
        if attrs != node.attrs:
            respelled[index] = Term.like(node)
            respelled[index].attrs = attrs
    return export._replace(symbol=symbol_of(rebuilt(internals.graph, respelled))) if respelled else export


def _plain_attributes(node: Node, input_rank: int) -> dict[str, str]:
    attrs = spelled_for_onnx(node)
    if node.op == "FullyConnected" and input_rank <= 2:
        # A matrix is flat already, so the exporter is right whichever way it reads the flag.
        del attrs["flatten"]
        attrs.update({name: value for name, value in node.attrs.items() if name == "flatten"})
    return attrs
