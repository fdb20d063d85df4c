"""Decides how the rows of each batch count in `score` and `fit`."""

from __future__ import annotations

from typing import Any, Callable

from mxfix import events
from mxfix.data.unpadded import counts_each_row
from mxfix.host import mx
from mxfix.host.types import Batch, DataIter, ExecutorGroup, Metric, Module
from mxfix.module.rebind.handoff import ModuleLoop, calls
from mxfix.module.scoring import metrics, padding
from mxfix.module.scoring.mean_errors import MeanErrors
from mxfix.module.scoring.metrics import AS_STOCK, Counting
from mxfix.settings import settings


class ScoringLoop(ModuleLoop):
    """A running `score` or `fit`."""

    def __init__(self, module: Module, iterator: DataIter) -> None:
        super().__init__(module, iterator)
        self.counted_twice = 0
        self.errors = MeanErrors()
        asked = settings.exact_scores
        self.leaves_out_padding = padding.is_mxnets_own(iterator) if asked is None else asked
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
        equally = counts_each_row(batch) if settings.exact_scores is None else settings.exact_scores
    except Exception:  # stock's `score` and `fit` never read `pad`, so it may be anything
        events.stood_aside("counting each row once", "the batch's pad could not be read as a number")
        return AS_STOCK
    whole = Counting(loop.errors if equally or loop.leaves_out_padding else None, equally)
    if not (equally or pad):
        return whole
    if not _are_labels_of(batch, labels) or (pad and not padding.counts_examples(pad, group.batch_size)):
        events.stood_aside("counting each row once", "the labels or the padding were not those of the loop's batch")
        return AS_STOCK
    if settings.exact_scores:
        metrics.warn_if_never_exact(metric, group)
    if not pad:
        return whole
    is_left_out = loop.leaves_out_padding and _has_the_iterators_rows(loop, group)
    if not (is_left_out and metrics.leaves_out_padding(metric)):
        loop.counted_twice += pad
    return whole._replace(real_rows=padding.real_rows(batch, group)) if is_left_out else whole


def _has_the_iterators_rows(loop: ScoringLoop, group: ExecutorGroup) -> bool:
    """Whether the rows that the module ran are the examples that `pad` counts. Warns of what stays inexact."""
    padding.tell_if_rounded(loop.iterator, group)
    if padding.pads_steps(loop.iterator, group) or padding.contradicts_first_axis(loop.batch, loop.iterator, group):
        padding.warn_of_kept_padding(group, group.output_names[0], metrics.COUNTS_PADDING)
        return False
    return bool(settings.exact_scores) or padding.stated_batch_size(loop.iterator) in (None, group.batch_size)


def _are_labels_of(batch: Batch, labels: Any) -> bool:
    """An override or a callback may be scoring other rows, or may have dealt with the padding itself."""
    if isinstance(batch, list):
        return len(batch) == len(labels) and all(map(_are_labels_of, batch, labels))
    if batch is None:
        return False
    own = getattr(batch, "label", None)
    return labels is own or (isinstance(labels, (list, tuple)) and set(map(id, labels)) <= set(map(id, own or ())))
