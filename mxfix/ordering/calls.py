"""Calls that take or return inputs by position: turn positions into names, call C++, and turn them back."""

from __future__ import annotations

import copy
import functools
import os
from types import MethodType
from typing import Any, Callable

from mxfix import host
from mxfix.graph.model import numbers
from mxfix.host import mx
from mxfix.ordering import compiled, loading, ranks
from mxfix.ordering.namesakes import ALL, ARGUMENTS, AUXILIARY, Distinct
from mxfix.ordering.notes import order_of


class _Boundary:
    """A symbol's inputs, under distinct names, as we list them and as C++ does."""

    def __init__(self, symbol: Any) -> None:
        self.given, self.distinct = symbol, Distinct(symbol)
        self.symbol = self.distinct.symbol
        self.listed = self.symbol.list_arguments(), self.symbol.list_auxiliary_states()
        with ranks.native_order():
            self.native = self.symbol.list_arguments(), self.symbol.list_auxiliary_states()

    def by_name(self, values: Any, side: int = 0) -> Any:
        """A list of the wrong length is left for MXNet to complain of."""
        if isinstance(values, list) and len(values) == len(self.listed[side]):
            return {name: value for name, value in zip(self.listed[side], values) if value is not None}
        return self.distinct.spread(values)

    def shifted(self, by_name: Any, trial: Any, side: int = 0) -> Any:
        """Each value under the name that holds, in C++'s list, the position which the compiled graph reads."""
        if trial is None or not isinstance(by_name, dict):
            return by_name
        pairs = zip(self.native[side], compiled.in_compiled_order(trial, self.native[side]))
        return {name: by_name[meant] for name, meant in pairs if meant in by_name}

    def finish(self, executor: Any, grad_req: Any) -> Any:
        executor._grad_req = copy.deepcopy(grad_req)
        if self.distinct.renamed:
            executor._symbol = copy.copy(self.given)
            notes = order_of(executor)
            notes.distinct_names, notes.renamed = self.listed, self.distinct.renamed
        elif self.native != self.listed:
            # Made now, so that they stay right if mxfix is disabled.
            executor._arg_dict = dict(zip(self.listed[0], executor.arg_arrays))
            executor._aux_dict = dict(zip(self.listed[1], executor.aux_arrays))
            executor._grad_dict = dict(zip(self.listed[0], executor.grad_arrays or ()))
        return executor


def _needs_trial() -> bool:
    return host.bind_permutes_only_arguments() and bool(os.environ.get("MXNET_SUBGRAPH_BACKEND"))


def _is_plain(symbol: Any) -> bool:
    names = symbol.list_inputs()
    distinct = len(set(names)) == len(names) or not host.partitions_at_bind()
    return distinct and ranks.permutation(symbol, ALL) is None and not _needs_trial()


def rebound(original: Any, symbol: Any) -> Callable[..., Any]:
    """The original method, on another symbol."""
    return MethodType(original.__func__, symbol)


def bind(original: Any, symbol: Any, ctx: Any, args: Any, args_grad: Any, grad_req: Any, aux: Any, *rest: Any) -> Any:
    if _is_plain(symbol):
        return original(ctx, args, args_grad, grad_req, aux, *rest)
    edge = _Boundary(symbol)
    args, gradients, requests, aux = (
        edge.by_name(args),
        edge.by_name(args_grad),
        edge.by_name(grad_req),
        edge.by_name(aux, 1),
    )
    with ranks.native_order():
        trial = None
        if _needs_trial() and isinstance(args, dict):
            given = {name: args[name] for name in edge.native[0] if name in args}
            types, shapes = ({name: getattr(a, what) for name, a in given.items()} for what in ("dtype", "shape"))
            trial = edge.symbol.simple_bind(ctx, "null", types, **shapes)
        shifted = edge.shifted(gradients, trial), edge.shifted(requests, trial), edge.shifted(aux, trial, 1)
        executor = rebound(original, edge.symbol)(ctx, args, *shifted, *rest)
    executor.arg_arrays = [args[name] for name in edge.listed[0]]
    executor.grad_arrays = None if gradients is None else [gradients.get(name) for name in edge.listed[0]]
    executor.aux_arrays = [aux[name] for name in edge.listed[1]]
    return edge.finish(executor, grad_req)


