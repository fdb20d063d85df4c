"""New executors on the arrays of old ones."""

from __future__ import annotations

import ctypes
import re
import threading
from typing import Any

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.graph.model import Shape, size
from mxfix.host import mx
from mxfix.rebind.record import NEVER_RUN, notes_of
from mxfix.shapes.fitting import UNDECIDED, WEIGHTS, Misfit, fit_shapes
from mxfix.shapes.inference import Analysis


class _Nesting(threading.local):
    """When calls nest, the outermost decides."""

    def __init__(self) -> None:
        self.asked = False
        self.opening: Any = None


nesting = _Nesting()


def bind_like(
    model: Any,
    symbol: Any = None,
    shapes: dict[str, Shape] | None = None,
    arrays: dict[str, Any] | None = None,
    gradients: dict[str, Any] | None = None,
    share_memory: bool = True,
) -> Any:
    """An executor on the model's arrays, except for those given and those whose shape is to change."""
    shapes = shapes or {}

    def chosen(old: dict[str, Any], given: dict[str, Any] | None) -> dict[str, Any]:
        kept = {name: _resized(array, shapes.get(name)) for name, array in old.items() if array is not None}
        return {name: (given or {}).get(name, array) for name, array in kept.items()}

    executor = (model._symbol if symbol is None else symbol).bind(
        model._ctx,
        chosen(model.arg_dict, arrays),
        args_grad=chosen(model.grad_dict, gradients),
        grad_req=model._grad_req,
        aux_states=chosen(model.aux_dict, arrays),
        group2ctx=model._group2ctx,
        shared_exec=model if share_memory else None,
    )
    notes = notes_of(executor)
    notes.weights_version, notes.unrolled = NEVER_RUN, notes_of(model).unrolled
    carry_monitor(model, executor)
    return executor


def _resized(array: Any, shape: Shape | None) -> Any:
    if shape is None or shape == array.shape:
        return array
    return mx.nd.zeros(shape, array.context, dtype=array.dtype, stype=array.stype)


def carry_monitor(old: Any, new: Any) -> None:
    if old._monitor_callback is None:
        return
    new._monitor_callback = old._monitor_callback
    new._monitor_all = getattr(old, "_monitor_all", None)
    library = mx.base._LIB
    if new._monitor_all:
        status = library.MXExecutorSetMonitorCallbackEX(new.handle, new._monitor_callback, None, ctypes.c_int(1))
    else:
        status = library.MXExecutorSetMonitorCallback(new.handle, new._monitor_callback, None)
    mx.base.check_call(status)


def is_fused(executor: Any) -> bool:
    """Fused operators copy their weights when they first run, and never look again."""
    notes = notes_of(executor)
    if notes.fused is None:
        trains = any(gradient is not None for gradient in executor.grad_arrays or ())
        notes.fused = not trains and "Op:_sg_mkldnn" in executor.debug_str()
    return notes.fused


def zero_new_arrays(old: Any, new: Any) -> None:
    """A reshape leaves the arrays that it enlarges uninitialised."""
    for before, after, gradient in zip(old.arg_arrays, new.arg_arrays, new.grad_arrays):
        if size(after.shape) > size(before.shape):
            after[:] = 0
            if gradient is not None:
                gradient[:] = 0


def check_reshape(executor: Any, given: dict[str, Shape], partial_shaping: bool, allow_up_sizing: bool) -> None:
    """Refuse what the native reshape would: on 1.3 an error in there aborts the process."""
    analysis = Analysis(executor._symbol)
    arrays = dict(zip(analysis.arguments + analysis.auxiliary, executor.arg_arrays + executor.aux_arrays))
    bound = {name: mx.io.DataDesc(name, array.shape) for name, array in arrays.items()}
    others = {name: each.shape for name, each in bound.items() if name not in given}
    try:
        shapes = _shapes_after_reshape(analysis, given, others, partial_shaping)
        for name, array in arrays.items():
            if size(shapes[name]) > size(array.shape) and not allow_up_sizing:
                reason = f"{name!r} would grow from {array.shape} to {shapes[name]}."
                raise Misfit("array would grow", reason, "Pass allow_up_sizing=True, or bind the largest shape first.")
    except Misfit as misfit:
        misfit.inputs = [mx.io.DataDesc(name, shape) for name, shape in given.items()]
        raise misfit.refusal("This executor", bound) from None
    for name, shape in others.items():
        if shapes[name] != shape and (name in analysis.auxiliary or re.search("(weight|bias|gamma|beta)$", name)):
            message = (
                f"With partial_shaping=True, {name!r} changes from {shape} to {shapes[name]} and loses its values."
            )
            remedy = "Set it again, or keep the axis that it depends on."
            events.emit(events.Notice(events.WARN, "weight resized", message, remedy, ShapeError))


def _shapes_after_reshape(
    analysis: Analysis, given: dict[str, Shape], others: dict[str, Shape], partial_shaping: bool
) -> dict[str, Shape]:
    # The native call infers from the given shapes alone, so the same must be enough here.
    try:
        if not partial_shaping:
            fit_shapes(analysis, given, others)
        return fit_shapes(analysis, given, {}).named
    except Misfit as misfit:
        if misfit.kind == WEIGHTS:
            misfit.remedy += f" If {misfit.weight!r} is an input, give its shape too, or pass partial_shaping=True."
        elif misfit.kind == UNDECIDED:
            misfit.remedy = "Give the shape of every input, changed or not."
        raise
