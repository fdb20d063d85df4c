"""Runs a graph with as little Python around it as MXNet allows."""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.host.types import Executor, NDArray, Symbol


def run_forward(executor: Executor, is_train: bool) -> None:
    """Unlike `forward`, it does not list the outputs anew, so their shapes must have been known at the bind."""
    mx.base.check_call(mx.base._LIB.MXExecutorForward(executor.handle, int(is_train)))


def run_cached(operator: Any, symbol: Symbol, arrays: dict[str, NDArray], is_train: bool) -> list[NDArray]:
    """Call a symbol's `CachedOp`, which no backend partitions, on arrays by name."""
    with mx.autograd.pause(train_mode=bool(is_train)):
        results = operator(*(arrays[name] for name in symbol.list_inputs()))
    return results if isinstance(results, list) else [results]
