"""Unrolls a symbol again, outright or as the repair of a plain Module."""

from __future__ import annotations

import json
from typing import Any, Collection

from mxfix import events
from mxfix.errors import UnrollError
from mxfix.graph import coverage
from mxfix.graph.loops.description import Description
from mxfix.graph.loops.recovery import describe
from mxfix.graph.loops.reroll import Inference, Inputs, Rerolled, reroll
from mxfix.graph.loops.sources import Obstacle
from mxfix.graph.model import Shape, Shapes
from mxfix.host import mx
from mxfix.ordering import ranks
from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.shapes.fitting import headline
from mxfix.shapes.inference import Analysis, Rejected, infer

MOVE_TO_BUCKETS = (
    "Build the graph for each length instead: mx.mod.BucketingModule(lambda length: (network(length), data_names, "
    "label_names), default_bucket_key=longest). If the operator does not depend on the length, vouch for it with "
    "mxfix.unroll(symbol, length_free=[its name], **shapes)."
)

# Symbols take neither attributes nor weak references, so the last few are held here.
_analysed: Recent[Analysis] = Recent(4)


def unroll(symbol: Any, length_free: Collection[str] = (), **input_shapes: Any) -> Any:
    """The symbol with its loops unrolled for these input shapes, on the same weights.

    `length_free` names operators, or types of operator, whose constants you know to be free of the length.
    """
    if not isinstance(symbol, mx.sym.Symbol):
        raise TypeError(f"Expected a Symbol, not {type(symbol).__name__}.")
    analysis = _analysed.get(id(symbol)) or _analysed.add(id(symbol), Analysis(symbol))
    inputs = {name: tuple(map(int, shape)) for name, shape in input_shapes.items()}
    unknown = sorted(set(inputs) - analysis.names)
    if unknown or not inputs or any(min(shape, default=0) < 1 for shape in inputs.values()):
        raise ValueError(f"Give positive shapes for inputs among {analysis.arguments}; got {input_shapes}.")
    try:
        unrolled = unrolled_for(analysis, inputs, None, [length_free] if isinstance(length_free, str) else length_free)
        if unrolled is None:
            _check_needs_nothing(analysis, inputs)
    except Obstacle as obstacle:
        inputs_given = [mx.io.DataDesc(name, shape) for name, shape in inputs.items()]
        message = f"{headline('This graph cannot be unrolled for', inputs_given, {})}\n{obstacle}"
        notice = events.Notice(events.REFUSE, "cannot unroll", message, MOVE_TO_BUCKETS, UnrollError)
        raise events.refusal(notice) from None
    return symbol if unrolled is None else unrolled[0]


def _check_needs_nothing(analysis: Analysis, inputs: Inputs) -> None:
    try:
        analysis.shapes(inputs)
        survey = analysis.survey()
        run = coverage.Run(survey.graph, survey.shapes(inputs), inputs, 0)
    except Rejected as rejection:
        reason = f"is in no loop of three steps or more, and objects: {rejection.reason.rstrip('.')}"
        raise Obstacle(rejection.operator, reason) from None
    fed = survey.graph.downstream(survey.graph.variables(inputs))
    for tail in coverage.unread_tails(run):
        cropped = [source for source in analysis.loops.sources if source.index in fed and source.length == tail.stop]
        if cropped:
            raise Obstacle(tail.operator, f"crops axis {tail.axis} to the old length, {tail.stop}")


def loops_of(analysis: Analysis) -> Description:
    """Recovered once for each symbol. Its node indices are those of `analysis.survey()`."""
    if analysis.loops is None:
        analysis.loops = describe(analysis.survey().graph)
    return analysis.loops


def unrolled_for(
    analysis: Analysis, inputs: Inputs, bound: Inputs | None, vouched: Collection[str]
) -> tuple[Any, Rerolled] | None:
    survey = analysis.survey()
    loaded = None

    def of_old_graph(shapes: Inputs) -> Shapes | None:
        try:
            return survey.shapes(shapes)
        except Rejected:
            return None

    def of_heads(document: dict[str, Any], shapes: Inputs) -> list[Shape | None]:
        nonlocal loaded
        loaded = mx.sym.load_json(json.dumps(document, ensure_ascii=False, check_circular=False))
        names = {document["nodes"][index]["name"] for index in document["arg_nodes"]}
        try:
            return infer(loaded, {name: shape for name, shape in shapes.items() if name in names})[1]
        except Rejected as rejection:
            raise Obstacle(rejection.operator, f"objects to the new length: {rejection.reason.rstrip('.')}") from None

    result = reroll(
        loops_of(analysis), inputs, bound, Inference(of_old_graph, of_heads), vouched, settings.max_unroll_steps
    )
    if result is None or loaded is None:
        return None
    symbol = mx.sym.Group([loaded[index] for index in range(result.outputs)])
    ranks.impose(symbol, analysis.symbol.list_inputs())
    return symbol, result
