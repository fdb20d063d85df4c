"""Moves a bound Module to new shapes: build beside the old executors, then swap."""

from __future__ import annotations

import operator
from typing import Any, Hashable

from mxfix import events, host
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.executors import GroupParts, planned_bytes, use_executors
from mxfix.host.modules import ModuleParts, group_of
from mxfix.host.types import Executor, ExecutorGroup, Method, Module, Symbol
from mxfix.module.inputs.batch import stored
from mxfix.module.inputs.descriptions import Inputs, parsed
from mxfix.module.inputs.fitting import ShapeMismatch, fit_inputs
from mxfix.module.rebind import states
from mxfix.module.rebind.batch_plans import plan_for
from mxfix.module.rebind.executors import bind_like
from mxfix.module.rebind.handoff import Handoff, calls
from mxfix.module.rebind.inference_gradients import leave_to_cells
from mxfix.module.rebind.labels import adopt_labels
from mxfix.module.rebind.monitors import move_monitors
from mxfix.module.rebind.notes import (
    NEVER_RUN,
    ExecutorNotes,
    MemoryPool,
    copies_weights,
    holds_weights,
    is_sparse,
    notes_of,
)
from mxfix.module.rebind.packed import pack_once
from mxfix.module.rebind.plan import Plan, shapes_key
from mxfix.module.rebind.planning import plan_shapes, target_of, variants_of
from mxfix.module.rebind.record import Record, descriptions_of, record_of
from mxfix.module.rebind.transaction import transaction
from mxfix.module.rebind.variants import Variant
from mxfix.settings import settings

SUBJECT = "This Module"
_LARGEST_REMEMBERED = 64


def reshape(original: Method, module: Module, data_shapes: Any, label_shapes: Any) -> None:
    record, handoff = record_of(module), calls.handoff
    plan = handoff.plan if handoff.addressee is module else None
    by_the_program = plan is None or plan.data is not data_shapes or plan.labels is not label_shapes
    if plan is None or by_the_program:
        given = parsed(data_shapes, label_shapes, record.descriptions)
        if given.inputs is None:
            events.stood_aside("shapes", "they could not be read")
            with transaction(module):
                return original(given.data_shapes, given.label_shapes)
        try:
            plan = _plan_of_forward(module, record, data_shapes) or _plan_of_shapes(module, record, given.inputs)
        except ShapeMismatch as misfit:
            raise misfit.refusal(SUBJECT, record.descriptions) from None
        for notice in plan.notices:
            events.emit(notice, record.family.warned)
    if plan.is_bound_in(module):
        return original(plan.data, plan.labels)
    _swap(original, module, record, plan)
    notes_of(group_of(module).execs[0]).has_returned = by_the_program  # it may yet write weights before it runs them
    return None


def _plan_of_forward(module: Module, record: Record, data_shapes: Any) -> Plan | None:
    """If an override passes on a batch's descriptions as they came, the batch's arrays decide."""
    handoff = calls.handoff
    if (
        handoff.addressee is not module
        or not handoff.reading
        or stored(handoff.batch, "provide_data") is not data_shapes
    ):
        return None
    plan = plan_for(module, record, handoff.reading, handoff.training)
    return None if plan.notices and plan.rearranges else plan


def _plan_of_shapes(module: Module, record: Record, inputs: Inputs) -> Plan:
    if Plan(*inputs).is_bound_in(module):
        return Plan(*inputs)
    key = shapes_key(*inputs)
    if key not in record.plans:
        target = target_of(module, record)
        labels = [each for each in inputs.labels if each.name in target.analysis.names]
        record.plans.add(key, plan_shapes(target, inputs.data, labels, variants_of(record)))
    return record.plans[key]


def swap_in_kept(module: Module, record: Record, plan: Plan) -> bool:
    """Returns whether there were executors for the plan."""
    group, key = group_of(module), plan.key
    kept = record.kept.bindings.get(key)
    if kept is None:
        return False
    has_other_inputs = plan.adopted_labels or kept.input_names != (group.data_names, group.label_names)
    if has_other_inputs or group.state_names or record.monitors:
        _swap(module.reshape, module, record, plan)
        return True
    record.kept.take(key)
    record.kept.keep(_bound_key(record, group), group)
    # Only the executors change, which cannot fail. So an interrupted swap is finished, and needs no costly transaction.
    try:
        kept.restore(module, plan.data, plan.labels)
    except BaseException:
        kept.restore(module, plan.data, plan.labels)
        raise
    record.last_reshape = plan
    return True


def _bound_key(record: Record, group: ExecutorGroup) -> Hashable:
    last = record.last_reshape
    if last is not None and last.data is group.data_shapes and last.labels is group.label_shapes:
        return last.key
    return shapes_key(group.data_shapes, group.label_shapes)


