"""`Executor.reshape`: ask first only where MXNet would not fail cleanly, and otherwise explain its failure."""

from __future__ import annotations

import operator
from typing import Any, Callable, NamedTuple

from mxfix import events, host
from mxfix.errors import ShapeError
from mxfix.graph.analysis import Analysis
from mxfix.graph.model import Shape, size
from mxfix.host import mx
from mxfix.host.executors import ExecutorParts, carry_monitor
from mxfix.host.types import Executor, NDArray
from mxfix.module.inputs.fitting import UNDECIDED, WEIGHTS, ShapeMismatch, fit_shapes
from mxfix.module.rebind.executors import bind_like
from mxfix.module.rebind.handoff import calls
from mxfix.module.rebind.notes import notes_of


class ReshapeRequest(NamedTuple):
    shapes: dict[str, Any]
    partial_shaping: bool = False
    allow_up_sizing: bool = False


def reshape(native: Callable[[ReshapeRequest], Executor], executor: Executor, request: ReshapeRequest) -> Executor:
    its_module_asked = calls.handoff.addressee is executor
    reshaped = native(request) if its_module_asked else _checked(native, executor, request)
    notes_of(reshaped).inherit(notes_of(executor))
    carry_monitor(executor, reshaped)
    if request.allow_up_sizing:
        _zero_enlarged(executor, reshaped, request)
    return reshaped


def _checked(native: Callable[[ReshapeRequest], Executor], executor: Executor, request: ReshapeRequest) -> Executor:
    """Stock ignores a shape that is no tuple, and some calls work all the same. So lists count only if it fails."""
    as_tuples = {name: _as_tuple(shape) for name, shape in request.shapes.items()}
    understood = request._replace(shapes={name: shape for name, shape in as_tuples.items() if shape is not None})
    has_lists = any(not isinstance(request.shapes[name], tuple) for name in understood.shapes)
    if has_lists and _misfit(executor, understood) is None:
        request = understood
    elif _must_ask(executor, request):
        tuples = {name: shape for name, shape in understood.shapes.items() if isinstance(request.shapes[name], tuple)}
        if _misfit(executor, request._replace(shapes=tuples)) is not None:
            _refuse_if_it_misfits(executor, understood)
    try:
        return native(request)
    except (mx.base.MXNetError, AssertionError, ValueError, TypeError):
        _refuse_if_it_misfits(executor, understood)
        raise


def _as_tuple(shape: Any) -> Shape | None:
    try:
        return tuple(map(operator.index, shape)) if hasattr(shape, "__len__") else None
    except TypeError:
        return None


def _must_ask(executor: Executor, request: ReshapeRequest) -> bool:
    """From 1.5, a Reshape that changes the number of values is bound, and corrupts memory when it runs."""
    return host.failed_reshape_aborts() or request.partial_shaping or _analysis_of(executor).probe.has_reshapes


def _analysis_of(executor: Executor) -> Analysis:
    notes = notes_of(executor)
    if notes.analysis is None:
        notes.analysis = Analysis(ExecutorParts(executor).symbol)
    return notes.analysis


def _arrays(executor: Executor) -> dict[str, NDArray]:
    analysis = _analysis_of(executor)
    return dict(zip(analysis.arguments + analysis.auxiliary, executor.arg_arrays + executor.aux_arrays))


def _refuse_if_it_misfits(executor: Executor, request: ReshapeRequest) -> None:
    misfit = _misfit(executor, request)
    if misfit is not None:
        misfit.inputs = [mx.io.DataDesc(name, shape) for name, shape in request.shapes.items()]
        bound = {name: mx.io.DataDesc(name, array.shape) for name, array in _arrays(executor).items()}
        raise misfit.refusal("This executor", bound) from None


def _misfit(executor: Executor, request: ReshapeRequest) -> ShapeMismatch | None:
    """Why the native reshape would fail, if it would. Warns if it would resize a weight."""
    notes, key = notes_of(executor), (tuple(request.shapes.items()), request.allow_up_sizing)
    if key in notes.reshapes_allowed and not request.partial_shaping:
        return None
    analysis = _analysis_of(executor)
    old = {name: array.shape for name, array in _arrays(executor).items()}
    others = {name: shape for name, shape in old.items() if name not in request.shapes}
    try:
        # The native call infers from the given shapes alone, so the same must be enough here.
        new = fit_shapes(analysis, request.shapes, {}).named
        if not request.partial_shaping and any(new[name] != shape for name, shape in others.items()):
            fit_shapes(analysis, request.shapes, others)
    except ShapeMismatch as misfit:
        return _with_remedy(misfit)
    for name, shape in old.items():
        if size(new[name]) > size(shape) and not request.allow_up_sizing:
            reason = f"{name!r} would grow from {shape} to {new[name]}."
            return ShapeMismatch(
                "array would grow", reason, "Pass allow_up_sizing=True, or bind the largest shape first."
            )
    for name, shape in others.items():
        if new[name] != shape and name in analysis.roles.weights:
            message = f"With partial_shaping=True, {name!r} changes from {shape} to {new[name]} and loses its values."
            remedy = "Set it again, or keep the axis that it depends on."
            events.emit(events.Notice(events.WARN, "weight resized", message, remedy, ShapeError))
    if not request.partial_shaping:
        notes.reshapes_allowed.add(key, None)
    return None


def _with_remedy(misfit: ShapeMismatch) -> ShapeMismatch:
    if misfit.kind == WEIGHTS:
        misfit.remedy += f" If {misfit.weight!r} is an input, give its shape too, or pass partial_shaping=True."
    elif misfit.kind == UNDECIDED:
        misfit.remedy = "Give the shape of every input, changed or not."
    return misfit.to_keep()


def _zero_enlarged(old: Executor, new: Executor, request: ReshapeRequest) -> None:
    """A reshape leaves the arrays that it enlarges uninitialised."""
    names = _analysis_of(old).arguments
    for name, before, after, gradient in zip(names, old.arg_arrays, new.arg_arrays, new.grad_arrays):
        if (request.partial_shaping or name in request.shapes) and size(after.shape) > size(before.shape):
            after[:] = 0
            if gradient is not None:
                gradient[:] = 0


def bound_anew(executor: Executor, request: ReshapeRequest) -> Executor:
    """For a graph that was rewritten for its shapes. As on stock, an array that does not grow keeps its memory."""
    _refuse_if_it_misfits(executor, request)
    return bind_like(executor, shapes=fit_shapes(_analysis_of(executor), request.shapes, {}).named, as_views=True)
