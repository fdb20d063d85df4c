"""Gives a metric each output with its own label, and on request no padding."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Dict, Iterator, NamedTuple

from mxfix import events
from mxfix.host import mx
from mxfix.host.metrics import TALLIES, averages_over_batches, is_stock
from mxfix.host.types import Executor, ExecutorGroup, Metric, NDArray
from mxfix.scoring.outputs import known_of, output_placements, wired_labels
from mxfix.scoring.padding import warn_of_kept_padding
from mxfix.scoring.placement import Placement
from mxfix.scoring.rows import take_rows

Named = Dict[str, NDArray]
COUNTS_PADDING = "The metric counts the padded rows, as on stock."


class Counting(NamedTuple):
    """How the rows of one batch count."""

    equally: bool = False  # each row weighs the same, whatever the size of its batch
    real_rows: list[int] | None = None  # on each device, if padding is to be left out


AS_STOCK = Counting()


class Relay:
    """Stands for the metric while MXNet hands over each device's labels and outputs in turn."""

    def __init__(self, metric: Metric, group: ExecutorGroup, counting: Counting) -> None:
        self._metric, self._group, self._counting = metric, group, counting
        self._device = -1

    def update_dict(self, labels: Named, outputs: Named) -> None:
        self._device += 1
        group, real_rows = self._group, self._counting.real_rows
        wiring = _wiring(self._metric, group, group.execs[self._device], labels)
        share = group.slices[self._device]
        if real_rows is not None and real_rows[self._device] < share.stop - share.start:
            rows = real_rows[self._device]
            if not rows:
                return
            axes = [Placement(axis) if axis >= 0 else None for axis in group.label_layouts or ()]
            labels = _cut(labels, dict(zip(group.label_names or (), axes)), rows)
            outputs = _cut(outputs, dict(zip(group.output_names, output_placements(group))), rows)
        self._update(self._metric, labels, outputs, wiring)

    def _update(self, metric: Metric, labels: Named, outputs: Named, wiring: list[str] | None) -> None:
        if _is_composite(metric):
            labels, outputs = _among(labels, metric.label_names), _among(outputs, metric.output_names)
            for part in metric.metrics:
                self._update(part, labels, outputs, wiring if _takes_all(metric) else None)
            return
        if wiring is not None and _pairs_by_position(metric, len(labels), len(outputs)):
            labels = OrderedDict(zip(outputs, [labels[name] for name in wiring]))
            events.fixed("labels paired", "Each output was scored against the label that is wired to it.")
        if self._counting.equally and labels and _is_mean_error(metric):
            _add_mean_error(metric, labels, outputs)
        else:
            metric.update_dict(labels, outputs)


def can_leave_out_padding(metric: Metric, group: ExecutorGroup) -> bool:
    """Warns if not."""
    read = {name for part in _parts(metric) for name in getattr(part, "output_names", None) or group.output_names}
    for name, placement in zip(group.output_names, output_placements(group)):
        if placement is None and name in read:
            warn_of_kept_padding(group, name, COUNTS_PADDING)
            return False
    return True


def warn_if_never_exact(metric: Metric, group: ExecutorGroup) -> None:
    for part in filter(averages_over_batches, _parts(metric)):
        message = f"The metric {part.name!r} is a mean over batches, so it changes with the batch size."
        remedy = "Make it with average='micro' where MXNet has that, or compute it from the result of predict."
        events.emit(events.Notice(events.WARN, "inexact metric", message, remedy), known_of(group).warned)


def _cut(arrays: Named, placements: dict[str, Placement | None], rows: int) -> Named:
    cut = OrderedDict(arrays)
    for name, placement in placements.items():
        if placement is not None and name in arrays:
            cut[name] = take_rows(arrays[name], placement, 0, rows)
    return cut


def _among(arrays: Named, names: list[str] | None) -> Named:
    return arrays if names is None else OrderedDict(item for item in arrays.items() if item[0] in names)


def _is_composite(metric: Metric) -> bool:
    return isinstance(metric, mx.metric.CompositeEvalMetric) and is_stock(metric)


def _is_mean_error(metric: Metric) -> bool:
    return isinstance(metric, (mx.metric.MAE, mx.metric.MSE, mx.metric.RMSE)) and is_stock(metric)


def _parts(metric: Metric) -> Iterator[Metric]:
    if _is_composite(metric):
        for part in metric.metrics:
            yield from _parts(part)
    else:
        yield metric


def _takes_all(metric: Metric) -> bool:
    return metric.label_names is None and metric.output_names is None


def _pairs_by_position(metric: Metric, labels: int, outputs: int) -> bool:
    """A metric that names its inputs, or has an `update` of its own, pairs them as its author meant."""
    if not is_stock(metric) or not _takes_all(metric) or isinstance(metric, mx.metric.Loss):
        return False
    # With unequal numbers MXNet's metrics raise, but a function may be meant to get just the first pairs.
    return labels == outputs or not isinstance(metric, mx.metric.CustomMetric)


def _wiring(metric: Metric, group: ExecutorGroup, executor: Executor, labels: Named) -> list[str] | None:
    """The label for each output, if stock would pair them otherwise."""
    outputs = len(group.output_names)
    if not labels or len(labels) == outputs == 1 or len(set(group.output_names)) < outputs:
        return None
    if not any(_pairs_by_position(part, len(labels), outputs) for part in _parts(metric)):
        return None
    wired = wired_labels(group)
    crossed = [output for output, name, given in zip(group.output_names, wired, labels) if name not in (None, given)]
    complete = [name for name in wired if name is not None and name in labels]
    # With unequal numbers stock raises, and that error stays unless every output has its label.
    if not (crossed if len(labels) == outputs else len(complete) == outputs):
        return None
    # A predictor that was bound without labels holds none to compare with.
    if group.label_shapes and not all(_holds(executor.arg_dict[name], label) for name, label in labels.items()):
        events.stood_aside("pairing labels with outputs", "the metric was given other labels than the graph")
        return None
    if len(complete) < outputs:
        message = f"The metric compares output {crossed[0]!r} with another label than the one wired to it."
        remedy = "Give the metric output_names and label_names."
        events.emit(events.Notice(events.WARN, "metric pairs", message, remedy), known_of(group).warned)
        return None
    return complete


def _holds(bound: NDArray, label: NDArray) -> bool:
    """A caller may have put the labels in the outputs' order already."""
    return (
        isinstance(label, mx.nd.NDArray) and bound.asnumpy().tobytes() == label.asnumpy().astype(bound.dtype).tobytes()
    )


def _add_mean_error(metric: Metric, labels: Named, outputs: Named) -> None:
    """Stock gives the mean of each batch one vote. Give it one for each value; a root is taken of the whole mean."""
    is_root = isinstance(metric, mx.metric.RMSE)
    kind = mx.metric.MAE if isinstance(metric, mx.metric.MAE) else mx.metric.MSE
    batch = kind(output_names=metric.output_names, label_names=metric.label_names)
    batch.update_dict(labels, outputs)
    votes = labels[(metric.label_names or list(labels))[0]].size
    added = float(batch.get()[1]) * votes
    for total, count in TALLIES:
        if hasattr(metric, count):
            old, before = getattr(metric, total), getattr(metric, count)
            new = math.sqrt((old**2 / (before or 1) + added) * (before + votes)) if is_root else old + added
            setattr(metric, total, new)
            setattr(metric, count, before + votes)