def _swap(original: Method, module: Module, record: Record, plan: Plan) -> None:
    group = group_of(module)
    old_executors, old_names = list(group.execs), (group.data_names, group.label_names)
    if group.state_names:
        states.refuse_to_lose(module, record, plan)
    with transaction(module):
        kept = record.kept.take(plan.key)
        # A caller may hold input gradients, and a custom operator may hold anything, from before.
        may_be_held = group.inputs_need_grad or record.analysis_of(module).has_custom_operators
        # The first executor made its pool of memory, or took from a lender's; stock's next one takes other blocks.
        if settings.is_on("reuse") and not may_be_held and GroupParts(group).bases is not None:
            record.kept.keep(_bound_key(record, group), group)
        if plan.adopted_labels:
            adopt_labels(module, plan.adopted_labels)
        if kept is None:
            _build(original, module, record, plan)
            ModuleParts(module).follow_group()
        else:
            kept.restore(module, plan.data, plan.labels)
        if group.state_names:  # after disable(), stock reshapes from these, and cannot resize a state
            GroupParts(group).bases = list(group.execs)
        record.last_reshape = plan
        if record.monitors:
            move_monitors(record, old_executors, group.execs)
        if (group.data_names, group.label_names) != old_names:
            record.descriptions = {**descriptions_of(module), **record.descriptions}
            record.plans.clear()  # they count positions in the old order
        _use_current_weights(module, record)


class _Built:
    """Hands MXNet an executor that is ready, when it asks for a reshaped one."""

    def __init__(self, executor: Executor) -> None:
        self.reshape = lambda **shapes: executor


def _build(original: Method, module: Module, record: Record, plan: Plan) -> None:
    """Make the executors, and let MXNet do the bookkeeping for them."""
    group = group_of(module)
    fitted = plan.fitted or fit_inputs(target_of(module, record), plan.data, plan.labels or [])
    bases, old_variant = GroupParts(group).bases or list(group.execs), notes_of(group.execs[0]).variant
    named = [device.named for device in fitted.devices]
    builder = _Builder(module, record, plan)
    executors = [builder.executor(device, base, named[device]) for device, base in enumerate(bases)]
    GroupParts(group).bases = [_Built(executor) for executor in executors]
    original(plan.data, plan.labels)
    GroupParts(group).bases = bases
    if plan.unrolled is None and _may_grow_pool(bases[0], named[0]):
        record.kept.drop_all()
        notes_of(executors[0]).may_be_kept = False
    if plan.unrolled is None and _is_a_new_largest(bases[0], {name: named[0][name] for name in group.data_names}):
        notes = notes_of(bases[0])
        pool = notes.pool = notes.pool or MemoryPool()
        if pool.inputs is None and settings.is_on("reuse"):
            pool.note_growth(planned_bytes(executors[0]), notes.largest_inputs or [])
    if builder.variant is not old_variant:
        describe_outputs(group, builder.symbol)
    record.tally.binds += 1


def _may_grow_pool(base: Executor, shapes: dict[str, Shape]) -> bool:
    """Whether these shapes are new to the base's pool of memory. Even smaller ones may add blocks to it.

    From a grown pool, stock's next executor of a known shape takes other blocks than before. One that we kept would
    go on writing to the old blocks, where the program may now hold another shape's output.
    """
    served, key = notes_of(base).shapes_served, frozenset(shapes.items())
    if key in served or all(array.shape == shapes.get(name, array.shape) for name, array in base.arg_dict.items()):
        return False
    served.add(key, None)
    return True


def _is_a_new_largest(base: Executor, shapes: dict[str, Shape]) -> bool:
    notes = notes_of(base)
    known = notes.largest_inputs or [{name: base.arg_dict[name].shape for name in shapes}]
    if any(_is_within(shapes, earlier) for earlier in known):
        return False
    notes.largest_inputs = [shapes, *(each for each in known if not _is_within(each, shapes))][:_LARGEST_REMEMBERED]
    return True


def _is_within(shapes: dict[str, Shape], others: dict[str, Shape]) -> bool:
    pairs = [(shape, others.get(name, ())) for name, shape in shapes.items()]
    return all(len(shape) == len(other) and all(map(operator.le, shape, other)) for shape, other in pairs)


