"""Says which operators of a graph stock MXNet fuses wrongly, for `mxfix check`."""

from __future__ import annotations

from typing import Collection, Iterator

from mxfix import host
from mxfix.graph.model import Graph
from mxfix.graph.symbols import graph_of
from mxfix.host.graphs import stock_partition
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering.namesakes import Distinct
from mxfix.subgraphs.partitioning import fusion, partitions, quantized
from mxfix.subgraphs.partitioning.fusion import Hazard


def wrongly_fused(symbol: Symbol, inputs: Collection[str]) -> Iterator[str]:
    """One sentence for each operator. Without MKLDNN nothing can be tried, and every hazard is named."""
    distinct = Distinct(symbol).separate_all_nodes()
    graph = graph_of(distinct.symbol)
    names = [distinct.renamed.get(node.name, node.name) for node in graph.nodes]
    fused = (
        partitions.inlined(graph_of(stock_partition(distinct.symbol, "MKLDNN"))) if host.fuses_by_default() else None
    )
    for hazard in fusion.hazards(graph, inputs):
        if hazard.is_quantized(graph):  # a bind leaves these alone
            continue
        is_seen = fused is not None and _has_happened(hazard, graph, fused)
        # With more than two readers, the order in which MXNet meets them depends on addresses in memory.
        if is_seen or fused is None or (hazard.source is not None and len(graph.readers[hazard.source]) > 2):
            partner = "" if hazard.source is None else f" with {names[hazard.source]}"
            yield f"{names[hazard.operator]} {'is' if is_seen else 'may be'} fused{partner}, but {hazard.reason}."
    for name, node in zip(names, graph.nodes):
        fault = quantized.fault_in_eight_bits(graph, node) if "min_calib_range" in node.attrs else None
        if fault is not None:
            yield f"{name} was saved as fused, and {fault}. Quantize the model again under mxfix."


def _has_happened(hazard: Hazard, graph: Graph, fused: partitions.Inlined) -> bool:
    """An operator that is fused wrongly lies in one partition with its source, or is lost altogether."""
    if hazard.reason == fusion.IDENTITIES:
        return not {node.name for node in fused.graph.nodes} <= {node.name for node in graph.nodes}
    holders = {node.name: fused.partitions.get(index) for index, node in enumerate(fused.graph.nodes)}
    name = graph.nodes[hazard.operator].name
    if hazard.source is None:
        return holders.get(name) is not None
    source = holders.get(graph.nodes[hazard.source].name)
    return source is not None and holders.get(name, source) == source
