"""The executor group, where a batch is divided among devices and its outputs meet their labels."""

from __future__ import annotations

from typing import Any

from mxfix.data.unpadded import counts_each_row
from mxfix.host.types import ExecutorGroup, Method, Metric, NDArray
from mxfix.module.rebind.handoff import calls
from mxfix.module.scoring import devices, lanes
from mxfix.module.scoring.loops import counting_for
from mxfix.module.scoring.metrics import AS_STOCK, Relay
from mxfix.patching import patch

HOME = "mxnet.module.executor_group"


@patch(HOME, "_split_input_slice", "scores")
def split_input_slice(original: Method, batch_size: int, work_load_list: list[float]) -> list[slice]:
    """Divide a small batch of SequenceIter, even if that leaves devices spare."""
    try:
        return original(batch_size, work_load_list)
    except ValueError:
        if not counts_each_row(calls.handoff.batch):
            raise
    return devices.divide_few_rows(batch_size, len(work_load_list))


@patch(HOME, "DataParallelExecutorGroup.get_outputs", "scores", shortcut=lanes.get_outputs)
def get_outputs(
    original: Method, group: ExecutorGroup, merge_multi_context: bool = True, *args: Any, **kwargs: Any
) -> Any:
    """Join the devices' outputs along the batch, wherever it lies."""
    with devices.without_spares(group):
        if merge_multi_context and not (args or kwargs):
            return devices.joined_outputs(original, group)
        return original(merge_multi_context, *args, **kwargs)


@patch(HOME, "DataParallelExecutorGroup.backward", "scores", shortcut=lanes.backward)
def backward(original: Method, group: ExecutorGroup, out_grads: Any = None) -> None:
    """Divide given gradients as the outputs were joined. Spare devices add no gradient."""
    with devices.without_spares(group):
        if isinstance(out_grads, (list, tuple)):
            with devices.dividing_as_joined(group, out_grads):
                original(out_grads)
        else:
            original(out_grads)
    return devices.clear_spare_gradients(group)


@patch(HOME, "DataParallelExecutorGroup.get_input_grads", "scores")
def get_input_grads(original: Method, group: ExecutorGroup, merge_multi_context: bool = True) -> list[NDArray]:
    """Leave out spare devices."""
    with devices.without_spares(group):
        return original(merge_multi_context)


@patch(HOME, "DataParallelExecutorGroup.update_metric", "scores", shortcut=lanes.update_metric)
def update_metric(
    original: Method, group: ExecutorGroup, eval_metric: Metric, labels: Any, *args: Any, **kwargs: Any
) -> None:
    """Score each output against the label that is wired to it, and leave padded rows out."""
    counting = counting_for(eval_metric, group, labels)
    if counting != AS_STOCK or len(group.output_names) > 1 or len(group.label_names or ()) > 1:
        eval_metric = Relay(eval_metric, group, counting)
    with devices.without_spares(group):
        original(eval_metric, labels, *args, **kwargs)