class _Builder:
    """Makes the executors of one plan."""

    def __init__(self, module: Module, record: Record, plan: Plan) -> None:
        self.parts, self.record, self.plan = ModuleParts(module), record, plan
        self.variant = record.variant_for(module, plan, self.parts.group.execs[0])
        self.symbol = (self.variant or record.analysis_of(module)).symbol

    def executor(self, device: int, base: Executor, shapes: dict[str, Shape]) -> Executor:
        has_own_memory = self._outgrows_the_pool(shapes)
        if self._can_reshape(base) and not has_own_memory:
            inputs = {*self.parts.data_names, *self.parts.label_names, *(each.name for each in self.plan.labels or ())}
            handoff = Handoff(base)
            handoff.plan = self.plan
            with handoff:
                return base.reshape(allow_up_sizing=True, **{name: shapes[name] for name in inputs if name in shapes})
        current = self.parts.group.execs[device].arg_dict
        held = {
            name: states.array_for(self.record.family, name, device, shapes[name], current[name])
            for name in self.parts.state_names
        }
        executor = bind_like(base, self.symbol, shapes, held, share_memory=not has_own_memory)
        notes_of(executor).variant = self.variant
        return executor

    def _outgrows_the_pool(self, shapes: dict[str, Shape]) -> bool:
        """Beyond a closed pool, an executor gets memory of its own, which goes when it does."""
        group = self.parts.group
        pool = notes_of((GroupParts(group).bases or group.execs)[0]).pool
        data = {name: shapes[name] for name in group.data_names}
        return bool(pool and pool.inputs and not any(_is_within(data, each) for each in pool.inputs))

    def _can_reshape(self, base: Executor) -> bool:
        """The native reshape resizes neither states nor sparse arrays, nor any array under NumPy's semantics."""
        if self.parts.state_names or self.variant is not notes_of(base).variant:
            return False
        return not (is_sparse(base) or host.zero_is_a_size())


def describe_outputs(group: ExecutorGroup, symbol: Symbol) -> None:
    """A graph with an output for each step has more or fewer of them at another length."""
    names = symbol.list_outputs()
    if names != group.output_names:
        layouts = [symbol[index].attr("__layout__") for index in range(len(names))]
        group.symbol, group.output_names, group.num_outputs = symbol, names, len(names)
        group.output_layouts = [mx.io.DataDesc.get_batch_axis(layout) for layout in layouts]


def refresh_executors(module: Module, record: Record) -> None:
    """Bind the same shapes again if the executors hold old weights, or if another variant serves the module now."""
    executors = group_of(module).execs
    bound: Variant | None = notes_of(executors[0]).variant
    present = Plan(group_of(module).data_shapes, group_of(module).label_shapes)
    present.unrolled = bound.unrolled if bound else None
    wanted = record.variant_for(module, present, executors[0])
    if wanted is not bound:
        symbol = (wanted or record.analysis_of(module)).symbol
        renewed = [bind_like(executor, symbol) for executor in executors]
        for executor in renewed:
            notes_of(executor).variant = wanted
        record.kept.reset()
        replace_executors(module, record, renewed)
    _use_current_weights(module, record)


def _use_current_weights(module: Module, record: Record) -> None:
    group, version = group_of(module), record.share.family.weights_version
    executors, notes = group.execs, notes_of(group.execs[0])
    were_set = notes.weights_version not in (version, NEVER_RUN)
    if (were_set and holds_weights(executors[0])) or not has_seen_every_write(notes):
        record.kept.reset()
        replace_executors(module, record, [bind_like(executor) for executor in executors])
        executors, notes = group.execs, notes_of(group.execs[0])
        events.fixed("fused weights", "A fused predictor was bound again, to use its new weights.")
    elif were_set:
        notes.snapshot = None  # a fused loop packs the new weights by itself
    may_return = GroupParts(group).bases is not None and settings.is_on("reuse")
    if notes.weights_version == NEVER_RUN and may_return and copies_weights(executors[0]):
        notes.snapshot = record.kept.snapshot(group, record.analysis_of(module))
    notes.weights_version = version
    if notes.variant is not None and notes.variant.prepacked is not None:
        for executor in executors:
            pack_once(executor, notes.variant.prepacked, record.family)
    if notes.variant is not None and notes.variant.cells is not None:
        for executor in executors:
            leave_to_cells(executor, notes.variant.cells)


def has_seen_every_write(notes: ExecutorNotes) -> bool:
    """Stock binds anew at each change of shape, and so sees weights that were written in any way before it."""
    if notes.has_returned and notes.snapshot is not None and not notes.snapshot.is_current():
        return False
    notes.has_returned = False
    return True


def replace_executors(module: Module, record: Record, executors: list[Executor]) -> None:
    """Swap in executors of the same shapes."""
    old = list(group_of(module).execs)
    with transaction(module):
        use_executors(group_of(module), executors)
        move_monitors(record, old, executors)
    record.tally.binds += 1
