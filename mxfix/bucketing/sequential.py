"""Asks each module of a SequentialModule before the first one runs."""

from __future__ import annotations

from typing import Any

from mxfix import events
from mxfix.bucketing import routing as buckets
from mxfix.bucketing.pool import pool_of
from mxfix.host import mx
from mxfix.rebind import states
from mxfix.rebind.planning import Plan
from mxfix.rebind.record import member_of
from mxfix.rebind.reshape import plan_for
from mxfix.settings import settings
from mxfix.shapes.batch import read
from mxfix.shapes.fitting import Misfit


def ask(chain: Any, batch: Any, is_train: bool | None) -> None:
    """Otherwise an early module could move its auxiliary states for a batch that a later one refuses."""
    reading = read(batch)
    for position, module in enumerate(chain._modules):
        training = bool(module.for_training if is_train is None else is_train)
        if isinstance(module, mx.mod.Module):
            plan, group = _plan(module, position, reading, batch, training), module._exec_group
        elif isinstance(module, mx.mod.BucketingModule) and "buckets" not in settings.off:
            choice = buckets.route_for(module, pool_of(module), batch, reading, training).choice
            plan, group = choice.plan, getattr(module._buckets.get(choice.key), "_exec_group", None)
        else:
            return
        shapes = _output_shapes(plan, group)
        if shapes is None:
            return
        reading = (shapes, reading[1], None, reading[3], False, 0)


def _plan(module: Any, position: int, reading: tuple[Any, ...], batch: Any, training: bool) -> Plan:
    member = member_of(module)
    try:
        plan = plan_for(module, member, reading, batch, training)
    except Misfit as misfit:
        raise misfit.refusal(f"Module {position} of this SequentialModule", member.descriptions) from None
    for notice in plan.notices:
        if settings.strict and notice.outcome != events.FIX:
            raise events.refusal(notice)
    states.refuse_to_lose(module, member, plan)
    return plan


def _output_shapes(plan: Plan, group: Any) -> tuple[Any, ...] | None:
    """The shapes of the outputs, joined across devices."""
    if plan.fitted is not None:
        devices = [device.outputs for device in plan.fitted.devices]
    elif group is not None and group.data_shapes == plan.data:
        devices = [[output.shape for output in executor.outputs] for executor in group.execs]
    else:
        return None
    joined = []
    for index, parts in enumerate(zip(*devices)):
        if None in parts:
            return None
        axis = group.output_layouts[index] if group is not None and index < group.num_outputs else 0
        joined.append(tuple(sum(sizes) if at == axis else sizes[0] for at, sizes in enumerate(zip(*parts))))
    return tuple(joined)
