"""From nodes as plain data back to a symbol."""

from __future__ import annotations

import json
from typing import Any, Iterable

from mxfix.graph.model import Entry, Graph
from mxfix.host import mx
from mxfix.host.types import Symbol


def symbol_of(graph: Graph, heads: Iterable[Entry], added: Iterable[dict[str, Any]] = ()) -> Symbol:
    """The symbol that computes `heads`. The `added` nodes are numbered on from the graph's own."""
    nodes = [*(node.raw for node in graph.nodes), *added]
    document = {
        "nodes": nodes,
        "arg_nodes": [index for index, raw in enumerate(nodes) if raw["op"] == "null"],
        "heads": [[*head, 0] for head in heads],
        "attrs": graph.attrs,
    }
    return mx.sym.load_json(json.dumps(document))
