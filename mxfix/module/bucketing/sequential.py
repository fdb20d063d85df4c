"""Asks each module of a SequentialModule before the first one runs.

Otherwise an early module could move its auxiliary states for a batch that a later one refuses.
"""

from __future__ import annotations

from typing import NamedTuple

from mxfix import events
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.modules import SequentialParts, buckets_of, group_of
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Batch, ExecutorGroup, Module
from mxfix.module.bucketing.pool import is_bound, pool_of
from mxfix.module.bucketing.routing import route_for
from mxfix.module.inputs.batch import Content, Reading, quick_signature
from mxfix.module.inputs.descriptions import batch_axis
from mxfix.module.inputs.fitting import ShapeMismatch
from mxfix.module.rebind import states
from mxfix.module.rebind.batch_plans import plan_for
from mxfix.module.rebind.handoff import Handoff, with_iterator_names
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.record import record_of
from mxfix.module.training.family import share_of
from mxfix.settings import settings


class _Answer(NamedTuple):
    plan: Plan
    group: ExecutorGroup | None  # None for a bucket that is not open yet


def note_who_takes_labels(sequence: Module, has_labels: bool = True) -> None:
    """Every member is handed the batch's labels, but those added without `take_labels` are not meant to use them."""
    parts = SequentialParts(sequence)
    for module, meta in zip(parts.modules, parts.metas):
        takes_labels = has_labels and bool(meta.get("take_labels"))
        if isinstance(module, mx.mod.SequentialModule):
            note_who_takes_labels(module, takes_labels)
        for plain in buckets_of(module).values() if isinstance(module, mx.mod.BucketingModule) else [module]:
            if isinstance(plain, mx.mod.Module):
                share_of(plain).takes_labels = takes_labels


def ask(sequence: Module, batch: Batch, is_train: bool | None) -> None:
    """Goes as far as the outcome can be foreseen. Each module is checked again when its batch really arrives."""
    signature = quick_signature(batch)
    if signature is None:
        return
    labels, described = getattr(batch, "label", None) or [], getattr(batch, "provide_label", None)
    content = Content(batch.data, labels, getattr(batch, "provide_data", None), described)
    with Handoff(sequence, batch):
        for position, module in enumerate(SequentialParts(sequence).modules):
            reading = Reading(with_iterator_names(signature, module), [content], batch)
            answer = _answer(module, position, reading, bool(module.for_training if is_train is None else is_train))
            shapes = None if answer is None else _output_shapes(answer)
            if shapes is None:
                return
            signature, content = signature._replace(data=shapes, data_names=None), content._replace(provide_data=None)


def _answer(module: Module, position: int, reading: Reading, training: bool) -> _Answer | None:
    is_plain = isinstance(module, mx.mod.Module)
    if runs_users_code(module, "forward", "get_outputs", "reshape" if is_plain else "switch_bucket"):
        events.stood_aside("checking a SequentialModule ahead", "one of its modules has methods of its own")
        return None
    if len(reading.signature.data) < len(module.data_names):
        return None
    if is_plain:
        return _Answer(_plan(module, position, reading, training), group_of(module))
    if not settings.is_on("buckets"):
        return None
    announced = getattr(reading.for_mxnet, "bucket_key", None)
    choice = route_for(module, pool_of(module), announced, reading, training).choice
    return _Answer(choice.plan, group_of(buckets_of(module)[choice.key]) if is_bound(module, choice.key) else None)


def _plan(module: Module, position: int, reading: Reading, training: bool) -> Plan:
    record = record_of(module)
    try:
        plan = plan_for(module, record, reading, training)
    except ShapeMismatch as misfit:
        raise misfit.refusal(f"Module {position} of this SequentialModule", record.descriptions) from None
    for notice in plan.notices:
        if settings.strict and notice.outcome != events.FIX:
            raise events.refusal(notice)
    states.refuse_to_lose(module, record, plan)
    return plan


def _output_shapes(answer: _Answer) -> tuple[Shape, ...] | None:
    """The shapes of the outputs, if they are certain. How outputs are joined across devices is settled later."""
    plan, group = answer
    if plan.fitted is not None:
        devices = [device.outputs for device in plan.fitted.devices]
    elif group is not None and group.data_shapes == plan.data:
        devices = [[output.shape for output in executor.outputs] for executor in group.execs]
    else:
        return None
    if len(devices) > 1 and any(batch_axis(each) != 0 for each in plan.data):
        return None
    joined = []
    for index, parts in enumerate(zip(*devices)):
        if None in parts:
            return None
        axis = group.output_layouts[index] if group is not None and index < group.num_outputs else 0
        joined.append(tuple(sum(sizes) if at == axis else sizes[0] for at, sizes in enumerate(zip(*parts))))
    return tuple(joined)
