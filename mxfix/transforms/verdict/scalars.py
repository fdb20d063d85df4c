"""Judges a scalar by where it acts. `sum / 0.8` is in doubt whatever the length, and `step * 0.5` is not."""

from __future__ import annotations

import math
from fractions import Fraction

from mxfix.graph.length_rule import is_a_power_of_the_length, length_behind
from mxfix.graph.model import Node, size
from mxfix.graph.numbers import close, values
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.operators import SETTINGS
from mxfix.transforms.verdict.growth import Count, Growth
from mxfix.transforms.verdict.resizing import MAY_HOLD, SMALL, Doubt, Evidence, Resizing

_GUARD, _PENALTY = 1e-4, 1e8  # as in `count + 1e-8` and `mask * -1e9`
_SCALING = ("mul", "div")
_PERIOD = 10_000
_USUAL_EXPONENTS = (0.5, 1, 2, 3)
# Where the length is not known, these are taken for what they mostly are: the constants of activations, units, and
# the ranges of pixels and sound.
_USUAL_NUMBERS = frozenset([2, 3, 4, 5, 6, 10, 100, 1000, 10_000, 127, 128, 255, 256, 32767, 32768, 65535])


class Scalars:
    def __init__(self, resizing: Resizing, growth: Growth, before_layers: set[int]) -> None:
        """`before_layers` are the nodes that prepare an input, before any weight meets it."""
        self.resizing, self.growth, self._before_layers = resizing, growth, before_layers
        changes = set() if resizing.how.is_own else set(map(resizing.change, resizing.old))
        extents = {pair for change in changes for pair in zip(change.old or (), change.new or ())}
        self._widths = {old for old, new in extents if old == new}
        # A detector scales its cells back by the strides that have shortened the input.
        shortened = [length / old for old, new in extents if old != new for length in resizing.how.lengths]
        self._strides = {2 ** round(math.log2(each)) for each in shortened if each > 1}

    def doubt(self, index: int) -> Doubt | None:
        node = self.resizing.graph.nodes[index]
        if node.subgraphs or node.has(Trait.ONLY_SETTINGS):
            return None
        for name, text in node.attrs.items():
            if name in SETTINGS or name.startswith("__") or name in node.info.sizes:
                continue
            for value in values(text):
                is_neutral = _is_neutral(node, value) or self._makes_frequencies(index, abs(value))
                if not is_neutral and self._acts_on_growth(index, abs(value)):
                    reason = f"applies the constant {text} to what grows with the size"
                    return self._with_evidence(node, value, reason, self.growth.counts)
                if not is_neutral and self._undoes_a_mean(index, abs(value)):
                    reason = f"scales a mean by {text}, which may be the number of its values"
                    return self._with_evidence(node, value, reason, self.growth.averaged)
                if not self.resizing.how.is_batch and self._may_be_the_length(index, abs(value)):
                    return self._on_one_step(node, value, f"holds the constant {text}, {MAY_HOLD}")
        return None

    def _acts_on_growth(self, index: int, value: float) -> bool:
        node, growth = self.resizing.graph.nodes[index], self.growth
        if node.action is Action.LOSS:  # its gradient is a sum over all its values
            return self.resizing.inputs(index)[0].varies
        # Much leads up to a sum over the batch, so there a number counts only if it could be a batch size.
        may_count = not self.resizing.how.is_batch or _is_an_unusual_count(value)
        return any(
            growth.grows(each)
            or ((each in growth.positions or node.action is Action.PRODUCT) and growth.degrees[each])
            or (may_count and each in growth.constants_that_meet_it)
            or (may_count and each in growth.before_a_sum and (node.info.is_affine or each in growth.constants))
            for each in self.resizing.members(index)
        )

    def _makes_frequencies(self, index: int, value: float) -> bool:
        """Whether it belongs to the usual encoding of positions, `10000 ** (arange(width) / width)`."""
        output = self.resizing.output(index)
        if index not in self.growth.constants or output.varies or size(output.old or ()) <= SMALL:
            return False
        width = size(output.old or ())
        shares = [
            unit / count for unit in (1, 2, math.log(_PERIOD), 2 * math.log(_PERIOD)) for count in (width, width - 1)
        ]
        return value == _PERIOD or any(close(value, each) or close(1 / value, each) for each in shares)

    def _undoes_a_mean(self, index: int, value: float) -> bool:
        """Whether it may be the number of values that were averaged, as in `mean(errors) * pixels`."""
        if index not in self.growth.behind_a_mean or self.resizing.graph.nodes[index].info.arithmetic not in _SCALING:
            return False
        if not self.resizing.how.is_own:  # any other count is in doubt on one step's values too
            ratio = 1 / abs(value - 1) if value != 1 else 1  # as in the n / (n - 1) of a variance
            return _is_an_unusual_count(value) if self.resizing.how.is_batch else _is_an_unusual_count(ratio)
        counts = {each * share for count in self.growth.averaged for each in count for share in (0.5, 1)}
        counts -= {count.varying * 0.5 for count in self.growth.averaged}  # 10 and 0.1 are common at 20 steps
        return any(close(max(value, 1 / value), count) for count in counts if count > 2)

    def _may_be_the_length(self, index: int, value: float) -> bool:
        """Whether a number is the length, a neighbour of it, or the root or inverse of one."""
        resizing = self.resizing
        if value in (0, 1):
            return False
        if resizing.graph.nodes[index].info.arithmetic == "power" and value in _USUAL_EXPONENTS:
            return value in resizing.own_lengths or 1 / value in resizing.own_lengths
        frames = {each.old[axis] for each in resizing.inputs(index) if each.old for axis in each.varying_axes() if axis}
        if not resizing.how.is_own:
            return self._may_be_some_length(index, value, frames)
        lengths = {length + offset for length in resizing.own_lengths for offset in (-1, 0, 1)} - {1}
        # Nobody types 0.42857142857142855. Its digits show that it is 3 / 7.
        share = Fraction(min(value, _PENALTY)).limit_denominator(max(lengths, default=1))
        if round(value, 6) != value and math.isclose(share, value, rel_tol=1e-12) and share.denominator in lengths:
            return True
        if resizing.graph.nodes[index].op == "clip" and value in _USUAL_NUMBERS:
            return value in lengths  # a bound of 3 is not taken for the root of 9 steps
        return any(is_a_power_of_the_length([(each, value)]) for each in lengths | (frames - _USUAL_NUMBERS))

    def _may_be_some_length(self, index: int, value: float, frames: set[int]) -> bool:
        """The same where the graph's own length is not known."""
        graph, number = self.resizing.graph, max(value, 1 / value)
        node, length = graph.nodes[index], length_behind(number)
        if not _is_an_unusual_count(value):
            return False
        if length in self.resizing.how.lengths:
            return True
        source = graph.nodes[node.inputs[0][0]] if node.inputs else node
        if node.info.arithmetic not in _SCALING and frames and index not in self.growth.constants:
            return False  # a shift or a threshold on each step's values
        is_of_pixels = index in self._before_layers and len(self.resizing.output(index).old or ()) > 3
        # A width is there as its root, or as the divisor of a sum over the features.
        is_a_width = length in self._widths and (number != length or source.has(Trait.SUMS))
        is_a_stride = number in self._strides
        return not (
            is_of_pixels or is_a_width or is_a_stride or length**2 in self._widths or source.op == "L2Normalization"
        )

    def _on_one_step(self, node: Node, value: float, reason: str) -> Doubt:
        how = self.resizing.how
        doubt = self._with_evidence(node, value, reason, {Count(length, length) for length in how.lengths})
        # Where weights hold the length to a few values, only a number among those can be the length.
        is_near = how.is_near and abs(doubt.gap) <= max(2, max(how.lengths) // 4)
        may_be_a_width = length_behind(max(abs(value), 1 / abs(value))) in self._widths
        if doubt.evidence is Evidence.SAME_NUMBER or (doubt.evidence is Evidence.DIVISOR and may_be_a_width):
            return doubt._replace(evidence=Evidence.SAME_ON_A_STEP)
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


def _is_an_unusual_count(value: float) -> bool:
    """Whether a number could be a size, or the root or inverse of one, and is not known as anything else."""
    length = length_behind(max(value, 1 / value))
    return bool(length) and length not in _USUAL_NUMBERS and bool(math.log10(length) % 1)


def _is_neutral(node: Node, value: float) -> bool:
    """Whether it is a sign, a square, a guard, a mask's penalty or a step of one, which no length would give."""
    arithmetic = node.info.arithmetic
    if value in (0, -1) or abs(value) >= _PENALTY:
        return True
    if arithmetic == "power":
        return abs(value) in _USUAL_EXPONENTS
    if arithmetic in ("mul", "div") and node.info.scalar == "right":
        return False  # nobody writes `sum / 1`, but `sum / (20 * 0.05)` gives that
    return value == 1 or (abs(value) <= _GUARD and close(value, float(f"{value:.0e}")))
