"""Graphs that were fused earlier: by `optimize_for`, by `get_backend_symbol`, or by another program that saved them."""

from __future__ import annotations

import functools
from typing import Callable, Collection, Sequence

from mxfix import events
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import numbers
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.graphs import contents_of, native_names
from mxfix.host.types import NDArray, Symbol
from mxfix.settings import settings
from mxfix.subgraphs.ordering import ranks
from mxfix.subgraphs.ordering.cached import CachedOp, Choice, Flags, has_static_shape
from mxfix.subgraphs.partitioning import fusion, partitions
from mxfix.subgraphs.partitioning.copies import Copies, Layers


def is_prefused(symbol: Symbol) -> bool:
    return settings.is_on("partitioning") and contents_of(symbol).is_fused


def runnable(symbol: Symbol, inputs: Collection[str], *, keeps_weights: bool) -> Symbol:
    """The symbol, or one without the fusions that would give wrong values. Only now is it known what its inputs are."""
    if not is_prefused(symbol):
        return symbol
    graph = graph_of(symbol)
    try:
        whole = partitions.inlined(graph)
    except OperatorError:
        events.stood_aside("checking a partition", "it does not show which operators it stands for")
        return symbol
    hazards = partitions.joined_hazards(whole, graph, inputs)
    wrong = {
        whole.partitions[each.operator] for each in hazards if keeps_weights or each.reason != fusion.CHANGING_WEIGHTS
    }
    if not wrong:
        return symbol
    events.fixed("operators kept apart", "Fusing some operators would have changed a value; they were kept apart.")
    return symbol_of(partitions.unfused(graph, wrong), type(symbol))


def for_cached_op(symbol: Symbol, flags: Flags) -> Symbol:
    if not is_prefused(symbol):
        return symbol
    places = numbers(str(dict(flags).get("data_indices", "")))
    inputs = [name for place, name in enumerate(symbol.list_inputs()) if place in places]
    return runnable(symbol, inputs, keeps_weights=has_static_shape(flags))


class Renewing:
    """Replaces a `CachedOp` whose fused operators hold old weights. `others` may have another run in its place."""

    def __init__(self, symbol: Symbol, others: Callable[[Flags], Choice] | None, flags: Flags) -> None:
        self._symbol, self._others, self._flags = symbol, others, flags
        self._choose_other = others and others(flags)
        self._operator: CachedOp | None = None
        self._copies: Copies | None = None
        self._layers = functools.lru_cache(maxsize=1)(functools.partial(_layers, symbol))

    def __call__(self, arrays: Sequence[NDArray]) -> CachedOp | None:
        if self._copies is not None and self._copies.are_stale():
            events.fixed("fused anew", "A fused block was given new weights; its operators were made anew.")
            with ranks.native_order():
                self._operator = mx.nd.CachedOp(self._symbol, self._flags)
            self._copies, self._choose_other = None, self._others and self._others(self._flags)
        if self._copies is not None:
            self._copies.arrays = arrays
        elif len(arrays) == len(native_names(self._symbol)):
            self._copies = Copies(self._layers, arrays)
        return (self._choose_other and self._choose_other(arrays)) or self._operator


def _layers(symbol: Symbol) -> Layers:
    return Layers(fusion.copying_layers(graph_of(symbol)), native_names(symbol))


def choice_for(
    symbol: Symbol, flags: Flags, others: Callable[[Flags], Choice] | None
) -> Callable[[Flags], Choice] | None:
    return functools.partial(Renewing, symbol, others) if has_static_shape(flags) and is_prefused(symbol) else others
