"""Gives a metric each output with its own label, and without the padding."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Iterator, NamedTuple

from mxfix import events
from mxfix.graph.batch_axes import Placement
from mxfix.host import mx
from mxfix.host.metrics import (
    averages_over_batches,
    is_composite,
    is_mean_error,
    is_mxnets_own,
    is_stock,
    tallies_after,
)
from mxfix.host.types import Executor, ExecutorGroup, Metric, NDArray
from mxfix.module.scoring.mean_errors import MeanErrors, Named
from mxfix.module.scoring.outputs import (
    fixed_outputs,
    is_plainly_batch_first,
    known_of,
    output_placements,
    wired_labels,
)
from mxfix.module.scoring.padding import warn_of_kept_padding
from mxfix.module.scoring.rows import take_rows
from mxfix.settings import settings

COUNTS_PADDING = "The metric counts the padded rows, as on stock."


class Counting(NamedTuple):
    """How the rows of one batch count."""

    errors: MeanErrors | None = None  # the loop's, if this batch or a later one may have to weigh less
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
        wiring = _wiring(self._metric, self._group, self._group.execs[self._device], labels)
        self._update(self._metric, labels, outputs, wiring)

    def _update(self, metric: Metric, labels: Named, outputs: Named, wiring: list[str] | None) -> None:
        if is_composite(metric):
            labels, outputs = _among(labels, metric.label_names), _among(outputs, metric.output_names)
            for part in metric.metrics:
                self._update(part, labels, outputs, wiring if _takes_all(metric) else None)
            return
        group, (errors, equally, real_rows) = self._group, self._counting
        found = _placements_for(metric, group, outputs) if real_rows and leaves_out_padding(metric) else None
        weight = 1.0
        if real_rows and found is not None:
            events.fixed(events.PADDING_LEFT_OUT, "The padded rows of a batch were left out of a metric.")
            rows, share = real_rows[self._device], group.slices[self._device]
            if not rows:
                return
            weight = rows / (share.stop - share.start)
            if weight < 1:
                axes = [Placement(axis) if axis >= 0 else None for axis in group.label_layouts or ()]
                labels, outputs = (
                    _cut(labels, dict(zip(group.label_names or (), axes)), rows),
                    _cut(outputs, found, rows),
                )
        if wiring is not None and _pairs_by_position(metric, len(labels), len(outputs)):
            labels = OrderedDict(zip(outputs, [labels[name] for name in wiring]))
            events.fixed(events.LABELS_PAIRED, "Each output was scored against the label that is wired to it.")
        if errors is not None and is_mean_error(metric):
            errors.update(metric, labels, outputs, is_exact=equally or found is not None)
        elif weight < 1 and averages_over_batches(metric):
            _update_with_weight(metric, labels, outputs, weight)
        else:
            metric.update_dict(labels, outputs)


def leaves_out_padding(metric: Metric) -> bool:
    """A metric of the program's own may see to the padding itself, so it is spared unless the user asks."""
    return all(settings.exact_scores or is_mxnets_own(part) for part in _parts(metric))


def _placements_for(metric: Metric, group: ExecutorGroup, outputs: Named) -> dict[str, Placement | None] | None:
    """Where the examples lie in each output that the metric reads. None, with a warning, if that is not known."""
    rows, read = group.slices[0].stop, getattr(metric, "output_names", None) or outputs
    is_batch_first = not any([*group.data_layouts, *(group.label_layouts or ())])
    # Such a metric itself takes the rows of an output to follow those of the labels.
    follows_labels = is_mxnets_own(metric) and not isinstance(metric, mx.metric.Loss)
    found: dict[str, Placement | None] = {}
    for number, (name, output) in enumerate(zip(group.output_names, group.execs[0].outputs)):
        if name not in read:
            continue
        is_plain = is_batch_first and is_plainly_batch_first(output.shape, rows) and rows > 1
        # A penalty for each class may have as many entries as the batch has rows.
        is_plain = is_plain and (follows_labels or number not in fixed_outputs(group))
        found[name] = Placement(0) if is_plain else output_placements(group)[number]
        if found[name] is None and is_batch_first and number not in fixed_outputs(group):
            steps, rest = divmod(output.shape[0], rows)
            found[name] = Placement(0, inner=steps) if not rest and (steps == 1 or follows_labels) else None
        if found[name] is None:
            warn_of_kept_padding(group, name, COUNTS_PADDING)
            return None
    return found


def _update_with_weight(metric: Metric, labels: Named, outputs: Named, weight: float) -> None:
    """In a mean over batches, a few real rows get their share of a vote; none if they have no correlation."""
    for tally in tallies_after(lambda: metric.update_dict(labels, outputs), metric):
        if not math.isnan(tally.added_total):
            tally.write(metric, weight)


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


def _parts(metric: Metric) -> Iterator[Metric]:
    if is_composite(metric):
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
