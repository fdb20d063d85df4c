"""MXNet's inference of shapes and types, without the printing that its public methods do on failure."""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.host.graphs import keywords
from mxfix.host.types import Symbol


def infer_shapes(symbol: Symbol, known: dict[str, Any], partial: bool) -> Any:
    return symbol._infer_shape_impl(partial, **keywords(known))


def infer_types(symbol: Symbol, known: dict[str, Any]) -> Any:
    if not hasattr(symbol, "_infer_type_impl"):
        return symbol.infer_type(**keywords(known))
    return symbol._infer_type_impl(True, **keywords(known))


def dtype_of_code(code: int) -> Any:
    """The dtype that a graph's JSON means by this number; None for an unknown one."""
    return mx.nd._DTYPE_MX_TO_NP.get(code)
