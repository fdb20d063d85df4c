"""Decides how the rows of each batch count in `score` and `fit`."""

from __future__ import annotations

from typing import Any, Callable

from mxfix import events
from mxfix.data.unpadded import counts_each_row
from mxfix.host import mx
from mxfix.host.types import Batch, DataIter, ExecutorGroup, Metric, Module
from mxfix.rebind.handoff import Loop, calls
from mxfix.scoring import metrics, padding
from mxfix.scoring.metrics import AS_STOCK, Counting
from mxfix.settings import settings


class ScoringLoop(Loop):
    """A running `score` or `fit`."""

    def __init__(self, module: Module, iterator: DataIter) -> None:
        super().__init__(module, iterator)
        self.counted_twice = 0
        self.rolls_over = padding.rolls_over(iterator)
        self._delegates = not isinstance(module, (mx.mod.Module, mx.mod.BucketingModule, mx.mod.SequentialModule))

    def note(self, module: Module, batch: Batch) -> None:
        """A class of the program's own shows its batches only by handing them to one of MXNet's."""
        if module is self.module or self._delegates:
            self.batch = batch

    def run(self, call: Callable[[], Any]) -> Any:
        result = super().run(call)
        if self.counted_twice:
            message = f"{self.counted_twice} padded rows were counted twice by the metric."
            remedy = f"mxfix.configure(exact_scores=True) leaves out the {self.counted_twice} rows counted twice."
            events.noted(events.Notice(events.WARN, "rows counted twice", message, remedy))
        return result


def counting_for(metric: Metric, group: ExecutorGroup, labels: Any) -> Counting:
    loop = calls.handoff.loop
    if not isinstance(loop, ScoringLoop) or not group.slices:
        return AS_STOCK
    batch = loop.batch
    try:
        pad = 0 if loop.rolls_over else padding.pad_of(batch)
        equally = counts_each_row(batch) or settings.exact_scores
    except Exception:  # stock's `score` and `fit` never read `pad`, so it may be anything
        events.stood_aside("counting each row once", "the batch's pad could not be read as a number")
        return AS_STOCK
    if not (equally or pad):
        return AS_STOCK
    if not _are_labels_of(batch, labels) or (pad and not padding.counts_examples(pad, group.batch_size)):
        events.stood_aside("counting each row once", "the labels or the padding were not those of the loop's batch")
        return AS_STOCK
    if not settings.exact_scores:
        loop.counted_twice += pad
        return Counting(equally)
    metrics.warn_if_never_exact(metric, group)
    if pad:
        padding.warn_if_rounded(loop.iterator, group)
    if pad and padding.contradicts_first_axis(batch, loop.iterator, group):
        padding.warn_of_kept_padding(group, group.output_names[0], metrics.COUNTS_PADDING)
    elif pad and metrics.can_leave_out_padding(metric, group):
        return Counting(equally, padding.real_rows(batch, group))
    loop.counted_twice += pad
    return Counting(equally)


def _are_labels_of(batch: Batch, labels: Any) -> bool:
    """An override or a callback may be scoring other rows, or may have dealt with the padding itself."""
    if isinstance(batch, list):
        return len(batch) == len(labels) and all(map(_are_labels_of, batch, labels))
    if batch is None:
        return False
    own = getattr(batch, "label", None)
    return labels is own or (isinstance(labels, (list, tuple)) and set(map(id, labels)) <= set(map(id, own or ())))
