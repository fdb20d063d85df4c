"""Takes a BucketingModule to the bucket that was chosen, opening and evicting as needed."""

from __future__ import annotations

import operator
from typing import Any, Callable, Hashable

from mxfix import events
from mxfix.bucketing.graphs import BucketGraph, generate, graph_of, new_target
from mxfix.bucketing.ladder import Choice, Ladder
from mxfix.bucketing.pool import Pool, enlist, pool_of
from mxfix.errors import BucketError
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.modules import default_bucket
from mxfix.rebind import bind as module_bind
from mxfix.rebind import states
from mxfix.rebind.executors import nesting
from mxfix.rebind.planning import Plan, describe_batch, plan_batch, plan_shapes, target_of
from mxfix.rebind.record import member_of
from mxfix.rebind.reshape import monitor_contents, move_monitors, plan_for
from mxfix.settings import settings
from mxfix.shapes.batch import Reading, described, first_part, read, with_attributes
from mxfix.shapes.fitting import Misfit, Target
from mxfix.training import optimizer
from mxfix.undo import Rollback, Temporarily, contents
from mxfix.usage import Tally


class Route:
    """How batches of one key and one reading are run."""

    def __init__(self, choice: Choice, tally: Tally, as_announced: bool) -> None:
        self.choice, self.tally, self.as_announced = choice, tally, as_announced
        self.clear_at = -1  # the family's count of changes when such a batch last needed nothing from us


def set_key_rule(module: Any, rule: Callable[[dict[str, Shape]], Hashable] | None) -> None:
    """Let `rule`, a function from a dict of input shapes to a key, choose every bucket. None removes it."""
    if rule is not None and not callable(rule):
        raise TypeError(f"The rule must be a function from a dict of input shapes to a key, not {rule!r}.")
    buckets = _record_of(module)
    buckets.rule = rule
    buckets.routes.clear()


def limit_buckets(module: Any, count: int | None) -> None:
    """Keep at most `count` buckets bound, evicting the least recently used. None lifts the limit."""
    if count is not None and operator.index(count) < 2:
        raise ValueError(f"The limit must be at least 2, for the default bucket and the current one, not {count}.")
    buckets = _record_of(module)
    buckets.limit = count
    buckets.routes.clear()
    _evict(module, buckets)


def _record_of(module: Any) -> Pool:
    if not isinstance(module, mx.mod.BucketingModule):
        raise TypeError(f"Expected a BucketingModule, not {type(module).__name__}.")
    return pool_of(module)


def _is_bound(module: Any, key: Hashable) -> bool:
    return key in module._buckets and module._buckets[key].binded


def _target(module: Any, buckets: Pool, key: Hashable) -> Target:
    if _is_bound(module, key):
        return target_of(module._buckets[key], member_of(module._buckets[key]))
    return new_target(module, key, graph_of(module, buckets, key))


def _default_inputs(module: Any) -> Target:
    """Enough of a target to give names, dtypes and layouts to a batch's arrays."""
    default = default_bucket(module)
    member = member_of(default)
    data_names = [each.name for each in default._data_shapes]
    label_names = [each.name for each in default._label_shapes or ()] or default._label_names
    return Target(member.analysis, data_names, label_names, member.descriptions, {}, default._work_load_list)


def choose(module: Any, buckets: Pool, batch: Any, reading: tuple[Any, ...], training: bool) -> Choice:
    def attempt(key: Hashable) -> Plan:
        if _is_bound(module, key):
            bucket = module._buckets[key]
            return plan_for(bucket, member_of(bucket), reading, batch, training)
        return plan_batch(_target(module, buckets, key), Reading(*reading), batch, training)

    announced = getattr(first_part(batch), "bucket_key", None)
    data, labels, _, _ = describe_batch(_default_inputs(module), Reading(*reading), batch)
    return Ladder(module, buckets, attempt, data, labels).choose(announced, described=reading[2] is not None)


def route_for(module: Any, buckets: Pool, batch: Any, reading: tuple[Any, ...], training: bool) -> Route:
    announced = getattr(batch[0] if isinstance(batch, list) else batch, "bucket_key", None)
    lookup: Any = (announced, reading, training, type(batch))  # `steady` builds this key too
    route = buckets.routes.get(lookup)
    if route is None:
        choice = choose(module, buckets, batch, reading, training)
        complete = all(hasattr(batch, name) for name in ("bucket_key", "provide_data", "provide_label"))
        route = Route(choice, buckets.usage.tally(choice.key), complete and choice.key == announced)
        buckets.routes.add(lookup, route)
    return route


