"""Module."""

from __future__ import annotations

from typing import Any

from mxfix.bucketing import steady
from mxfix.family import member_of
from mxfix.patching import patch
from mxfix.rebind import bind as binding
from mxfix.rebind import reshape as reshaping
from mxfix.settings import settings
from mxfix.training import optimizer, parameters
from mxfix.undo import Temporarily

HOME = "mxnet.module.module"


@patch(HOME, "Module.bind", "rebind buckets names")
def bind(
    original: Any,
    module: Any,
    data_shapes: Any,
    label_shapes: Any = None,
    for_training: bool = True,
    inputs_need_grad: bool = False,
    force_rebind: bool = False,
    shared_module: Any = None,
    grad_req: Any = "write",
) -> None:
    """Bind with weights, gradients, states and monitors carried over, or refuse and change nothing."""
    options = binding.Options(for_training, inputs_need_grad, force_rebind, shared_module, grad_req)
    if module.binded and not force_rebind:
        return original(data_shapes, label_shapes, *options)
    carries_over = module.binded and shared_module is None
    binding.bind(original, module, data_shapes, label_shapes, options)
    return parameters.level_devices(module) if carries_over else None


@patch(HOME, "Module.reshape", "rebind")
def reshape(original: Any, module: Any, data_shapes: Any, label_shapes: Any = None) -> None:
    """Swap in executors for the new shapes, kept from before or newly built, or refuse and change nothing."""
    if not module.binded:
        return original(data_shapes, label_shapes)
    return reshaping.reshape(original, module, data_shapes, label_shapes)


@patch(HOME, "Module.forward", "rebind names", shortcut=steady.module_forward)
def forward(original: Any, module: Any, data_batch: Any, is_train: bool | None = None) -> None:
    """Run the batch's real arrays, each in the input of its name, on the current weights."""
    if module.binded and module.params_initialized:
        data_batch = reshaping.admit(module, data_batch, is_train)
    return original(data_batch, is_train)


@patch(HOME, "Module.update_metric", "names")
def update_metric(original: Any, module: Any, eval_metric: Any, labels: Any, *args: Any, **kwargs: Any) -> None:
    """Give the metric the labels in the order in which `forward` matched them."""
    plan = member_of(module).arranged_labels
    if plan is not None:
        pre_sliced = kwargs.get("pre_sliced", args and args[0])
        labels = [plan.arrange_labels(part) for part in labels] if pre_sliced else plan.arrange_labels(labels)
    return original(eval_metric, labels, *args, **kwargs)


@patch(HOME, "Module.update", "names rebind")
def update(original: Any, module: Any) -> None:
    """Update each weight with the optimizer state of its own name, and tell those who share it."""
    member = member_of(module)
    member.family.weights_changed(host_copy_is_stale=True)
    group = (
        optimizer.group_in_slots(module, member) if module.binded and settings.is_on("names") else module._exec_group
    )
    if group is module._exec_group:
        return original()
    with Temporarily(module, _exec_group=group):
        return original()


@patch(HOME, "Module.get_params", "names")
def get_params(original: Any, module: Any) -> Any:
    """Include updates made through any module that shares the weights."""
    parameters.before_reading(module)
    params = original()
    parameters.after_reading(module)
    return params


@patch(HOME, "Module.init_params", "names rebind")
def init_params(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Make new weights reach fused predictors and the kvstore, and keep those that are left out."""
    given = dict(zip(["initializer", "arg_params", "aux_params", "allow_missing", "force_init"], args), **kwargs)
    if not module.binded or (module.params_initialized and not given.get("force_init")):
        return original(*args, **kwargs)
    if module.params_initialized and given.get("allow_missing"):
        parameters.fetch_omitted(module, given.get("arg_params"), given.get("aux_params"))
    original(*args, **kwargs)
    return parameters.after_writing(module, module._param_names, host_copy_is_stale=False)


@patch(HOME, "Module.set_params", "names rebind")
def set_params(
    original: Any,
    module: Any,
    arg_params: Any,
    aux_params: Any,
    allow_missing: bool = False,
    force_init: bool = True,
    allow_extra: bool = False,
) -> None:
    """Make a partial set of new weights reach fused predictors, the kvstore and those who share them."""
    writes = allow_missing and (force_init or not module.params_initialized)  # otherwise init_params does
    original(arg_params, aux_params, allow_missing, force_init, allow_extra)
    if writes:
        parameters.after_writing(module, arg_params, host_copy_is_stale=True)


@patch(HOME, "Module.init_optimizer", "names")
def init_optimizer(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Start a new optimizer from the family's current weights, with indices of its own."""
    earlier, member = (module._updater, module._kvstore), member_of(module)
    parameters.before_reading(module)
    original(*args, **kwargs)
    if (module._updater, module._kvstore) != earlier and member.buckets is None:
        member.slots = None


@patch(HOME, "Module.borrow_optimizer", "names")
def borrow_optimizer(original: Any, module: Any, shared_module: Any) -> None:
    """Use the lender's index for each name."""
    original(shared_module)
    optimizer.lend_slots(module, shared_module)


@patch(HOME, "Module.install_monitor", "rebind")
def install_monitor(original: Any, module: Any, mon: Any) -> None:
    """Keep the monitor through every re-bind."""
    original(mon)
    monitors = member_of(module).monitors
    if mon not in monitors:
        monitors.append(mon)
