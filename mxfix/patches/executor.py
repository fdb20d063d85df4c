"""Executor."""

from __future__ import annotations

from typing import Any

from mxfix import host
from mxfix.host import lockstep
from mxfix.host.executors import ExecutorParts
from mxfix.host.types import Executor, Method, NDArray
from mxfix.module import rebind
from mxfix.patching import patch
from mxfix.settings import settings
from mxfix.subgraphs import control_flow, ordering, partitioning

HOME = "mxnet.executor"


@patch(HOME, "Executor.reshape", "rebind order partitioning control_flow")
def reshape(*call: Any, **shapes: Any) -> Executor:
    """Take shapes as lists, refuse what cannot run, keep the monitor, and file each array under its own name."""
    original, executor, *switches = call  # no parameter has a name that an input could have too
    named = {name: shapes.pop(name) for name in ("partial_shaping", "allow_up_sizing") if name in shapes}

    def native(request: rebind.executor_reshape.ReshapeRequest) -> Executor:
        given = request.shapes
        if ordering.notes.order_of(executor).is_for_its_shapes:
            return rebind.executor_reshape.bound_anew(executor, request)
        of_namesakes = {
            new: given[old] for new, old in ordering.notes.order_of(executor).renamed.items() if old in given
        }
        reshaped = original(*switches, **named, **given, **of_namesakes)
        if settings.is_on("order"):
            ordering.compiled.after_reshape(executor, reshaped)
        partitioning.unfused.follow_reshape(executor, reshaped)
        lockstep.follow_reshape(executor, reshaped)
        return reshaped

    request = rebind.executor_reshape.ReshapeRequest(shapes, *switches, **named)
    return rebind.executor_reshape.reshape(native, executor, request) if settings.is_on("rebind") else native(request)


@patch(
    HOME,
    "Executor.forward",
    "partitioning control_flow",
    needed=host.fuses_by_default,
    shortcut=partitioning.lanes.quick_forward,
)
def forward(*call: Any, **arrays: Any) -> list[NDArray]:
    """Run unfused where fused operators would ignore `is_train=True` or new weights."""
    original, executor, is_train = call
    return partitioning.unfused.forward(
        original, executor, is_train, arrays, in_module=rebind.notes.notes_of(executor).family is not None
    )


@patch(HOME, "Executor.copy_params_from", "rebind partitioning control_flow")
def copy_params_from(
    original: Method, executor: Executor, arg_params: Any, aux_params: Any = None, allow_extra_params: bool = False
) -> None:
    """Make the new weights reach fused executors, those that a module keeps included."""
    arg_params, aux_params = control_flow.checkpoints.as_listed(ExecutorParts(executor).symbol, arg_params, aux_params)
    family = rebind.notes.notes_of(executor).family
    if family is not None:
        family.weights_changed()
    if partitioning.copies.ledger.first_runs:
        partitioning.unfused.before_writing(executor.arg_dict, arg_params)
        partitioning.unfused.before_writing(executor.aux_dict if aux_params else {}, aux_params or {})
    return original(arg_params, aux_params, allow_extra_params)


@patch(HOME, "Executor.set_monitor_callback", "partitioning control_flow", needed=lockstep.is_possible)
def set_monitor_callback(original: Method, executor: Executor, callback: Any, *args: Any, **kwargs: Any) -> None:
    """Keep a loop from running ahead of the convolutions around it while a monitor watches."""
    return original(lockstep.before_monitor(executor, callback), *args, **kwargs)
