"""Unrolls a symbol again, outright or as the repair of a plain Module."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping, Sequence

from mxfix import events
from mxfix.errors import UnrollError
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.model import InputShapes
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.subgraphs.ordering import ranks
from mxfix.transforms.loops.constants_from_buckets import BucketEvidence
from mxfix.transforms.loops.measurement import Problem
from mxfix.transforms.loops.original_shapes import TELL_OLD_SHAPES, old_shapes
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.loops.sources import BUILD_EACH_LENGTH
from mxfix.transforms.loops.unrolling import Rerolled, reroll
from mxfix.transforms.verdict.doubts import DoubtError

# Symbols take neither attributes nor weak references, so the last few are held here.
_analysed: Recent[Analysis] = Recent(4)


def unroll(
    symbol: Symbol,
    length_free: Collection[str] = (),
    *,
    trained_on: Mapping[str, Sequence[int]] | None = None,
    **input_shapes: Any,
) -> Symbol:
    """The symbol with its loops unrolled for these input shapes, on the same weights.

    `trained_on` gives the shapes that the symbol was written for, of some inputs or all.
    `length_free` names operators, or types of operator, whose constants you know to be free of the length.
    """
    if not isinstance(symbol, mx.sym.Symbol):
        raise TypeError(f"Expected a Symbol, not {type(symbol).__name__}.")
    analysis = _analysed.get(id(symbol)) or _analysed.add(id(symbol), Analysis(symbol))
    vouched = [length_free] if isinstance(length_free, str) else list(length_free)
    # An input may have the name of an option. A shape is neither a mapping nor a list of names.
    if trained_on is not None and not isinstance(trained_on, Mapping):
        if "trained_on" not in analysis.names:
            raise TypeError(f"trained_on takes a dict of shapes by name, not {trained_on!r}.")
        input_shapes["trained_on"], trained_on = trained_on, None
    if "length_free" in analysis.names and vouched and not any(isinstance(each, str) for each in vouched):
        input_shapes["length_free"], vouched = vouched, []
    inputs = checked_shapes(analysis, input_shapes)
    known = checked_shapes(analysis, trained_on) if trained_on else {}
    try:
        unrolled = unrolled_for(analysis, inputs, None, vouched, trained_on=known)
        if unrolled is None:
            _check_runs(analysis, inputs)
            return symbol
    except OperatorError as obstacle:
        listed = " and ".join(f"input {name!r} of shape {shape}" for name, shape in inputs.items())
        message = f"This graph cannot be unrolled for {listed}.\n{obstacle}"
        names = obstacle.names_to_vouch_for(vouched) if isinstance(obstacle, DoubtError) else []
        remedy = obstacle.remedy or remedy_for(names, is_told=bool(known) or bool(loops_of(analysis).sources))
        raise events.refusal(events.Notice(events.REFUSE, "cannot unroll", message, remedy, UnrollError)) from None
    return unrolled[0]


def remedy_for(names: list[str], *, is_told: bool = True) -> str:
    """What to do about a refusal. `names` are the operators to vouch for, if that would help."""
    vouch = (
        f"If these do not depend on the length, vouch for them: mxfix.unroll(symbol, length_free={names}, **shapes)."
    )
    return " ".join([BUILD_EACH_LENGTH if is_told else TELL_OLD_SHAPES, *([vouch] if names else [])])


def checked_shapes(analysis: Analysis, shapes: Mapping[str, Any]) -> InputShapes:
    """The shapes that a user gave by name, as tuples."""
    checked = {name: tuple(map(int, shape)) for name, shape in shapes.items()}
    if not checked or set(checked) - analysis.names or any(min(shape, default=0) < 1 for shape in checked.values()):
        raise ValueError(f"Give positive shapes for inputs among {analysis.arguments}; got {shapes}.")
    return checked


def _check_runs(analysis: Analysis, inputs: InputShapes) -> None:
    try:
        analysis.shapes(inputs)
    except InferenceError as rejection:
        reason = f"is in no loop of three steps or more, and objects: {rejection.detail}"
        raise OperatorError(rejection.operator, reason) from None


def unrolled_for(
    analysis: Analysis,
    inputs: InputShapes,
    bound: InputShapes | None,
    vouched: Collection[str] = (),
    *,
    trained_on: InputShapes | None = None,
    others: Iterable[Analysis] = (),
    weights: InputShapes | None = None,
) -> tuple[Symbol, Rerolled] | None:
    """The graph for these inputs, or None if the old one is right as it is. Raises an OperatorError if there is none.

    `bound` are old input shapes that count if the graph runs them, and `trained_on` are ones that it has to run.
    `others` are graphs of the same network at other lengths, which show how its constants follow the length.
    """
    loops = loops_of(analysis)

    evidence = BucketEvidence(loops, map(loops_of, others))
    problem = Problem(loops, inputs, weights or {}, analysis, vouched, evidence, settings.max_unroll_steps)
    if not trained_on and bound and old_shapes(problem, bound) is not None:
        trained_on = bound
    result = reroll(problem, trained_on or {})
    if result is None:
        return None
    symbol = mx.sym.Group([result.symbol[index] for index in range(result.outputs)])
    ranks.impose(symbol, analysis.symbol.list_inputs())
    return symbol, result