def run(original: Callable[..., Any], module: Any, batch: Any, training: bool, prepares: bool, *args: Any) -> None:
    """Call `forward` or `prepare` with the batch under the key that fits it."""
    buckets = pool_of(module)
    reading = read(batch)
    route = route_for(module, buckets, batch, reading, training)
    choice, changes = route.choice, buckets.family.changes
    if choice.notice is not None:
        # A batch that was prepared is counted then, and not again.
        if prepares or buckets.prepared != choice.notice:
            events.emit(choice.notice, buckets.family.warned)
        buckets.prepared = choice.notice if prepares else None
    if module._state_names and not prepares:
        _guard_states(module, buckets, choice.key, batch, reading, training)
    if not route.as_announced or choice.key not in module._buckets:
        plan = choice.plan
        batch = with_attributes(batch, bucket_key=choice.key, provide_data=plan.data, provide_label=plan.labels)
    current = module._curr_module, module._curr_bucket_key
    try:
        buckets.passing = batch, reading, choice
        original(batch, *args)
    except BaseException:
        module._curr_module, module._curr_bucket_key = current
        raise
    finally:
        buckets.passing = None
    if not prepares:
        route.tally.batches += 1
        if module._state_names:
            buckets.states_in_use = module._curr_module._exec_group.state_arrays
    if buckets.limit is not None:
        _evict(module, buckets)
    elif route.as_announced and not (prepares or choice.notice or module._state_names):
        route.clear_at = changes


def _guard_states(module: Any, buckets: Pool, key: Hashable, batch: Any, reading: Any, training: bool) -> None:
    group, outcome = None, events.WARN
    if _is_bound(module, key):
        bucket = module._buckets[key]
        plan, group = plan_for(bucket, member_of(bucket), reading, batch, training), bucket._exec_group
        if plan.data != bucket._data_shapes:
            outcome = events.REFUSE  # stock cannot run this at all
    else:
        plan = plan_batch(_target(module, buckets, key), Reading(*reading), batch, training)
    in_use = buckets.states_in_use or module._curr_module._exec_group.state_arrays
    shapes = states.planned_shapes(module._state_names, plan, group)
    states.guard(buckets.family, module._state_names, in_use, shapes, outcome)


def switch(original: Callable[..., Any], module: Any, key: Hashable, data_shapes: Any, label_shapes: Any) -> None:
    """A bucket that is bound is never reshaped here: after `prepare`, its outputs are still to be read."""
    buckets = pool_of(module)
    passing = buckets.passing
    if passing is not None and key == passing[2].key:
        choice = passing[2]
    elif data_shapes is None and _is_bound(module, key):
        original(key, data_shapes, label_shapes)
        return
    else:
        choice = _choose_for_shapes(module, buckets, key, data_shapes, label_shapes)
    bucket = module._buckets.get(choice.key)
    if bucket is not None and bucket.binded:
        original(choice.key, data_shapes, label_shapes)
    else:
        _open(original, module, buckets, choice)
    if buckets.limit is not None:
        buckets.last_used.pop(choice.key, None)
        buckets.last_used[choice.key] = None
        if passing is None:
            _evict(module, buckets)


def _choose_for_shapes(module: Any, buckets: Pool, key: Hashable, data_shapes: Any, label_shapes: Any) -> Choice:
    bound = member_of(default_bucket(module)).descriptions
    if data_shapes is None:
        if key not in buckets.evicted:
            misfit = Misfit("missing shapes", "It has not been bound, and no shapes were given.", "Pass data_shapes.")
            raise misfit.refusal(f"Bucket {key!r}", bound, BucketError)
        return Choice(key, Plan(buckets.evicted[key].data, buckets.evicted[key].labels))
    data, labels = described(data_shapes, bound), described(label_shapes, bound)

    def attempt(key: Hashable) -> Plan:
        target = _target(module, buckets, key)
        if (data, labels) == (target.data, target.labels or []):
            return Plan(data, labels)
        return plan_shapes(target, *module_bind.bind_inputs(target, data, labels))

    choice = Ladder(module, buckets, attempt, data, labels).choose(key, described=True)
    if choice.notice is not None:
        events.emit(choice.notice, buckets.family.warned)
    return choice


def _handing_over(module: Any, buckets: Pool, graph: BucketGraph, plan: Plan, grad_req: Any) -> list[Temporarily]:
    """MXNet is to use the symbol that we asked, not build another."""
    fixed = [name for name in module._fixed_param_names or () if name in graph.analysis.names]
    built = graph.analysis.symbol, graph.data_names, graph.label_names
    return [
        Temporarily(module, _sym_gen=lambda key: built, _fixed_param_names=fixed),
        Temporarily(nesting, opening=module_bind.Opening(graph.analysis, plan, buckets, grad_req)),
    ]


