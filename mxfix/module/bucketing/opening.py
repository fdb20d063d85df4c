"""Binds buckets: the default one, and each further one on its weights."""

from __future__ import annotations

from typing import Any, Callable, Hashable

from mxfix import events
from mxfix.errors import BucketError, MxfixError
from mxfix.host.modules import BucketingParts, ModuleParts, buckets_of, default_bucket, group_of, handing_over
from mxfix.host.types import BucketingModule, Method, Module
from mxfix.module.bucketing.pool import BucketGraph, Choice, Pool, is_bound, pool_of
from mxfix.module.inputs.descriptions import parsed
from mxfix.module.inputs.fitting import INPUTS, WEIGHTS, ShapeMismatch, Target
from mxfix.module.rebind.bind import BindOptions, as_stated, existing_weights, plan_bind, taken_inputs
from mxfix.module.rebind.handoff import Handoff, Opening, calls
from mxfix.module.rebind.monitors import move_monitors
from mxfix.module.rebind.planning import target_of, weight_shapes
from mxfix.module.rebind.record import record_of
from mxfix.module.rebind.transaction import transaction
from mxfix.module.training import optimizer
from mxfix.module.training.loading import before_first_bind
from mxfix.settings import settings
from mxfix.undo import Temporarily


def target_for(module: BucketingModule, pool: Pool, key: Hashable) -> Target:
    """What the key's bucket has to agree with. Raises ShapeMismatch if it needs a weight of its own."""
    if is_bound(module, key):
        bucket = buckets_of(module)[key]
        return target_of(bucket, record_of(bucket))
    parts, default, graph = BucketingParts(module), default_bucket(module), pool.graph(module, key)
    analysis, descriptions = graph.analysis, record_of(default).descriptions
    weights, all_labels = weight_shapes(default, record_of(default)), _labels_of(default, graph)
    inputs = {*graph.data_names, *all_labels, *parts.state_names}
    for name in analysis.arguments + analysis.auxiliary:
        if name not in weights and name not in inputs:
            reason = f"Bucket {key!r} has a weight {name!r} that the default bucket {parts.default_key!r} lacks."
            raise ShapeMismatch(
                WEIGHTS, reason, "Buckets borrow every weight from the default one, so add it to that graph."
            )

    def in_bound_order(names: list[str]) -> list[str]:
        return [name for name in dict.fromkeys([*descriptions, *names]) if name in names and name in analysis.names]

    data_names, label_names = in_bound_order(graph.data_names), in_bound_order(all_labels)
    if graph.data is not None:
        data_names = [each.name for each in graph.data]
        label_names = list(dict.fromkeys([*(each.name for each in graph.labels or ()), *label_names]))
    if not inputs.isdisjoint(weights):  # an input here, though a weight in the default bucket
        weights = {name: shape for name, shape in weights.items() if name not in inputs}
    return target_of(default, record_of(default))._replace(
        analysis=analysis, data_names=data_names, label_names=label_names, weights=weights, data=None, labels=None
    )


def _labels_of(default: Module, graph: BucketGraph) -> list[str]:
    """Those that sym_gen lists, and those that the default bucket was found to have."""
    listed = {*graph.data_names, *graph.label_names}
    found = [name for name in ModuleParts(default).label_names if name not in listed]
    return [*graph.label_names, *(n for n in found if n in graph.analysis.names and n in graph.analysis.roles.labels)]


def _call(module: BucketingModule, graph: BucketGraph, opening: Opening, call: Callable[[], None]) -> None:
    """MXNet is to use the symbol that we asked, not build another."""
    fixed = [name for name in BucketingParts(module).fixed_param_names or () if name in graph.analysis.names]
    handoff = Handoff(module, calls.handoff.batch)
    handoff.opening, handoff.key = opening, calls.handoff.key
    built = graph.analysis.symbol, graph.data_names, graph.label_names
    with handing_over(module, built, fixed), handoff:
        call()


