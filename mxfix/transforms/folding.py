"""Folds each BatchNorm that only scales a convolution's result into that convolution's weights, for inference."""

from __future__ import annotations

from typing import Mapping

from mxfix.graph.builder import Edge, Term, Value, rebuilt, unused_name
from mxfix.graph.model import Graph, Node
from mxfix.host import mx
from mxfix.host.types import NDArray


def with_batch_norms_folded(graph: Graph, weights: Mapping[str, NDArray]) -> tuple[Graph, dict[str, NDArray]]:
    """The new graph, and the weights that it reads beside the old ones."""
    taken, outputs = {node.name for node in graph.nodes}, {index for index, _ in graph.heads}
    folded: dict[str, NDArray] = {}
    replaced = {}
    for index, norm in enumerate(graph.nodes):
        if not _normalises_channels(norm):
            continue
        source = norm.inputs[0][0]
        layer = graph.nodes[source]
        if layer.op != "Convolution" or len(graph.readers[source]) > 1 or source in outputs:
            continue
        read = [graph.nodes[at] for at, _ in [*layer.inputs[1:], *norm.inputs[1:]]]
        if layer.text("layout").endswith("C") or not all(each.is_variable and each.name in weights for each in read):
            continue
        names = [unused_name(f"mxfix_folded{index}_{kind}", taken) for kind in ("weight", "bias")]
        folded.update(zip(names, _folded(norm, [weights[each.name] for each in read])))
        inputs: list[Edge] = [layer.inputs[0], *(Value(Term("null", name)) for name in names)]
        replaced[index] = Term.like(layer, inputs, no_bias=False)
    return rebuilt(graph, replaced), folded


def _normalises_channels(node: Node) -> bool:
    return node.op == "BatchNorm" and node.number("axis", 1) == 1 and not node.flag("output_mean_var")


def _folded(norm: Node, arrays: list[NDArray]) -> tuple[NDArray, NDArray]:
    weight, *bias, gamma, beta, mean, variance = arrays
    scale = (1 if norm.flag("fix_gamma") else gamma) / mx.nd.sqrt(variance + float(norm.text("eps")))
    by_filter = scale.reshape((-1, *[1] * (weight.ndim - 1)))
    return mx.nd.broadcast_mul(weight, by_filter), (sum(bias) - mean) * scale + beta
