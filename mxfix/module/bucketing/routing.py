"""Takes a BucketingModule to the bucket that fits a batch.

`forward` and `prepare` only leave the batch in the handoff. The choice is made in `switch_bucket`, where the key
arrives after any override has had its say.
"""

from __future__ import annotations

from typing import Any, Callable, Hashable

from mxfix import events
from mxfix.errors import BucketError
from mxfix.host.modules import BucketingParts, ModuleParts, buckets_of, default_bucket, group_of
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Batch, BucketingModule, Method
from mxfix.module.bucketing.ladder import Ladder
from mxfix.module.bucketing.opening import open_bucket, target_for
from mxfix.module.bucketing.pool import Choice, Pool, Route, is_bound, pool_of
from mxfix.module.bucketing.trials import Trials
from mxfix.module.inputs import batch as batches
from mxfix.module.inputs.batch import Reading, quick_signature
from mxfix.module.inputs.descriptions import Inputs, parsed
from mxfix.module.inputs.fitting import ShapeMismatch
from mxfix.module.rebind import states
from mxfix.module.rebind.batch_plans import plan_batch, plan_for
from mxfix.module.rebind.bind import plan_bind, taken_inputs
from mxfix.module.rebind.buffers import described_part
from mxfix.module.rebind.handoff import NO_KEY, Handoff, calls, with_iterator_names
from mxfix.module.rebind.matching import match_batch
from mxfix.module.rebind.plan import PlainRoute, Plan
from mxfix.module.rebind.planning import target_of
from mxfix.module.rebind.record import record_of

_NEEDED_BY_STOCK = ("bucket_key", "provide_data", "provide_label")


def run(call: Callable[[Batch], None], module: BucketingModule, batch: Batch, training: bool, prepares: bool) -> None:
    """Make the call of `forward` or `prepare`, with the batch in the handoff."""
    pool, parts = pool_of(module), BucketingParts(module)
    if calls.handoff.loop is not None and not prepares:
        calls.handoff.loop.note(module, batch)
    handoff = Handoff(module, _completed(batch))
    handoff.training, handoff.prepares = training, prepares
    current = parts.current, parts.current_key
    try:
        with handoff:
            call(handoff.batch)
    except BaseException:
        parts.current, parts.current_key = current
        raise
    if not prepares:
        pool.usage.tally(parts.current_key).batches += 1
        if parts.state_names:
            pool.states_in_use = group_of(parts.current).state_arrays
    pool.evict(module)


def _completed(batch: Batch) -> Batch:
    """The batch itself, unless it lacks an attribute that stock insists on."""
    first = batches.first_part(batch)
    missing = {name: batches.stored(first, name) for name in _NEEDED_BY_STOCK if batches.lacks(batch, name)}
    return batches.with_attributes(batch, **missing) if missing else batch


def switch(original: Method, module: BucketingModule, key: Hashable, data_shapes: Any, label_shapes: Any) -> None:
    """A bucket that is bound is never reshaped here: after `prepare`, its outputs are still to be read."""
    pool, handoff = pool_of(module), calls.handoff
    has_batch = handoff.addressee is module and handoff.batch is not None
    for_the_batch = has_batch and handoff.key is NO_KEY and _is_for_the_batch(module, handoff, key, data_shapes)
    if for_the_batch:
        choice = _choose_for_batch(module, pool, handoff, key, Inputs(data_shapes, label_shapes))
    elif is_bound(module, key) and (data_shapes is None or pool.rule is None):
        choice = None  # stock does not look at the shapes
    else:
        given = parsed(data_shapes, label_shapes, record_of(default_bucket(module)).descriptions)
        data_shapes, label_shapes = given.data_shapes, given.label_shapes
        if data_shapes is None:
            choice = _as_it_was_bound(module, pool, key)
        else:
            choice = given.inputs and _choose_for_shapes(module, pool, key, given.inputs)
    key = choice.key if choice else key
    if is_bound(module, key):
        original(key, data_shapes, label_shapes)
    elif choice:
        open_bucket(original, module, pool, choice)
        if for_the_batch and handoff.reading is not None:  # the bucket need not plan the batch again
            record_of(buckets_of(module)[key]).plans.add((handoff.reading.signature, handoff.training), choice.plan)
    else:
        events.stood_aside("a new bucket", "its batch or its shapes could not be read")
        original(key, data_shapes, label_shapes)
        pool.enlist(module, key)
    if for_the_batch:
        handoff.key = key
        if choice and choice.notice is None and not handoff.repaired:
            _note_plain(module, pool, key, handoff)
    pool.note_use(key)
    if not has_batch:
        pool.evict(module)


def _note_plain(module: BucketingModule, pool: Pool, key: Hashable, handoff: Handoff) -> None:
    """Let further batches like this one take the quick way, unless each has to be counted or guarded."""
    if pool.limit or BucketingParts(module).state_names or runs_users_code(module, "switch_bucket"):
        return
    signature = handoff.reading and handoff.reading.signature
    plan = record_of(buckets_of(module)[key]).plans.get((signature, handoff.training))
    if plan is not None:
        plan.plain_route = PlainRoute(pool.policy, key, pool.usage.tally(key))