def open_bucket(original: Method, module: BucketingModule, pool: Pool, choice: Choice) -> None:
    key, plan = choice.key, choice.plan
    default, graph = default_bucket(module), pool.graph(module, key)
    graph = graph._replace(label_names=_labels_of(default, graph))
    grad_req = ModuleParts(default).grad_req
    if isinstance(grad_req, (list, tuple)) and graph.analysis.arguments != group_of(default).arg_names:
        grad_req = _by_name(grad_req, graph, default)
    optimizer.warn_if_workers_may_differ(default, key, graph.analysis.names, pool.family)
    opening = Opening(graph.analysis, plan, pool.family, grad_req)
    with transaction(module):
        _call(module, graph, opening, lambda: original(key, plan.data, plan.labels))
        pool.enlist(module, key)
        bucket = buckets_of(module)[key]
        for monitor in record_of(default).monitors:
            if monitor not in record_of(bucket).monitors:
                bucket.install_monitor(monitor)
    pool.note_opened(module, key, choice.trusted)


def _by_name(requests: Any, graph: BucketGraph, default: Module) -> Any:
    """A list of `grad_req` counts positions in the default bucket's graph."""
    return {name: how for name, how in zip(group_of(default).arg_names, requests) if name in graph.analysis.names}


def bind(original: Method, module: BucketingModule, data_shapes: Any, label_shapes: Any, options: BindOptions) -> None:
    pool, parts = pool_of(module), BucketingParts(module)
    key = parts.default_key
    old = parts.buckets.get(key, parts.current) if module.binded else None  # the program may have changed the key
    given = parsed(data_shapes, label_shapes, record_of(old).descriptions if old else {})
    # Stock has set these by the time that it calls sym_gen, which may ask.
    with Temporarily(module, for_training=options.for_training, inputs_need_grad=options.inputs_need_grad):
        graph = pool.generate(module, key)
    if key in parts.buckets and not options.force_rebind:  # loaded from a checkpoint
        graph = pool.graph(module, key)
        if old is None:
            before_first_bind(parts.buckets[key])
    plan = None
    if given.inputs is None:
        events.stood_aside("shapes", "they could not be read")
    elif settings.is_on("rebind"):
        target = _default_target(module, graph, old)
        try:
            plan = plan_bind(target, taken_inputs(target, as_stated(given.inputs)), None)
        except ShapeMismatch as misfit:
            raise _refusal(misfit, key, target) from None
    shapes = (given.data_shapes, given.label_shapes) if plan is None else (plan.data, plan.labels)
    earlier = list(parts.buckets.values())
    opening = Opening(graph.analysis, plan, pool.family, options.grad_req, predecessor=old)
    with transaction(module):
        _call(module, graph, opening, lambda: original(*shapes, *options))
        pool.reset()
        pool.enlist(module, key)
        if old is not None and plan is not None:
            _succeed(default_bucket(module), old, earlier)
        pool.note_opened(module, key, trusted=True)


def _default_target(module: BucketingModule, graph: BucketGraph, old: Module | None) -> Target:
    parts = BucketingParts(module)
    holder = old or parts.buckets.get(parts.default_key)  # which may have been loaded from a checkpoint
    devices = len(parts.contexts) if isinstance(parts.contexts, (list, tuple)) else 1
    adopted = [] if old is None else _labels_of(old, graph)
    return Target(
        graph.analysis,
        graph.data_names,
        [name for name in adopted or graph.label_names if name in graph.analysis.names],
        record_of(old).descriptions if old else {},
        existing_weights(holder) if holder else {},
        parts.workload or [1] * devices,
        may_adopt_labels=not module.optimizer_initialized,
    )


def _refusal(misfit: ShapeMismatch, key: Hashable, target: Target) -> MxfixError:
    if misfit.kind == INPUTS and not misfit.has_own_remedy:
        misfit.remedy = (
            f"Make default_bucket_key, now {key!r}, the key of these shapes, or bind the shapes of that key."
        )
    return misfit.refusal(f"The default bucket, {key!r},", target.descriptions, BucketError)


def _succeed(new: Module, old: Module, earlier: list[Module]) -> None:
    """After a forced re-bind, the new default bucket carries on where the old one stood."""
    record = record_of(new)
    record.monitors = list(record_of(old).monitors)
    executors = [executor for bucket in earlier if bucket.binded for executor in group_of(bucket).execs]
    move_monitors(record, executors, group_of(new).execs)
    if old.optimizer_initialized:
        new.borrow_optimizer(old)
