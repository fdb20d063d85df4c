"""Symbol, and CachedOp, which takes its inputs by position too.

Leading underscores keep our parameters clear of the user's input names.
"""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.ordering import calls, loading, partition, ranks
from mxfix.ordering.namesakes import ALL, ARGUMENTS, AUXILIARY
from mxfix.patching import patch
from mxfix.settings import settings

HOME = "mxnet.symbol.symbol"


@patch(HOME, "Symbol.list_inputs", "order")
def list_inputs(original: Any, symbol: Any) -> list[str]:
    """List a partitioned symbol's inputs in the original's order."""
    return ranks.listed(symbol, ALL, original())


@patch(HOME, "Symbol.list_arguments", "order")
def list_arguments(original: Any, symbol: Any) -> list[str]:
    """List a partitioned symbol's arguments in the original's order."""
    return ranks.listed(symbol, ARGUMENTS, original())


@patch(HOME, "Symbol.list_auxiliary_states", "order")
def list_auxiliary_states(original: Any, symbol: Any) -> list[str]:
    """List a partitioned symbol's auxiliary states in the original's order."""
    return ranks.listed(symbol, AUXILIARY, original())


@patch(HOME, "Symbol.bind", "order control_flow")
def bind(
    original: Any,
    symbol: Any,
    ctx: Any,
    args: Any,
    args_grad: Any = None,
    grad_req: Any = "write",
    aux_states: Any = None,
    group2ctx: Any = None,
    shared_exec: Any = None,
) -> Any:
    """Bind each array, gradient and `grad_req` to the input that it was listed for, namesakes included."""
    if loading.is_undecided(symbol):
        named = args.items() if isinstance(args, dict) else zip(symbol.list_arguments(), args)
        loading.settle(symbol, {name: array.shape for name, array in named})
    arguments = ctx, args, args_grad, grad_req, aux_states, group2ctx, shared_exec
    return calls.bind(original, symbol, *arguments) if settings.is_on("order") else original(*arguments)


@patch(HOME, "Symbol.simple_bind", "order control_flow")
def simple_bind(_original: Any, _symbol: Any, ctx: Any, grad_req: Any = "write", *args: Any, **shapes: Any) -> Any:
    """File each array under its own name, in the listed order."""
    names = ("type_dict", "stype_dict", "group2ctx", "shared_arg_names", "shared_exec", "shared_buffer")
    options = {**{name: shapes.pop(name, None) for name in names}, **dict(zip(names, args))}
    if loading.is_undecided(_symbol):
        loading.settle(_symbol, shapes)
    if not settings.is_on("order"):
        return _original(ctx, grad_req, **options, **shapes)
    return calls.simple_bind(_original, _symbol, ctx, grad_req, options, shapes)


@patch(HOME, "Symbol._infer_shape_impl", "order control_flow")
def infer_shape(_original: Any, _symbol: Any, _partial: bool, *args: Any, **shapes: Any) -> Any:
    """Make `infer_shape` take and return shapes in the listed order, and decide an undecided loop."""
    if loading.is_undecided(_symbol):
        loading.settle(_symbol, shapes or dict(zip(_symbol.list_arguments(), args)))
    if not settings.is_on("order"):
        return _original(_partial, *args, **shapes)
    return calls.infer(_original, _symbol, (_partial,), args, shapes)


@patch(HOME, "Symbol._infer_type_impl", "order", optional=True)
def infer_type_in_part(_original: Any, _symbol: Any, _partial: bool, *args: Any, **types: Any) -> Any:
    """Make `infer_type` and `infer_type_partial` take and return types in the listed order."""
    return calls.infer(_original, _symbol, (_partial,), args, types)


@patch(HOME, "Symbol.infer_type", "order", needed=lambda: not hasattr(mx.sym.Symbol, "_infer_type_impl"))
def infer_type(_original: Any, _symbol: Any, *args: Any, **types: Any) -> Any:
    """Take and return types in the listed order, before MXNet 1.5."""
    return calls.infer(_original, _symbol, (), args, types)


@patch(HOME, "Symbol.__call__", "order")
def compose(_original: Any, _symbol: Any, *args: Any, **named: Any) -> Any:
    """Replace inputs that are given by position in the listed order."""
    return calls.compose(_original, _symbol, args, named)


@patch(HOME, "Symbol.optimize_for", "order", optional=True)
def optimize_for(original: Any, symbol: Any, backend: str, args: Any = None, *rest: Any, **options: Any) -> Any:
    """Keep the order of inputs, keep namesakes apart, and accept the arrays of a graph that is reordered."""
    return partition.optimize_for(original, symbol, backend, args, rest, options)


@patch("mxnet._ctypes.ndarray", "CachedOp.__init__", "order control_flow")
def make_cached_op(original: Any, operator: Any, sym: Any, flags: Any = ()) -> None:
    """Take arrays in the listed order, as hybridized blocks pass them."""
    calls.make_cached_op(original, operator, sym, flags)
