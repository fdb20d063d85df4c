"""From a graph and new input shapes to the graph for those shapes, or to the reason why there is none."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from mxfix.graph import roles
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.transforms.loops.kept_lengths import check_no_short_loop, check_nothing_restores
from mxfix.transforms.loops.length_doubts import LengthDoubts
from mxfix.transforms.loops.measurement import Measurement, Problem
from mxfix.transforms.loops.new_sizes import NewSizes, find_new_sizes
from mxfix.transforms.loops.original_shapes import TELL_OLD_SHAPES, Guess, OriginalShapes, Search, old_shapes
from mxfix.transforms.loops.sources import BUILD_EACH_LENGTH, Source

_MOST_READINGS = 40
_MOST_FAILURES = 6


class Rerolled(NamedTuple):
    symbol: Any  # the new graph's outputs, followed by edges that were measured
    outputs: int
    lengths: dict[Source, int]  # of the sources that change
    followers: dict[str, dict[str, str]]  # by operator, the attributes that were rewritten for the new length
    assumed: str  # a sentence on what had to be assumed about the old inputs, if anything

    def changes(self) -> str:
        pairs = dict.fromkeys((length, source.length) for source, length in self.lengths.items())
        return " and ".join(f"{new} steps in place of {old}" for new, old in pairs)

    def key(self) -> tuple[Any, ...]:
        """Equal for equal graphs, so one serves every batch size of a length."""
        return tuple(self.lengths.items()), repr(self.followers)


class _Attempt(NamedTuple):
    guess: Guess
    draft: NewSizes
    measured: Measurement | None


def reroll(problem: Problem, known: InputShapes) -> Rerolled | None:
    """None if no loop changes its length. `known` are shapes, of some inputs or all, that the old graph has run."""
    known = known or _declared(problem)
    if not problem.loops.sources:
        check_no_short_loop(problem, known)
        return None
    (guess, draft, measured), assumed = _choose(problem, known)
    check_nothing_restores(problem, draft, known)
    if measured is None:
        return None
    doubts = list(LengthDoubts(draft, measured, guess.alike).doubts())
    if doubts:
        names = list(dict.fromkeys(doubt.operator for doubt in doubts))
        vouch = f"mxfix.unroll(symbol, length_free={names}, **shapes)"
        raise OperatorError(
            *doubts[0], f"{BUILD_EACH_LENGTH} If these do not depend on the length, vouch for them: {vouch}."
        )
    followers = {problem.loops.graph.nodes[index].name: attrs for index, attrs in draft.rewrites().items()}
    return Rerolled(measured.symbol, len(measured.heads), draft.lengths, followers, assumed)


def _declared(problem: Problem) -> InputShapes:
    """The shapes that the inputs' variables state, if each states one and the graph runs them."""
    nodes = [problem.loops.graph.nodes[index] for index in problem.loops.graph.variables(problem.inputs)]
    shapes = {node.name: tuple(each or 0 for each in node.numbers("__shape__")) for node in nodes}
    stated = all(min(shape, default=0) > 0 for shape in shapes.values())
    return shapes if stated and old_shapes(problem, shapes) is not None else {}


def _choose(problem: Problem, known: InputShapes) -> tuple[_Attempt, str]:
    """The first reading of the old inputs that gives a graph, and what is assumed if another gives a different one."""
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
        elif attempt.draft.lengths != chosen.draft.lengths:
            return chosen, _assumption(chosen, attempt)
    if chosen is not None:
        return chosen, ""
    if failures:
        raise failures[0]
    source = problem.loops.sources[0]
    reason = f"cuts {source.length} steps, but no shapes like {known or problem.inputs} run the graph as it was written"
    remedy = "Give trained_on shapes that the graph runs." if known else TELL_OLD_SHAPES
    raise OperatorError(source.node.name, reason, f"Check the sizes that do not change with the length. {remedy}")


def _assumption(chosen: _Attempt, rival: _Attempt) -> str:
    source = chosen.guess.undecided
    assert source is not None
    if not chosen.guess.is_plainest or source not in chosen.draft.lengths:
        reason = f"cuts {source.length} steps both of {chosen.guess.inputs} and of {rival.guess.inputs}"
        raise OperatorError(source.node.name, f"{reason}, and the graph does not say which was meant", TELL_OLD_SHAPES)
    return (
        f"Operator {source.node.name} does not say how many values make one step. One is assumed, "
        f"as if the graph had been written for {chosen.guess.inputs}."
    )


def _attempt(problem: Problem, reading: OriginalShapes) -> _Attempt:
    draft, measured = find_new_sizes(problem, reading.shapes)
    if measured is not None:
        _check_weights(problem, measured)
    return _Attempt(reading.guess, draft, measured)


def _check_weights(problem: Problem, measured: Measurement) -> None:
    graph = problem.loops.graph
    for witness in measured.witnesses:
        node, change = graph.nodes[witness.old], measured.output(witness)
        if node.is_variable and node.name not in problem.inputs and change.varying_axes():
            picked = roles.carried(graph, [each.inputs[1] for each in graph.nodes if each.op == "pick"])
            if witness.old not in picked and node.name not in [*roles.labels(graph), *roles.states(graph)]:
                reason = f"needs {node.name!r} to be {change.new} at the new length, and it is {change.old}"
                raise OperatorError(graph.nodes[graph.readers[witness.old][0]].name, reason)
