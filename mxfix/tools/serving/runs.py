"""Keeps graphs that another run left under a checkpoint's prefix from being served with its weights."""

from __future__ import annotations

from typing import Collection, Hashable

from mxfix.errors import CheckpointError
from mxfix.graph import compare
from mxfix.graph.model import Graph
from mxfix.graph.weight_shapes import needed_shapes
from mxfix.host.types import Weights
from mxfix.module.bucketing.compare_buckets import LengthPair, Outline, same_network
from mxfix.tools.serving.interface import refusal


def of_one_run(graphs: dict[Hashable, Graph], listed: Collection[Hashable], weights: Weights) -> dict[Hashable, Graph]:
    """Those that belong to the weights. Refuses if two networks might. The `listed` ones were saved together."""
    if len(graphs) < 2 or all(key in listed for key in graphs):
        return graphs
    shapes = {name: array.shape for name, array in weights.items()}
    fitting = {key: graph for key, graph in graphs.items() if needed_shapes(graph, shapes) == shapes}
    together = [key for key in fitting if key in listed]
    strays = [key for key in fitting if key not in listed]
    if together:  # the plain graph is there by right only as a copy of a bucket's
        for key in strays:
            if isinstance(key, int):
                _check_alike(graphs, [key, *together[:1]])
            elif all(compare.first_difference(graphs[key], graphs[other]) for other in together):
                raise _two_networks(str(key), "the graphs of the buckets")
        return {key: graphs[key] for key in together}
    _check_alike(graphs, strays)  # buckets that were written one by one
    return fitting


def _check_alike(graphs: dict[Hashable, Graph], keys: list[Hashable]) -> None:
    """Refuse unless the graphs whose keys are lengths show one network."""
    outlines = {key: Outline(graphs[key]) for key in keys if isinstance(key, int)}
    for one, other in zip(sorted(outlines), sorted(outlines)[1:]):
        if not same_network(outlines[one], outlines[other], [LengthPair(one, other)]):
            raise _two_networks(f"The graph for {one}", f"that for {other}")


def _two_networks(one: str, other: str) -> Exception:
    message = f"{one} and {other} lie under one prefix, and may be from different runs. The weights fit both."
    remedy = (
        "Delete what is left over, or name the graph's file: Predictor(file, weights). Buckets go in a dict by key."
    )
    return refusal(message, remedy, CheckpointError)
