"""Follows the sentences of a BucketSentenceIter through its shuffles."""

from __future__ import annotations

import copy
from typing import Any, Callable, Sequence

from mxfix import events
from mxfix.host import mx
from mxfix.host.types import Batch, DataIter


class SentenceIndex:
    """For each row of each bucket, the position of its sentence in the corpus."""

    def __init__(self, sentences: Sequence[Any], buckets: Sequence[int]) -> None:
        import numpy

        places = numpy.searchsorted(buckets, list(map(len, sentences)))
        self.positions = [numpy.flatnonzero(places == place) for place in range(len(buckets))]
        self.sentences = sentences  # until the first reset
        # The iterator's list of arrays that `positions` describes. Each reset makes a new list.
        self.arrays: list[Any] | None = None

    def follow_reset(self, iterator: DataIter, reset: Callable[[], None]) -> None:
        """Repeat the iterator's shuffles with a copy of NumPy's generator, so that no further number is drawn."""
        import numpy

        generator = numpy.random.get_state.__self__  # type: ignore[attr-defined]
        followed, replay = self._describes_rows_of(iterator), copy.deepcopy(generator)
        self.sentences = ()
        reset()
        for positions in self.positions:
            replay.shuffle(positions)
        # Another thread may have drawn from the generator meanwhile.
        if followed and replay.bytes(16) == copy.deepcopy(generator).bytes(16):
            self.arrays = iterator.nddata
        else:
            self.positions, self.arrays = [], None

    def _describes_rows_of(self, iterator: DataIter) -> bool:
        import numpy

        if list(map(len, self.positions)) != list(map(len, iterator.data)):
            return False
        if self.arrays is None:
            return not iterator.nddata and self._rows_are_as_built(iterator)
        unchanged = (numpy.array_equal(rows, array.asnumpy()) for rows, array in zip(iterator.data, self.arrays))
        return iterator.nddata is self.arrays and all(unchanged)

    def _rows_are_as_built(self, iterator: DataIter) -> bool:
        """Only the `reset` of a subclass can have moved them before the first shuffle."""
        if type(iterator).reset is mx.rnn.BucketSentenceIter.reset:
            return True
        return all(
            row[: len(self.sentences[position])].tolist() == list(self.sentences[position])
            for rows, positions in zip(iterator.data, self.positions)
            for row, position in zip(rows, positions.tolist())
        )

    def mark(self, iterator: DataIter, batch: Batch) -> None:
        """Give its `index` to the batch that the iterator has just made."""
        if iterator.nddata is not self.arrays:
            return events.stood_aside("BucketSentenceIter's index", "its rows were rearranged by other code")
        bucket, start = iterator.idx[iterator.curr_idx - 1]
        # A list, since `if batch.index:` raises on an array.
        batch.index = self.positions[bucket][start : start + iterator.batch_size].tolist()
