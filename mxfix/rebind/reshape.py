"""Moves a bound Module to new shapes: build beside the old executors, then swap."""

from __future__ import annotations

import copy
from typing import Any, Callable

from mxfix import events
from mxfix.graph.model import size
from mxfix.host import mx
from mxfix.rebind import states
from mxfix.rebind.executors import bind_like, is_fused, nesting
from mxfix.rebind.planning import Plan, plan_batch, plan_shapes, signature, target_of
from mxfix.rebind.record import NEVER_RUN, Member, descriptions_of, member_of, notes_of
from mxfix.settings import settings
from mxfix.shapes.batch import Reading, described, read
from mxfix.shapes.fitting import Misfit, fit_inputs
from mxfix.shapes.inference import Analysis
from mxfix.undo import Rollback, Temporarily, contents

SUBJECT = "This Module"


def plan_for(module: Any, member: Member, reading: tuple[Any, ...], batch: Any, training: bool) -> Plan:
    """The module's plan for such batches, made once. Raises Misfit."""
    key = (reading, training)
    plan = member.plans.get(key)
    if plan is None or (plan.fitted is None and not _is_bound_for(module, plan)):
        plain = member if member.buckets is None else None
        plan = plan_batch(target_of(module, member), Reading(*reading), batch, training, plain)
        member.plans.add(key, plan)
    return plan


def _is_bound_for(module: Any, plan: Plan) -> bool:
    return plan.data == module._data_shapes and plan.labels == module._label_shapes


def admit(module: Any, batch: Any, is_train: bool | None) -> Any:
    """Make the module ready for the batch, and return the batch as MXNet has to see it."""
    member = member_of(module)
    training = bool(module.for_training if is_train is None else is_train)
    passing = member.buckets.passing if member.buckets else None
    reading = passing[1] if passing and passing[0] is batch else read(batch)
    try:
        plan = plan_for(module, member, reading, batch, training)
    except Misfit as misfit:
        if "rebind" in settings.off:
            return batch
        raise misfit.refusal(SUBJECT, member.descriptions) from None
    for notice in plan.notices:
        events.emit(notice, member.family.warned)
    if "rebind" not in settings.off:
        if not _is_bound_for(module, plan):
            member.requested = plan
            module.reshape(plan.data, plan.labels)  # by way of any subclass
        _use_current_weights(module, member, training)
    if not (plan.rearranges or plan.notices) and member.arranged_labels is None:
        return batch
    member.family.changes += 1
    member.arranged_labels = plan if plan.label_positions != list(range(len(plan.label_positions))) else None
    return plan.arrange(batch) if plan.rearranges else batch


def reshape(original: Callable[..., Any], module: Any, data_shapes: Any, label_shapes: Any) -> None:
    member = member_of(module)
    plan = member.requested
    if plan is None or plan.data is not data_shapes or plan.labels is not label_shapes:
        plan = _plan_reshape(module, member, data_shapes, label_shapes)
    old = module._exec_group
    old_key, key = signature(old.data_shapes, old.label_shapes), signature(plan.data, plan.labels)
    if key == old_key:
        return
    states.refuse_to_lose(module, member, plan)
    member.family.changes += 1
    with Rollback(vars(module), vars(member), vars(nesting), member.kept, *monitor_contents(member)):
        group = member.kept.pop(key, None) or _build(original, module, member, plan)
        if module._state_names:  # after disable(), stock reshapes from these, and cannot resize a state
            group._default_execs = list(group.execs)
        elif group._default_execs is not old._default_execs and group._default_execs != group.execs:
            group._default_execs = old._default_execs or old.execs
        vars(module).update(
            _exec_group=group, _data_shapes=plan.data, _label_shapes=plan.labels, _output_names=group.output_names
        )
        move_monitors(member, old.execs, group.execs)
        _keep(member, old_key, old)
        if plan.labels and any(each.name not in member.descriptions for each in plan.labels):
            member.descriptions = descriptions_of(module)
        if group.data_names != old.data_names or group.label_names != old.label_names:
            member.plans.clear()  # they count positions in the old order


def _plan_reshape(module: Any, member: Member, data_shapes: Any, label_shapes: Any) -> Plan:
    data, labels = described(data_shapes, member.descriptions), described(label_shapes, member.descriptions)
    key = signature(data, labels)
    if key == signature(module._data_shapes, module._label_shapes):
        return Plan(data, labels)
    plan = member.plans.get(key)
    if plan is None:
        target = target_of(module, member)
        labels = [each for each in labels if each.name in target.analysis.names]
        try:
            plan = member.plans.add(key, plan_shapes(target, data, labels, None if member.buckets else member))
        except Misfit as misfit:
            raise misfit.refusal(SUBJECT, member.descriptions) from None
    for notice in plan.notices:
        events.emit(notice, member.family.warned)
    return plan


class _Built:
    """Hands MXNet an executor that is ready, when it asks for a reshaped one."""

    def __init__(self, executor: Any) -> None:
        self.reshape = lambda **shapes: executor


