"""Decides which array of a batch goes to which input of a Module, and so which shapes have to be bound."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from mxfix import events, host
from mxfix.graph.model import Shape
from mxfix.host.callers import is_in_forward_backward
from mxfix.host.types import DataDesc, Module
from mxfix.rebind.plan import Plan, is_in_order, list_is_understood
from mxfix.rebind.planning import plan_shapes, target_of, variants_of
from mxfix.rebind.record import Record
from mxfix.rebind.variants import Variants
from mxfix.settings import settings
from mxfix.shapes.batch import Names, Reading, Signature
from mxfix.shapes.descriptions import batch_axis, changed, describe, described, is_unasked, rows_of, unasked, with_rows
from mxfix.shapes.fitting import BATCH, Misfit, Target, device_rows


class Side(NamedTuple):
    """The data, or the labels, that a module takes from a batch."""

    inputs: list[DataDesc]
    positions: list[int]

    def first(self, count: int) -> Side:
        return Side(self.inputs[:count], self.positions[:count])


def plan_for(module: Module, record: Record, reading: Reading, training: bool, needs_labels: bool = False) -> Plan:
    """The module's plan for such batches, made once. Raises Misfit."""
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
    given = Side([each if at < on_stock else unasked(each) for at, each in enumerate(given.inputs)], given.positions)
    takes_all = needs_labels or (training and _trains_on(target, given.inputs[bound:]))
    labels = given if takes_all else given.first(max(bound, on_stock))
    cropped: list[DataDesc] = []
    try:
        plan = _plan_inputs(target, reading, data.inputs, labels.inputs, variants)
    except Misfit:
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
    plan.data_positions, plan.label_positions = data.positions, labels.positions
    plan.moves_labels = not is_in_order(labels.positions)
    if not is_in_order(data.positions) or plan.moves_labels:
        message = f"The batch's inputs {signature.data_names} were matched by name to {tuple(target.data_names)}."
        plan.notices.append(events.Notice(events.FIX, "inputs matched by name", message))
        plan.rearranges = True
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
    """Whether to bind these labels for a training pass. Without an optimizer, no gradient may follow it."""
    if not (unbound and target.takes_labels):
        return False
    return target.learns or all(each.name in target.analysis.roles.unread_labels for each in unbound)


def _metric_takes_them_unbound(target: Target, labels: Side) -> bool:
    """No output depends on them, and a metric can take them as they come."""
    as_they_come = is_in_order(labels.positions) and all(batch_axis(each) == 0 for each in labels.inputs)
    return as_they_come and all(each.name in target.analysis.roles.unread_labels for each in labels.inputs)


def _plan_inputs(
    target: Target, reading: Reading, data: list[DataDesc], labels: list[DataDesc], variants: Variants | None
) -> Plan:
    try:
        _check_arrays(target, reading.signature.parts, [*data, *labels])
    except Misfit as misfit:
        misfit.inputs = [*data, *labels]
        raise
    if data == target.data and labels == (target.labels or [])[: len(labels)]:
        return Plan(target.data, target.labels)
    announced = [] if labels else _announced_labels(target, reading)
    if announced:
        try:
            return plan_shapes(target, data, announced, variants)
        except Misfit:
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
            raise Misfit(BATCH, reason, "Skip empty batches.")
    if parts:
        shares = device_rows(inputs, target.workload)
        if len(shares) != parts or len(set(shares)) > 1:
            reason = f"The list holds {parts} equal batches, but the devices take {shares} rows."
            raise Misfit(BATCH, reason, "Pass one whole batch, and the module will divide it.")


def _by_name(names: Names, count: int, wanted: Sequence[str], required: Sequence[str]) -> dict[str, int] | None:
    """Where each wanted input is in the batch, in the batch's order; None unless its names settle that."""
    if names is None or len(names) > count or not required or not set(required) <= set(names):
        return None
    return {name: position for position, name in enumerate(names) if name in wanted}


def _positions(target: Target, signature: Signature) -> tuple[dict[str, int], dict[str, int]]:
    """Where in the batch each data input and each label is, in the order in which they are to be bound."""
    in_order = (
        dict(zip(target.data_names, range(len(signature.data)))),
        dict(zip(target.label_names, range(len(signature.labels)))),
    )
    names, label_names = signature.data_names, signature.label_names
    if names in (None, tuple(target.data_names)) and label_names in (None, tuple(target.label_names)):
        return in_order
    # Stock takes over the order of a described batch whenever it binds for one.
    rebinds = target.data is None or [each.shape for each in target.data] != list(signature.data)
    takes_batch_order = rebinds and not signature.named_by_iterator and not signature.parts
    if not (takes_batch_order or settings.is_on("names")):
        return in_order
    required = [each.name for each in target.labels or ()] or target.label_names
    if takes_batch_order and label_names and set(label_names) <= set(target.label_names):
        required = list(label_names)

    def ordered(found: dict[str, int] | None, bound: dict[str, int], wanted: list[str]) -> dict[str, int]:
        if found is None:
            return bound
        return found if takes_batch_order else {name: found[name] for name in wanted if name in found}

    data = _by_name(names, len(signature.data), target.data_names, target.data_names)
    labels = _by_name(label_names, len(signature.labels), target.label_names, required)
    return ordered(data, in_order[0], target.data_names), ordered(labels, in_order[1], target.label_names)


def match_batch(target: Target, reading: Reading) -> tuple[Side, Side]:
    """The data and the labels that the module takes."""
    signature, content = reading.signature, reading.contents[0]

    def side(positions: dict[str, int], shapes: Sequence[Shape | None], given: list[DataDesc] | None) -> Side:
        found = Side([], [])
        for name, position in positions.items():
            shape = shapes[position]
            if shape is None:
                break
            description = describe(name, shape, _at(given, position), target.descriptions.get(name))
            rows = rows_of([description]) * signature.parts if signature.parts else None
            found.inputs.append(description if rows is None else with_rows(description, rows))
            found.positions.append(position)
        return found

    data_at, labels_at = _positions(target, signature)
    data, labels = (
        side(data_at, signature.data, content.provide_data),
        side(labels_at, signature.labels, content.provide_label),
    )
    return data, Side([_in_layout_of(data.inputs, each, target) for each in labels.inputs], labels.positions)


def _at(descriptions: list[DataDesc] | None, position: int) -> DataDesc | None:
    """Stock does not look at a description unless it binds for it, so it may be anything."""
    given = descriptions[position] if descriptions and position < len(descriptions) else None
    return given if isinstance(given, (tuple, list)) and 2 <= len(given) <= 4 else None


def _in_layout_of(data: list[DataDesc], label: DataDesc, target: Target) -> DataDesc:
    """A label that was never bound or described follows time-major data."""
    if label.name in target.descriptions or not data or batch_axis(label) != 0 or batch_axis(data[0]) <= 0:
        return label
    following = changed(label, layout=data[0].layout)
    return following if rows_of([following]) == rows_of(data) else label