def simple_bind(
    original: Any, symbol: Any, ctx: Any, grad_req: Any, options: dict[str, Any], shapes: dict[str, Any]
) -> Any:
    arrays_come_compiled = host.partitions_at_bind() and not host.simple_bind_restores_order()
    if not arrays_come_compiled and _is_plain(symbol):
        return original(ctx, grad_req, **options, **shapes)
    edge = _Boundary(symbol)
    call = rebound(original, edge.symbol)
    requests, shapes = edge.by_name(grad_req), edge.distinct.spread(shapes)
    typed = {name: edge.distinct.spread(options[name]) for name in ("type_dict", "stype_dict")}
    with ranks.native_order():
        trial = call(ctx, "null", **typed, **shapes) if _needs_trial() and isinstance(requests, dict) else None
        executor = call(ctx, edge.shifted(requests, trial), **{**options, **typed}, **shapes)
    if arrays_come_compiled:
        compiled.file_compiled_arrays(executor, executor, edge.listed)
    else:
        compiled.file_arrays(executor, edge.native, edge.listed)
    return edge.finish(executor, grad_req)


def infer(original: Any, symbol: Any, leading: tuple[Any, ...], args: tuple[Any, ...], known: dict[str, Any]) -> Any:
    """Stock reads keys that are not there when shapes or types come by position."""
    if args and not known:
        symbol = Distinct(symbol).symbol
        names = symbol.list_arguments()
        if len(args) > len(names):
            raise ValueError(f"{len(args)} positional values were given for the arguments {names}.")
        known = {name: value for name, value in zip(names, args) if value is not None}
        args = ()
    arguments, outputs, auxiliary = rebound(original, symbol)(*leading, *args, **known)
    return ranks.listed(symbol, ARGUMENTS, arguments), outputs, ranks.listed(symbol, AUXILIARY, auxiliary)


def compose(original: Any, symbol: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if not args or set(named) - {"name"} or ranks.permutation(symbol, ALL) is None:
        return original(*args, **named)
    distinct = Distinct(symbol)
    result = rebound(original, distinct.symbol)(**dict(zip(distinct.symbol.list_inputs(), args)), **named)
    distinct.restore(result)
    return result


def make_cached_op(original: Any, operator: Any, symbol: Any, flags: Any) -> None:
    order = ranks.permutation(symbol, ALL)
    if order is not None:
        flags = dict(flags)
        for name in flags.keys() & {"data_indices", "param_indices"}:
            flags[name] = sorted(order[at or 0] for at in numbers(str(flags[name])))
        flags = list(flags.items())
    original(symbol, flags)
    undecided = loading.is_undecided(symbol)
    if order is not None or undecided:
        # The class has no room for attributes, but its handle has. A subclass goes on working if mxfix is disabled.
        operator.handle.mxfix = order, (symbol, flags) if undecided else None
        operator.__class__ = _mapping_class(operator.__class__)


@functools.lru_cache(maxsize=None)
def _mapping_class(base: Any) -> type:
    def call(operator: Any, *arrays: Any, **kwargs: Any) -> Any:
        order, undecided = operator.handle.mxfix
        if undecided is not None:
            symbol, flags = undecided
            loading.settle(symbol, {name: array.shape for name, array in zip(symbol.list_inputs(), arrays)})
            with ranks.native_order():
                decided = mx.nd.CachedOp(symbol, flags)
            operator.handle, decided.handle = decided.handle, operator.handle
            operator.handle.mxfix = order, None
        if order is not None and len(arrays) == len(order):
            arrays = tuple(array for _, array in sorted(zip(order, arrays), key=lambda pair: pair[0]))
        return base.__call__(operator, *arrays, **kwargs)

    return type(base.__name__, (base,), {"__slots__": (), "__call__": call})
