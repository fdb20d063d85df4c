"""An embedding has no gradient for the ids that it looks up, and MXNet fails when asked for one."""

from __future__ import annotations

import json
from typing import Any, Collection

from mxfix import host
from mxfix.graph.model import Graph
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.ordering import ranks

_EMBEDDINGS = ("Embedding", "_contrib_SparseEmbedding")


def without_gradients_of_ids(symbol: Symbol, inputs: Collection[str]) -> Symbol:
    """The symbol with `Embedding(ids)` as `Embedding(BlockGrad(ids))` wherever the ids come from these inputs."""
    document = json.loads(host.whole_json(symbol), strict=False)
    graph = Graph(document)
    fed = graph.downstream(graph.variables(inputs))
    nodes: list[dict[str, Any]] = []
    moved: list[int] = []  # each old node's new index
    for node in graph.nodes:
        entries = [[moved[source], *rest] for source, *rest in node.raw["inputs"]]
        if node.op in _EMBEDDINGS and node.inputs[0][0] in fed:
            nodes.append({"op": "BlockGrad", "name": f"{node.name}_ids", "inputs": entries[:1]})
            entries[0] = [len(nodes) - 1, 0, 0]
        moved.append(len(nodes))
        nodes.append({**node.raw, "inputs": entries})
    if len(nodes) == len(graph.nodes):
        return symbol
    rewritten = {
        "nodes": nodes,
        "arg_nodes": [moved[index] for index in document["arg_nodes"]],
        "heads": [[moved[source], *rest] for source, *rest in document["heads"]],
        "attrs": graph.attrs,
    }
    result = mx.sym.load_json(json.dumps(rewritten, ensure_ascii=False))
    ranks.impose(result, symbol.list_inputs())
    return result
