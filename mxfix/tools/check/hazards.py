"""The ways in which stock MXNet may hand a graph its inputs in the wrong order."""

from __future__ import annotations

from collections import Counter
from typing import Iterator

from mxfix import host
from mxfix.host.graphs import stock_partition
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering import ranks


def order_hazards(symbol: Symbol) -> Iterator[str]:
    names = symbol.list_inputs()
    for name, count in Counter(names).items():
        if count > 1:
            yield f"{count} inputs are named {name!r}; a dict gives all of them the same array."
    with ranks.native_order():
        native = symbol.list_inputs()
        fused = stock_partition(symbol, "MKLDNN").list_inputs() if host.fuses_by_default() else native
    if native != names:
        yield f"The graph was partitioned under mxfix. Stock MXNet lists its inputs as {native}, not {names}."
    if fused != native and sorted(fused) == sorted(native):
        yield f"MKLDNN fusion reorders {native} to {fused}. Stock MXNet then swaps arrays; mxfix does not."
