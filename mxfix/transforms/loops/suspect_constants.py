"""Which numbers may have been computed from the length.

A graph holds the 47 of `total / 47` and not where it came from. So a number is suspect if a simple function of the
length and the graph's other sizes yields it, and is taken to be free of the length otherwise.
"""

from __future__ import annotations

import math
from typing import Iterable

from mxfix.graph.model import Shape
from mxfix.graph.numbers import close

_LARGEST_BATCH = 1024
_RANGES_OF_SAMPLES = (127.5, 255, 32767, 32768, 65535)  # of pixels and sound
_TYPED_DIVISORS = (3, 4, 5, 10, 100)
_GAINS = (1, 2, 6)  # as in sqrt(6 / (length + width))
_UNITS = (1, math.pi, 1 / math.pi, math.log(2 * math.pi), math.log(2), math.log(10000))


def _is_round(value: float, digits: int = 3) -> bool:
    return close(value, float(f"{value:.{digits}g}"))


def _is_a_power_of_two(count: int) -> bool:
    return count & (count - 1) == 0


def _was_typed(value: float) -> bool:
    """Return whether the value has at most ten significant digits, as one that was typed and not computed has."""
    return math.isclose(value, float(f"{value:.10g}"), rel_tol=1e-14)


class Suspects:
    """`lengths` are the old values of all that changes with the length. `shapes` are the old graph's."""

    def __init__(self, lengths: Iterable[int], shapes: Iterable[Shape]) -> None:
        self.lengths = {length for length in lengths if length > 1}
        self.nearby = {length + step for length in self.lengths for step in (-1, 0, 1)} - {1}
        self.extents, self.sizes = {1}, {1}  # of axes, and of any product of one tensor's axes
        for shape in set(shapes):
            self.extents.update(shape)
            products = {1}
            for extent in shape:
                products |= {extent * product for product in products}
            self.sizes |= products
        self.sums = {length + extent for length in self.lengths for extent in self.extents}

    def is_size(self, count: float) -> bool:
        """Whether a count of elements, steps or copies may come from the length."""
        count = abs(count)
        return count > 1 and (
            count in self.nearby
            or any(count % length == 0 or count in (length // 2, (length + 1) // 2) for length in self.lengths)
        )

    def is_exponent(self, value: float) -> bool:
        """A square is a square even in a loop of four steps. A geometric mean takes the length itself."""
        if abs(value) not in (0.5, 2, 3):
            return self.is_scalar(value, feeds_a_cell=True)
        return any(close(abs(value), each) for length in self.lengths for each in (length, 1 / length))

    def is_scalar(self, value: float, *, feeds_a_cell: bool) -> bool:
        """What feeds a cell is not scaled by the number of words in a batch, as a loss may be."""
        is_penalty = value <= -1000 and _is_round(value, digits=1)  # as a mask adds to scores
        value = abs(value)
        if value in (0, 1) or not 1e-30 < value < 1e30:
            return False
        larger = max(value, 1 / value)
        if feeds_a_cell and any(close(larger, each) for each in _RANGES_OF_SAMPLES):
            return round(larger) in self.nearby
        if _was_typed(value):
            return self._is_yielded(value, feeds_a_cell or is_penalty)
        # It was computed, so it has to be explained: 1 / sqrt(width) is, and ((5 + length) / 6) ** 0.6 is not.
        units = (unit for unit in _UNITS if self._is_plain(value / unit))
        unit = next(units, None)
        return unit is None or self._is_yielded(value / unit, feeds_a_cell) or self._is_root(value / unit)

    def _is_root(self, value: float) -> bool:
        """Whether it is the root of something that the length yields. The root of a width is just that."""
        square = max(value, 1 / value) ** 2
        if not self._is_fraction(square) or self._is_fraction(value) or any(close(square, e) for e in self.extents):
            return False
        is_sum = any(close(square * gain, each) for gain in _GAINS for each in self.sums)
        return is_sum or self._is_yielded(square, feeds_a_cell=True)

    def _is_plain(self, value: float) -> bool:
        """Whether it is a typed number over a size, or the inverse, the root or the logarithm of one."""
        forms = [value, value**2, value**2 * math.pi, math.exp(min(value, 50))]
        return any(map(self._is_fraction, forms))

    def _is_fraction(self, value: float) -> bool:
        """Whether it or its inverse is a typed number over a size."""
        products = (each * extent for each in (value, 1 / value) for extent in self.extents)
        return any(math.isclose(each, float(f"{each:.6g}"), rel_tol=1e-14) for each in products)

    def _is_yielded(self, value: float, feeds_a_cell: bool) -> bool:
        for each in (value, 1 / value):
            if self._is_function(each) or self._is_compound(each) or (not feeds_a_cell and self._counts_words(each)):
                return True
        shares = (self._is_share(value, length) for length in self.lengths)
        return any(shares) or any(self._is_rate(value, length) for length in self.nearby)

    def _is_function(self, value: float) -> bool:
        for length in self.lengths:
            pairs = length * (length - 1)
            functions = [length / 2, length // 2, 2 * length, 10 * length, length**2, math.log2(length)]
            functions += [(length + 1) / 2, length + 2, length - 2, 2 * length - 1, 2 * length + 1, *self.sums]
            functions += [pairs, pairs / 2, pairs / 2 + length, *(length / other for other in self.nearby)]
            if any(close(value, each) for each in functions) or self._is_a_size(value / length):
                return True
            if self._is_a_size(value**2 / length) and (not _is_round(value) or value <= length):
                return True
        return any(close(value, each) for length in self.nearby for each in (length, length**0.5, math.log(length)))

    def _is_compound(self, value: float) -> bool:
        """Such as 100 - length. Many round numbers and powers of two would match by chance, so they are left out."""
        if _is_round(value, digits=1) or not close(value, round(value)) or round(value) in self.extents:
            return False
        count = round(value)
        if _is_a_power_of_two(count) or count in _RANGES_OF_SAMPLES:
            return False
        totals = {count + length for length in self.lengths if count < 10_000}
        return (
            any(total in self.extents or _is_round(total, digits=1) or _is_a_power_of_two(total) for total in totals)
            or any(count / length in self.sizes for length in self.nearby)
            or any(count == length**3 for length in self.lengths)
        )

    def _is_share(self, value: float, length: int) -> bool:
        """A number that the length makes round, such as 0.1 / 7, or the length over a size, such as 6 / 4."""
        if not _is_round(value):
            return _is_round(value * length) or (_is_round(length / value) and not _is_round(1 / value))
        others = {*self.extents, *_TYPED_DIVISORS} - {length}
        return any(close(value, other / length) or close(value, length / other) for other in others)

    def _is_a_size(self, value: float) -> bool:
        return close(value, round(value)) and round(value) in self.sizes

    def _counts_words(self, value: float) -> bool:
        """The graph does not say at which batch size it was trained, so any will do."""
        if any(self._is_a_size(value / length) for length in self.nearby):
            return True
        if not close(value, round(value)) or round(value) in _RANGES_OF_SAMPLES:
            return False
        largest = _LARGEST_BATCH if _is_round(value, digits=1) else math.inf
        return any(round(value) % length == 0 and value / length <= largest for length in self.lengths)

    def _is_rate(self, value: float, length: int) -> bool:
        """Such as 1 - 1 / length, or 0.9 ** length."""
        if length in self.lengths and close(abs(1 - value), 1 / length):
            return True
        base = value ** (1 / length)
        return 0.5 <= base <= 2 and _is_round(base) and close(float(f"{base:.3g}") ** length, value)
