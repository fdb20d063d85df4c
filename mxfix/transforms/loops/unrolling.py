"""From a graph and new input shapes to the graph for those shapes, or to the reason why there is none."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from mxfix.graph import roles
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, all_axes, changed_axes, resized
from mxfix.transforms.loops.measurement import Measurement, Problem
from mxfix.transforms.loops.new_sizes import NewSizes, find_new_sizes
from mxfix.transforms.loops.original_shapes import TELL_OLD_SHAPES, Guess, OriginalShapes, Search, old_shapes
from mxfix.transforms.loops.sources import Source
from mxfix.transforms.verdict.doubts import DoubtError, doubts
from mxfix.transforms.verdict.own_sizes import OwnSizes
from mxfix.transforms.verdict.probes import Axes
from mxfix.transforms.verdict.resizing import Doubt, Evidence, SizeChange

_MOST_READINGS = 40
_MOST_FAILURES = 6


class Rerolled(NamedTuple):
    symbol: Any  # the new graph's outputs, followed by edges that were measured
    outputs: int
    lengths: dict[Source, int]  # of the sources that change
    followers: dict[str, dict[str, str]]  # by operator, the attributes that were rewritten for the new length

    def changes(self) -> str:
        pairs = dict.fromkeys((length, source.length) for source, length in self.lengths.items())
        return " and ".join(f"{new} steps in place of {old}" for new, old in pairs) or "other sizes"

    def key(self) -> tuple[Any, ...]:
        """Equal for equal graphs, so one serves every batch size of a length."""
        return tuple(self.lengths.items()), repr(self.followers)


class _Attempt(NamedTuple):
    guess: Guess
    sizes: NewSizes
    measured: Measurement | None


def reroll(problem: Problem, known: InputShapes) -> Rerolled | None:
    """None if the old graph is right as it is. `known` are shapes, of some inputs or all, that it has run."""
    known = known or _declared(problem)
    guess, sizes, measured = _choose(problem, known)
    found = _doubts_about_the_rest(problem, guess.inputs, known, is_rewritten=measured is not None)
    if measured is not None:
        found += _doubts_about_the_change(problem, guess, sizes, measured)
    if found:
        raise DoubtError(found)
    if measured is None:
        return None
    followers = {problem.loops.graph.nodes[index].name: attrs for index, attrs in sizes.rewrites().items()}
    return Rerolled(measured.symbol, len(measured.heads), sizes.lengths, followers)


def _doubts_about_the_change(problem: Problem, guess: Guess, sizes: NewSizes, measured: Measurement) -> list[Doubt]:
    evidence, rewritten = problem.evidence, {*sizes.reshapes, *sizes.forced}
    is_compared = bool(sizes.lengths) and evidence.covers(sizes.lengths)
    settled = set()
    for index in (witness.old for witness in measured.witnesses):
        if is_compared and evidence.predict(index, sizes.lengths) is not None:
            settled.add(index)
        elif evidence.differs(index) and index not in rewritten:
            reason = "differs between the graphs for other lengths, by no rule that they show"
            raise OperatorError(problem.loops.graph.nodes[index].name, reason)
    changed = changed_axes(guess.inputs, problem.inputs)
    changed = changed - _batch(problem, guess.inputs) or changed
    lengths = {
        *(axis.size_in(guess.inputs) for axis in changed),
        *(each.length for each in sizes.lengths),
        *guess.alike,
    }
    resizing = measured.resizing(SizeChange(frozenset(lengths), steps=sizes.lengths, rewritten=rewritten))
    return doubts(resizing, problem.inputs, problem.vouched, settled if is_compared else None)


def _doubts_about_the_rest(problem: Problem, old: InputShapes, known: InputShapes, is_rewritten: bool) -> list[Doubt]:
    """A size that the search took over from the request need not be the graph's own. A slice may crop it, say."""
    if not problem.runs(old) or not (is_rewritten or problem.runs(problem.inputs)):
        return []
    batch, changed = _batch(problem, old), changed_axes(old, problem.inputs)
    settled = {axis for axis in all_axes(old) if axis.name in known} | batch | changed
    found = OwnSizes(problem.analysis, problem.vouched).doubts(old, batch, settled)
    if not is_rewritten:
        found += OwnSizes(problem.analysis, problem.vouched, old).doubts(problem.inputs, batch)
    return found


