"""Explicit partitioning: the result lists its inputs as the original does."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from mxfix import events
from mxfix.graph.errors import InferenceError
from mxfix.graph.inference import ShapeProbe
from mxfix.host import mx
from mxfix.host.types import Method, NDArray, Symbol
from mxfix.subgraphs.ordering import ranks
from mxfix.subgraphs.ordering.calls import rebound
from mxfix.subgraphs.ordering.namesakes import Distinct


def _keep_order(distinct: Distinct, result: Symbol) -> None:
    if ranks.impose(result, distinct.symbol.list_inputs()):
        events.fixed(
            "inputs reordered", "Partitioning reordered a symbol's inputs; it lists them as the original does."
        )
    distinct.restore(result)


def in_order(partition: Callable[[Symbol], Symbol], symbol: Symbol) -> Symbol:
    distinct = Distinct(symbol).separate_variables()
    result = partition(distinct.symbol)
    _keep_order(distinct, result)
    return result


def optimize_for(
    original: Method, symbol: Symbol, backend: str, args: Any, rest: Sequence[Any], options: dict[str, Any]
) -> Symbol:
    joins_outputs_by_name = str(options.get("dedup_subgraph")) == "True"
    distinct = Distinct(symbol).separate_all_nodes() if joins_outputs_by_name else Distinct(symbol).separate_variables()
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


def _fits(symbol: Symbol, arrays: dict[str, NDArray]) -> bool:
    try:
        ShapeProbe(symbol).infer({name: arrays[name].shape for name in symbol.list_arguments() if name in arrays})
    except InferenceError:
        return False
    return True
