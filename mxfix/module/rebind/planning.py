"""Decides how a Module would run a set of shapes. Nothing is changed here."""

from __future__ import annotations

from typing import Collection

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.graph import partial_reads
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Shape
from mxfix.host.modules import ModuleParts
from mxfix.host.types import DataDesc, Module
from mxfix.module.inputs.descriptions import rows_of, with_rows
from mxfix.module.inputs.fitting import BATCH, ShapeMismatch, Target, fit_inputs, headline, likely_layouts
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.record import Record
from mxfix.module.rebind.variants import Variants
from mxfix.settings import settings


def weight_shapes(module: Module, record: Record) -> dict[str, Shape]:
    """The shapes that no re-bind may change."""
    group = ModuleParts(module).group
    if record.weight_shapes is None:
        arrays = zip(group.param_names + group.aux_names, group.param_arrays + group.aux_arrays)
        record.weight_shapes = {name: on_devices[0].shape for name, on_devices in arrays}
    return record.weight_shapes


def target_of(module: Module, record: Record) -> Target:
    parts, analysis = ModuleParts(module), record.analysis_of(module)
    labels = [each.name for each in parts.label_shapes or ()]
    labels += [name for name in [*record.descriptions, *parts.label_names] if name in parts.label_names]
    return Target(
        analysis,
        [each.name for each in parts.data_shapes],
        [name for name in dict.fromkeys(labels) if name in analysis.names],
        record.descriptions,
        weight_shapes(module, record),
        parts.workload,
        parts.data_shapes,
        parts.label_shapes,
        # Training on a label that was given as a weight needs its values, and the optimizer counts on its place.
        may_adopt_labels=not module.optimizer_initialized,
        takes_labels=record.share.takes_labels,
        learns=bool(module.for_training and module.optimizer_initialized),
    )


def variants_of(record: Record) -> Variants | None:
    """Only a plain Module is unrolled again: for a bucket, another length has another key."""
    return record.variants if not record.share.is_bucket and settings.is_on("unroll") else None


def plan_shapes(target: Target, data: list[DataDesc], labels: list[DataDesc], variants: Variants | None) -> Plan:
    """Raises ShapeMismatch if there is no way. With `variants`, the graph may be unrolled again, and is doubted."""
    if sorted(each.name for each in data) != sorted(target.data_names):
        misfit = ShapeMismatch(
            BATCH, f"Its data inputs are {target.data_names}.", "Give exactly those, by name or in order."
        )
        misfit.inputs = data
        raise misfit
    misfits = []
    for inputs in likely_layouts(target.analysis, data, labels):
        try:
            plan = _fitting_plan(target, *inputs)
        except ShapeMismatch as misfit:
            misfits.append((misfit.to_keep(), inputs))
            continue
        if variants is not None:
            plan.notices = _doubts(target, plan)
        return plan
    problem, (data, labels) = misfits[0]
    if variants is None or problem.kind == BATCH or problem.has_own_remedy:
        raise problem.to_keep()
    adopted = _unlisted_labels(target)
    unrolled = variants.unroll(_with_labels(target, adopted), data, labels, problem.to_keep())
    plan = Plan(data, labels, unrolled.fitted)
    plan.unrolled, plan.notices, plan.adopted_labels = unrolled.analysis, [unrolled.notice], adopted
    return plan


def _fitting_plan(target: Target, data: list[DataDesc], labels: list[DataDesc]) -> Plan:
    try:
        return Plan(data, labels, fit_inputs(target, data, labels))
    except ShapeMismatch as misfit:
        adopted = [] if misfit.kind == BATCH else _unlisted_labels(target)
        if not adopted:
            raise
    plan = Plan(data, labels, fit_inputs(_with_labels(target, adopted), data, labels))
    plan.adopted_labels = adopted
    return plan


def _unlisted_labels(target: Target) -> list[str]:
    if not target.may_adopt_labels:
        return []
    listed = {*target.data_names, *target.label_names}
    return [name for name in target.analysis.arguments if name in target.analysis.roles.labels and name not in listed]


def _with_labels(target: Target, names: Collection[str]) -> Target:
    weights = {name: shape for name, shape in target.weights.items() if name not in names}
    return target._replace(label_names=[*target.label_names, *names], weights=weights)


def run_of(analysis: Analysis, data: list[DataDesc], keep: bool) -> partial_reads.ShapedGraph | None:
    internals = analysis.internals(keep=keep)
    try:
        return partial_reads.ShapedGraph(internals.graph, internals.shapes(dict(data)), dict(data), rows_of(data))
    except InferenceError:
        return None


def _doubts(target: Target, plan: Plan) -> list[events.Notice]:
    analysis = target.analysis
    if not (analysis.slices or analysis.regroups):
        return []
    bound = [target.descriptions.get(each.name) for each in plan.data]
    only_rows_differ = all(old and with_rows(old, rows_of(plan.data)) == new for old, new in zip(bound, plan.data))
    if not analysis.slices and (only_rows_differ or None in bound):
        return []
    run = run_of(analysis, plan.data, keep=True)
    reference = None if None in bound else run_of(analysis, bound, keep=True)
    doubt = run and partial_reads.doubt(run, reference)
    if not doubt:
        return []
    message = f"{headline('This Module runs', plan.data, target.descriptions)}\nIts graph {doubt}, as on stock MXNet."
    remedy = "If it should use all of the input, bind the symbol that mxfix.unroll(symbol, **shapes) returns."
    return [events.Notice(events.WARN, "input partly used", message, remedy, ShapeError)]
