"""How a number in a graph follows a length: `total / 35` in one bucket is `total / 20` in another."""

from __future__ import annotations

import math
from typing import Callable, Iterator, NamedTuple, Sequence, Tuple

from mxfix.graph.builder import Value, make
from mxfix.graph.numbers import close

Point = Tuple[int, float]  # a length, and the number at that length


class Curve(NamedTuple):
    """A function of the length."""

    compute: Callable[[float], float]
    operators: tuple[str, ...] | None  # that compute it in a graph, where a rule on it is ever written into one


CONSTANT, LINE, HALF = Curve(lambda _: 1, None), Curve(float, ()), Curve(lambda x: x // 2, None)
_POWERS = (
    LINE,
    Curve(lambda x: 1 / x, ("reciprocal",)),
    Curve(math.sqrt, ("sqrt",)),
    Curve(lambda x: 1 / math.sqrt(x), ("sqrt", "reciprocal")),
)
_OTHERS = (CONSTANT, Curve(lambda x: x**2, None), Curve(lambda x: x**-2, None), Curve(math.log, None))
# A program may leave out a step or two at the ends, or add marks there.
OFFSETS = (0, -1, 1, -2, 2)


class LengthRule(NamedTuple):
    """A number as factor * curve(length + offset)."""

    curve: Curve
    offset: float = 0
    factor: float = 1

    def at(self, length: int) -> float:
        """The number at this length, or NaN where the rule gives none."""
        try:
            return self.factor * self.curve.compute(length + self.offset)
        except (ValueError, ZeroDivisionError):
            return math.nan

    @property
    def can_be_written(self) -> bool:
        return self.curve.operators is not None

    def written(self, length: Value) -> Value:
        """Compute the number in a graph, from a value that holds the length."""
        assert self.curve.operators is not None
        value = make("_plus_scalar", length, scalar=self.offset) if self.offset else length
        for op in self.curve.operators:
            value = make(op, value)
        return make("_mul_scalar", value, scalar=self.factor)


def rules_through(points: Sequence[Point]) -> list[LengthRule]:
    """All the rules that give these numbers. Each has one free number, so one point fixes it and the rest test it."""
    candidates = dict.fromkeys(_candidates(*points[0]))
    return [rule for rule in candidates if all(close(rule.at(length), value) for length, value in points)]


def _candidates(length: int, value: float) -> Iterator[LengthRule]:
    scaled = [*(LengthRule(curve, offset) for offset in OFFSETS for curve in _POWERS), *map(LengthRule, _OTHERS)]
    yield from (rule._replace(factor=value / rule.at(length)) for rule in scaled if rule.at(length) > 0)
    yield LengthRule(LINE, value - length)
    yield LengthRule(LINE, -value - length, factor=-1)
    yield from (LengthRule(HALF, offset) for offset in (0, 1))


def is_a_power_of_the_length(points: Sequence[Point], offsets: Sequence[int] = (0,)) -> bool:
    """Whether the numbers are the length itself, its root, or the inverse of either, to five digits."""
    rules = (LengthRule(curve, offset) for offset in offsets for curve in _POWERS)
    return any(all(math.isclose(rule.at(length), value, rel_tol=1e-5) for length, value in points) for rule in rules)


def length_behind(divisor: float) -> int:
    """The length that a divisor is, or is the root of. 0 if it is neither for any length."""
    guesses = round(divisor), round(divisor**2)
    return next((length for length in guesses if is_a_power_of_the_length([(length, divisor)]) and divisor >= 1), 0)
