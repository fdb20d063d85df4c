"""A partitioned symbol keeps its original order in an attribute on its variables.

C++ still lists them depth first, so every positional call is mapped at the boundary.
"""

from __future__ import annotations

import threading
import zlib
from collections import defaultdict
from typing import Callable, Iterable

from mxfix import host
from mxfix.host.graphs import InputKind, native_names, set_attributes, variables
from mxfix.host.types import Symbol
from mxfix.settings import settings
from mxfix.subgraphs.ordering.notes import Item, Listing, Order, Orders, as_listed, as_order, notes_on
from mxfix.undo import Temporarily

RANK = "__mxfix_rank__"

# Reading an attribute of every variable is slow. It is done only where two of them have one of these names.
_ranked_names: set[str] = set()


class _View(threading.local):
    def __init__(self) -> None:
        self.native = False


_view = _View()


def native_order() -> Temporarily:
    """MXNet's own methods list the inputs and hand arrays to C++ in that order."""
    return Temporarily(_view, native=True)


def watch(names: Iterable[str]) -> None:
    """Variables of these names may bear a rank."""
    _ranked_names.update(names)


def watch_renamed(old: str, new: str) -> None:
    if old in _ranked_names:
        _ranked_names.add(new)


def order(symbol: Symbol, kind: InputKind, native: list[str] | None = None) -> Order:
    """Worked out once for each symbol. A caller that has C++'s list at hand passes it."""
    if not _ranked_names:
        return None
    listings = notes_on(symbol).listings
    known = listings.get(kind)
    if (known is not None and known.order is None) or _view.native or not settings.is_on("order"):
        return None
    native = native_names(symbol, kind) if native is None else native
    if known is None or native != known.native:  # `_compose` works in place
        suspects = sum(map(_ranked_names.__contains__, native))
        known = listings[kind] = Listing(list(native), _read_ranks(variables(symbol, kind)) if suspects > 1 else None)
    return known.order


def orders(symbol: Symbol) -> Orders:
    return Orders(order(symbol, InputKind.ARGUMENTS), order(symbol, InputKind.AUXILIARY))


def _read_ranks(nodes: list[Symbol]) -> Order:
    # Variables that were ranked together trade places only among themselves, so composing is harmless.
    groups: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for position, node in enumerate(nodes):
        group, _, rank = (node.attr(RANK) or "").partition(":")
        if rank.isdecimal():
            groups[group].append((int(rank), position))
    positions = list(range(len(nodes)))
    for members in groups.values():
        for (_, place), (_, position) in zip(members, sorted(members)):
            positions[place] = position
    return as_order(positions)


def listed_names(symbol: Symbol, kind: InputKind, list_natively: Callable[[], list[str]]) -> list[str]:
    native = list_natively()
    return as_listed(order(symbol, kind, native), native)


def listed(symbol: Symbol, kind: InputKind, native: list[Item] | None) -> list[Item] | None:
    """Shapes or types that C++ returned, one for each input."""
    return None if native is None else as_listed(order(symbol, kind), native)


def impose(symbol: Symbol, names: list[str]) -> bool:
    """Make the symbol list these inputs in this order. Returns whether it did not already."""
    rank = {name: position for position, name in enumerate(names)}
    found = [rank[name] for name in symbol.list_inputs() if name in rank]
    if found == sorted(found) or not host.cached_op_is_patchable() or not settings.is_on("order"):
        return False
    watch(names)
    group = zlib.crc32("\n".join(names).encode())
    for node in variables(symbol):
        if node.name in rank:
            set_attributes(node, {RANK: f"{group:08x}:{rank[node.name]}"})
    notes_on(symbol).listings.clear()
    return True


def is_native() -> bool:
    return _view.native


def ranked_names(symbol: Symbol, kind: InputKind) -> list[str]:
    return listed_names(symbol, kind, lambda: native_names(symbol, kind))
