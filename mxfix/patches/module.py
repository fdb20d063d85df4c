"""Module."""

from __future__ import annotations

from typing import Any

from mxfix.bucketing import steady
from mxfix.patching import patch
from mxfix.rebind import bind as binding
from mxfix.rebind import reshape as reshaping
from mxfix.rebind.record import member_of
from mxfix.training import parameters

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


@patch(HOME, "Module.install_monitor", "rebind")
def install_monitor(original: Any, module: Any, mon: Any) -> None:
    """Keep the monitor through every re-bind."""
    original(mon)
    monitors = member_of(module).monitors
    if mon not in monitors:
        monitors.append(mon)
