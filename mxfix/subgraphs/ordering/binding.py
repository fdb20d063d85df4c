"""`bind` and `simple_bind`, for the few symbols whose arrays MXNet would mix up."""

from __future__ import annotations

import copy
import itertools
from typing import Any, Callable, Iterator, NamedTuple

from mxfix import events, host
from mxfix.host.executors import ExecutorParts
from mxfix.host.graphs import InputKind, keywords, native_names, will_partition
from mxfix.host.types import Context, Executor, Symbol
from mxfix.subgraphs.ordering import compiled, ranks
from mxfix.subgraphs.ordering.calls import rebound
from mxfix.subgraphs.ordering.namesakes import Distinct, has_namesakes
from mxfix.subgraphs.ordering.notes import Order, Orders, as_native, order_of

PerInput = Any  # a list by position or a dict by name; `grad_req` may also be one word for all


class Bind(NamedTuple):
    """The parameters of `Symbol.bind`."""

    ctx: Context
    args: PerInput
    args_grad: PerInput = None
    grad_req: PerInput = "write"
    aux_states: PerInput = None
    group2ctx: dict[str, Context] | None = None
    shared_exec: Executor = None

    def wants_gradients(self, symbol: Symbol) -> bool:
        if not self.args_grad:
            return False
        names = symbol.list_arguments()
        held = self.args_grad if isinstance(self.args_grad, dict) else dict(zip(names, self.args_grad))
        return any(held.get(name) is not None for name in _asked_for(self.grad_req, names))


def _asked_for(grad_req: PerInput, names: list[str]) -> Iterator[str]:
    """The arguments whose `grad_req` is not "null"."""
    if isinstance(grad_req, dict):
        return (name for name in names if grad_req.get(name, "null") != "null")
    requests = grad_req if isinstance(grad_req, list) else itertools.repeat(grad_req or "null")
    return (name for name, request in zip(names, requests) if request != "null")


class SimpleBind(NamedTuple):
    """The parameters of `Symbol.simple_bind`, but for the shapes."""

    ctx: Context
    grad_req: PerInput = "write"
    type_dict: PerInput = None
    stype_dict: PerInput = None
    group2ctx: dict[str, Context] | None = None
    shared_arg_names: list[str] | None = None
    shared_exec: Executor = None
    shared_buffer: PerInput = None

    def wants_gradients(self, symbol: Symbol) -> bool:
        return any(_asked_for(self.grad_req, symbol.list_arguments()))


def split_shapes(args: list[Any], named: dict[str, Any]) -> tuple[SimpleBind, dict[str, Any]]:
    options = {name: value for name, value in named.items() if name in SimpleBind._fields}
    return SimpleBind(*args, **options), {str(name): value for name, value in named.items() if name not in options}


def bind_needs_help(symbol: Symbol) -> bool:
    if will_partition() and (host.bind_permutes_only_arguments() or has_namesakes(symbol)):
        return True
    return any(ranks.orders(symbol))


def simple_bind_needs_help(symbol: Symbol) -> bool:
    return _arrays_come_compiled() or bind_needs_help(symbol)


def _arrays_come_compiled() -> bool:
    return not host.simple_bind_restores_order() and will_partition()


def _needs_trial() -> bool:
    return host.bind_permutes_only_arguments() and will_partition()


class _Boundary:
    """Turns what the caller gave into what C++ expects, and the executor back into what the caller expects."""

    def __init__(self, symbol: Symbol, distinct: Distinct) -> None:
        self.given, self.distinct, self.symbol = symbol, distinct, distinct.symbol
        self.ranked = ranks.orders(symbol)

    def to_native(self, values: PerInput, order: Order) -> PerInput:
        """A list of the wrong length is left for MXNet to complain of."""
        if isinstance(values, list) and order is not None and len(values) == len(order):
            return as_native(order, values)
        return self.distinct.spread(values)

    def to_compiled(self, values: PerInput, order: Order, kind: InputKind) -> PerInput:
        """MXNet 1.4 reads these at their positions in the partitioned graph."""
        if order is None or not isinstance(values, dict):
            return self.to_native(values, order)
        names = native_names(self.symbol, kind)
        return {name: values[meant] for name, meant in zip(names, as_native(order, names)) if meant in values}

    def finish(self, executor: Executor, grad_req: PerInput) -> Executor:
        parts = ExecutorParts(executor)
        parts.grad_req = copy.deepcopy(grad_req)
        if self.distinct.renamed:
            notes = order_of(executor)
            notes.bound_symbol, notes.renamed = self.symbol, self.distinct.renamed
            parts.symbol = copy.copy(self.given)
        compiled.file_ranked_arrays(executor, self.ranked)
        return executor


