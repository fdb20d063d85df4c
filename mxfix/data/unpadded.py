"""The mark by which a batch of SequenceIter is known."""

from __future__ import annotations

from mxfix.host.types import Batch


class Unpadded(int):
    """A `pad` of 0 which says that the batch is as small as it has to be, and that each row is to count once.

    The mark is on `pad` because ResizeIter and PrefetchingIter make new batches, and hand that on.
    """


def counts_each_row(batch: Batch) -> bool:
    return isinstance(getattr(batch, "pad", None), Unpadded)
