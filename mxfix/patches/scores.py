"""The executor group, where a batch is divided among devices and its outputs meet their labels."""

from __future__ import annotations

from typing import Any

from mxfix import data
from mxfix.host.types import ExecutorGroup, Method, Metric, NDArray
from mxfix.module import rebind, scoring
from mxfix.patching import patch

HOME = "mxnet.module.executor_group"


@patch(HOME, "_split_input_slice", "scores")
def split_input_slice(original: Method, batch_size: int, work_load_list: list[float]) -> list[slice]:
    """Divide a small batch of SequenceIter, even if that leaves devices spare."""
    try:
        return original(batch_size, work_load_list)
    except ValueError:
        if not data.unpadded.counts_each_row(rebind.handoff.calls.handoff.batch):
            raise
    return scoring.devices.divide_few_rows(batch_size, len(work_load_list))


@patch(HOME, "DataParallelExecutorGroup.get_outputs", "scores", shortcut=scoring.lanes.get_outputs)
def get_outputs(
    original: Method, group: ExecutorGroup, merge_multi_context: bool = True, *args: Any, **kwargs: Any
) -> Any:
    """Join the devices' outputs along the batch, wherever it lies."""
    with scoring.devices.without_spares(group):
        if merge_multi_context and not (args or kwargs):
            return scoring.devices.joined_outputs(original, group)
        return original(merge_multi_context, *args, **kwargs)


@patch(HOME, "DataParallelExecutorGroup.backward", "scores", shortcut=scoring.lanes.backward)
def backward(original: Method, group: ExecutorGroup, out_grads: Any = None) -> None:
    """Divide given gradients as the outputs were joined. Spare devices add no gradient."""
    with scoring.devices.without_spares(group):
        if isinstance(out_grads, (list, tuple)):
            with scoring.devices.dividing_as_joined(group, out_grads):
                original(out_grads)
        else:
            original(out_grads)
    return scoring.devices.clear_spare_gradients(group)


@patch(HOME, "DataParallelExecutorGroup.get_input_grads", "scores")
def get_input_grads(original: Method, group: ExecutorGroup, merge_multi_context: bool = True) -> list[NDArray]:
    """Leave out spare devices."""
    with scoring.devices.without_spares(group):
        return original(merge_multi_context)


@patch(HOME, "DataParallelExecutorGroup.update_metric", "scores", shortcut=scoring.lanes.update_metric)
def update_metric(
    original: Method, group: ExecutorGroup, eval_metric: Metric, labels: Any, *args: Any, **kwargs: Any
) -> None:
    """Score each output against the label that is wired to it, and leave padded rows out."""
    counting = scoring.loops.counting_for(eval_metric, group, labels)
    if counting != scoring.metrics.AS_STOCK or len(group.output_names) > 1 or len(group.label_names or ()) > 1:
        eval_metric = scoring.metrics.Relay(eval_metric, group, counting)
    with scoring.devices.without_spares(group):
        original(eval_metric, labels, *args, **kwargs)
