"""Loops and branches built in Python.

MXNet cuts each body from the outer graph, and then matches the body's variables to the operator's inputs by name.
We let it cut, look only at the small body that is left, and step in where a name would mislead it.
"""

from __future__ import annotations

import ctypes
import functools
import re
import threading
from collections import Counter
from typing import Any, Callable, List

from mxfix import events
from mxfix.host import mx
from mxfix.host.graphs import native_names, placeholder_name, rename, set_attributes, variables, variables_as_read
from mxfix.host.types import Symbol
from mxfix.ordering.namesakes import unused_name
from mxfix.undo import Temporarily

# MXNet's cut. It puts new variables into the body, and returns the outer symbol for each edge that it cut.
Cut = Callable[[Symbol], List[Symbol]]

# Every node that is made in a body bears the body's name under this key. The cut's own variables bear none.
_SCOPE = "__subgraph_name__"
# MXNet computes no gradient through a condition, nor through the branch that is not taken.
_MAY_LACK_A_GRADIENT = re.compile(r"_(cond|pred|then|else)\d+$")


class Loop:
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
            symbols = mx.sym.identity(symbols, name=unused_name(symbols.name, self._placeholders))
        self._placeholders.add(placeholder_name(symbols))
        return symbols

    def cut(self, original: Cut, body: Symbol) -> list[Symbol]:
        outer = original(body)
        scope = body[0].attr(_SCOPE) or ""
        own = [node for node in variables(body) if node.attr(_SCOPE) == scope and not self._is_placeholder(node)]
        if not own or _MAY_LACK_A_GRADIENT.search(scope) or len(_cut_edges(body)) != len(outer):
            return self._with_distinct_names(body, outer, scope)
        # Stock copies a variable that was made in the body, so a later use of the original is another input.
        # A second cut makes the original itself the loop's input, and leaves its likeness in the body.
        for node in own:
            set_attributes(node, {_SCOPE: ""})
        recut, first_cut = original(body), iter(outer)
        lifted = [(node, symbol.list_attr()) for node, symbol in zip(_cut_edges(body), recut) if _is_lifted(symbol)]
        outer = [symbol if _is_lifted(symbol) else next(first_cut) for symbol in recut]
        outer = self._with_distinct_names(body, outer, scope)
        for node, attributes in lifted:
            set_attributes(node, {**attributes, _SCOPE: scope})
        # The originals now belong to the body around this one, if there is any.
        enclosing = mx.sym.var("probe").attr(_SCOPE) or scope
        for node in own:
            set_attributes(node, {_SCOPE: enclosing})
        return outer

    def _is_placeholder(self, node: Symbol) -> bool:
        return node.name in self._placeholders and node.attr(_SCOPE) is not None

    def _with_distinct_names(self, body: Symbol, outer: list[Symbol], scope: str) -> list[Symbol]:
        names = Counter(node.name for node in variables(body) if not self._is_placeholder(node))
        clashing = {name for name, count in names.items() if count > 1 or name in self._placeholders}
        # A branch's copy of a variable and the variable itself: neither joined nor apart is their gradient right.
        clashing -= {symbol.name for symbol in outer if clashing and _is_copy_from_a_branch(symbol, scope)}
        return _keep_apart(body, outer, clashing, self._placeholders)


class Branches:
    """A `cond`. MXNet joins its variables of one name into one input, which is how branches share a weight."""

    def __init__(self) -> None:
        self._operators: set[str] = set()  # whose results the earlier subgraphs read
        self._variables: set[str] = set()

    def cut(self, original: Cut, body: Symbol) -> list[Symbol]:
        """Only the result of an operator can be taken for something else."""
        outer = original(body)
        names = Counter(native_names(body))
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
        self.operator: Loop | Branches | None = None


_building = _Building()


def building(operator: Loop | Branches) -> Temporarily:
    return Temporarily(_building, operator=operator)


def cut(original: Cut, body: Symbol) -> list[Symbol]:
    return original(body) if _building.operator is None else _building.operator.cut(original, body)


def _output_name(symbol: Symbol) -> str:
    (name,) = symbol.list_outputs()
    return name


def _is_variable(symbol: Symbol) -> bool:
    return symbol.name == _output_name(symbol)


def _is_lifted(symbol: Symbol) -> bool:
    return symbol.attr(_SCOPE) == ""


def _is_copy_from_a_branch(symbol: Symbol, scope: str) -> bool:
    made_in = symbol.attr(_SCOPE) or ""
    return _is_variable(symbol) and made_in.startswith(f"{scope}$") and bool(_MAY_LACK_A_GRADIENT.search(made_in))


def _cut_edges(body: Symbol) -> list[Symbol]:
    """The variable that the cut made for each edge, in the order of its result."""
    return [node for node in variables_as_read(body) if node.attr(_SCOPE) is None]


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
        if node.name in clashing and node.attr(_SCOPE) is None:
            rename(node, unused_name(node.name, taken))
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
