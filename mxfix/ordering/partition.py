"""Explicit partitioning: the result lists its inputs as the original does."""

from __future__ import annotations

import ctypes
from typing import Any, Callable

from mxfix import events
from mxfix.host import mx
from mxfix.ordering import ranks
from mxfix.ordering.calls import rebound
from mxfix.ordering.namesakes import Distinct
from mxfix.shapes.inference import Rejected, infer


def _keep_order(distinct: Distinct, result: Any) -> None:
    if ranks.impose(result, distinct.symbol.list_inputs()):
        events.fixed(
            "inputs reordered", "Partitioning reordered a symbol's inputs; it lists them as the original does."
        )
    distinct.restore(result)


def native(original: Callable[..., int], handle: Any, *rest: Any) -> int:
    """For C functions that take a symbol first and write a new one last."""
    source, result = mx.sym.Symbol(ctypes.c_void_p()), mx.sym.Symbol(ctypes.c_void_p())
    mx.base.check_call(mx.base._LIB.MXSymbolCopy(handle, ctypes.byref(source.handle)))
    distinct = Distinct(source)
    status = original(distinct.symbol.handle, *rest[:-1], ctypes.byref(result.handle))
    if status == 0:
        _keep_order(distinct, result)
        ctypes.cast(rest[-1], ctypes.POINTER(ctypes.c_void_p))[0] = result.handle
    result.handle = ctypes.c_void_p()  # it is the caller's now
    return status


def optimize_for(
    original: Any, symbol: Any, backend: str, args: Any, rest: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    distinct = Distinct(symbol, operators=str(options.get("dedup_subgraph")) == "True")
    call = rebound(original, distinct.symbol)
    if isinstance(args, list) and len(args) == len(symbol.list_arguments()):
        args = dict(zip(distinct.symbol.list_arguments(), args))
    given = distinct.spread(args)
    try:
        with ranks.native_order():
            result = call(backend, given, *rest, **options)
    except mx.base.MXNetError:
        if not (backend.startswith("MKLDNN") and _fits(distinct.symbol, given or {})):
            raise
        # Its later passes go by positions from before the first. This call runs the same passes, and needs no arrays.
        result = distinct.symbol.get_backend_symbol(backend)
        events.fixed("passes out of step", "optimize_for failed between its passes; get_backend_symbol ran them.")
    if given is not args:  # a backend may add and remove arguments
        args.clear()
        args.update({name: array for name, array in given.items() if name not in distinct.renamed})
    _keep_order(distinct, result)
    return result


def _fits(symbol: Any, arrays: dict[str, Any]) -> bool:
    try:
        infer(symbol, {name: arrays[name].shape for name in symbol.list_arguments() if name in arrays})
    except Rejected:
        return False
    return True
