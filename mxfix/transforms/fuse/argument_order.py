"""Makes C++ itself list a fused graph's arguments in the user's order, for a Module that may outlive the patches.

Arguments are listed depth first. The first one that comes too early gets a zero added to it, and that zero is
computed from the sizes of all that are out of place, in their right order.
"""

from __future__ import annotations

import functools
from typing import Mapping

from mxfix import host
from mxfix.graph.builder import Builder, Edge, Term, Value, make
from mxfix.graph.model import Graph
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Symbol
from mxfix.transforms.fuse.building import total


def in_order(symbol: Symbol, order: list[str], dtypes: Mapping[str, str]) -> Symbol:
    """`dtypes` are those of the arguments that may not be float32. The caller checks that it worked."""
    listed = symbol.list_arguments()
    misplaced = [at for at, (name, wanted) in enumerate(zip(listed, order)) if name != wanted]
    if not misplaced:
        return symbol
    early, names = listed[misplaced[0]], tuple(order[misplaced[0] : misplaced[-1] + 1])
    return _anchored(host.whole_json(symbol), early, dtypes.get(early, "float32"), names)


@functools.lru_cache(maxsize=4)  # once fused, the buckets of a network are mostly one graph
def _anchored(text: str, early: str, dtype: str, names: tuple[str, ...]) -> Symbol:
    graph = Graph.from_json(text)
    variables: dict[str, Edge] = {node.name: (at, 0) for at, node in enumerate(graph.nodes) if node.is_variable}
    replaced = variables[early]
    variables[early] = Value(Term.like(graph.nodes[graph.variables([early])[0]]))
    sizes = total([make("size_array", variables[name]) for name in names])
    zero = make("BlockGrad", make("zeros_like", make("Cast", sizes, dtype=dtype)))
    anchored = make("broadcast_add", zero, variables[early])
    return symbol_of(Builder(graph, lambda entry: anchored if entry == replaced else entry).build(graph.heads))
