"""Decides how a Module would run a batch or a set of shapes. Nothing is changed here."""

from __future__ import annotations

from typing import Any, Hashable

from mxfix import events, host
from mxfix.errors import ShapeError
from mxfix.graph import coverage
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.rebind import variants
from mxfix.rebind.record import Member
from mxfix.settings import settings
from mxfix.shapes.batch import Reading, View, batch_axis, describe, first_part, match, rows_of, with_rows
from mxfix.shapes.fitting import BATCH, FittedShapes, Misfit, Target, device_rows, fit_inputs, headline
from mxfix.shapes.inference import Analysis, Rejected


class Plan:
    """The descriptions to bind, and how the batch's arrays map onto them."""

    def __init__(self, data: list[Any], labels: list[Any] | None, found: FittedShapes | None = None) -> None:
        self.data, self.labels = data, labels or None
        self.fitted = found  # None if the module had these shapes already
        self.unrolled: Analysis | None = None
        self.notices: list[events.Notice] = []
        self.data_positions: list[int] = []
        self.label_positions: list[int] = []
        self.given_labels = 0
        self.rearranges = False

    def arrange_labels(self, labels: Any) -> Any:
        """Labels that the caller has already picked out are left as they are."""
        return [labels[at] for at in self.label_positions] if len(labels) == self.given_labels else labels

    def arrange(self, batch: Any) -> Any:
        """The batch as MXNet has to see it."""
        if not isinstance(batch, list):
            labels = [batch.label[position] for position in self.label_positions]
            return View(batch, data=[batch.data[position] for position in self.data_positions], label=labels)
        parts = [self.arrange(part) for part in batch]
        if _list_is_understood(self.data):
            return parts
        data = [_join([part.data[index] for part in parts], each) for index, each in enumerate(self.data)]
        given = (self.labels or [])[: len(self.label_positions)]
        labels = [_join([part.label[index] for part in parts], each) for index, each in enumerate(given)]
        return View(parts[0], data=data, label=labels)


def _list_is_understood(data: list[Any]) -> bool:
    return host.takes_a_batch_for_each_device() and all(batch_axis(each) == 0 for each in data)


def _join(arrays: list[Any], description: Any) -> Any:
    if batch_axis(description) < 0:
        return arrays[0]
    return mx.nd.concat(*[array.as_in_context(arrays[0].context) for array in arrays], dim=batch_axis(description))


def signature(data: list[Any], labels: list[Any] | None) -> Hashable:
    return tuple([(*each, each.layout) for each in data]), tuple([(*each, each.layout) for each in labels or ()])


def analysis_of(module: Any, member: Member) -> Analysis:
    if member.analysis is None or member.analysis.symbol is not module._symbol:
        member.analysis = Analysis(module._symbol)
    return member.analysis


def weight_shapes(module: Any) -> dict[str, Shape]:
    """The shapes that no re-bind may change."""
    group = module._exec_group
    arrays = zip(group.param_names + group.aux_names, group.param_arrays + group.aux_arrays)
    # A loaded predictor's label, left out of label_names, counts as a parameter but was never given a value.
    return {name: on[0].shape for name, on in arrays if name in module._arg_params or not name.endswith("label")}


def target_of(module: Any, member: Member) -> Target:
    analysis = analysis_of(module, member)
    labels = [each.name for each in module._label_shapes or ()]
    labels += [name for name in [*member.descriptions, *module._label_names] if name in module._label_names]
    return Target(
        analysis,
        [each.name for each in module._data_shapes],
        [name for name in dict.fromkeys(labels) if name in analysis.names],
        member.descriptions,
        weight_shapes(module),
        module._work_load_list,
        module._data_shapes,
        module._label_shapes,
    )


def plan_shapes(target: Target, data: list[Any], labels: list[Any], plain: Member | None = None) -> Plan:
    """Raises Misfit if there is no way. Only a `plain` Module is unrolled again, or doubted, here."""
    if sorted(each.name for each in data) != sorted(target.data_names):
        misfit = Misfit(BATCH, f"Its data inputs are {target.data_names}.", "Give exactly those, by name or in order.")
        misfit.inputs = data
        raise misfit
    try:
        plan = Plan(data, labels, fit_inputs(target, data, labels))
    except Misfit as misfit:
        if plain is None or misfit.kind == BATCH or not settings.is_on("unroll"):
            raise
        analysis, found, notice = variants.repair(target, data, labels, plain, misfit)
        plan = Plan(data, labels, found)
        plan.unrolled, plan.notices = analysis, [notice]
        return plan
    if plain is not None and settings.is_on("unroll"):
        plan.notices = _doubts(target, plan)
    return plan


def run_of(analysis: Analysis, data: list[Any], known: dict[str, Shape], keep: bool) -> coverage.Run | None:
    survey = analysis.survey(keep)
    try:
        return coverage.Run(survey.graph, survey.shapes({**known, **dict(data)}), dict(data), rows_of(data))
    except Rejected:
        return None


