"""Decides which shapes a Module has to bind for a batch, and which of the batch's labels it uses."""

from __future__ import annotations

from mxfix import events, host
from mxfix.errors import ShapeError
from mxfix.host.callers import is_in_forward_backward
from mxfix.host.types import DataDesc, Module
from mxfix.module.inputs.batch import Reading
from mxfix.module.inputs.descriptions import batch_axis, described, is_unasked, rows_of, unasked, with_rows
from mxfix.module.inputs.fitting import BATCH, ShapeMismatch, Target, device_rows
from mxfix.module.rebind.matching import Side, match_batch
from mxfix.module.rebind.plan import Plan, is_in_order, list_is_understood
from mxfix.module.rebind.planning import plan_shapes, target_of, variants_of
from mxfix.module.rebind.record import Record
from mxfix.module.rebind.variants import Variants


def plan_for(module: Module, record: Record, reading: Reading, training: bool, needs_labels: bool = False) -> Plan:
    """The module's plan for such batches, made once. Raises ShapeMismatch."""
    key = reading.signature, training
    plan = record.plans.get(key)
    if needs_labels or plan is None or (plan.fitted is None and not plan.is_bound_in(module)):
        plan = plan_batch(target_of(module, record), reading, training, variants_of(record), needs_labels)
        record.plans.add(key, plan)
    if plan.gradient_lacks_labels and is_in_forward_backward():
        return plan_for(module, record, reading, training, needs_labels=True)
    return plan


def plan_batch(
    target: Target, reading: Reading, training: bool, variants: Variants | None, needs_labels: bool = False
) -> Plan:
    """Unless the caller `needs_labels`, those that are not bound or do not fit are passed over, as on stock."""
    signature = reading.signature
    data, given = match_batch(target, reading)
    bound = len(target.labels or ())
    asked_for = sum(not is_unasked(each) for each in target.labels or ())
    on_stock = max(asked_for, _labels_described(target, reading, data))
    given = given._replace(inputs=[each if at < on_stock else unasked(each) for at, each in enumerate(given.inputs)])
    takes_all = needs_labels or (training and _trains_on(target, given.inputs[bound:]))
    labels = given if takes_all else given.first(max(bound, on_stock))
    cropped: list[DataDesc] = []
    try:
        plan = _plan_inputs(target, reading, data.inputs, labels.inputs, variants)
    except ShapeMismatch:
        has_spare_rows = data.inputs == target.data and _have_spare_rows(given.inputs[:bound], target.labels or [])
        if needs_labels or not (has_spare_rows or len(labels.inputs) > asked_for):
            raise
        if has_spare_rows:
            labels, plan = given.first(bound), Plan(data.inputs, target.labels)
            cropped = [each for each, old in zip(labels.inputs, target.labels or ()) if each != old]
        else:
            labels = given.first(asked_for)
            plan = _plan_inputs(target, reading, data.inputs, labels.inputs, variants)
    unused = [*cropped, *given.inputs[len(labels.inputs) :]]
    if unused and target.takes_labels:
        plan.gradient_lacks_labels = training and any(
            each.name in target.analysis.roles.in_gradients for each in unused
        )
        plan.metric_lacks_labels = not plan.labels and not _metric_takes_them_unbound(target, given)
        plan.needs_checks = plan.gradient_lacks_labels or plan.metric_lacks_labels
    # Whether such a batch asks for part of a buffer depends on what is bound when it comes.
    plan.needs_checks |= signature.data_described is not None and not signature.named_by_iterator
    plan.data_positions, plan.label_positions = data.positions, labels.positions
    plan.moves_labels = not is_in_order(labels.positions)
    if not is_in_order(data.positions) or plan.moves_labels:
        message = f"The batch's inputs {signature.data_names} were matched by name to {tuple(target.data_names)}."
        plan.notices.append(events.Notice(events.FIX, "inputs matched by name", message))
        plan.rearranges = True
    if data.is_misdescribed or (labels.is_misdescribed and labels.inputs):
        message = "The batch is described in another order than was bound, and with other shapes than its arrays have."
        message += "\nThe arrays go by position, as on stock."
        remedy = "If you reorder a batch's arrays, reorder provide_data and provide_label with them."
        plan.notices.append(events.Notice(events.WARN, "names in doubt", message, remedy, ShapeError))
    # Where labels are bound, stock loads all that the batch has in their places, and insists on `.label`.
    lacks_labels = len(labels.inputs) < len(plan.labels or ())
    # Training without a label that is there, but is no NDArray, would be silently wrong. Stock has an error for it.
    unusable = training and None in signature.labels[: len(plan.labels or ())]
    plan.rearranges |= len(data.inputs) < len(signature.data) or (lacks_labels and not unusable)
    plan.rearranges |= signature.parts > 0 and not list_is_understood(plan.data)
    return plan