def bind(original: Callable[..., Executor], symbol: Symbol, call: Bind) -> Executor:
    edge = _Boundary(symbol, Distinct(symbol).separate_variables() if will_partition() else Distinct(symbol))
    args = edge.to_native(call.args, edge.ranked.arguments)
    with ranks.native_order():
        moved = _try_with_arrays(edge.symbol, call.ctx, args) if _needs_trial() else Orders()
        gradients, requests = (
            edge.to_compiled(edge.to_native(values, edge.ranked.arguments), moved.arguments, InputKind.ARGUMENTS)
            for values in (call.args_grad, call.grad_req)
        )
        states = edge.to_compiled(
            edge.to_native(call.aux_states, edge.ranked.auxiliary), moved.auxiliary, InputKind.AUXILIARY
        )
        native = call._replace(args=args, args_grad=gradients, grad_req=requests, aux_states=states)
        executor = rebound(original, edge.symbol)(*native)
    arguments = executor.arg_arrays  # MXNet moves these itself
    compiled.file_arrays(executor, moved)
    executor.arg_arrays = arguments
    return edge.finish(executor, call.grad_req)


def _try_with_arrays(symbol: Symbol, ctx: Context, args: PerInput) -> Orders:
    """Only a bind shows how the graph is partitioned. Arguments that make no sense are left to the real one."""
    names = native_names(symbol, InputKind.ARGUMENTS)
    given = dict(zip(names, args)) if isinstance(args, list) else args
    if not isinstance(given, dict) or not all(isinstance(given.get(name), host.mx.nd.NDArray) for name in names):
        return Orders()
    types, storage = {name: given[name].dtype for name in names}, {name: given[name].stype for name in names}
    shapes = keywords({name: given[name].shape for name in names})
    try:
        trial = symbol.simple_bind(ctx, "null", types, storage, **shapes)
    except RuntimeError:
        events.stood_aside("bind under a subgraph backend", "a trial bind failed")
        return Orders()
    return compiled.compiled_orders(trial, symbol)


def simple_bind(
    original: Callable[..., Executor], symbol: Symbol, call: SimpleBind, shapes: dict[str, Any]
) -> Executor:
    distinct = Distinct(symbol)
    if will_partition() and has_namesakes(symbol):
        if call.shared_buffer is None and not call.shared_arg_names:
            distinct.separate_variables()
        else:
            events.stood_aside("simple_bind of variables that share a name", "shared arrays are found by that name")
    edge = _Boundary(symbol, distinct)
    native = call._replace(
        grad_req=edge.to_native(call.grad_req, edge.ranked.arguments),
        type_dict=distinct.spread(call.type_dict),
        stype_dict=distinct.spread(call.stype_dict),
    )
    create = rebound(original, edge.symbol)
    spread = keywords(distinct.spread(shapes))
    with ranks.native_order():
        if _needs_trial() and isinstance(native.grad_req, (list, dict)):
            trial = create(native.ctx, "null", native.type_dict, native.stype_dict, native.group2ctx, **spread)
            moved = compiled.compiled_orders(trial, edge.symbol).arguments
            native = native._replace(grad_req=edge.to_compiled(native.grad_req, moved, InputKind.ARGUMENTS))
        executor = create(*native, **spread)
    if _arrays_come_compiled():
        compiled.file_compiled_arrays(executor, compiled.compiled_orders(executor, edge.symbol))
    return edge.finish(executor, call.grad_req)
