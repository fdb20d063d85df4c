"""Calls that take or return one value for each input: inference and composition."""

from __future__ import annotations

from types import MethodType
from typing import Any, Callable, Sequence

from mxfix.host.graphs import InputKind, has_type, keywords
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering import ranks
from mxfix.subgraphs.ordering.namesakes import Distinct


def rebound(original: Any, symbol: Symbol) -> Callable[..., Any]:
    """The original method, on another symbol."""
    return MethodType(original.__func__, symbol)


def infer(
    original: Any, symbol: Symbol, options: Sequence[Any], by_position: Sequence[Any], by_name: dict[str, Any]
) -> tuple[Any, Any, Any]:
    """Shapes or types of arguments, outputs and auxiliary states.

    Stock reads keys that are not there when the known ones come by position, so they are given names.
    """
    if by_position and not by_name:
        symbol = Distinct(symbol).separate_variables().symbol
        names = symbol.list_arguments()
        if len(by_position) > len(names):
            raise ValueError(f"{len(by_position)} positional values were given for the arguments {names}.")
        known = keywords({name: value for name, value in zip(names, by_position) if value is not None})
        arguments, outputs, auxiliary = rebound(original, symbol)(*options, **known)
    else:
        arguments, outputs, auxiliary = original(*options, *by_position, **by_name)
    return (
        ranks.listed(symbol, InputKind.ARGUMENTS, arguments),
        outputs,
        ranks.listed(symbol, InputKind.AUXILIARY, auxiliary),
    )


def infer_types(
    original: Any, symbol: Symbol, options: Sequence[Any], by_position: Sequence[Any], by_name: dict[str, Any]
) -> tuple[Any, Any, Any]:
    """Stock refuses a type that it lacks when that comes by position, but would pass over it by name."""
    if all(dtype is None or has_type(dtype) for dtype in by_position):
        return infer(original, symbol, options, by_position, by_name)
    return original(*options, *by_position, **by_name)


def compose(original: Any, symbol: Symbol, by_position: Sequence[Symbol], named: dict[str, Any]) -> Symbol:
    order = ranks.order(symbol, InputKind.ALL) if by_position and set(named) <= {"name"} else None
    if order is None or len(by_position) > len(order):
        return original(*by_position, **named)
    distinct = Distinct(symbol).separate_variables()
    by_name = keywords(dict(zip(distinct.symbol.list_inputs(), by_position)))
    result = rebound(original, distinct.symbol)(**by_name, **named)
    distinct.restore(result)
    return result
