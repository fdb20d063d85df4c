"""Loops and branches built in Python.

MXNet cuts each body from the outer graph, and then matches the body's variables to the operator's inputs by name.
We let it cut, look only at the small body that is left, and step in where a name would mislead it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import threading
from collections import Counter
from typing import Any, Callable, Iterator, List

from mxfix import events
from mxfix.host import mx
from mxfix.host.graphs import native_names, placeholder_name, rename, set_attributes, variables, variables_as_read
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering.namesakes import another_name
from mxfix.undo import Temporarily

# MXNet's cut. It puts new variables into the body, without attributes, and returns the outer symbol of
# each edge that it cut.
Cut = Callable[[Symbol], List[Symbol]]

# Every node that is made in a body bears the body's name under this key.
SCOPE = "__subgraph_name__"
# The subgraph that holds the condition. MXNet computes no gradient through it.
_CONDITION = re.compile(r"_(cond|pred)\d+$")


class LoopInConstruction:
    """A `foreach` or `while_loop`. MXNet refuses a body in which two variables share a name."""

    def __init__(self) -> None:
        self._placeholders: set[str] = set()

    def distinct_starts(self, symbols: Any) -> Any:
        """The nested data or states, with a copy in place of each whose placeholder's name is taken."""
        if isinstance(symbols, (list, tuple)):
            parts = [self.distinct_starts(part) for part in symbols]
            return symbols if all(new is old for new, old in zip(parts, symbols)) else parts
        if not isinstance(symbols, mx.sym.Symbol):
            return symbols
        if placeholder_name(symbols) in self._placeholders:
            message = f"Two inputs of a loop were both named {symbols.name!r}, and were kept apart."
            events.fixed("namesakes in a loop", message)
            symbols = mx.sym.identity(symbols, name=another_name(symbols.name, self._placeholders))
        self._placeholders.add(placeholder_name(symbols))
        return symbols

    def cut(self, original: Cut, body: Symbol) -> list[Symbol]:
        outer = original(body)
        own = [node for node in _own_variables(body) if node.name not in self._placeholders]
        with _lifted(own, original, body, outer) as outer:
            names = Counter(node.name for node in variables(body) if not self._is_placeholder(node))
            clashing = {name for name, count in names.items() if count > 1 or name in self._placeholders}
            return _keep_apart(body, outer, clashing, self._placeholders)

    def _is_placeholder(self, node: Symbol) -> bool:
        return node.name in self._placeholders and node.attr(SCOPE) is not None


class Branches:
    """A `cond`. MXNet joins its variables of one name into one input, which is how branches share a weight."""

    def __init__(self) -> None:
        self._operators: set[str] = set()  # whose results the earlier subgraphs read
        self._variables: set[str] = set()

    def cut(self, original: Cut, body: Symbol) -> list[Symbol]:
        outer = original(body)
        names = Counter(native_names(body))
        own = [node for node in _own_variables(body) if names[node.name] == 1]
        with _lifted(own, original, body, outer) as outer:
            return self._with_distinct_results(body, outer, names)

    def _with_distinct_results(self, body: Symbol, outer: list[Symbol], names: Counter[str]) -> list[Symbol]:
        """Only the result of an operator can be taken for something else."""
        read = [symbol for symbol in outer if not _is_variable(symbol)]
        results = {_output_name(symbol) for symbol in read}
        if self._operators & names.keys():
            _report_kept_apart()
        clashing = {name for name in results if names[name] > 1 or name in self._variables}
        self._operators.update(symbol.name for symbol in read)
        self._variables.update(names.keys() - results, (symbol.name for symbol in outer if _is_variable(symbol)))
        # Later subgraphs look among these by name, and must find variables alone.
        return [
            symbol if _is_variable(symbol) else _alias(symbol, _output_name(symbol))
            for symbol in _keep_apart(body, outer, clashing, self._variables)
        ]


class _Building(threading.local):
    def __init__(self) -> None:
        self.operator: LoopInConstruction | Branches | None = None


_building = _Building()


def building(operator: LoopInConstruction | Branches) -> Temporarily:
    return Temporarily(_building, operator=operator)


def cut(original: Cut, body: Symbol) -> list[Symbol]:
    return original(body) if _building.operator is None else _building.operator.cut(original, body)


def _output_name(symbol: Symbol) -> str:
    (name,) = symbol.list_outputs()
    return name


def _is_variable(symbol: Symbol) -> bool:
    return symbol.name == _output_name(symbol)


def _own_variables(body: Symbol) -> list[Symbol]:
    """Those that were made in a body that has been cut; none for a condition."""
    scope = body[0].attr(SCOPE)
    if scope is None or _CONDITION.search(scope):
        return []
    return [node for node in variables(body) if node.attr(SCOPE) == scope]


@contextlib.contextmanager
def _lifted(own: list[Symbol], original: Cut, body: Symbol, outer: list[Symbol]) -> Iterator[list[Symbol]]:
    """Stock copies a variable that was made in the body, so a later use of the original is another input.

    A second cut makes the original itself the operator's input. Inside the block its place in the body is held by
    one of the cut's variables, which afterwards gets the original's attributes. Gives the outer symbols of both cuts.
    """
    if not own or len(_cut_edges(body)) != len(outer):
        yield outer
        return
    scope = body[0].attr(SCOPE)
    for node in own:
        set_attributes(node, {SCOPE: ""})
    recut, first_cut = original(body), iter(outer)
    for node in own:
        set_attributes(node, {SCOPE: scope})
    likenesses = [(node, symbol.list_attr()) for node, symbol in zip(_cut_edges(body), recut) if symbol.attr(SCOPE)]
    yield [symbol if symbol.attr(SCOPE) else next(first_cut) for symbol in recut]
    for node, attributes in likenesses:
        set_attributes(node, attributes)


def _cut_edges(body: Symbol) -> list[Symbol]:
    """The variable that the cut made for each edge, in the order of its result."""
    return [node for node in variables_as_read(body) if node.attr(SCOPE) is None]


def _keep_apart(body: Symbol, outer: list[Symbol], clashing: set[str], reserved: set[str]) -> list[Symbol]:
    """Give the cut's variables of these names new ones, and have MXNet find their outer symbols under those."""
    if not clashing:
        return outer
    inner = _cut_edges(body)
    if [node.name for node in inner] != [_output_name(symbol) for symbol in outer]:
        events.stood_aside("a loop or branch that reads namesakes", "its cut cannot be followed")
        return outer
    taken = {*native_names(body), *reserved}
    for node in variables(body):
        if node.name in clashing and node.attr(SCOPE) is None:
            rename(node, another_name(node.name, taken))
            taken.add(node.name)
    _report_kept_apart()
    return [
        symbol if node.name == _output_name(symbol) else _alias(symbol, node.name) for node, symbol in zip(inner, outer)
    ]


def _report_kept_apart() -> None:
    events.fixed("namesakes in a loop", "A loop or branch reads distinct symbols of one name, which were kept apart.")


def _alias(symbol: Symbol, output: str) -> Symbol:
    """Takes over a symbol that the cut returned. MXNet finds it under `output` in this body, and in no later one."""
    alias = _alias_class()(symbol.handle)
    alias.output, symbol.handle = output, ctypes.c_void_p()
    return alias


@functools.lru_cache(maxsize=None)
def _alias_class() -> type:
    return type("Symbol", (mx.sym.Symbol,), {"name": None, "list_outputs": lambda alias: [alias.output]})
