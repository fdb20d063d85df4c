"""How a number in a graph follows a length: `total / 35` in one bucket is `total / 20` in another."""

from __future__ import annotations

import functools
import math
import re
from typing import Callable, Iterator, NamedTuple, Sequence, Tuple

from mxfix.graph.builder import Value, make
from mxfix.graph.numbers import NUMBER, close, values, with_value

Point = Tuple[int, float]  # a length, and the number at that length


class Curve(NamedTuple):
    """A function of the length."""

    compute: Callable[[float], float]
    operators: tuple[str, ...] | None  # that compute it in a graph, where a rule on it is ever written into one


def _frames(stride: int, length: float) -> float:
    return length // stride


CONSTANT, LINE = Curve(lambda _: 1, None), Curve(float, ())
_STRIDED = {stride: Curve(functools.partial(_frames, stride), None) for stride in range(2, 9)}
_POWERS = (
    LINE,
    Curve(lambda x: 1 / x, ("reciprocal",)),
    Curve(math.sqrt, ("sqrt",)),
    Curve(lambda x: 1 / math.sqrt(x), ("sqrt", "reciprocal")),
)
_OTHERS = (CONSTANT, Curve(lambda x: x**2, None), Curve(lambda x: x**-2, None), Curve(math.log, None))
# A program may leave out a step or two at the ends, or add marks there.
_WIDEST_KERNEL = 16
OFFSETS = (0, -1, 1, -2, 2)
_LONGEST, _LONGEST_UNDER_A_ROOT = 2**22, 2**16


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
    candidates = list(dict.fromkeys(_candidates(*points[0])))
    if len({value for _, value in points}) > 1:
        candidates += [
            LengthRule(curve, offset) for stride, curve in _STRIDED.items() for offset in range(-_WIDEST_KERNEL, stride)
        ]
    return [rule for rule in candidates if all(close(rule.at(length), value) for length, value in points)]


def number_at(points: Sequence[Point], length: int) -> float | None:
    """The number at another length. None unless all rules agree on it, and it is whole if all the points are."""
    seen = {value for _, value in points}
    if len(dict(points)) < 2:
        return None
    if len(seen) == 1:  # half of 6 is half of 7 too
        roundings = [(stride, offset) for stride in _STRIDED for offset in (0, stride - 1)]
        are_frames = any(all(value == (at + offset) // k > 1 for at, value in points) for k, offset in roundings)
        return None if are_frames else seen.pop()
    found = [rule.at(length) for rule in rules_through(points)]
    if not found or not all(close(each, found[0]) for each in found):
        return None
    if any(value % 1 for value in seen):
        return found[0]
    return round(found[0]) if close(found[0], round(found[0])) else None


def attribute_at(name: str, texts: Sequence[tuple[int, str]], length: int) -> str | None:
    """An attribute at another length, from its text at several. None unless each of its numbers can be told."""
    result = texts[0][1]
    if len({re.sub(r"[\s()\[\]]", "", NUMBER.sub("#", text)) for _, text in texts}) > 1:
        return None
    for position, old in enumerate(values(result)):
        points = [(at, values(text)[position]) for at, text in texts]
        new = number_at(points, length)
        # A size that reaches zero or turns negative means something else to MXNet.
        if new is None or (new <= -(name == "begin") and min(value for _, value in points) > 0):
            return None
        result = result if new == old else with_value(result, position, new)
    return result


def _candidates(length: int, value: float) -> Iterator[LengthRule]:
    scaled = [*(LengthRule(curve, offset) for offset in OFFSETS for curve in _POWERS), *map(LengthRule, _OTHERS)]
    yield from (rule._replace(factor=value / rule.at(length)) for rule in scaled if rule.at(length) > 0)
    yield LengthRule(LINE, value - length)
    yield LengthRule(LINE, -value - length, factor=-1)


def is_a_power_of_the_length(points: Sequence[Point], offsets: Sequence[int] = (0,)) -> bool:
    """Whether the numbers are the length itself, its root, or the inverse of either, to five digits."""
    rules = (LengthRule(curve, offset) for offset in offsets for curve in _POWERS)
    return any(all(math.isclose(rule.at(length), value, rel_tol=1e-5) for length, value in points) for rule in rules)


def length_behind(divisor: float) -> int:
    """The length that a divisor is, or is the root of. 0 if it is neither for any length."""
    if not 1 <= divisor <= _LONGEST:
        return 0
    if abs(divisor - round(divisor)) <= min(0.01, 3e-7 * divisor):
        return round(divisor)
    return (
        round(divisor**2) if divisor**2 <= _LONGEST_UNDER_A_ROOT and close(divisor, math.sqrt(round(divisor**2))) else 0
    )
