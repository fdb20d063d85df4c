"""The way from an MXNet symbol to a Graph, and back."""

from __future__ import annotations

from mxfix import host
from mxfix.graph.model import Graph
from mxfix.host import mx
from mxfix.host.graphs import as_class
from mxfix.host.types import Symbol


def graph_of(symbol: Symbol) -> Graph:
    """Parse a symbol. Its nodes come in MXNet's depth-first order."""
    return Graph.from_json(host.whole_json(symbol))


def symbol_of(graph: Graph, kind: type | None = None) -> Symbol:
    """Load a graph. `kind` is a class of symbol, which says whether its results are NumPy-style arrays."""
    symbol = mx.sym.load_json(graph.to_json())
    return symbol if kind is None else as_class(kind, symbol)
