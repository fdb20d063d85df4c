"""The input shapes that a graph was written for. A checkpoint does not record them, so they are searched for.

Starting from the new shapes, each source in turn is given its old length by changing the input axes that it
follows. The remaining inputs, such as labels, are then changed to match.
"""

from __future__ import annotations

import itertools
from typing import FrozenSet, Iterator, NamedTuple

from mxfix.graph.builder import rebuilt
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import InputShapes, Shape, Shapes
from mxfix.graph.sizes import InputAxis, loses_values, resized
from mxfix.graph.symbols import symbol_of
from mxfix.transforms.loops.measurement import Problem
from mxfix.transforms.loops.sources import Source

Axes = FrozenSet[InputAxis]

MOST_INFERENCES = 1000
_MOST_TRIED_APART = 12
_REJECTED = -1
TELL_OLD_SHAPES = "Say what the graph was written for: mxfix.unroll(symbol, trained_on={name: shape}, **shapes)."


class Guess(NamedTuple):
    inputs: InputShapes
    settled: Axes
    # Old sizes that would do as well, as 11 does beside 12 in front of a stride of 2.
    alike: frozenset[int] = frozenset()
    cut: frozenset[tuple[int, int]] = frozenset()  # the new and the old size of the axes that sources cut
    # A source for which the graph alone does not say how many values make one step.
    undecided: Source | None = None
    is_plainest: bool = True  # one value for each step, with no reshape read as the length

    def moved(self, axes: Axes, extent: int) -> Guess:
        return self._replace(inputs=resized(self.inputs, dict.fromkeys(axes, extent)), settled=self.settled | axes)


class OriginalShapes(NamedTuple):
    guess: Guess
    shapes: Shapes  # of the old graph's edges


def old_shapes(problem: Problem, inputs: InputShapes) -> Shapes | None:
    """None unless the old graph runs these inputs. From 1.5, inference lets a reshape lose values."""
    shapes = problem.of_old_graph({**problem.weights, **inputs})
    if shapes is None:
        return None
    nodes = [(node, (index, 0)) for index, node in enumerate(problem.loops.graph.nodes) if node.inputs]
    return (
        None if any(loses_values(node, shapes.get(node.inputs[0]), shapes.get(own)) for node, own in nodes) else shapes
    )


class Search:
    def __init__(self, problem: Problem, known: InputShapes) -> None:
        self.problem, self.graph, self.known = problem, problem.loops.graph, known
        self._inferences = itertools.count()

    def readings(self) -> Iterator[OriginalShapes]:
        """The likeliest first."""
        settled = frozenset(InputAxis(name, axis) for name, shape in self.known.items() for axis in range(len(shape)))
        guesses: Iterator[Guess] = iter([Guess({**self.problem.inputs, **self.known}, settled)])
        for source in self.problem.loops.sources:
            guesses = self._for_each(source, guesses)
        for guess in guesses:
            for inputs in self._completions(guess):
                if next(self._inferences) > MOST_INFERENCES:
                    return
                shapes = old_shapes(self.problem, inputs)
                if shapes is not None:
                    yield OriginalShapes(guess._replace(inputs=inputs), shapes)

    def _for_each(self, source: Source, guesses: Iterator[Guess]) -> Iterator[Guess]:
        before = [self.graph.nodes[index] for index in self.graph.upstream([source.sequence[0]])]
        names = [name for name in self.problem.inputs if any(each.name == name and each.is_variable for each in before)]
        if set(names) <= set(self.known):
            return guesses
        stated = {number for node in before if node.op == "Reshape" for number in node.numbers("shape") if number}
        hidden = any(number > 0 and number % source.length == 0 for number in stated)
        probe = _SourceProbe(self.problem, source, stated, self._inferences)
        return (each for guess in guesses for each in probe.guesses(guess, names, behind_a_reshape=hidden))

    def _completions(self, guess: Guess) -> Iterator[InputShapes]:
        """An axis that no loop cuts may still be time, if its new size is like that of one that is."""
        new = self.problem.inputs
        pairs = {(now, was) for name in new for now, was in zip(new[name], guess.inputs[name]) if now != was}
        options = [_shapes_like(name, guess, pairs | guess.cut) for name in guess.inputs]
        ranks = range(max(map(len, options)))
        in_step = [tuple(each[min(rank, len(each) - 1)] for each in options) for rank in ranks]
        for shapes in itertools.chain(
            dict.fromkeys(in_step), (c for c in itertools.product(*options) if c not in in_step)
        ):
            yield dict(zip(guess.inputs, shapes))