def _build(original: Callable[..., Any], module: Any, member: Member, plan: Plan) -> Any:
    """Let MXNet do its bookkeeping on a copy of the executor group."""
    old = module._exec_group
    found = plan.fitted or fit_inputs(target_of(module, member), plan.data, plan.labels or [])
    bases = old._default_execs or old.execs
    named = [device.named for device in found.devices]
    # Stock adds each larger executor's memory to a pool that it never shrinks; start a new pool instead.
    grows = sum(size(named[0][name]) - size(bases[0].arg_dict[name].shape) for name in old.data_names) > 0
    new_base = grows and plan.unrolled is None and not old.inputs_need_grad
    executors = [_executor(module, member, plan, *each, new_base) for each in zip(range(len(bases)), bases, named)]
    group = copy.copy(old)
    group.execs, group.data_shapes, group._default_execs = list(old.execs), None, [_Built(each) for each in executors]
    module._exec_group = group
    original(plan.data, plan.labels)
    group._default_execs = list(executors) if new_base else bases
    describe_outputs(group, plan.unrolled or member.analysis)
    member.tally.binds += 1
    return group


def _executor(module: Any, member: Member, plan: Plan, device: int, base: Any, shapes: Any, new_base: bool) -> Any:
    inputs = [*module._data_names, *module._label_names, *(each.name for each in plan.labels or ())]
    changed = [name for name, array in base.arg_dict.items() if name in inputs or array.shape != shapes[name]]
    sparse = any(array.stype != "default" for array in base.arg_arrays)
    if module._state_names or sparse or new_base or plan.unrolled is not notes_of(base).unrolled:
        held = {
            name: states.array_for(member.family, name, device, shapes[name], base.arg_dict[name])
            for name in module._state_names
        }
        symbol = (plan.unrolled or member.analysis).symbol
        executor = bind_like(base, symbol, shapes, held, share_memory=not new_base)
    else:
        with Temporarily(nesting, asked=True):
            executor = base.reshape(allow_up_sizing=True, **{name: shapes[name] for name in changed})
    notes = notes_of(executor)
    notes.weights_version, notes.unrolled = NEVER_RUN, plan.unrolled
    return executor


def describe_outputs(group: Any, analysis: Analysis) -> None:
    """A graph with an output for each step has more or fewer of them at another length."""
    names = analysis.symbol.list_outputs()
    if names != group.output_names:
        layouts = [analysis.symbol[index].attr("__layout__") for index in range(len(names))]
        group.symbol, group.output_names, group.num_outputs = analysis.symbol, names, len(names)
        group.output_layouts = [mx.io.DataDesc.get_batch_axis(layout) for layout in layouts]


def _keep(member: Member, key: Any, group: Any) -> None:
    """Hold on to executors that may be wanted again, within the limits."""
    # A caller may hold input gradients, and a custom operator may hold anything, from before.
    if not settings.is_on("reuse") or group.inputs_need_grad or member.analysis.has_custom_operators:
        return
    member.kept[key] = group
    most = settings.kept_executors
    if is_fused(group.execs[0]):
        most = min(most, settings.kept_bytes // max(1, _weight_bytes(group)))
    while len(member.kept) > most:
        del member.kept[next(iter(member.kept))]


def _weight_bytes(group: Any) -> int:
    import numpy

    notes = notes_of(group.execs[0])
    if notes.weight_bytes is None:
        arrays = [array for arrays in group.param_arrays for array in arrays]
        notes.weight_bytes = sum(size(array.shape) * numpy.dtype(array.dtype).itemsize for array in arrays)
    return notes.weight_bytes


def _use_current_weights(module: Any, member: Member, training: bool) -> None:
    family, group = member.family, module._exec_group
    notes = notes_of(group.execs[0])
    if notes.weights_version != family.weights_version:
        if notes.weights_version != NEVER_RUN and is_fused(group.execs[0]):
            member.kept.clear()
            replace_executors(module, member, [bind_like(executor) for executor in group.execs])
            notes = notes_of(module._exec_group.execs[0])
            events.fixed("fused weights", "A fused predictor was bound again, to use its new weights.")
        notes.weights_version = family.weights_version
    if training and group.aux_names and not is_fused(group.execs[0]):
        family.weights_changed(family.host_copy_is_stale)  # this pass moves the auxiliary states


def replace_executors(module: Any, member: Member, executors: list[Any]) -> None:
    """Swap in executors of the same shapes."""
    old = module._exec_group
    group = copy.copy(old)
    group.execs = executors
    if old._default_execs == old.execs:
        group._default_execs = list(executors)
    group._collect_arrays()
    with Rollback(vars(module), *monitor_contents(member)):
        module._exec_group = group
        move_monitors(member, old.execs, executors)
    member.tally.binds += 1


def monitor_contents(member: Member) -> list[Any]:
    return [holder for monitor in member.monitors for holder in contents(monitor)]


def move_monitors(member: Member, old: list[Any], new: list[Any]) -> None:
    for monitor in member.monitors:
        watched = getattr(monitor, "exes", [])
        watched[:] = [executor for executor in watched if executor not in old]
        for executor in new:
            monitor.install(executor)
