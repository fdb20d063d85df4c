"""Symbol, and CachedOp, which takes its inputs by position too.

Where MXNet takes the user's variables as keywords, a wrapper has no named parameter that one could clash with.
"""

from __future__ import annotations

import functools
from typing import Any

from mxfix.host import lockstep
from mxfix.host.executors import ExecutorParts
from mxfix.host.graphs import InputKind, infers_types_in_part, keywords
from mxfix.host.types import Executor, Method, Symbol
from mxfix.patching import patch
from mxfix.settings import settings
from mxfix.subgraphs import control_flow, ordering, partitioning

HOME = "mxnet.symbol.symbol"


@patch(HOME, "Symbol.list_inputs", "order")
def list_inputs(original: Method, symbol: Symbol) -> list[str]:
    """List a partitioned symbol's inputs in the original's order."""
    return ordering.ranks.listed_names(symbol, InputKind.ALL, original)


@patch(HOME, "Symbol.list_arguments", "order control_flow")
def list_arguments(original: Method, symbol: Symbol) -> list[str]:
    """List a partitioned symbol's arguments in the original's order, and no moving statistics of a loop."""
    return control_flow.calls.listed(
        symbol, InputKind.ARGUMENTS, ordering.ranks.listed_names(symbol, InputKind.ARGUMENTS, original)
    )


@patch(HOME, "Symbol.list_auxiliary_states", "order control_flow")
def list_auxiliary_states(original: Method, symbol: Symbol) -> list[str]:
    """List a partitioned symbol's auxiliary states in the original's order, and a loop's among them."""
    return control_flow.calls.listed(
        symbol, InputKind.AUXILIARY, ordering.ranks.listed_names(symbol, InputKind.AUXILIARY, original)
    )


def _needs_lockstep(graph: Symbol) -> bool:
    return (settings.is_on("control_flow") or settings.is_on("partitioning")) and lockstep.is_needed(graph)


def _in_lockstep(executor: Executor, graph: Symbol) -> Executor:
    if ExecutorParts(executor).context.device_type != "gpu" and _needs_lockstep(graph):
        lockstep.start(executor)
    return executor


@patch(HOME, "Symbol.bind", "order partitioning control_flow")
def bind(original: Method, symbol: Symbol, *args: Any, **kwargs: Any) -> Executor:
    """Bind each array, gradient and `grad_req` to its own input, and fuse only what keeps its value."""
    call = ordering.binding.Bind(*args, **kwargs)
    if ordering.loading.is_undecided(symbol):
        ordering.loading.settle_by_arrays(symbol, call.args)
    return control_flow.calls.bind(functools.partial(_bind, original), symbol, call)


def _bind(original: Method, symbol: Symbol, call: ordering.binding.Bind) -> Executor:
    def in_order(graph: Symbol) -> Executor:
        method = ordering.calls.rebound(original, graph)
        needs_help = settings.is_on("order") and ordering.binding.bind_needs_help(graph)
        return _in_lockstep(ordering.binding.bind(method, graph, call) if needs_help else method(*call), graph)

    return partitioning.calls.at_bind(in_order, symbol, call.ctx, lambda: call.wants_gradients(symbol))


@patch(HOME, "Symbol.simple_bind", "order partitioning control_flow")
def simple_bind(*given: Any, **named: Any) -> Executor:
    """File each array under its own name, in the listed order, and fuse only what keeps its value."""
    original, symbol, *args = given
    call, shapes = ordering.binding.split_shapes(args, named)
    if ordering.loading.is_undecided(symbol):
        ordering.loading.settle(symbol, named)
    return control_flow.calls.simple_bind(functools.partial(_simple_bind, original), symbol, call, shapes)


def _simple_bind(
    original: Method, symbol: Symbol, call: ordering.binding.SimpleBind, shapes: dict[str, Any]
) -> Executor:
    def in_order(graph: Symbol) -> Executor:
        method = ordering.calls.rebound(original, graph)
        if settings.is_on("order") and ordering.binding.simple_bind_needs_help(graph):
            return _in_lockstep(ordering.binding.simple_bind(method, graph, call, shapes), graph)
        return _in_lockstep(method(*call, **keywords(shapes)), graph)

    inputs = None if call.shared_arg_names is None else {*symbol.list_arguments()}.difference(call.shared_arg_names)
    return partitioning.calls.at_bind(in_order, symbol, call.ctx, lambda: call.wants_gradients(symbol), inputs)


