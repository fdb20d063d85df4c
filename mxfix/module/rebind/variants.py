"""The graph that is really bound, where that is not the user's own.

`module.symbol` and checkpoints remain the user's graph. A variant has the same arguments, in the same order.
Most programs never need one, so `transforms` is imported only where a variant is made.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, NamedTuple

from mxfix import events
from mxfix.errors import UnrollError
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import Shape
from mxfix.host.modules import ModuleParts
from mxfix.host.types import Context, DataDesc, Executor, Symbol
from mxfix.module.inputs.descriptions import rows_of
from mxfix.module.inputs.fitting import FittedShapes, ShapeMismatch, Target, device_rows, fit_inputs, share
from mxfix.module.rebind.plan import Plan
from mxfix.recent import Recent

if TYPE_CHECKING:
    from mxfix.transforms.fuse.prepacking import Prepacked


class Variant(NamedTuple):
    symbol: Symbol
    unrolled: Analysis | None  # what it was made from, unless that is the user's graph
    prepacked: Prepacked | None = None  # for a fused predictor
    cells: Symbol | None = None  # the unfused graph, where the operator needs its help


class Feed(NamedTuple):
    """What a device is given. A graph is fused for exactly this: a loop over slices reads longer data only in part."""

    shapes: tuple[tuple[str, Shape], ...]
    dtypes: tuple[tuple[str, str], ...]
    context: Context
    parameters: tuple[str, ...]


def feed_of(parts: ModuleParts, plan: Plan, model: Executor | None) -> Feed | None:
    """None if the rows cannot be divided. `model` is an executor whose dtypes the new ones will keep."""
    import numpy

    inputs = [each for each in [*plan.data, *(plan.labels or ())] if model is None or each.name in model.arg_dict]
    try:
        shapes = share(inputs, device_rows(inputs, parts.workload)[0])
    except ShapeMismatch:
        return None
    dtypes = [(each.name, numpy.dtype((model.arg_dict[each.name] if model else each).dtype).name) for each in inputs]
    return Feed(tuple(shapes.items()), tuple(dtypes), parts.contexts[0], tuple(parts.param_names))


class ModuleUse(NamedTuple):
    """All about a module that decides which variant serves it."""

    trains: bool
    inputs_with_gradients: tuple[str, ...]
    monitored: bool
    fused_for: Feed | None  # None unless loops are to be fused


class Unrolled(NamedTuple):
    analysis: Analysis
    fitted: FittedShapes
    notice: events.Notice


class Variants:
    """One Module's variants. Each is made once, so they can be compared by identity."""

    def __init__(self) -> None:
        self._unrolled: Recent[Analysis] = Recent(16)
        self._chosen: Recent[Variant | None] = Recent(32)

    def choose(self, own: Analysis, unrolled: Analysis | None, use: ModuleUse) -> Variant | None:
        """None if the user's own graph is to be bound."""
        key = unrolled or own, use
        if key not in self._chosen:
            graph = _with_stopped_gradients(unrolled or own, use)
            variant = _fused(graph, use, unrolled) or Variant(graph.symbol, unrolled)
            self._chosen.add(key, None if variant.symbol is own.symbol else variant)
        return self._chosen[key]

    def unroll(self, target: Target, data: list[DataDesc], labels: list[DataDesc], misfit: ShapeMismatch) -> Unrolled:
        """The graph unrolled for these inputs. If there is none, raises `misfit` with what stands in the way."""
        from mxfix.transforms.loops.recovery import loops_of
        from mxfix.transforms.unroll import remedy_for, unrolled_for
        from mxfix.transforms.verdict.doubts import DoubtError

        rows = device_rows([*data, *labels], target.workload)[0]
        inputs = share([*data, *labels], rows)
        described = [target.descriptions.get(name) for name in inputs]
        bound = share(described, rows) if None not in described and rows_of(described) else None
        try:
            has_loops = loops_of(target.analysis).sources
            result = unrolled_for(target.analysis, inputs, bound, weights=target.weights) if has_loops else None
            if result is None or not result[1].lengths:
                raise misfit
            symbol, rerolled = result
            key = rerolled.key()  # one graph may serve several batch sizes
            analysis = self._unrolled.get(key) or self._unrolled.add(key, Analysis(symbol))
            if (analysis.arguments, analysis.auxiliary) != (target.analysis.arguments, target.analysis.auxiliary):
                cut = next(iter(rerolled.lengths)).node.name
                raise OperatorError(cut, "gives too few steps to use the weights as the module does")
            fitted = fit_inputs(target._replace(analysis=analysis), data, labels)
        except (OperatorError, ShapeMismatch) as obstacle:
            if obstacle is misfit:
                raise
            misfit.reason += f"\nNor can it be unrolled again. {obstacle}"
            misfit.kind, misfit.error = "cannot unroll", UnrollError
            doubted = obstacle.names_to_vouch_for(()) if isinstance(obstacle, DoubtError) else []
            misfit.remedy = (isinstance(obstacle, OperatorError) and obstacle.remedy) or remedy_for(doubted)
            raise misfit from None
        names = ", ".join(repr(each.name) for each in data)
        message = f"The graph was unrolled again, for {rerolled.changes()}, to run {names}."
        remedy = "Use a BucketingModule, or pad to the graph's own length."
        notice = events.Notice(events.REPAIR, "unrolled again", message, remedy, UnrollError, (AssertionError,))
        return Unrolled(analysis, fitted, notice)


def _with_stopped_gradients(analysis: Analysis, use: ModuleUse) -> Analysis:
    if use.inputs_with_gradients and analysis.embeds:
        from mxfix.transforms.id_gradients import without_gradients_of_ids

        return Analysis(without_gradients_of_ids(analysis.symbol, use.inputs_with_gradients))
    return analysis


def _fused(graph: Analysis, use: ModuleUse, unrolled: Analysis | None) -> Variant | None:
    feed = use.fused_for
    if feed is None or not (graph.slices or graph.regroups):
        return None
    if use.monitored:
        events.stood_aside("the loops of a module", "not fused, since a monitor watches their operators")
        return None
    from mxfix.transforms.fuse import fusing, support
    from mxfix.transforms.fuse.argument_order import in_order
    from mxfix.transforms.fuse.prepacking import prepack

    analysis = copy.copy(graph)  # so that a bucket does not keep its parsed graph
    dtypes = dict(feed.dtypes)
    try:
        fusion = fusing.fused_for(analysis, dict(feed.shapes), support.FusionUse(feed.context, use.trains, dtypes))
    except InferenceError:
        return None
    ordered = in_order(fusion.symbol, analysis.arguments, dtypes) if fusion.layers else graph.symbol
    if not fusing.is_adopted(fusion._replace(symbol=ordered), analysis):
        return None
    if use.trains:
        return Variant(ordered, unrolled, cells=None if support.has_gradients_after_inference() else graph.symbol)
    if None in ShapeProbe(fusion.symbol.get_internals()).infer(dict(feed.shapes), strict=False).outputs:
        return Variant(ordered, unrolled)  # its outputs are new arrays at each run
    prepacked = prepack(fusion.symbol, feed.parameters)
    return Variant(ordered, unrolled, prepacked if prepacked.names else None)
