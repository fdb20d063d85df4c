"""All that mxfix knows of the modules that share weights.

A module, bucketing module, executor group or executor carries one attribute of ours, `_mxfix`. None of these
records refers back to its module, so a module that is dropped is freed at once.
"""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any, Callable, Dict, Hashable, TypeVar

from mxfix.graph.model import Shape
from mxfix.settings import settings

Value = TypeVar("Value")
NEVER_RUN, UNKNOWN = -1, -2


class Recent(Dict[Hashable, Value]):
    """A dict that forgets its oldest entry when it is full."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def add(self, key: Hashable, value: Value) -> Value:
        if len(self) >= self.limit and key not in self:
            del self[next(iter(self))]
        self[key] = value
        return value


class Family:
    def __init__(self) -> None:
        self.weights_version = 0
        # Counts all that can give a batch which has run before something new to do.
        self.changes = 0
        self.host_copy_is_stale = False
        # One array for each state name, device and shape.
        self.states: Recent[Any] = Recent(1024)
        self.warned: dict[str, set[str]] = {}

    def weights_changed(self, host_copy_is_stale: bool) -> None:
        self.weights_version += 1
        self.changes += 1
        self.host_copy_is_stale = host_copy_is_stale

    def take_states(self, group: Any) -> None:
        """The values are in this group's arrays, whichever were known before."""
        for key, array in state_arrays(group).items():
            self.states.add(key, array)


class Tally:
    """Batches and binds of one bucket."""

    def __init__(self) -> None:
        self.batches = self.binds = 0


class Usage:
    """What the report shows of one BucketingModule; it outlives the module."""

    _numbers = itertools.count(1)

    def __init__(self) -> None:
        self.number = next(self._numbers)
        self.tallies: Recent[Tally] = Recent(4096)
        self.most_bound = 0

    def tally(self, key: Hashable) -> Tally:
        return self.tallies.get(key) or self.tallies.add(key, Tally())


usages: deque[Usage] = deque(maxlen=32)


class Buckets:
    """The record of a BucketingModule."""

    def __init__(self) -> None:
        self.family = Family()
        self.generation = UNKNOWN
        self.rule: Callable[[dict[str, Shape]], Hashable] | None = None
        self.limit: int | None = None
        # Data shapes for which each key is trusted.
        self.known: dict[Hashable, dict[str, Shape]] = {}
        self.announced: Recent[None] = Recent(32)
        # What sym_gen returned for keys that are not bound yet, or no longer.
        self.unopened: Recent[Any] = Recent(80)
        self.evicted: dict[Hashable, Any] = {}
        self.last_used: dict[Hashable, None] = {}
        self.name_counters: dict[str, int] | None = None
        self.routes: Recent[Any] = Recent(1024)
        # The batch on its way down to a bucket: with what is known of it, or needing nothing at all.
        self.passing: Any = None
        self.cleared: Any = None
        self.prepared: Any = None
        self.states_in_use: list[list[Any]] = []
        self.usage = Usage()

    def use_states(self, group: Any) -> None:
        self.states_in_use = group.state_arrays
        self.family.take_states(group)


class Member:
    """The record of a Module."""

    def __init__(self) -> None:
        self.family = Family()
        self.generation = UNKNOWN
        self.buckets: Buckets | None = None
        self.tally = Tally()
        self.analysis: Any = None
        # The inputs as they were bound: the source of dtype and layout.
        self.descriptions: dict[str, Any] = {}
        self.plans: Recent[Any] = Recent(64)
        self.unrolled: Recent[Any] = Recent(16)
        self.requested: Any = None
        self.kept: dict[Hashable, Any] = {}
        self.monitors: list[Any] = []
        # Sums of grad_req="add", held while the module is bound for inference.
        self.accumulated: list[dict[str, Any]] = []
        # The names behind the optimizer's indices, when they are another module's.
        self.slots: list[str] | None = None
        self.arranged_labels: Any = None

    def note_bind(self, module: Any) -> None:
        self.descriptions = descriptions_of(module)
        self.plans.clear()
        self.kept.clear()
        module._exec_group._mxfix = True  # a reshape keeps the mark; a bind by stock MXNet does not

    def adopt_stock_bind(self, module: Any) -> None:
        if module.binded and not hasattr(module._exec_group, "_mxfix"):
            self.accumulated = []
            self.family.take_states(module._exec_group)
            self.note_bind(module)


class ExecutorNotes:
    def __init__(self, weights_version: int = UNKNOWN) -> None:
        self.weights_version = weights_version
        self.unrolled: Any = None
        self.compiled_inputs: list[str] | None = None
        # Where variables share a name: the arguments and auxiliary states as C++ knows them, and their true names.
        self.distinct_names: tuple[list[str], list[str]] | None = None
        self.renamed: dict[str, str] = {}
        self.fused: bool | None = None
        self.weight_bytes: int | None = None


def notes_of(executor: Any) -> ExecutorNotes:
    try:
        return executor._mxfix
    except AttributeError:
        return vars(executor).setdefault("_mxfix", ExecutorNotes())


def member_of(module: Any) -> Member:
    member: Member | None = getattr(module, "_mxfix", None)
    if member is None:
        member = module._mxfix = Member()
    if member.generation != settings.generation:
        # Stock MXNet may have had the module in the meantime.
        member.adopt_stock_bind(module)
        member.plans.clear()
        member.kept.clear()
        if module.binded:
            notes_of(module._exec_group.execs[0]).weights_version = UNKNOWN
        member.generation = settings.generation
    return member


def buckets_of(module: Any) -> Buckets:
    buckets: Buckets | None = getattr(module, "_mxfix", None)
    if buckets is None:
        buckets = module._mxfix = Buckets()
        usages.append(buckets.usage)
    if buckets.generation != settings.generation:
        buckets.routes.clear()
        for key, bucket in module._buckets.items():
            buckets.evicted.pop(key, None)
            if member_of(bucket).buckets is None and bucket.binded:
                buckets.known[key] = dict(bucket._data_shapes)
            enlist(module, buckets, key)
        if module.binded:
            buckets.use_states(module._curr_module._exec_group)
        buckets.generation = settings.generation
    return buckets


def enlist(module: Any, buckets: Buckets, key: Hashable) -> None:
    """Make the bucket's inner Module one of the family."""
    member = member_of(module._buckets[key])
    if member.family is not buckets.family:
        for state, array in member.family.states.items():
            buckets.family.states.setdefault(state, array)
    member.family, member.buckets, member.tally = buckets.family, buckets, buckets.usage.tally(key)
    member.slots = default_bucket(module)._param_names


def default_bucket(module: Any) -> Any:
    return module._buckets[module._default_bucket_key]


def descriptions_of(module: Any) -> dict[str, Any]:
    return {description.name: description for description in [*module._data_shapes, *(module._label_shapes or ())]}


def state_arrays(group: Any) -> dict[tuple[Any, ...], Any]:
    return {
        (name, device, array.shape, array.dtype): array
        for name, arrays in zip(group.state_names, group.state_arrays)
        for device, array in enumerate(arrays)
    }
