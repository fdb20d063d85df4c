"""Symbol, and CachedOp, which takes its inputs by position too.

Where MXNet takes the user's variables as keywords, a wrapper has no named parameter that one could clash with.
"""

from __future__ import annotations

from typing import Any

from mxfix.host.graphs import Inputs, infers_types_in_part, keywords
from mxfix.host.types import Executor, Method, Symbol
from mxfix.ordering import binding, cached, calls, loading, partition, ranks, sharing
from mxfix.partitioning import calls as partitioning
from mxfix.patching import patch
from mxfix.settings import settings

HOME = "mxnet.symbol.symbol"


@patch(HOME, "Symbol.list_inputs", "order")
def list_inputs(original: Method, symbol: Symbol) -> list[str]:
    """List a partitioned symbol's inputs in the original's order."""
    return ranks.listed_names(symbol, Inputs.ALL, original)


@patch(HOME, "Symbol.list_arguments", "order")
def list_arguments(original: Method, symbol: Symbol) -> list[str]:
    """List a partitioned symbol's arguments in the original's order."""
    return ranks.listed_names(symbol, Inputs.ARGUMENTS, original)


@patch(HOME, "Symbol.list_auxiliary_states", "order")
def list_auxiliary_states(original: Method, symbol: Symbol) -> list[str]:
    """List a partitioned symbol's auxiliary states in the original's order."""
    return ranks.listed_names(symbol, Inputs.AUXILIARY, original)


def _differentiable(original: Method, symbol: Symbol) -> tuple[Any, Symbol]:
    safe = sharing.safe_to_differentiate(symbol)
    return (original if safe is symbol else calls.rebound(original, safe)), safe


@patch(HOME, "Symbol.bind", "order partitioning control_flow")
def bind(original: Method, symbol: Symbol, *args: Any, **kwargs: Any) -> Executor:
    """Bind each array, gradient and `grad_req` to its own input, and fuse only what keeps its value."""
    call = binding.Bind(*args, **kwargs)
    if loading.is_undecided(symbol):
        loading.settle_by_arrays(symbol, call.args)
    original, symbol = _differentiable(original, symbol)

    def in_order(graph: Symbol) -> Executor:
        method = calls.rebound(original, graph)
        return (
            binding.bind(method, graph, call)
            if settings.is_on("order") and binding.bind_needs_help(graph)
            else method(*call)
        )

    return partitioning.at_bind(in_order, symbol, call.ctx, lambda: call.wants_gradients(symbol))


@patch(HOME, "Symbol.simple_bind", "order partitioning control_flow")
def simple_bind(*given: Any, **named: Any) -> Executor:
    """File each array under its own name, in the listed order, and fuse only what keeps its value."""
    original, symbol, *args = given
    call, shapes = binding.split_shapes(args, named)
    if loading.is_undecided(symbol):
        loading.settle(symbol, named)
    original, symbol = _differentiable(original, symbol)

    def in_order(graph: Symbol) -> Executor:
        method = calls.rebound(original, graph)
        if settings.is_on("order") and binding.simple_bind_needs_help(graph):
            return binding.simple_bind(method, graph, call, shapes)
        return method(*call, **keywords(shapes))

    inputs = None if call.shared_arg_names is None else {*symbol.list_arguments()}.difference(call.shared_arg_names)
    return partitioning.at_bind(in_order, symbol, call.ctx, lambda: call.wants_gradients(symbol), inputs)


@patch(HOME, "Symbol._infer_shape_impl", "order control_flow")
def infer_shape(*call: Any, **named: Any) -> Any:
    """Make `infer_shape` take and return shapes in the listed order, and decide an undecided loop."""
    original, symbol, *args = call
    partial, shapes = args[:1], args[1:]
    if loading.is_undecided(symbol):
        loading.settle(symbol, {**dict(zip(symbol.list_arguments(), shapes)), **named})
    return (
        calls.infer(original, symbol, partial, shapes, named) if settings.is_on("order") else original(*args, **named)
    )


@patch(HOME, "Symbol._infer_type_impl", "order", optional=True)
def infer_type_in_part(*call: Any, **named: Any) -> Any:
    """Make `infer_type` and `infer_type_partial` take and return types in the listed order."""
    original, symbol, *args = call
    partial, types = args[:1], args[1:]
    return calls.infer_types(original, symbol, partial, types, named)


@patch(HOME, "Symbol.infer_type", "order", needed=lambda: not infers_types_in_part())
def infer_type(*call: Any, **named: Any) -> Any:
    """Take and return types in the listed order, before MXNet 1.5."""
    original, symbol, *types = call
    return calls.infer_types(original, symbol, (), types, named)


@patch(HOME, "Symbol.__call__", "order")
def compose(*call: Any, **named: Any) -> Symbol:
    """Replace inputs that are given by position in the listed order."""
    original, symbol, *inputs = call
    return calls.compose(original, symbol, inputs, named)


@patch(HOME, "Symbol.optimize_for", "order partitioning", optional=True)
def optimize_for(*call: Any, **named: Any) -> Symbol:
    """Keep every value and the order of inputs, keep namesakes apart, and take a reordered graph's arrays."""
    original, symbol, *given = call

    def optimize(backend: str, args: Any = None, *rest: Any, **options: Any) -> Symbol:
        def in_order(graph: Symbol) -> Symbol:
            if settings.is_on("order"):
                return partition.optimize_for(original, graph, backend, args, rest, options)
            return calls.rebound(original, graph)(backend, args, *rest, **options)

        return partitioning.on_request(in_order, symbol, backend)

    return optimize(*given, **named)


@patch("mxnet._ctypes.ndarray", "CachedOp.__init__", "order control_flow")
def make_cached_op(original: Method, operator: cached.CachedOp, sym: Symbol, flags: cached.Flags = ()) -> None:
    """Take arrays in the listed order, as hybridized blocks pass them."""
    cached.create(original, operator, sharing.safe_to_differentiate(sym), flags)
