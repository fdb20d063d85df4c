"""An iterator over sequences of different lengths that yields each of them exactly once."""

from __future__ import annotations

import numbers
from collections import Counter, deque
from typing import Any, Iterable

import numpy as np

from mxfix.data import epochs
from mxfix.data.bucket_lengths import suggest_buckets
from mxfix.data.columns import Array, PerSequence, PerStep, end_to_end, lengths_of, listed, refuse
from mxfix.data.unpadded import Unpadded
from mxfix.errors import BucketError
from mxfix.graph.model import size
from mxfix.host import mx
from mxfix.host.types import Batch, NDArray

# Batches are padded and handed to MXNet in blocks of about this many values, since each handover has a fixed cost.
_BLOCK_VALUES = 2**16
_DataIter: Any = mx.io.DataIter


class SequenceIter(_DataIter):
    """Batches of sequences, padded to their bucket's length. Each bucket ends with a smaller batch.

    A sequence is a list or array of ids or of feature vectors. `labels` has one label for each sequence, or a
    sequence of them with one for each step. `buckets` is a list of lengths, or the number of lengths to choose.
    Each batch's `index` gives the positions of its rows in `sequences`.

    `length_name` adds the true lengths as a further input. `layout` is "NT" (batch first) or "TN" (time first).
    Labels are padded with `label_pad_value`, or else with `pad_value`. The order of a shuffled epoch depends only
    on `seed` and the number of epochs before it. Worker `part_index` of `num_parts` gets its share of each epoch.
    """

    def __init__(
        self,
        sequences: Iterable[Any],
        labels: Iterable[Any] | None = None,
        batch_size: int = 32,
        buckets: int | Iterable[int] = 8,
        shuffle: bool = False,
        *,
        seed: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        length_name: str | None = None,
        layout: str = "NT",
        dtype: Any = "float32",
        label_dtype: Any = "float32",
        pad_value: float = 0,
        label_pad_value: float | None = None,
        num_parts: int = 1,
        part_index: int = 0,
    ) -> None:
        super().__init__(_at_least(1, "batch_size", batch_size))
        if _at_least(0, "part_index", part_index) >= _at_least(1, "num_parts", num_parts):
            raise ValueError(f"part_index must be below num_parts, {num_parts}, not {part_index}.")
        if layout not in ("NT", "TN", "NTC", "TNC"):
            raise ValueError(f'layout must be "NT" (batch first) or "TN" (time first), not {layout!r}.')
        if isinstance(labels, numbers.Number):
            raise TypeError(f"labels must have an entry for each sequence. Did you mean batch_size={labels}?")
        self._shuffle, self._seed = shuffle, _at_least(0, "seed", seed)
        self._num_parts, self._part_index = num_parts, part_index

        sequences = listed(sequences)
        lengths = _checked_lengths(sequences)
        self.buckets = _bucket_lengths(buckets, lengths)
        self.default_bucket_key = self.buckets[-1]
        places = np.searchsorted(self.buckets, lengths)
        by_bucket = np.split(np.argsort(places, kind="mergesort"), np.cumsum(np.bincount(places))[:-1])
        self._members = dict(zip(self.buckets, by_bucket))

        time_major = layout.startswith("T")
        steps = end_to_end(sequences, lengths.sum(), dtype, "Sequence")
        self._data: list[PerSequence] = [PerStep(data_name, steps, lengths, pad_value, time_major=time_major)]
        if length_name is not None:
            self._data.append(PerSequence(length_name, lengths.astype("float32")))
        self._labels: list[PerSequence] = []
        if labels is not None:
            padding = pad_value if label_pad_value is None else label_pad_value
            self._labels = [_label(label_name, listed(labels), lengths, label_dtype, padding, time_major=time_major)]
        names = [column.name for column in self._data + self._labels]
        if len(set(names)) < len(names):
            raise ValueError(f"The inputs need different names, not {names}.")

        self.provide_data = [column.describe(self.batch_size, self.default_bucket_key) for column in self._data]
        self.provide_label = [column.describe(self.batch_size, self.default_bucket_key) for column in self._labels]
        self._epoch = 0
        self._plan_epoch()

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._schedule)

    def reset(self) -> None:
        """Start the next epoch. One of which no batch was read is kept."""
        if self._served:
            self._epoch += 1
            self._plan_epoch()

    def next(self) -> Batch:
        if not self.iter_next():
            raise StopIteration
        return self._batch

    def iter_next(self) -> bool:
        if self._served == len(self._schedule):
            return False
        length = self._schedule[self._served]
        if not self._ready[length]:
            self._ready[length].extend(self._next_block(length))
        self._batch = self._ready[length].popleft()
        self._served += 1
        return True

    def getdata(self) -> list[NDArray]:
        return self._batch.data

    def getlabel(self) -> list[NDArray]:
        return self._batch.label

    def getindex(self) -> Array:
        return self._batch.index

    def getpad(self) -> int:
        return self._batch.pad

    def _plan_epoch(self) -> None:
        random = np.random.RandomState([self._seed, self._epoch])  # the program's own streams are left alone
        members = self._members
        if self._shuffle:
            members = {length: random.permutation(positions) for length, positions in members.items()}
        batches = epochs.dealt(epochs.in_batches(members, self.batch_size), self._num_parts, self._part_index)
        self._waiting: dict[int, deque[Array]] = {length: deque() for length in members}
        self._ready: dict[int, deque[Batch]] = {length: deque() for length in members}
        for length, positions in batches:
            self._waiting[length].append(positions)
        self._schedule = [batch.length for batch in batches]
        if self._shuffle:
            self._schedule = random.permutation(self._schedule).tolist()
        self._served = 0

    def _next_block(self, length: int) -> list[Batch]:
        """The next few batches of a bucket. They have one size, and are views of one array for each input."""
        waiting = self._waiting[length]
        rows = len(waiting[0])
        data, labels = ([column.describe(rows, length) for column in part] for part in (self._data, self._labels))
        most = max(1, _BLOCK_VALUES // max(size(each.shape) for each in data + labels))
        taken: list[Array] = []
        while waiting and len(waiting[0]) == rows and len(taken) < most:
            taken.append(waiting.popleft())
        positions = np.stack(taken)
        data_blocks, label_blocks = (
            [mx.nd.array(column.gather(positions, length), mx.cpu(), column.values.dtype) for column in part]
            for part in (self._data, self._labels)
        )
        return [
            mx.io.DataBatch(
                [block[number] for block in data_blocks],
                [block[number] for block in label_blocks],
                pad=Unpadded(),
                index=index,
                bucket_key=length,
                provide_data=list(data),
                provide_label=list(labels),
            )
            for number, index in enumerate(positions)
        ]


def _at_least(least: int, name: str, value: int) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def _checked_lengths(sequences: list[Any]) -> Array:
    if not sequences:
        refuse("There are no sequences.", "Give at least one.")
    lengths = lengths_of(sequences)
    for position in np.flatnonzero(lengths < 1)[:1]:
        if lengths[position] == 0:
            refuse(f"Sequence {position} is empty.", "Remove it, or give it one step.")
        refuse(f"Sequence {position} is {sequences[position]!r}, which has no steps.", "Give a list of sequences.")
    return lengths


def _bucket_lengths(buckets: Any, lengths: Array) -> list[int]:
    if not np.iterable(buckets):
        return suggest_buckets(Counter(lengths.tolist()), _at_least(1, "buckets", buckets))
    chosen = sorted({_at_least(1, "A bucket's length", length) for length in buckets})
    if not chosen:
        raise ValueError("buckets must be a count, or hold at least one length.")
    for position in np.flatnonzero(lengths > chosen[-1])[:1]:
        message = f"Sequence {position} has {lengths[position]} steps, and the largest bucket holds {chosen[-1]}."
        refuse(message, f"Add a bucket of {lengths.max()}, or cut the long sequences.", BucketError)
    return chosen


def _label(
    name: str, labels: list[Any], lengths: Array, dtype: Any, padding: float, *, time_major: bool
) -> PerSequence:
    """Labels that are each as long as their sequence are for its steps."""
    if len(labels) != len(lengths):
        refuse(f"There are {len(lengths)} sequences and {len(labels)} labels.", "Give one entry for each sequence.")
    sizes = lengths_of(labels)
    if np.array_equal(sizes, lengths):
        return PerStep(name, end_to_end(labels, sizes.sum(), dtype, "Label"), lengths, padding, time_major=time_major)
    if sizes.min() != sizes.max() and sizes[0] > 0:
        # Blame the label that spoils the likelier reading.
        for_steps = np.sum(sizes == lengths) >= np.sum(sizes == sizes[0])
        position = np.flatnonzero(sizes != (lengths if for_steps else sizes[0]))[0]
        message = f"Label {position} has {max(sizes[position], 1)} values, and its sequence {lengths[position]} steps."
        refuse(message, "Give a label for each step, or labels of one shape.")
    return PerSequence(name, end_to_end([(label,) for label in labels], len(labels), dtype, "Label"))