def _have_spare_rows(labels: list[DataDesc], bound: list[DataDesc]) -> bool:
    """Stock reads the first rows of a longer label, such as a buffer that is used again."""
    rows = rows_of(bound)
    return all(rows_of([each]) >= rows for each in labels) and [with_rows(each, rows) for each in labels] == bound


def _labels_described(target: Target, reading: Reading, data: Side) -> int:
    """How many labels stock binds for the batch, if it has new shapes."""
    rebinds = data.inputs != target.data and not reading.signature.parts
    return len(reading.contents[0].provide_label or ()) if rebinds else 0


def _trains_on(target: Target, unbound: list[DataDesc]) -> bool:
    """Whether to bind these labels for a training pass. Without an optimizer, no gradient may follow it.

    A pass that draws random numbers could not be run again as it was.
    """
    if not (unbound and target.takes_labels):
        return False
    roles = target.analysis.roles
    return target.learns or roles.draws_random_numbers or all(each.name in roles.unread_labels for each in unbound)


def _metric_takes_them_unbound(target: Target, labels: Side) -> bool:
    """No output depends on them, and a metric can take them as they come."""
    as_they_come = is_in_order(labels.positions) and all(batch_axis(each) == 0 for each in labels.inputs)
    return as_they_come and all(each.name in target.analysis.roles.unread_labels for each in labels.inputs)


def _plan_inputs(
    target: Target, reading: Reading, data: list[DataDesc], labels: list[DataDesc], variants: Variants | None
) -> Plan:
    try:
        _check_arrays(target, reading.signature.parts, [*data, *labels])
    except ShapeMismatch as misfit:
        misfit.inputs = [*data, *labels]
        raise
    if data == target.data and labels == (target.labels or [])[: len(labels)]:
        return Plan(target.data, target.labels)
    announced = [] if labels else _announced_labels(target, reading)
    if announced:
        try:
            return plan_shapes(target, data, announced, variants)
        except ShapeMismatch:
            pass  # they are stale
    plan = plan_shapes(target, data, labels, variants)
    plan.add_placeholders()
    return plan


def _announced_labels(target: Target, reading: Reading) -> list[DataDesc]:
    """Stock binds the labels that a batch describes, even if it has none."""
    try:
        labels = described(reading.contents[0].provide_label, target.descriptions)
    except Exception:
        return []
    return [] if reading.signature.parts else [each for each in labels if each.name in target.label_names]


def _check_arrays(target: Target, parts: int, inputs: list[DataDesc]) -> None:
    for each in inputs:
        if 0 in each.shape and not host.zero_is_a_size():
            reason = f"The batch is empty: axis {each.shape.index(0)} of {each.name!r} is 0."
            raise ShapeMismatch(BATCH, reason, "Skip empty batches.")
    if parts:
        shares = device_rows(inputs, target.workload)
        if len(shares) != parts or len(set(shares)) > 1:
            reason = f"The list holds {parts} equal batches, but the devices take {shares} rows."
            raise ShapeMismatch(BATCH, reason, "Pass one whole batch, and the module will divide it.")
