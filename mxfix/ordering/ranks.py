"""A partitioned symbol keeps its original order in an attribute on its variables.

C++ still lists them depth first, so every positional call is mapped at the boundary.
"""

from __future__ import annotations

import threading
import zlib
from collections import defaultdict
from typing import Any, Sequence

from mxfix import host
from mxfix.ordering.namesakes import variables
from mxfix.settings import settings
from mxfix.undo import Temporarily

RANK = "__mxfix_rank__"


class Seen:
    """Until a graph with our marks turns up, nothing has to look for them."""

    ranks = False
    undecided_loops = False


class _View(threading.local):
    def __init__(self) -> None:
        self.native = False


_view = _View()


def native_order() -> Temporarily:
    """MXNet's own methods list the inputs and hand arrays to C++ in that order."""
    return Temporarily(_view, native=True)


def permutation(symbol: Any, kind: int) -> list[int] | None:
    """For each input as we list it, its position in C++; None if they agree."""
    if not Seen.ranks or _view.native or not settings.is_on("order"):
        return None
    nodes = variables(symbol, kind)
    # Variables that were ranked together trade places only among themselves, so composing is harmless.
    groups: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for position, node in enumerate(nodes):
        group, _, rank = (node.attr(RANK) or "").partition(":")
        if rank.isdecimal():
            groups[group].append((int(rank), position))
    order = list(range(len(nodes)))
    for members in groups.values():
        for (_, place), (_, position) in zip(members, sorted(members)):
            order[place] = position
    return None if order == sorted(order) else order


def listed(symbol: Any, kind: int, native: Sequence[Any] | None) -> Any:
    order = None if native is None else permutation(symbol, kind)
    return native if native is None or order is None else [native[position] for position in order]


def impose(symbol: Any, names: list[str]) -> bool:
    """Make the symbol list these inputs in this order. Returns whether it did not already."""
    rank = {name: position for position, name in enumerate(names)}
    found = [rank[name] for name in symbol.list_inputs() if name in rank]
    if found == sorted(found) or not host.cached_op_is_patchable() or not settings.is_on("order"):
        return False
    Seen.ranks = True
    group = zlib.crc32("\n".join(names).encode())
    for node in variables(symbol):
        if node.name in rank:
            node._set_attr(**{RANK: f"{group:08x}:{rank[node.name]}"})
    return True
