"""A loop's moving statistics are auxiliary states under mxfix, and arguments on stock and therefore in files."""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.host.types import Module, Symbol
from mxfix.subgraphs.control_flow.calls import statistics_of
from mxfix.subgraphs.control_flow.stand_ins import may_have_bodies


def as_listed(symbol: Symbol | None, arg_params: Any, aux_params: Any) -> tuple[Any, Any]:
    """The weights with the statistics among the auxiliary states."""
    return _moved(symbol, arg_params, aux_params)


def as_on_stock(symbol: Symbol | None, arg_params: Any, aux_params: Any) -> tuple[Any, Any]:
    """The weights with the statistics among the arguments."""
    aux_params, arg_params = _moved(symbol, aux_params, arg_params)
    return arg_params, aux_params


def _moved(symbol: Symbol | None, source: Any, target: Any) -> tuple[Any, Any]:
    statistics = statistics_of(symbol) if isinstance(symbol, mx.sym.Symbol) else frozenset()
    if not (statistics and isinstance(source, dict)) or statistics.isdisjoint(source):
        return source, target
    moved = {name: array for name, array in source.items() if name in statistics}
    return {name: array for name, array in source.items() if name not in moved}, {**moved, **(target or {})}


def symbol_of(module: Module) -> Symbol | None:
    """None for a module that cannot have such statistics."""
    has_graph = isinstance(module, mx.mod.Module) or (isinstance(module, mx.mod.BucketingModule) and module.binded)
    return module.symbol if has_graph and may_have_bodies() else None
