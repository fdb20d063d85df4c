"""Makes a Module ready for a batch."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from mxfix import events
from mxfix.host import mx
from mxfix.host.modules import ModuleParts, group_of
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Batch, Method, Module
from mxfix.module.inputs.batch import Reading, Unreadable, Wanted, read
from mxfix.module.inputs.fitting import ShapeMismatch
from mxfix.module.rebind.batch_plans import plan_for
from mxfix.module.rebind.buffers import described_part
from mxfix.module.rebind.handoff import Handoff, calls, with_iterator_names
from mxfix.module.rebind.notes import notes_of
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.record import Record, record_of
from mxfix.module.rebind.reshape import SUBJECT, has_seen_every_write, refresh_executors, swap_in_kept
from mxfix.module.rebind.unlabelled import UnlabelledPass
from mxfix.settings import settings


def get_ready(module: Module, plan: Plan, training: bool) -> bool:
    """Do the little that a known plan needs, and return whether the batch can now go straight to MXNet."""
    record: Record = module._mxfix
    group = group_of(module)
    is_current = record.owner == id(module) and record.generation == settings.generation and group is not None
    if not is_current or record.moved_labels or record.unlabelled or plan.rearranges or plan.needs_checks:
        return False
    if plan.data != group.data_shapes or plan.labels != group.label_shapes:
        may_swap = not (plan.notices and settings.strict) and not runs_users_code(module, "reshape")
        if not (may_swap and swap_in_kept(module, record, plan)):
            return False
    notes = notes_of(group.execs[0])
    may_copy = notes.holds_weights is not False or notes.snapshot is not None
    if may_copy and (notes.weights_version != record.share.family.weights_version or not has_seen_every_write(notes)):
        return False
    for notice in plan.notices:
        events.emit(notice, record.family.warned)
    if training:
        record.note_training_pass(module)
    return True


def forward(original: Method, module: Module, batch: Batch, is_train: bool | None) -> None:
    record, outer = record_of(module), calls.handoff
    training = bool(module.for_training if is_train is None else is_train)
    if outer.loop is not None:
        outer.loop.note(module, batch)
    try:
        reading = outer.reading if outer.batch is batch and outer.reading else _read(module, record, batch, training)
    except Unreadable as unreadable:
        events.stood_aside("a batch", "its arrays could not be read")
        return _as_on_stock(original, record, unreadable.for_mxnet, is_train)
    if reading.signature.leaves_inputs_alone(len(ModuleParts(module).data_shapes)):
        events.stood_aside("a batch", "it has fewer arrays than the module has inputs")
        return _as_on_stock(original, record, reading.for_mxnet, is_train)
    handoff = Handoff(module, batch)
    handoff.reading, handoff.training = reading, training
    handoff.repaired = outer.batch is batch and outer.repaired
    with handoff:
        if runs_users_code(module, "reshape") and _stock_reshapes(module, reading):
            # The override may bind something else. Its call to `super` brings the facts to our `reshape`.
            return _as_on_stock(original, record, reading.for_mxnet, is_train)
        for_mxnet = _admit(module, record, handoff, reading)
    return original(for_mxnet, is_train)


def _as_on_stock(original: Method, record: Record, batch: Batch, is_train: bool | None) -> None:
    record.moved_labels = record.unlabelled = None
    original(batch, is_train)


def _read(module: Module, record: Record, batch: Batch, training: bool) -> Reading:
    parts = ModuleParts(module)
    bound_shapes = tuple([each.shape for each in parts.data_shapes])
    reading = read(batch, Wanted(parts.label_shapes is not None, bound_shapes, training and bool(parts.label_names)))
    reading = described_part(reading, parts.data_shapes, record)
    return reading._replace(signature=with_iterator_names(reading.signature, module))


def _stock_reshapes(module: Module, reading: Reading) -> bool:
    signature, parts = reading.signature, ModuleParts(module)
    # On its way there, stock stumbles over labels that are neither bound nor described.
    stumbles = signature.labels and parts.label_shapes is None and not reading.contents[0].provide_label
    return not (signature.parts or stumbles) and list(signature.data) != [each.shape for each in parts.data_shapes]


def _admit(module: Module, record: Record, handoff: Handoff, reading: Reading, needs_labels: bool = False) -> Batch:
    """Bind what the batch needs, and return it as MXNet has to see it."""
    rebinds = settings.is_on("rebind")
    try:
        plan = plan_for(module, record, reading, handoff.training, needs_labels)
    except ShapeMismatch as misfit:
        if not rebinds:
            return reading.for_mxnet
        raise misfit.refusal(SUBJECT, record.descriptions) from None
    if not rebinds:
        plan.notices = [notice for notice in plan.notices if notice.outcome == events.FIX]
    for notice in plan.notices:
        events.emit(notice, record.family.warned)
    if rebinds:
        if not plan.is_bound_in(module):
            handoff.plan = plan
            # An override hears only of the reshapes that stock would make.
            same_data = plan.data == group_of(module).data_shapes
            (functools.partial(mx.mod.Module.reshape, module) if same_data else module.reshape)(plan.data, plan.labels)
        refresh_executors(module, record)
        if handoff.training:
            record.note_training_pass(module)
        lacks_labels = plan.gradient_lacks_labels or plan.metric_lacks_labels
        record.unlabelled = UnlabelledPass(plan, reading, handoff.training, module) if lacks_labels else None
    record.moved_labels = (plan, reading.contents[0].label) if plan.moves_labels else None
    # Stock would bind what the batch describes, and that is stale if its key was.
    stale = not rebinds and handoff.repaired
    return plan.arrange(reading) if (plan.rearranges and (rebinds or plan.notices)) or stale else reading.for_mxnet


def run_again_with_labels(module: Module, record: Record, earlier: UnlabelledPass) -> None:
    """Bind the labels that the last pass went without, and repeat it; or refuse if they do not fit."""
    earlier.refuse_other_weights(module)
    handoff = Handoff(module, earlier.reading.for_mxnet)
    handoff.reading, handoff.training = earlier.reading, earlier.training
    with handoff:
        batch = _admit(module, record, handoff, earlier.reading, needs_labels=True)
    earlier.run_again(group_of(module), batch)


def labels_for_metric(record: Record, labels: Sequence[Any]) -> Sequence[Any]:
    """The last batch's labels in the order in which they were matched, unless the caller has arranged them."""
    if record.moved_labels is None or not isinstance(labels, (list, tuple)):
        return labels
    plan, given = record.moved_labels
    own, theirs = [id(each) for each in given], [id(each) for each in labels]
    if len(own) != len(theirs) or (own != theirs and sorted(own) == sorted(theirs)):
        return labels
    return plan.pick_labels(labels)


def unbound_labels(module: Module, record: Record) -> dict[str, Any]:
    """What an executor group that was bound without labels lacks for `update_metric`, where stock then fails."""
    names = [name for name in module.label_names if name in record.analysis_of(module).names]
    return {"label_names": names, "label_layouts": [0] * len(names)} if names else {}