def _doubts(target: Target, plan: Plan) -> list[events.Notice]:
    bound = [target.descriptions.get(each.name) for each in plan.data]
    only_rows_differ = all(old and with_rows(old, rows_of(plan.data)) == new for old, new in zip(bound, plan.data))
    if not target.analysis.slices and (only_rows_differ or None in bound):
        return []
    run = run_of(target.analysis, plan.data, {}, keep=True)
    reference = None if None in bound else run_of(target.analysis, bound, {}, keep=True)
    doubt = run and coverage.doubt(run, reference)
    if not doubt:
        return []
    message = f"{headline('This Module runs', plan.data, target.descriptions)}\nIts graph {doubt}, as on stock MXNet."
    remedy = "If it should use all of the input, bind the symbol that mxfix.unroll(symbol, **shapes) returns."
    return [events.Notice(events.WARN, "input partly used", message, remedy, ShapeError)]


def plan_batch(target: Target, reading: Reading, batch: Any, training: bool, plain: Member | None = None) -> Plan:
    data, labels, data_positions, label_positions = describe_batch(target, reading, batch)
    bound_labels = target.labels or []
    try:
        plan = _plan_inputs(target, reading, data, labels, plain)
    except Misfit:
        if training or len(labels) <= len(bound_labels):
            raise
        # Stock ignores labels that were not bound, so a predictor may be handed any.
        labels, label_positions = labels[: len(bound_labels)], label_positions[: len(bound_labels)]
        plan = _plan_inputs(target, reading, data, labels, plain)
    plan.data_positions, plan.label_positions, plan.given_labels = data_positions, label_positions, len(reading.labels)
    moved = data_positions != list(range(len(reading.data))) or label_positions != list(range(len(labels)))
    # Stock looks for `.label` wherever labels are bound, and a batch need not have it.
    unlabelled = plan.labels is not None and not reading.labels
    plan.rearranges = moved or unlabelled or (reading.parts > 0 and not _list_is_understood(data))
    if any(positions != list(range(len(positions))) for positions in (data_positions, label_positions)):
        message = f"The batch's inputs {reading.data_names} were matched by name to {tuple(target.data_names)}."
        plan.notices.append(events.Notice(events.FIX, "inputs matched by name", message))
    return plan


def _plan_inputs(target: Target, reading: Reading, data: list[Any], labels: list[Any], plain: Member | None) -> Plan:
    try:
        _check_arrays(target, reading, [*data, *labels])
    except Misfit as misfit:
        misfit.inputs = [*data, *labels]
        raise
    if data == target.data and labels == (target.labels or [])[: len(labels)]:
        return Plan(target.data, target.labels)
    plan = plan_shapes(target, data, labels, plain)
    if plan.fitted is not None and (labels or target.labels or target.data is None):
        plan.labels = [*labels, *plan.fitted.placeholders] or None
    return plan


def _check_arrays(target: Target, reading: Reading, inputs: list[Any]) -> None:
    for each in inputs:
        if 0 in each.shape and not host.zero_is_a_size():
            reason = f"The batch is empty: axis {each.shape.index(0)} of {each.name!r} is 0."
            raise Misfit(BATCH, reason, "Skip empty batches.")
    if reading.parts:
        shares = device_rows(inputs, target.workload)
        if len(shares) != reading.parts or len(set(shares)) > 1:
            reason = f"The list holds {reading.parts} equal batches, but the devices take {shares} rows."
            raise Misfit(BATCH, reason, "Pass one whole batch, and the module will divide it.")


def describe_batch(target: Target, reading: Reading, batch: Any) -> tuple[list[Any], list[Any], list[int], list[int]]:
    """Descriptions of the data and labels that the module takes, and their positions in the batch."""
    by_name = settings.is_on("names")
    required_labels = [each.name for each in target.labels or ()] or target.label_names
    data_at = match(reading.data_names, len(reading.data), target.data_names, target.data_names)
    labels_at = match(reading.label_names, len(reading.labels), target.label_names, required_labels)
    # Stock takes over the order of a described batch whenever it binds for one.
    rebinds = target.data is None or [each.shape for each in target.data] != list(reading.data)
    batch_order = rebinds and not reading.named_by_iterator and not reading.parts

    def side(found: dict[str, int] | None, names: list[str], shapes: Any, given: Any) -> tuple[list[Any], list[int]]:
        if found is None or not (by_name or batch_order):
            found = dict(zip(names, range(len(shapes))))
        elif not batch_order:
            found = {name: found[name] for name in names if name in found}
        given = given if given and len(given) == len(shapes) else [None] * len(shapes)
        inputs = [
            describe(name, shapes[at] or (), given[at], target.descriptions.get(name)) for name, at in found.items()
        ]
        if reading.parts:
            inputs = [with_rows(each, rows_of([each]) * reading.parts) for each in inputs]
        return inputs, list(found.values())

    part = first_part(batch)
    data, data_positions = side(data_at, target.data_names, reading.data, getattr(part, "provide_data", None))
    labels, label_positions = side(labels_at, target.label_names, reading.labels, getattr(part, "provide_label", None))
    return data, [_in_layout_of(data, each, target) for each in labels], data_positions, label_positions


def _in_layout_of(data: list[Any], label: Any, target: Target) -> Any:
    """A label that was never bound or described follows time-major data."""
    if label.name in target.descriptions or not data or batch_axis(label) != 0 or batch_axis(data[0]) <= 0:
        return label
    following = mx.io.DataDesc(label.name, label.shape, label.dtype, data[0].layout)
    return following if rows_of([following]) == rows_of(data) else label
