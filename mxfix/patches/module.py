"""Module."""

from __future__ import annotations

from typing import Any

from mxfix.host.modules import group_of
from mxfix.host.types import Batch, Method, Module, Monitor
from mxfix.module import rebind, training
from mxfix.patching import patch
from mxfix.undo import Temporarily

HOME = "mxnet.module.module"


@patch(HOME, "Module.bind", "rebind buckets names checkpoints")
def bind(
    original: Method,
    module: Module,
    data_shapes: Any,
    label_shapes: Any = None,
    for_training: bool = True,
    inputs_need_grad: bool = False,
    force_rebind: bool = False,
    shared_module: Module = None,
    grad_req: Any = "write",
) -> None:
    """Bind with weights and monitors carried over, or refuse and change nothing."""
    options = rebind.bind.BindOptions(for_training, inputs_need_grad, force_rebind, shared_module, grad_req)
    if module.binded and not force_rebind:
        return original(data_shapes, label_shapes, *options)
    if not module.binded and shared_module is None:
        training.loading.before_first_bind(module)
    return rebind.bind.bind(original, module, data_shapes, label_shapes, options)


@patch(HOME, "Module.reshape", "rebind")
def reshape(original: Method, module: Module, data_shapes: Any, label_shapes: Any = None) -> None:
    """Swap in executors for the new shapes, kept from before or newly built, or refuse and change nothing."""
    if not module.binded:
        return original(data_shapes, label_shapes)
    return rebind.reshape.reshape(original, module, data_shapes, label_shapes)


@patch(HOME, "Module.forward", "rebind names", shortcut=rebind.lanes.quick_forward)
def forward(original: Method, module: Module, data_batch: Batch, is_train: bool | None = None) -> None:
    """Run the batch's real arrays, each in the input of its name, on the current weights."""
    if not (module.binded and module.params_initialized):
        return original(data_batch, is_train)
    return rebind.forward.forward(original, module, data_batch, is_train)


@patch(HOME, "Module.backward", "rebind buckets")
def backward(original: Method, module: Module, out_grads: Any = None) -> None:
    """Take the gradient with the batch's labels, also if they were never bound; refuse those that do not fit."""
    record = rebind.record.record_of(module)
    if record.unlabelled and record.unlabelled.plan.gradient_lacks_labels and module.for_training:
        rebind.forward.run_again_with_labels(module, record, record.unlabelled)
    if out_grads is None or not module.binded:
        return original(out_grads)
    with rebind.layouts.with_stocks_rows(group_of(module)):
        return original(out_grads)


@patch(HOME, "Module.update_metric", "names rebind")
def update_metric(original: Method, module: Module, eval_metric: Any, labels: Any, *args: Any, **kwargs: Any) -> None:
    """Give the metric the labels in the order in which `forward` matched them, even if they were never bound."""
    record = rebind.record.record_of(module)
    if record.unlabelled and record.unlabelled.plan.metric_lacks_labels and group_of(module).label_names is None:
        rebind.forward.run_again_with_labels(module, record, record.unlabelled)
    if record.moved_labels is not None:
        pre_sliced = kwargs.get("pre_sliced", args and args[0])
        parts = [rebind.forward.labels_for_metric(record, part) for part in (labels if pre_sliced else [labels])]
        labels = parts if pre_sliced else parts[0]
    if module.binded and group_of(module).label_names is None:
        with Temporarily(group_of(module), **rebind.forward.unbound_labels(module, record)):
            return original(eval_metric, labels, *args, **kwargs)
    return original(eval_metric, labels, *args, **kwargs)


@patch(HOME, "Module.output_shapes", "rebind buckets")
def output_shapes(original: Method, module: Module) -> Any:
    """Give stock's shapes, also where a layout was inherited."""
    if not module.binded:
        return original()
    with rebind.layouts.with_stocks_rows(group_of(module)):
        return original()


@patch(HOME, "Module.install_monitor", "rebind")
def install_monitor(original: Method, module: Module, mon: Monitor) -> None:
    """Keep the monitor through every re-bind."""
    original(mon)
    record = rebind.record.record_of(module)
    if mon not in record.monitors:
        record.monitors = [*record.monitors, mon]
        record.reset()  # a monitor may need another variant
