"""The inputs of SequenceIter, held without padding, and padded a few batches at a time."""

from __future__ import annotations

from itertools import chain
from typing import Any, NoReturn, Sequence

import numpy as np

from mxfix import events
from mxfix.errors import MxfixError, ShapeError
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.types import DataDesc

Array = Any  # NumPy's, whose annotations came after the oldest version that we support
_CHUNK = 4096  # entries that are converted at once, so that Python's numbers never pile up


def refuse(message: str, remedy: str, error: type[MxfixError] = ShapeError) -> NoReturn:
    raise events.refusal(events.Notice(events.REFUSE, "bad sequence", message, remedy, error, (ValueError,)))


class PerSequence:
    """An input with one value, or one array, for each sequence."""

    def __init__(self, name: str, values: Array) -> None:
        self.name, self.values = name, values

    def describe(self, rows: int, length: int) -> DataDesc:
        return self._description((rows,), "N")

    def gather(self, positions: Array, length: int) -> Array:
        """`positions` has a row for each batch, and so has the result."""
        return self.values[positions]

    def _description(self, leading: Shape, layout: str) -> DataDesc:
        features = self.values.shape[1:]
        return mx.io.DataDesc(self.name, leading + features, self.values.dtype.type, layout + "CDHW"[: len(features)])


class PerStep(PerSequence):
    """An input with one value, or one array, for each step. The sequences lie end to end in `values`."""

    def __init__(self, name: str, values: Array, lengths: Array, pad_value: float, *, time_major: bool) -> None:
        super().__init__(name, values)
        self.lengths, self.starts = lengths, np.cumsum(lengths) - lengths
        self.pad_value, self.time_major = np.array(pad_value).astype(values.dtype), time_major
        if values.dtype.kind in "iu" and self.pad_value != pad_value:
            raise ValueError(f"{name!r} is of type {values.dtype}, which cannot hold the padding value {pad_value}.")

    def describe(self, rows: int, length: int) -> DataDesc:
        return self._description((length, rows), "TN") if self.time_major else self._description((rows, length), "NT")

    def gather(self, positions: Array, length: int) -> Array:
        steps: Array = np.arange(length)
        positions, steps = (positions[:, None, :], steps[:, None]) if self.time_major else (positions[..., None], steps)
        padded = self.values.take(self.starts[positions] + steps, axis=0, mode="clip")
        padded[steps >= self.lengths[positions]] = self.pad_value
        return padded


def listed(entries: Any) -> list[Any]:
    """The entries of any iterable, with MXNet's arrays as NumPy's."""
    entries = list(entries.asnumpy() if isinstance(entries, mx.nd.NDArray) else entries)
    if any(issubclass(kind, mx.nd.NDArray) for kind in set(map(type, entries))):
        return [entry.asnumpy() if isinstance(entry, mx.nd.NDArray) else entry for entry in entries]
    return entries


def lengths_of(entries: Sequence[Any]) -> Array:
    """The length of each entry, or -1 for a single number."""
    try:
        return np.fromiter(map(len, entries), np.int64, len(entries))
    except TypeError:
        return np.array([len(list(entry)) if np.iterable(entry) else -1 for entry in entries], np.int64)


def end_to_end(entries: Sequence[Any], total: int, dtype: Any, noun: str) -> Array:
    """The `total` steps of all entries in one array. An entry that does not fit there is refused by its position."""
    first = _as_numbers(entries[:1])
    features = () if first is None else first.shape[1:]
    values, filled = np.empty((total, *features), dtype), 0
    for start in range(0, len(entries), _CHUNK):
        chunk = entries[start : start + _CHUNK]
        steps = _as_numbers(chunk)
        if _fault(steps, features, values.dtype):
            for position, entry in enumerate(chunk, start):
                fault = _fault(_as_numbers([entry]), features, values.dtype)
                if fault:
                    refuse(f"{noun} {position} {fault}.", "Give numbers of one shape, and a dtype that holds them.")
        values[filled : filled + len(steps)] = steps
        filled += len(steps)
    return values


def _as_numbers(entries: Sequence[Any]) -> Array:
    """Their steps in one array, or None if they are not numbers of one shape."""
    try:
        is_array = isinstance(entries[0], np.ndarray)
        steps = np.concatenate(entries) if is_array else np.array(list(chain.from_iterable(entries)))
        if steps.dtype == object:  # an array of objects may yet hold numbers
            steps = np.array(steps.tolist())
    except ValueError:
        return None
    return steps if steps.dtype.kind in "biuf" else None


def _fault(steps: Array, features: Shape, dtype: Any) -> str:
    if steps is None:
        return "holds something other than numbers, or arrays of different shapes"
    if steps.shape[1:] != features:
        return f"holds values of shape {steps.shape[1:]}, where the first holds {features}"
    # Features may be rounded. An id that is rounded is another word.
    must_be_exact = dtype.kind in "iu" or (steps.dtype.kind in "iu" and not features)
    changed = steps[steps.astype(dtype) != steps] if must_be_exact else steps[:0]
    return f"holds {changed[0]}, which {dtype} cannot hold" if len(changed) else ""