def _open(original: Callable[..., Any], module: Any, buckets: Pool, choice: Choice) -> None:
    key, plan = choice.key, choice.plan
    default, graph = default_bucket(module), graph_of(module, buckets, key)
    grad_req = default._grad_req
    if isinstance(grad_req, (list, tuple)):  # positions in the default bucket's graph
        grad_req = {name: how for name, how in default._exec_group.grad_req.items() if name in graph.analysis.names}
    optimizer.warn_if_workers_may_differ(default, key, graph.analysis.names, buckets.family)
    guarded = [vars(module), module._buckets, vars(nesting), buckets.known, buckets.unopened, buckets.evicted]
    if key in module._buckets:  # loaded from a checkpoint
        guarded.append(vars(module._buckets[key]))
    first, second = _handing_over(module, buckets, graph, plan, grad_req)
    with Rollback(*guarded, *monitor_contents(member_of(default))):
        with first, second:
            original(key, plan.data, plan.labels)
        enlist(module, buckets, key)
        bucket = module._buckets[key]
        for monitor in member_of(default).monitors:
            if monitor not in member_of(bucket).monitors:
                bucket.install_monitor(monitor)
        if choice.trusted and key not in buckets.evicted:
            buckets.known[key] = dict(plan.data)
        buckets.unopened.pop(key, None)
        buckets.evicted.pop(key, None)
    buckets.usage.tally(key).binds += 1
    buckets.usage.most_bound = max(buckets.usage.most_bound, len(module._buckets))


def _evict(module: Any, buckets: Pool) -> None:
    if buckets.limit is None or len(module._buckets) <= buckets.limit or not settings.is_on("buckets"):
        return
    bound = [key for key, bucket in module._buckets.items() if bucket.binded]
    oldest_first = [key for key in bound if key not in buckets.last_used] + [k for k in buckets.last_used if k in bound]
    spare = [key for key in oldest_first if key not in (module._default_bucket_key, module._curr_bucket_key)]
    for key in spare[: max(0, len(bound) - buckets.limit)]:
        bucket = module._buckets[key]
        graph = graph_of(module, buckets, key)
        buckets.evicted[key] = graph._replace(data=bucket._data_shapes, labels=bucket._label_shapes)
        del module._buckets[key]
        buckets.last_used.pop(key, None)
        move_monitors(member_of(bucket), bucket._exec_group.execs, [])


def bind(
    original: Callable[..., Any], module: Any, data_shapes: Any, label_shapes: Any, options: module_bind.Options
) -> None:
    buckets, key = pool_of(module), module._default_bucket_key
    old = default_bucket(module) if module.binded else None
    holder = module._buckets.get(key)  # the old default bucket, or one loaded from a checkpoint
    graph = graph_of(module, buckets, key) if holder and not options.force_rebind else generate(module, buckets, key)
    contexts = module._context if isinstance(module._context, (list, tuple)) else [module._context]
    target = Target(
        graph.analysis,
        graph.data_names,
        [name for name in graph.label_names if name in graph.analysis.names],
        member_of(old).descriptions if old else {},
        module_bind.existing_weights(holder) if holder else {},
        module._work_load_list or [1] * len(contexts),
    )
    try:
        plan = module_bind.plan_bind(target, *module_bind.bind_inputs(target, data_shapes, label_shapes), None)
    except Misfit as misfit:
        raise misfit.refusal(f"The default bucket, {key!r},", target.descriptions, BucketError) from None
    if old is not None:
        module_bind.warn_of_lost_states(member_of(old), old._exec_group, plan)
    first, second = _handing_over(module, buckets, graph, plan, options.grad_req)
    earlier = list(module._buckets.values())
    with Rollback(*guarded_contents(module), vars(nesting)):
        with first, second:
            original(plan.data, plan.labels, *options)
        enlist(module, buckets, key)
        buckets.routes.clear()
        buckets.known.clear()
        buckets.known[key] = dict(plan.data)
        if old is not None:
            _succeed(module, buckets, old, earlier)
    buckets.usage.tally(key).binds += 1
    buckets.usage.most_bound = max(buckets.usage.most_bound, 1)


def _succeed(module: Any, buckets: Pool, old: Any, earlier: list[Any]) -> None:
    """After a forced re-bind, the new default bucket carries on where the old one stood."""
    new = default_bucket(module)
    member, old_member = member_of(new), member_of(old)
    member.monitors, member.accumulated = list(old_member.monitors), old_member.accumulated
    executors = [executor for bucket in earlier if bucket.binded for executor in bucket._exec_group.execs]
    move_monitors(member, executors, new._exec_group.execs)
    if module.params_initialized:
        module_bind.take_over(new, member, old._exec_group, [{} for _ in new._exec_group.execs])
    if old.optimizer_initialized:
        new.borrow_optimizer(old)
    buckets.evicted.clear()
    buckets.last_used.clear()
    buckets.states_in_use = []


def guarded_contents(module: Any) -> list[Any]:
    """All that a bind may change in a module of any class, and in the modules inside it."""
    holders = contents(module)
    if isinstance(module, mx.mod.BucketingModule):
        holders += contents(pool_of(module))
    elif isinstance(module, mx.mod.Module):
        member = member_of(module)
        holders += [*contents(member), vars(member.share), member.family.states, *monitor_contents(member)]
    for inner in [*getattr(module, "_buckets", {}).values(), *getattr(module, "_modules", ())]:
        holders += guarded_contents(inner)
    return holders
