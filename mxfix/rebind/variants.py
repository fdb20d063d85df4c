"""The graph that is really bound, where that is not the user's own."""

from __future__ import annotations

from typing import Any

from mxfix import events
from mxfix.errors import UnrollError
from mxfix.graph.loops.sources import Obstacle
from mxfix.rebind.record import Member
from mxfix.rewrite.unroll import MOVE_TO_BUCKETS, unrolled_for
from mxfix.shapes.batch import rows_of
from mxfix.shapes.fitting import FittedShapes, Misfit, Target, device_rows, fit_inputs, share
from mxfix.shapes.inference import Analysis


def repair(
    target: Target, data: list[Any], labels: list[Any], member: Member, misfit: Misfit
) -> tuple[Analysis, FittedShapes, events.Notice]:
    """The graph unrolled for these inputs. If there is none, raises `misfit` with what stands in the way."""
    rows = device_rows([*data, *labels], target.workload)[0]
    inputs = share([*data, *labels], rows)
    described = [target.descriptions.get(name) for name in inputs]
    bound = share(described, rows) if None not in described and rows_of(described) else None
    try:
        result = unrolled_for(target.analysis, inputs, bound, ())
        if result is None:
            raise misfit
        lengths = tuple(result[1].lengths.items())
        # One graph serves every batch size of a length.
        analysis = member.unrolled.get(lengths) or member.unrolled.add(lengths, Analysis(result[0]))
        if (analysis.arguments, analysis.auxiliary) != (target.analysis.arguments, target.analysis.auxiliary):
            raise Obstacle(lengths[0][0].node.name, "gives too few steps to use the weights as the module does")
        found = fit_inputs(target._replace(analysis=analysis), data, labels)
    except (Obstacle, Misfit) as obstacle:
        if obstacle is misfit:
            raise
        misfit.reason += f"\nNor can it be unrolled again. {obstacle}"
        misfit.kind, misfit.remedy, misfit.error = "cannot unroll", MOVE_TO_BUCKETS, UnrollError
        raise misfit from None
    changes = " and ".join(dict.fromkeys(f"{length} steps in place of {source.length}" for source, length in lengths))
    message = f"The graph was unrolled again, for {changes}, to run {', '.join(repr(each.name) for each in data)}."
    remedy = "Use a BucketingModule, or pad to the graph's own length."
    return (
        analysis,
        found,
        events.Notice(events.REPAIR, "unrolled again", message, remedy, UnrollError, (AssertionError,)),
    )