def _batch(problem: Problem, old: InputShapes) -> Axes:
    """Axis 0 of each input, or axis 1 where a loop runs along axis 0."""
    graph = problem.loops.graph
    cuts = [(source.sequence, source.axis) for source in problem.loops.sources]
    cuts += [(node.inputs[0], 0) for node in graph.nodes if node.action is Action.SCAN]

    def steps(shapes: InputShapes) -> list[int]:
        edges = problem.of_old_graph({**problem.weights, **shapes}) or {}
        return [edges[entry][axis] for entry, axis in cuts if entry in edges]

    own = steps(old)
    if not any(len(shape) > 1 and shape[0] in own for shape in old.values()):
        return frozenset(InputAxis(name, 0) for name in old)
    # There may be as many rows as steps by chance. More rows leave the steps as they are.
    second = {name: int(len(shape) > 1 and shape[0] in own) for name, shape in old.items()}
    choices = [frozenset(map(InputAxis._make, axes.items())) for axes in (dict.fromkeys(old, 0), second)]
    doubled = {axes: resized(old, {axis: 2 * axis.size_in(old) for axis in axes}) for axes in choices}
    return next((axes for axes in choices if steps(doubled[axes]) == own), frozenset())


def _declared(problem: Problem) -> InputShapes:
    """The shapes that the inputs' variables state, if each states one and the graph runs them."""
    nodes = [problem.loops.graph.nodes[index] for index in problem.loops.graph.variables(problem.inputs)]
    shapes = {node.name: tuple(each or 0 for each in node.numbers("__shape__")) for node in nodes}
    stated = all(min(shape, default=0) > 0 for shape in shapes.values())
    return shapes if stated and old_shapes(problem, shapes) is not None else {}


def _choose(problem: Problem, known: InputShapes) -> _Attempt:
    """The reading of the old inputs that gives a graph. If another gives a different one, the graph is refused."""
    chosen: _Attempt | None = None
    failures: list[OperatorError] = []
    for reading in itertools.islice(Search(problem, known).readings(), _MOST_READINGS):
        undecided = reading.guess.undecided
        try:
            attempt = _attempt(problem, reading)
        except OperatorError as obstacle:
            failures.append(obstacle)
            if undecided is None and len(failures) >= _MOST_FAILURES:
                break
            continue
        if chosen is None:
            chosen = attempt
            if undecided is None:
                break
            if failures and undecided.is_split and not undecided.squeezes and not reading.guess.is_plainest:
                raise failures[0]  # thicker steps must not be a way round it
        elif attempt.sizes.lengths != chosen.sizes.lengths and _is_plausible(problem, attempt):
            raise _ambiguity(chosen.guess, attempt.guess)
    if chosen is not None:
        return chosen
    if failures:
        raise failures[0]
    if not problem.loops.sources:
        problem.analysis.shapes({**problem.weights, **problem.inputs, **known})  # raises what it has against them
        raise OperatorError(reason=f"The graph does not run {known or problem.inputs}.")
    source = problem.loops.sources[0]
    reason = f"cuts {source.length} steps, but no shapes like {known or problem.inputs} run the graph as it was written"
    remedy = "Give trained_on shapes that the graph runs." if known else TELL_OLD_SHAPES
    raise OperatorError(source.node.name, reason, f"Check the sizes that do not change with the length. {remedy}")


def _is_plausible(problem: Problem, attempt: _Attempt) -> bool:
    """Whether the old inputs may have been these. They were not if a reshape would then cut across their axes."""
    found = (
        _doubts_about_the_change(problem, attempt.guess, attempt.sizes, attempt.measured) if attempt.measured else []
    )
    return all(each.evidence is not Evidence.FITS_ANOTHER for each in found)


def _ambiguity(one: Guess, other: Guess) -> OperatorError:
    assert one.undecided is not None
    reason = f"cuts {one.undecided.length} steps both of {one.inputs} and of {other.inputs}"
    return OperatorError(
        one.undecided.node.name, f"{reason}, and the graph does not say which was meant", TELL_OLD_SHAPES
    )


def _attempt(problem: Problem, reading: OriginalShapes) -> _Attempt:
    sizes, measured = find_new_sizes(problem, reading.shapes)
    if measured is not None:
        _check_weights(problem, measured)
    return _Attempt(reading.guess, sizes, measured)


def _check_weights(problem: Problem, measured: Measurement) -> None:
    graph = problem.loops.graph
    for witness in measured.witnesses:
        node, change = graph.nodes[witness.old], measured.output(witness)
        if node.is_variable and node.name not in problem.inputs and change.varying_axes():
            picked = roles.carried(graph, [each.inputs[1] for each in graph.nodes if each.op == "pick"])
            if witness.old not in picked and node.name not in [*roles.labels(graph), *roles.states(graph)]:
                reason = f"needs {node.name!r} to be {change.new} at the new length, and it is {change.old}"
                raise OperatorError(graph.nodes[graph.readers[witness.old][0]].name, reason)
