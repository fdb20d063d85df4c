"""Loops and branches built in Python. MXNet matches what a body reads to the operator's inputs by name."""

from __future__ import annotations

import threading
from typing import Any, Callable

from mxfix import events
from mxfix.host import mx
from mxfix.ordering.namesakes import unused_name
from mxfix.shapes.inference import Survey
from mxfix.undo import Temporarily

_SCOPE = "__subgraph_name__"


class _Building(threading.local):
    def __init__(self) -> None:
        self.active = False
        self.placeholders: set[str] = set()
        self.captured: list[Any] = []  # by the operator's earlier subgraphs


_building = _Building()


def building(placeholders: set[str]) -> Temporarily:
    return Temporarily(_building, active=True, placeholders=placeholders, captured=[])


def is_building() -> bool:
    return _building.active


def distinct_starts(symbols: Any, placeholders: set[str]) -> Any:
    """The nested data or states, with a copy in place of each whose placeholder's name is taken."""
    if isinstance(symbols, (list, tuple)):
        parts = [distinct_starts(part, placeholders) for part in symbols]
        return symbols if all(new is old for new, old in zip(parts, symbols)) else parts
    if not isinstance(symbols, mx.sym.Symbol):
        return symbols
    placeholder_of = mx.sym.contrib._get_sym_uniq_name
    if placeholder_of(symbols) in placeholders:
        events.fixed(
            "namesakes in a loop", f"Two inputs of a loop were both named {symbols.name!r}, and were kept apart."
        )
        symbols = mx.sym.identity(symbols, name=unused_name(symbols.name, placeholders))
    placeholders.add(placeholder_of(symbols))
    return symbols


def cut(original: Callable[[Any], list[Any]], body: Any) -> list[Any]:
    """Cut the body from the outer graph, with a variable of its own name for each thing that it reads there."""
    survey = Survey(mx.sym.Group([body, *_building.captured]))
    graph, nodes = survey.graph, survey.nodes()
    scope = graph.nodes[graph.heads[0][0]].attrs.get(_SCOPE)
    inside = {index for index, node in enumerate(graph.nodes) if node.attrs.get(_SCOPE) == scope}
    # Stock copies a variable that was made in the body, and a later use of the original is then another input.
    made_here = {i for i in inside if graph.nodes[i].is_variable and graph.nodes[i].name not in _building.placeholders}
    for index in made_here:
        nodes[index]._set_attr(**{_SCOPE: ""})
    inside -= made_here
    captured = dict.fromkeys(
        source for index in sorted(inside) for source, _ in graph.nodes[index].inputs if source not in inside
    )
    owners: dict[str, int | None] = dict.fromkeys(_building.placeholders)
    earlier = [index for index, _ in graph.heads[len(graph.heads) - len(_building.captured) :]]
    held = {symbol.name: index for symbol, index in zip(_building.captured, earlier)}
    renamed = {}
    for index in captured:
        name = graph.nodes[index].name
        # Each branch may make a variable of one name, and mean one input.
        if name in owners or (held.get(name, index) != index and index not in made_here):
            name = renamed[index] = unused_name(name, {*owners, *held})
        owners[name] = index
    try:
        for index, name in renamed.items():
            nodes[index]._set_attr(name=name)
        found = original(body)
        for symbol in found:
            if symbol.name in renamed.values():
                _keep_present_name(symbol)
    finally:
        for index in renamed:
            nodes[index]._set_attr(name=graph.nodes[index].name)
    if renamed:
        events.fixed(
            "namesakes in a loop", "A loop or branch reads distinct symbols of one name, which were kept apart."
        )
    _building.captured += found
    return found


def _keep_present_name(symbol: Any) -> None:
    """MXNet looks this object up by its name after the node has its own name back."""
    outputs = symbol.list_outputs()
    members = {"__slots__": (), "name": symbol.name, "list_outputs": lambda self: outputs}
    symbol.__class__ = type("Symbol", (type(symbol),), members)
