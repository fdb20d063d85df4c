"""An embedding has no gradient for the ids that it looks up, and MXNet fails when asked for one."""

from __future__ import annotations

from typing import Collection

from mxfix.graph import roles
from mxfix.graph.builder import Term, make, rebuilt
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering import ranks


def without_gradients_of_ids(symbol: Symbol, inputs: Collection[str]) -> Symbol:
    """The symbol with `Embedding(ids)` as `Embedding(BlockGrad(ids))` wherever the ids come from these inputs."""
    graph = graph_of(symbol)
    fed = graph.downstream(graph.variables(inputs))
    blocked = {
        index: Term.like(node, [make("BlockGrad", node.inputs[0], name=f"{node.name}_ids"), *node.inputs[1:]])
        for index, node in enumerate(graph.nodes)
        if roles.is_embedding(node) and node.inputs[0][0] in fed
    }
    if not blocked:
        return symbol
    result = symbol_of(rebuilt(graph, blocked))
    ranks.impose(result, symbol.list_inputs())
    return result
