"""What is known of the order of a symbol's or an executor's inputs."""

from __future__ import annotations

from typing import List, NamedTuple, Optional, Sequence, TypeVar

from mxfix.host.executors import ExecutorParts
from mxfix.host.graphs import InputKind
from mxfix.host.types import Executor, Symbol

_NOTES = "_mxfix_order"

Item = TypeVar("Item")
# For each input as we list it, its position in C++. None where the two agree.
Order = Optional[List[int]]


def as_order(positions: list[int]) -> Order:
    return None if positions == list(range(len(positions))) else positions


def as_listed(order: Order, native: list[Item]) -> list[Item]:
    return native if order is None else [native[position] for position in order]


def as_native(order: list[int], listed: Sequence[Item]) -> list[Item]:
    at = dict(zip(order, listed))
    return [at[position] for position in range(len(order))]


class Orders(NamedTuple):
    arguments: Order = None
    auxiliary: Order = None


class Reshaped(NamedTuple):
    """The two steps that file a reshaped executor's arrays: to C++'s list of the symbol, and from there to ours."""

    compiled: Orders
    ranked: Orders


class Listing(NamedTuple):
    native: list[str]
    order: Order


class SymbolNotes:
    def __init__(self) -> None:
        self.listings: dict[InputKind, Listing] = {}
        self.is_undecided: bool | None = None
        self.may_round_up = False  # it was loaded from a file of the time when pooling did
        self.inputs: frozenset[str] = frozenset()  # the variables that a module has bound as other than weights


def notes_on(symbol: Symbol) -> SymbolNotes:
    """They are kept on the handle, so they are not copied or pickled with the symbol, and go when its graph does."""
    return notes_on_handle(symbol.handle)


def notes_on_handle(handle: object) -> SymbolNotes:
    attributes = vars(handle)
    return attributes.get("mxfix") or attributes.setdefault("mxfix", SymbolNotes())


class OrderNotes:
    """An executor shares these with all that are reshaped from it."""

    def __init__(self) -> None:
        # Where C++ was given another symbol than the executor shows: that one, and its new names with the old.
        self.bound_symbol: Symbol | None = None
        self.renamed: dict[str, str] = {}
        self.is_for_its_shapes = False  # that symbol cannot be reshaped
        self.reshaped: Reshaped | None = None


def order_of(executor: Executor) -> OrderNotes:
    return executor.__dict__.get(_NOTES) or executor.__dict__.setdefault(_NOTES, OrderNotes())


def bound_symbol(executor: Executor) -> Symbol:
    """The one that C++ was given."""
    symbol = order_of(executor).bound_symbol
    return ExecutorParts(executor).symbol if symbol is None else symbol


def share_notes(source: Executor, target: Executor) -> None:
    setattr(target, _NOTES, order_of(source))
