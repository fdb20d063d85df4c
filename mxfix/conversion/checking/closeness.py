"""When two results count as the same."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

import numpy as np

_HUGE = 1e30  # one side may overflow where the other just does not
_HALF_PRECISION = 10  # times the tolerance
_MOST_SORTED = 4001
_COUNTED_EXACTLY = 1e6


def typical(array: np.ndarray) -> float:
    """The median of the distinct magnitudes but zero. So neither an outlier nor a mask's many -1e9 can set it."""
    found = array[np.isfinite(array) & (array != 0)]
    distinct = np.unique(np.abs(found[:: found.size // _MOST_SORTED | 1].astype("float64")))
    return float(distinct[(distinct.size - 1) // 2]) if distinct.size else 0.0


class Expectation:
    """What MXNet gave, and how far each value may be missed. Where MXNet gave NaN, nothing is expected.

    A value may be missed by the `tolerance` as a share of its own magnitude, of the typical one, and of `floor`.
    """

    def __init__(self, expected: np.ndarray, tolerance: float, floor: float) -> None:
        self.expected, self._values = expected, _bounded(expected)
        self._share = tolerance * (_HALF_PRECISION if expected.dtype == np.float16 else 1)
        self._base = typical(expected) + floor

    def distances(self, actual: np.ndarray) -> np.ndarray:
        found = np.abs(_bounded(actual) - self._values)
        return np.where(np.isnan(self._values), 0, np.where(np.isnan(found), _HUGE, found))

    def excess(self, actual: np.ndarray) -> np.ndarray:
        """By how much each value lies outside what is allowed."""
        magnitudes = np.nan_to_num(np.abs(self._values))
        allowed = self._share * (magnitudes + self._base)
        are_whole = magnitudes.max(initial=0) < _COUNTED_EXACTLY and np.array_equal(magnitudes, np.round(magnitudes))
        # Class 5000 is not close to class 5001.
        allowed = np.minimum(allowed, 0.25) if are_whole and self.expected.dtype != np.float16 else allowed
        return np.maximum(self.distances(actual) - allowed, 0)

    def is_met_by(self, actual: np.ndarray) -> bool:
        if (actual.shape, actual.dtype) != (self.expected.shape, self.expected.dtype):
            return False
        return np.array_equal(actual, self.expected) or not self.excess(actual).any()

    def describe(self, actual: np.ndarray) -> str:
        """The worst difference, as a sentence."""
        if (actual.shape, actual.dtype) != (self.expected.shape, self.expected.dtype):
            ours, theirs = (f"{each.dtype} of shape {each.shape}" for each in (actual, self.expected))
        else:
            worst = self.excess(actual).argmax()
            ours, theirs = (f"{each.flat[worst]:.7g}" for each in (actual, self.expected))
        return f"ONNX Runtime gives {ours} where MXNet gives {theirs}."


class OutputPair(NamedTuple):
    """One output on both sides."""

    actual: np.ndarray
    expectation: Expectation

    @property
    def agrees(self) -> bool:
        return self.expectation.is_met_by(self.actual)

    @property
    def difference(self) -> float:
        return float(self.expectation.distances(self.actual).max(initial=0))

    def is_explained_by(self, start: np.ndarray, moved: Iterable[np.ndarray]) -> bool:
        """Whether the difference is no greater than how far a result has `moved` from `start`, on disturbed inputs."""
        expected = self.expectation.expected
        if self.actual.shape != expected.shape:
            return False
        missed = self.expectation.excess(self.actual).sum(dtype="float64")
        shifted = (_bounded(expected) + (_bounded(each) - _bounded(start)) for each in moved)
        return any(missed <= 2 * self.expectation.excess(each).sum(dtype="float64") for each in shifted)


def compared(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float, floors: Iterable[float]
) -> list[OutputPair]:
    sides = zip(actual, expected, floors)
    return [OutputPair(ours, Expectation(theirs, tolerance, floor)) for ours, theirs, floor in sides]


def disturbed(array: np.ndarray, tolerance: float, random: np.random.RandomState) -> np.ndarray:
    """The array with its last digits changed, as other rounding would. Whole numbers stay, since they may count."""
    if array.dtype.kind != "f":
        return array
    share = tolerance * (1 if array.dtype == np.float16 else 0.01)
    is_whole = (array == np.round(array)) & (np.abs(array) <= 2 ** (np.finfo(array.dtype).nmant + 1))
    return np.where(is_whole, array, array * random.uniform(1 - share, 1 + share, array.shape)).astype(array.dtype)


def _bounded(array: np.ndarray) -> np.ndarray:
    limit = min(_HUGE, float(np.finfo(array.dtype).max)) if array.dtype.kind == "f" else _HUGE
    return np.clip(array.astype(np.result_type(array.dtype, np.float32), copy=False), -limit, limit)
