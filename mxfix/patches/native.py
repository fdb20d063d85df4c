"""Entry points of the C API."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mxfix.host.graphs import create_from_json
from mxfix.host.types import Method
from mxfix.ordering import loading, partition
from mxfix.patching import patch

HOME = "mxnet.base"


@patch(HOME, "_LIB.MXGenBackendSubgraph", "order", optional=True)
def get_backend_symbol(original: Method, *arguments: Any) -> int:
    """Keep the order of inputs through `get_backend_symbol`."""
    return partition.native(original, *arguments)


@patch(HOME, "_LIB.MXBuildSubgraphByOpNames", "order", optional=True)
def build_subgraph(original: Method, *arguments: Any) -> int:
    """Keep the order of inputs when partitioning by operator name."""
    return partition.native(original, *arguments)


@patch(HOME, "_LIB.MXPartitionGraphByOpNames", "order", optional=True)
def partition_graph(original: Method, *arguments: Any) -> int:
    """Keep the order of inputs when partitioning by operator name, on MXNet 1.4."""
    return partition.native(original, *arguments)


@patch(HOME, "_LIB.MXSymbolCreateFromJSON", "order control_flow")
def load_text(original: Method, text: Any, out: Any) -> int:
    """Read loops and partitions in JSON as they were meant, and say where malformed JSON goes wrong."""
    data = getattr(text, "value", text)
    if not isinstance(data, bytes):  # a bare pointer
        return original(text, out)
    return loading.load(data, "The graph", lambda: original(text, out), lambda new: original(new, out))


@patch(HOME, "_LIB.MXSymbolCreateFromFile", "order control_flow")
def load_file(original: Method, name: Any, out: Any) -> int:
    """The same for `load`, `Module.load` and `SymbolBlock.imports`, also when the file starts with a BOM."""
    path = os.fsdecode(getattr(name, "value", name))
    # MXNet reads URLs and pipes too, and has its own message for what it cannot open.
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return original(name, out)
    data = Path(path).read_bytes()
    return loading.load(data, path, lambda: original(name, out), lambda new: create_from_json(new, out))
