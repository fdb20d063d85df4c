"""Which rows of a batch are padding."""

from __future__ import annotations

from numbers import Integral

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.host import mx
from mxfix.host.types import Batch, DataIter, ExecutorGroup
from mxfix.scoring.outputs import known_of


def pad_of(batch: Batch) -> int:
    """A list holds one batch for each device. An unset `pad` is 0."""
    if isinstance(batch, list):
        return getattr(batch, "pad", None) or sum(map(pad_of, batch))
    return getattr(batch, "pad", None) or 0


def counts_examples(pad: object, rows: int | None) -> bool:
    """An iterator whose `pad` is no less than its rows must be counting rows of the output, to suit stock."""
    return isinstance(pad, Integral) and 0 < int(pad) < (rows or 0)


def real_rows(batch: Batch, group: ExecutorGroup) -> list[int]:
    """How many of each device's rows, from its first on, are examples."""
    shares = [share.stop - share.start for share in group.slices]
    if isinstance(batch, list) and not hasattr(batch, "pad"):
        return [max(0, rows - pad_of(part)) for rows, part in zip(shares, batch)]
    end = group.batch_size - pad_of(batch)
    return [max(0, min(rows, end - share.start)) for rows, share in zip(shares, group.slices)]


def rolls_over(iterator: DataIter) -> bool:
    """Whether it moves rows from the end of one pass to the start of the next. Its `pad` then counts those."""
    if isinstance(iterator, mx.io.ResizeIter):
        return rolls_over(iterator.data_iter)
    if isinstance(iterator, mx.io.PrefetchingIter):
        return any(map(rolls_over, iterator.iters))
    if not isinstance(iterator, mx.io.NDArrayIter) or getattr(iterator, "last_batch_handle", None) != "roll_over":
        return False
    return bool(iterator.num_data % iterator.batch_size)


def warn_of_roll_over(method: str) -> None:
    message = f"{method} reads an iterator with last_batch_handle='roll_over', which moves rows between passes."
    message += "\nIts results do not hold each row once and in order."
    events.emit(events.Notice(events.WARN, "roll_over", message, "Evaluate with last_batch_handle='pad'."))


def warn_of_kept_padding(group: ExecutorGroup, output: str, consequence: str) -> None:
    message = f"The batch is padded, and the batch axis of output {output!r} could not be proven.\n{consequence}"
    remedy = "Use mxfix.SequenceIter, which pads no batch, or call forward and cut the outputs yourself."
    events.emit(events.Notice(events.WARN, "unknown batch axis", message, remedy, ShapeError), known_of(group).warned)