@patch(HOME, "Symbol._infer_shape_impl", "order control_flow")
def infer_shape(*call: Any, **named: Any) -> Any:
    """Make `infer_shape` take and return shapes in the listed order, and see through every loop and branch."""
    original, symbol, *args = call
    partial, shapes = args[:1], args[1:]
    if ordering.loading.is_undecided(symbol):
        ordering.loading.settle(symbol, {**dict(zip(symbol.list_arguments(), shapes)), **named})
    by_name = settings.is_on("order") or (shapes and control_flow.calls.statistics_of(symbol))

    def natively() -> Any:
        found = ordering.calls.infer(original, symbol, partial, shapes, named) if by_name else original(*args, **named)
        return control_flow.calls.refiled(symbol, found)

    known = {**dict(zip(symbol.list_arguments() if shapes else (), shapes)), **named}
    return control_flow.calls.with_open_shapes(symbol, natively, known, *partial)


@patch(HOME, "Symbol._infer_type_impl", "order control_flow", optional=True)
def infer_type_in_part(*call: Any, **named: Any) -> Any:
    """Make `infer_type` and `infer_type_partial` take and return types in the listed order."""
    original, symbol, *args = call
    partial, types = args[:1], args[1:]
    return control_flow.calls.refiled(symbol, ordering.calls.infer_types(original, symbol, partial, types, named))


@patch(HOME, "Symbol.infer_type", "order control_flow", needed=lambda: not infers_types_in_part())
def infer_type(*call: Any, **named: Any) -> Any:
    """Take and return types in the listed order, before MXNet 1.5."""
    original, symbol, *types = call
    return control_flow.calls.refiled(symbol, ordering.calls.infer_types(original, symbol, (), types, named))


@patch(HOME, "Symbol.__call__", "order")
def compose(*call: Any, **named: Any) -> Symbol:
    """Replace inputs that are given by position in the listed order."""
    original, symbol, *inputs = call
    return ordering.calls.compose(original, symbol, inputs, named)


@patch(HOME, "Symbol.optimize_for", "order partitioning", optional=True)
def optimize_for(*call: Any, **named: Any) -> Symbol:
    """Keep every value and the order of inputs, keep namesakes apart, and take a reordered graph's arrays."""
    original, symbol, *given = call

    def optimize(backend: str, args: Any = None, *rest: Any, **options: Any) -> Symbol:
        def in_order(graph: Symbol) -> Symbol:
            if settings.is_on("order"):
                return ordering.partition.optimize_for(original, graph, backend, args, rest, options)
            return ordering.calls.rebound(original, graph)(backend, args, *rest, **options)

        return partitioning.calls.on_request(in_order, symbol, backend)

    return optimize(*given, **named)


@patch("mxnet._ctypes.ndarray", "CachedOp.__init__", "order partitioning control_flow")
def make_cached_op(
    original: Method, operator: ordering.cached.CachedOp, sym: Symbol, flags: ordering.cached.Flags = ()
) -> None:
    """Take arrays in the listed order, give every gradient of a loop, and keep fused operators from old weights."""
    sym = partitioning.prefused.for_cached_op(sym, flags)
    in_lockstep = _needs_lockstep(sym)
    if in_lockstep:  # with this flag, operators are pushed in bulk and past the hook
        flags = ordering.cached.without_static_shape(flags)
    choice = partitioning.prefused.choice_for(sym, flags, control_flow.calls.operators_for(sym))
    ordering.cached.create(original, operator, sym, flags, choice, in_lockstep=in_lockstep)


@patch("mxnet._ctypes.ndarray", "CachedOp._register_op_hook", "partitioning control_flow", optional=True)
def register_op_hook(
    original: Method,
    operator: ordering.cached.CachedOp,
    callback: ordering.cached.Hook | None,
    monitor_all: bool = False,
) -> None:
    """Show a block's hook the graph that really runs, and go on waiting for convolutions."""
    ordering.cached.register_hook(original, operator, callback, monitor_all)
