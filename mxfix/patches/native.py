"""Entry points of the C API."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

from mxfix.errors import MxfixError
from mxfix.host import mx
from mxfix.host.graphs import copy_of, create_from_json
from mxfix.host.types import Method, Symbol
from mxfix.patching import patch
from mxfix.subgraphs import ordering, partitioning

HOME = "mxnet.base"


def _partition(original: Method, handle: Any, backend: Any, *rest: Any) -> int:
    """For C functions that take a symbol and a backend first, and write a new symbol last."""
    *options, out = rest

    def stock(symbol: Symbol) -> Symbol:
        result = mx.sym.Symbol(ctypes.c_void_p())
        mx.base.check_call(original(symbol.handle, backend, *options, ctypes.byref(result.handle)))
        return result

    name = ctypes.cast(backend, ctypes.c_char_p).value or b""
    try:
        result = partitioning.calls.on_request(
            functools.partial(ordering.partition.in_order, stock), copy_of(handle), name.decode()
        )
    except mx.base.MXNetError as error:
        if isinstance(error, MxfixError):
            raise
        return -1  # the caller fetches MXNet's message
    return _hand_over(result, out)


def _hand_over(result: Symbol, out: Any) -> int:
    ctypes.cast(out, ctypes.POINTER(ctypes.c_void_p))[0] = result.handle
    result.handle = ctypes.c_void_p()  # it is the caller's now
    return 0


@patch(HOME, "_LIB.MXQuantizeSymbol", "partitioning", optional=True)
def quantize(original: Method, handle: Any, out: Any, *options: Any) -> int:
    """Take out a second `dequantize` or ReLU, which quantization adds and gets wrong."""
    result = mx.sym.Symbol(ctypes.c_void_p())
    return original(handle, ctypes.byref(result.handle), *options) or _hand_over(
        partitioning.calls.after_quantizing(result), out
    )


@patch(HOME, "_LIB.MXGenBackendSubgraph", "order partitioning", optional=True)
def get_backend_symbol(original: Method, *arguments: Any) -> int:
    """Keep every value, and the order of inputs, through `get_backend_symbol` and quantization."""
    return _partition(original, *arguments)


@patch(HOME, "_LIB.MXBuildSubgraphByOpNames", "order partitioning", optional=True)
def build_subgraph(original: Method, *arguments: Any) -> int:
    """Keep every value, and the order of inputs, when partitioning by operator name."""
    return _partition(original, *arguments)


@patch(HOME, "_LIB.MXPartitionGraphByOpNames", "order partitioning", optional=True)
def partition_graph(original: Method, *arguments: Any) -> int:
    """Keep every value, and the order of inputs, when partitioning by operator name, on MXNet 1.4."""
    return _partition(original, *arguments)


@patch(HOME, "_LIB.MXSymbolCreateFromJSON", "order control_flow")
def load_text(original: Method, text: Any, out: Any) -> int:
    """Read loops and partitions in JSON as they were meant, and say where malformed JSON goes wrong."""
    data = getattr(text, "value", text)
    if not isinstance(data, bytes):  # a bare pointer
        return original(text, out)
    return ordering.loading.load(data, "The graph", out, lambda: original(text, out), lambda new: original(new, out))


@patch(HOME, "_LIB.MXSymbolCreateFromFile", "order control_flow")
def load_file(original: Method, name: Any, out: Any) -> int:
    """The same for `load`, `Module.load` and `SymbolBlock.imports`, also when the file starts with a BOM."""
    path = os.fsdecode(getattr(name, "value", name))
    # MXNet reads URLs and pipes too, and has its own message for what it cannot open.
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return original(name, out)
    data = Path(path).read_bytes()
    return ordering.loading.load(data, path, out, lambda: original(name, out), lambda new: create_from_json(new, out))
