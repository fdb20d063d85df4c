"""Which numbers may have been computed from the length.

A graph holds the 47 of `total / 47` and not where it came from. So a number is suspect if a simple function of the
length and the graph's other sizes yields it, and is taken to be free of the length otherwise.
"""

from __future__ import annotations

import math
import re
from typing import Iterable

from mxfix.graph.model import Shape

# A number that stands alone in an attribute, unlike the 32 of "float32".
NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]?\d+)?")
_LARGEST_BATCH = 1024
_RANGES_OF_SAMPLES = (255, 32767, 32768, 65535)  # of pixels and sound


def values(text: str) -> list[float]:
    return [float(word) for word in NUMBER.findall(text)]


def with_value(text: str, position: int, value: float) -> str:
    """The attribute with one of its numbers replaced."""
    match = list(NUMBER.finditer(text))[position]
    whole = match.group().lstrip("-").isdigit() and close(value, round(value))
    return f"{text[: match.start()]}{round(value) if whole else float(value)}{text[match.end() :]}"


def close(one: float, other: float) -> bool:
    """Equal as far as float32 can tell."""
    return math.isclose(one, other, rel_tol=3e-7)


def _is_round(value: float, digits: int = 3) -> bool:
    return close(value, float(f"{value:.{digits}g}"))


class Suspects:
    """`lengths` are the old values of all that changes with the length. `shapes` are the old graph's."""

    def __init__(self, lengths: Iterable[int], shapes: Iterable[Shape]) -> None:
        self.lengths = {length for length in lengths if length > 1}
        self.nearby = {length + step for length in self.lengths for step in (-1, 0, 1)} - {1}
        self.sizes = {1}
        for shape in set(shapes):
            products = {1}
            for extent in shape:
                products |= {extent * product for product in products}
            self.sizes |= products

    def is_size(self, count: float) -> bool:
        """Whether a count of elements, steps or copies may come from the length."""
        count = abs(count)
        return count > 1 and (
            count in self.nearby
            or any(count % length == 0 or count in (length // 2, (length + 1) // 2) for length in self.lengths)
        )

    def is_exponent(self, value: float) -> bool:
        """A square is a square even in a loop of four steps. A geometric mean takes the length itself."""
        return any(close(abs(value), each) for length in self.lengths for each in (length, 1 / length))

    def is_scalar(self, value: float, *, feeds_a_cell: bool) -> bool:
        """What feeds a cell is not scaled by the number of words in a batch, as a loss may be."""
        value = abs(value)
        if value in (0, 1) or not 1e-30 < value < 1e30:
            return False
        for each in (value, 1 / value):
            if self._is_function(each) or (not feeds_a_cell and self._counts_words(each)):
                return True
        shares = (self._is_share(value, length) for length in self.lengths)
        return any(shares) or any(self._is_rate(value, length) for length in self.nearby)

    def _is_function(self, value: float) -> bool:
        for length in self.lengths:
            pairs = length * (length - 1)
            functions = [length / 2, length // 2, 2 * length, 10 * length, length**2, math.log2(length)]
            functions += [pairs, pairs / 2, pairs / 2 + length, *(length / other for other in self.nearby)]
            if any(close(value, each) for each in functions) or self._is_a_size(value / length):
                return True
            if self._is_a_size(value**2 / length) and (not _is_round(value) or value <= length):
                return True
        return any(close(value, each) for length in self.nearby for each in (length, length**0.5, math.log(length)))

    def _is_share(self, value: float, length: int) -> bool:
        """A number that the length makes round, such as 0.1 / 7, or the length over a size, such as 6 / 4."""
        if not _is_round(value):
            return _is_round(value * length) or _is_round(length / value)
        return not _is_round(1 / value) and (self._is_a_size(length / value) or close(length / value, 10))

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
