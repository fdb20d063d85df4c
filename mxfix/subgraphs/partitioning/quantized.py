"""Faults of MXNet's passes over quantized graphs.

A quantized layer computes 32-bit sums. `requantize` brings those to eight bits, and `dequantize` to floating point.
"""

from __future__ import annotations

from mxfix.graph.builder import rebuilt
from mxfix.graph.model import Graph, Node

REQUANTIZE, DEQUANTIZE = "_contrib_requantize", "_contrib_dequantize"
_RELU = "_contrib_quantized_act"
_NEVER_NEGATIVE = ("relu", "sigmoid", "softrelu")


def fault_in_eight_bits(graph: Graph, node: Node) -> str | None:
    """Why a fused convolution goes wrong if it takes over the `requantize` behind it."""
    if node.op != "_sg_mkldnn_conv":
        return None
    (layer,) = [each for each in node.subgraphs[0].nodes if each.op == "Convolution"]
    if 1 < layer.number("num_group", 1) < layer.number("num_filter", 1):
        return "in eight bits, the filters of a grouped convolution get each other's scales"
    # The addend is followed by the two ranges, its own and the data's.
    if node.flag("with_sum") and _is_unsigned(graph, graph.nodes[node.inputs[-5][0]]) != _is_unsigned(graph, node):
        return "in eight bits, the sum takes a signed addend for unsigned, or the reverse"
    return None


def _is_unsigned(graph: Graph, node: Node) -> bool | None:
    """None if it is not known."""
    while node.op in (REQUANTIZE, _RELU, "_contrib_quantized_pooling", "_contrib_quantized_flatten"):
        node = graph.nodes[node.inputs[0][0]]
    if node.op == "_contrib_quantize_v2":
        kind = node.attrs.get("out_type", "int8")
        return float(node.attrs.get("min_calib_range", -1)) >= 0 if kind == "auto" else kind == "uint8"
    if node.op not in ("_sg_mkldnn_conv", "_sg_mkldnn_fully_connected"):
        return None
    last = node.subgraphs[0].nodes[-1]
    return last.op in ("clip", "abs") or last.attrs.get("act_type") in _NEVER_NEGATIVE


def without_repeats(graph: Graph) -> Graph | None:
    """The graph without the operators that repeat the one before; None if it has none. Both kinds go wrong.

    An output is dequantized a second time if an operator in floating point reads it too. And a ReLU of unsigned
    values gives them out as signed.
    """
    repeats = {}
    for index, node in enumerate(graph.nodes):
        source = graph.nodes[node.inputs[0][0]] if node.inputs else node
        if node.op == DEQUANTIZE == source.op or (node.op == _RELU and _is_unsigned(graph, source)):
            repeats[index] = node.inputs[0][0]
    return rebuilt(graph, repeats) if repeats else None
