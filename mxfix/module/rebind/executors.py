"""New executors on the arrays of old ones."""

from __future__ import annotations

from mxfix.graph.model import Shape, size
from mxfix.host import mx
from mxfix.host.executors import ExecutorParts, carry_monitor
from mxfix.host.types import Executor, NDArray, Symbol
from mxfix.module.rebind.notes import NEVER_RUN, notes_of
from mxfix.subgraphs.ordering.notes import notes_on


def bind_like(
    model: Executor,
    symbol: Symbol | None = None,
    shapes: dict[str, Shape] | None = None,
    arrays: dict[str, NDArray] | None = None,
    share_memory: bool = True,
    as_views: bool = False,
) -> Executor:
    """An executor on the model's arrays, except for those given and those whose shape is to change."""
    parts, new_shapes = ExecutorParts(model), shapes or {}

    def chosen(old: dict[str, NDArray], given: dict[str, NDArray] | None) -> dict[str, NDArray]:
        kept = {
            name: _resized(array, new_shapes.get(name), as_views) for name, array in old.items() if array is not None
        }
        return {name: (given or {}).get(name, array) for name, array in kept.items()}

    if symbol is not None:
        notes_on(symbol).inputs = notes_on(parts.symbol).inputs
    executor = (parts.symbol if symbol is None else symbol).bind(
        parts.context,
        chosen(model.arg_dict, arrays),
        args_grad=None if model.grad_arrays is None else chosen(model.grad_dict, None),
        grad_req=parts.grad_req,
        aux_states=chosen(model.aux_dict, arrays),
        group2ctx=parts.group2ctx,
        shared_exec=model if share_memory else None,
    )
    notes, old = notes_of(executor), notes_of(model)
    notes.family, notes.variant, notes.weights_version = old.family, old.variant, NEVER_RUN
    carry_monitor(model, executor)
    return executor


def _resized(array: NDArray, shape: Shape | None, as_view: bool) -> NDArray:
    if shape is None or shape == array.shape:
        return array
    if as_view and array.stype == "default" and size(shape) <= array.size:
        return array.reshape((-1,))[: size(shape)].reshape(shape)
    return mx.nd.zeros(shape, array.context, dtype=array.dtype, stype=array.stype)