def _shapes_like(name: str, guess: Guess, pairs: set[tuple[int, int]]) -> list[Shape]:
    shape = guess.inputs[name]
    choices = []
    for axis, extent in enumerate(shape):
        alike = [] if (name, axis) in guess.settled else sorted(pairs)
        exact = [was for now, was in alike if now == extent]
        near = [extent - now + was for now, was in alike if abs(extent - now) <= 2]
        near += [extent // now * was for now, was in alike if extent % now == 0]
        choices.append({**{each: 3 for each in near if each > 0}, **dict.fromkeys(exact, 1), extent: 0})
    # An input that no loop has explained is likelier to have one axis of time than none.
    usual = 0 if any(each == name for each, _ in guess.settled) else 1
    costs = {each: sum(choice[extent] for choice, extent in zip(choices, each)) for each in itertools.product(*choices)}
    return sorted(costs, key=lambda each: (abs(costs[each] - usual), costs[each]))


class _SourceProbe:
    """Measures the axis that one source cuts. `stated` are the sizes in the reshapes in front of it."""

    def __init__(self, problem: Problem, source: Source, stated: set[int], inferences: Iterator[int]) -> None:
        self.source, self.problem, self.stated, self.inferences = source, problem, stated, inferences
        self.probe = ShapeProbe(symbol_of(rebuilt(problem.loops.graph, {}, [source.sequence])))

    def extent(self, guess: Guess) -> int | None:
        if next(self.inferences) > MOST_INFERENCES:
            return _REJECTED
        try:
            shape = self.problem.measure(self.probe, guess.inputs)[0]
        except InferenceError:
            return _REJECTED
        if shape is not None and not -len(shape) <= self.source.axis < len(shape):
            raise OperatorError(self.source.node.name, f"cuts axis {self.source.axis} of an input of shape {shape}")
        return shape[self.source.axis] if shape else None

    def guesses(self, guess: Guess, names: list[str], *, behind_a_reshape: bool) -> Iterator[Guess]:
        source, extent = self.source, self.extent(guess)
        may_be_thick = source.is_split and not source.squeezes
        begun = {name for name, _ in guess.settled}
        if extent is None or (extent == source.length and not behind_a_reshape):
            yield guess
            return
        if may_be_thick and extent > 0 and extent % source.length == 0:
            names = [name for name in names if name not in begun]
        groups = _groups(guess, names)
        slopes = {axes: self._slope(guess, axes, extent) for axes in groups} if extent > 0 else {}
        # Behind reshape((32, -1, width)), an axis of 32 rows is the last that should be taken for time.
        likeliest = sorted(slopes, key=lambda axes: _extent_of(guess, axes) in self.stated)
        slopes = {axes: slopes[axes] for axes in likeliest if slopes[axes]}
        if not slopes:
            if extent > 0:
                yield guess._replace(undecided=source) if behind_a_reshape else guess
            if behind_a_reshape or extent == _REJECTED:
                mark = guess._replace(undecided=source, is_plainest=False) if behind_a_reshape else guess
                yield from self._blindly(mark, groups)
            return
        if (
            may_be_thick
            and extent != source.length
            and any(a.isdisjoint(b) and _share_an_input(a, b) for a in slopes for b in slopes)
        ):
            raise OperatorError(
                source.node.name, "splits an axis that holds the batch as well as time", TELL_OLD_SHAPES
            )
        for thickness in _divisors(extent) if may_be_thick else [1]:
            mark = guess._replace(undecided=source, is_plainest=guess.is_plainest and thickness == 1)
            for axes, slope in slopes.items():
                yield from self._solve(mark if may_be_thick else guess, axes, slope, extent, thickness * source.length)

    def _slope(self, guess: Guess, axes: Axes, extent: int) -> float:
        """How much these axes grow for each element that the cut axis does; 0 if it does not follow them."""
        now = _extent_of(guess, axes)
        # A long way gives the best estimate, but a table of positions may end before it.
        for other in (17 * now, 2 * now, (now + 1) // 2):
            there = self.extent(guess.moved(axes, other))
            if there != _REJECTED:
                return max(0, (other - now) / (there - extent)) if there and there != extent else 0
        return 0

    def _solve(self, guess: Guess, axes: Axes, slope: float, extent: int, wanted: int) -> Iterator[Guess]:
        estimate = round(_extent_of(guess, axes) + (wanted - extent) * slope)
        reach = 0 if slope == 1 else min(int(slope) + 1, 32)
        nearby = sorted(range(max(1, estimate - reach), estimate + reach + 1), key=lambda each: abs(each - estimate))
        hits = [each for each in nearby if self.extent(guess.moved(axes, each)) == wanted]
        for each in hits:
            yield guess.moved(axes, each)._replace(alike=guess.alike | set(hits), cut=guess.cut | {(extent, wanted)})

    def _blindly(self, guess: Guess, groups: list[Axes]) -> Iterator[Guess]:
        """A size in front of the source hides what it follows, so try the usual strides and kernels."""
        length = self.source.length
        for stride, spare in ((1, 0), (2, 0), (4, 0), (8, 0), (1, 1), (1, -1), (1, 2), (1, 4)):
            for axes in groups:
                yield from self._if_it_fits(guess, axes, length * stride + spare)
        for axes in groups:
            if all(axis == len(guess.inputs[name]) - 1 == 1 for name, axis in axes):  # a flattened sequence
                for thickness in _divisors(_extent_of(guess, axes)):
                    yield from self._if_it_fits(guess, axes, length * thickness)

    def _if_it_fits(self, guess: Guess, axes: Axes, extent: int) -> Iterator[Guess]:
        moved = guess.moved(axes, extent)
        if moved.inputs != guess.inputs and self.extent(moved) == self.source.length:
            yield moved


def _extent_of(guess: Guess, axes: Axes) -> int:
    return min(axes).size_in(guess.inputs)


def _share_an_input(one: Axes, other: Axes) -> bool:
    return bool(dict(one).keys() & dict(other).keys())


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, int(number**0.5) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _groups(guess: Guess, names: list[str]) -> list[Axes]:
    """Sets of axes that may be one time axis: equally long, with at most one in each input. The largest first."""
    by_extent: dict[int, list[InputAxis]] = {}
    for name in names:
        for axis, extent in enumerate(guess.inputs[name]):
            if (name, axis) not in guess.settled:
                by_extent.setdefault(extent, []).append(InputAxis(name, axis))
    groups: list[Axes] = []
    for axes in by_extent.values():
        full = [frozenset(each for each in axes if each[1] == position) for _, position in axes]
        full += [frozenset({each.name: each for each in order}.values()) for order in (axes, axes[::-1])]
        groups += full
        if len(axes) <= _MOST_TRIED_APART:
            groups += [group - {each} for group in full for each in sorted(group)]
            groups += [frozenset([each]) for each in axes]
    return sorted(filter(None, dict.fromkeys(groups)), key=len, reverse=True)