def _is_for_the_batch(module: BucketingModule, handoff: Handoff, key: Hashable, data_shapes: Any) -> bool:
    """Whether the batch's arrays, as they are now, are what the bucket of this switch will run."""
    if runs_users_code(default_bucket(module), "forward"):
        return False
    if runs_users_code(module, "switch_bucket"):  # it may switch to other buckets on the way
        announced, described = (batches.stored(handoff.batch, name) for name in ("bucket_key", "provide_data"))
        if key is not announced or data_shapes is not described:
            return False
    if not handoff.prepares:
        return True
    # Stock's `prepare` reads no arrays: they may be computed on demand, or be changed on their way to `forward`.
    is_uncertain = not _has_its_arrays(handoff.batch) or runs_users_code(module, "forward", "forward_backward")
    return not is_uncertain or (data_shapes is None and not is_bound(module, key))


def _has_its_arrays(batch: Batch) -> bool:
    """Stale descriptions have other sizes than the arrays. If they have other axes, the arrays are stand-ins."""
    first = batches.first_part(batch)
    signature, described = quick_signature(first), batches.stored(first, "provide_data")
    if signature is None:
        return batches.stored(first, "data") is not None
    inputs = parsed(described, None, {}).inputs
    return inputs is None or all(len(each.shape) == len(shape) for each, shape in zip(inputs.data, signature.data))


def _choose_for_batch(
    module: BucketingModule, pool: Pool, handoff: Handoff, key: Hashable, given: Inputs
) -> Choice | None:
    group = group_of(buckets_of(module)[key]) if is_bound(module, key) else None
    wanted = batches.Wanted(
        labels=not handoff.prepares and (given.labels if group is None else group.label_shapes) is not None,
        bound_shapes=None if group is None else tuple([each.shape for each in group.data_shapes]),
        trains_on_labels=handoff.training,
    )
    try:
        reading = batches.read(handoff.batch, wanted, provide_data=given.data, provide_label=given.labels)
    except batches.Unreadable:
        return None
    if group is not None and reading.signature.leaves_inputs_alone(len(group.data_shapes)):
        return None
    reading = described_part(reading, group and group.data_shapes, record_of(default_bucket(module)))
    reading = handoff.reading = reading._replace(signature=with_iterator_names(reading.signature, module))
    choice = route_for(module, pool, key, reading, handoff.training).choice
    handoff.repaired = choice.key != key
    if reading.for_mxnet is handoff.batch and not handoff.repaired:
        handoff.signature = reading.signature
    if choice.notice is not None:
        # A batch that was prepared is counted then, and not again.
        if handoff.prepares or pool.said_in_prepare != choice.notice:
            events.emit(choice.notice, pool.family.warned)
        pool.said_in_prepare = choice.notice if handoff.prepares else None
    if BucketingParts(module).state_names and not handoff.prepares:
        _guard_states(module, pool, choice.key, reading, handoff.training)
    return choice


def plan_in(module: BucketingModule, pool: Pool, key: Hashable, reading: Reading, training: bool) -> Plan:
    """Raises ShapeMismatch."""
    if is_bound(module, key):
        bucket = buckets_of(module)[key]
        return plan_for(bucket, record_of(bucket), reading, training)
    return plan_batch(target_for(module, pool, key), reading, training, None)


def route_for(module: BucketingModule, pool: Pool, announced: Hashable, reading: Reading, training: bool) -> Route:
    lookup = announced, reading.signature, training
    route = pool.routes.get(lookup)
    # A key that has become known since may put a missing one in doubt.
    if route is not None and (announced is not None or route.evidence == pool.buckets_opened(module)):
        return route
    default = default_bucket(module)
    data, labels = match_batch(target_of(default, record_of(default)), reading)
    trials = Trials(
        module, pool, lambda key: plan_in(module, pool, key, reading, training), Inputs(data.inputs, labels.inputs)
    )
    choice = Ladder(trials).choose(announced, described=reading.contents[0].provide_data is not None)
    return pool.routes.add(lookup, Route(choice, pool.buckets_opened(module)))


def _guard_states(module: BucketingModule, pool: Pool, key: Hashable, reading: Reading, training: bool) -> None:
    parts, plan = BucketingParts(module), plan_in(module, pool, key, reading, training)
    group = ModuleParts(parts.buckets[key]).group if is_bound(module, key) else None
    # Stock cannot resize the state of a bucket that is bound.
    outcome = events.REFUSE if group is not None and plan.data != group.data_shapes else events.WARN
    states.guard(
        pool.family,
        parts.state_names,
        pool.states_of(module),
        states.planned_shapes(parts.state_names, plan, group),
        outcome,
    )


def _as_it_was_bound(module: BucketingModule, pool: Pool, key: Hashable) -> Choice:
    graph = pool.evicted.get(key)
    if graph is None or graph.data is None:
        misfit = ShapeMismatch(
            "missing shapes", "It has not been bound, and no shapes were given.", "Pass data_shapes."
        )
        misfit.also = (TypeError,)
        raise misfit.refusal(f"Bucket {key!r}", {}, BucketError)
    return Choice(key, Plan(graph.data, graph.labels))


def _choose_for_shapes(module: BucketingModule, pool: Pool, announced: Hashable, inputs: Inputs) -> Choice:
    def attempt(key: Hashable) -> Plan:
        target = target_for(module, pool, key)
        if inputs == (target.data, target.labels or []):
            return Plan(*inputs)
        return plan_bind(target, taken_inputs(target, inputs), None)

    choice = Ladder(Trials(module, pool, attempt, inputs)).choose(announced, described=True)
    if choice.notice is not None:
        events.emit(choice.notice, pool.family.warned)
    return choice
