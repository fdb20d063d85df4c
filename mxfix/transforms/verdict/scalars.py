"""Judges a scalar by where it acts. `sum / 0.8` is in doubt whatever the length, and `step * 0.5` is not."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Iterator

from mxfix.graph.length_rule import is_a_power_of_the_length, length_behind
from mxfix.graph.model import Node
from mxfix.graph.numbers import close, values
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.operators import SETTINGS
from mxfix.transforms.verdict.growth import Count, Growth
from mxfix.transforms.verdict.resizing import MAY_HOLD, SMALL, Doubt, Evidence, Resizing

_GUARD, _PENALTY = 1e-4, 1e8  # as in `count + 1e-8` and `mask * -1e9`
_USUAL_EXPONENTS = (0.5, 1, 2, 3)
# Where the length is not known, these are taken for what they mostly are: the constants of activations, units, and
# the ranges of pixels and sound.
_USUAL_NUMBERS = frozenset([2, 3, 4, 5, 6, 10, 100, 1000, 10_000, 127, 128, 255, 256, 32767, 32768, 65535])


class Scalars:
    def __init__(self, resizing: Resizing, growth: Growth) -> None:
        self.resizing, self.growth = resizing, growth
        self._widths = set() if resizing.how.is_own else set(self._fixed_sizes())

    def doubt(self, index: int) -> Doubt | None:
        node = self.resizing.graph.nodes[index]
        if node.subgraphs or node.has(Trait.ONLY_SETTINGS):
            return None
        for name, text in node.attrs.items():
            if name in SETTINGS or name.startswith("__") or name in node.info.sizes:
                continue
            for value in values(text):
                if not _is_neutral(node, value) and self._acts_on_growth(index, abs(value)):
                    reason = f"applies the constant {text} to what grows with the size"
                    return self._with_evidence(node, value, reason, self.growth.counts)
                if not self.resizing.how.is_batch and self._may_be_the_length(index, abs(value)):
                    return self._on_one_step(node, value, f"holds the constant {text}, {MAY_HOLD}")
        return None

    def _acts_on_growth(self, index: int, value: float) -> bool:
        node, growth = self.resizing.graph.nodes[index], self.growth
        if node.action is Action.LOSS:  # its gradient is a sum over all its values
            return self.resizing.inputs(index)[0].varies
        # Much leads up to a sum over the batch, so there a number counts only if it could be a batch size.
        may_count = not self.resizing.how.is_batch or length_behind(max(value, 1 / value)) not in (0, *_USUAL_NUMBERS)
        return any(
            growth.grows(each)
            or (each in growth.positions and growth.degrees[each])
            or (may_count and each in growth.constants_that_meet_it)
            or (may_count and each in growth.before_a_sum and (node.info.is_affine or each in growth.constants))
            for each in self.resizing.members(index)
        )

    def _may_be_the_length(self, index: int, value: float) -> bool:
        """Whether a number is the length, a neighbour of it, or the root or inverse of one."""
        resizing = self.resizing
        if value in (0, 1):
            return False
        if resizing.graph.nodes[index].info.arithmetic == "power" and value in _USUAL_EXPONENTS:
            return value in resizing.own_lengths or 1 / value in resizing.own_lengths
        if not resizing.how.is_own:
            length = length_behind(max(value, 1 / value))
            return bool(length) and not {length, length**2} & self._widths and length not in _USUAL_NUMBERS
        # Nobody types 0.42857142857142855. Its digits show that it is 3 / 7.
        share = Fraction(value).limit_denominator(max(resizing.own_lengths, default=1)) if value < _PENALTY else None
        is_computed = share is not None and round(value, 6) != value and math.isclose(share, value, rel_tol=1e-12)
        if share and is_computed and share.denominator in resizing.own_lengths:
            return True
        frames = {each.old[axis] for each in resizing.inputs(index) if each.old for axis in each.varying_axes() if axis}
        return any(is_a_power_of_the_length([(length, value)], (-1, 0, 1)) for length in resizing.own_lengths) or any(
            is_a_power_of_the_length([(count, value)]) for count in frames if count not in _USUAL_NUMBERS
        )

    def _fixed_sizes(self) -> Iterator[int]:
        """The widths in the graph, and the strides by which it shortens its input."""
        for change in set(map(self.resizing.change, self.resizing.old)):
            for old, new in zip(change.old or (), change.new or ()):
                if old == new:
                    yield old
                elif old > 1:
                    yield from (2 ** round(math.log2(each / old)) for each in self.resizing.how.lengths if each > old)

    def _on_one_step(self, node: Node, value: float, reason: str) -> Doubt:
        how = self.resizing.how
        doubt = self._with_evidence(node, value, reason, {Count(length, length) for length in how.lengths})
        # Where weights hold the length to a few values, only a number among those can be the length.
        is_near = how.is_near and abs(doubt.gap) <= max(2, max(how.lengths) // 4)
        if doubt.evidence is Evidence.OTHER_DIVISOR and not is_near:
            return doubt._replace(evidence=Evidence.NONE)
        return doubt

    def _with_evidence(self, node: Node, value: float, reason: str, counts: set[Count]) -> Doubt:
        """A divisor shows the size if it equals the number of values that were added up."""
        value = abs(value)
        length = length_behind(max(value, 1 / value)) if value else 0
        doubt = Doubt(node.name, reason, is_of_a_scalar=True)
        if length < SMALL or not counts:
            return doubt
        divides = node.info.scalar == "right" and node.info.arithmetic == ("div" if value > 1 else "mul")
        # The 60 of `sum(x, axis=(1, 2)) / 60` may be 60 steps, or 20 steps of 3 values.
        readings = {
            (count.varying, each)
            for count in counts
            if count.varying
            for each in {length, length * count.varying / count.total}
            if each == int(each)
        }
        if any({each for at, each in readings if at == count.varying} == {count.varying} for count in counts):
            return doubt._replace(evidence=Evidence.DIVISOR if divides else Evidence.SAME_NUMBER)
        is_explained = length in _USUAL_NUMBERS or (length in self._widths and not close(max(value, 1 / value), length))
        names_another = divides and not is_explained and all(at != each for at, each in readings)
        gap = length - max(counts).varying
        return doubt._replace(evidence=Evidence.OTHER_DIVISOR if names_another else Evidence.NONE, gap=gap)


def _is_neutral(node: Node, value: float) -> bool:
    """Whether it is a sign, a square, a guard, a mask's penalty or a step of one, which no length would give."""
    arithmetic = node.info.arithmetic
    if value in (0, -1) or abs(value) >= _PENALTY:
        return True
    if arithmetic == "power":
        return abs(value) in _USUAL_EXPONENTS
    if arithmetic in ("mul", "div") and node.info.scalar == "right":
        return False  # nobody writes `sum / 1`, but `sum / (20 * 0.05)` gives that
    return value == 1 or abs(value) <= _GUARD
