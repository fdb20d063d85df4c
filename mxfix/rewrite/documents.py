"""From nodes as plain data back to a symbol."""

from __future__ import annotations

import json
from typing import Iterable

from mxfix.graph.model import Entry, Graph
from mxfix.graph.writer import Document, Writer
from mxfix.host import mx
from mxfix.host.types import Symbol


def load(document: Document) -> Symbol:
    return mx.sym.load_json(json.dumps(document, check_circular=False))


def symbol_of(graph: Graph, heads: Iterable[Entry]) -> Symbol:
    """The part of a graph that computes `heads`."""
    return load(Writer.extending(graph).document(heads))
