"""A BucketingModule's buckets, and all that is cached about them.

The pool never refers back to its module, so a module that is dropped is freed at once.
"""

from __future__ import annotations

import itertools
import operator
from typing import Any, Callable, Hashable, NamedTuple

from mxfix import events, host
from mxfix.graph.analysis import Analysis
from mxfix.graph.model import InputShapes
from mxfix.host import mx
from mxfix.host.modules import (
    BucketingParts,
    ModuleParts,
    buckets_of,
    call_with_names_from,
    default_bucket,
    group_of,
    name_counters,
)
from mxfix.host.types import BucketingModule, DataDesc, ExecutorGroup, Module, NDArray, Symbol
from mxfix.module.bucketing.keys import Habit, Known
from mxfix.module.rebind.monitors import move_monitors
from mxfix.module.rebind.notes import UNKNOWN, notes_of
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.record import descriptions_of, record_of
from mxfix.module.training.family import Family, share_of
from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.usage import Usage, usages

KeyRule = Callable[[InputShapes], Hashable]
_SAMPLE = 4


class BucketGraph(NamedTuple):
    """What `sym_gen` returned. It is built once, and then handed to MXNet."""

    analysis: Analysis
    data_names: list[str]
    label_names: list[str]
    data: list[DataDesc] | None = None  # how an evicted bucket was bound
    labels: list[DataDesc] | None = None


class Choice(NamedTuple):
    key: Hashable
    plan: Plan
    notice: events.Notice | None = None
    trusted: bool = True  # whether this key and these shapes may teach us about others


class Route(NamedTuple):
    """How batches of one key and one signature are run."""

    choice: Choice
    evidence: int  # how many buckets had been opened when it was chosen


class Pool:
    def __init__(self) -> None:
        self.family = Family()
        self.usage = Usage()
        self.generation = UNKNOWN
        self.rule: KeyRule | None = None
        self.limit: int | None = None
        self.name_counters: dict[str, int] | None = None
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        """An unbound module can be copied and pickled; only its settings go with it."""
        return {**vars(Pool()), "rule": self.rule, "limit": self.limit, "name_counters": self.name_counters}

    def reset(self) -> None:
        """Forget all that belongs to the present bind."""
        self.known: Known = {}  # the input shapes for which each key is trusted
        self._habit = Habit({})
        self.announced: Recent[None] = Recent(32)
        self.unopened: Recent[BucketGraph] = Recent(80)
        self.evicted: dict[Hashable, BucketGraph] = {}
        self.last_used: dict[Hashable, None] = {}
        self.forget_routes()
        self.states_in_use: list[list[NDArray]] = []
        self.said_in_prepare: events.Notice | None = None

    def guarded(self) -> list[Any]:
        """What a bind may change here. The other tables change only once it has succeeded."""
        return [vars(self)]

    def forget_routes(self) -> None:
        self.routes: Recent[Route] = Recent(4096)
        self.close_quick_lane()

    def close_quick_lane(self) -> None:
        """A plan's `plain_route` holds only under the policy that it was found under."""
        self.policy = object()

    def buckets_opened(self, module: BucketingModule) -> int:
        return len(buckets_of(module)) + len(self.evicted)

    def habit(self) -> Habit:
        """The first few keys tell an ordinary one, at a cost that does not grow with the number of buckets."""
        if len(self._habit.known) < min(len(self.known), _SAMPLE):
            self._habit = Habit(dict(itertools.islice(self.known.items(), _SAMPLE)))
        return self._habit

    def graph(self, module: BucketingModule, key: Hashable) -> BucketGraph:
        bucket = buckets_of(module).get(key)
        if bucket is not None:
            parts = ModuleParts(bucket)
            return BucketGraph(record_of(bucket).analysis_of(bucket), parts.data_names, parts.label_names)
        return self.evicted.get(key) or self.unopened.get(key) or self.unopened.add(key, self.generate(module, key))

    def generate(self, module: BucketingModule, key: Hashable) -> BucketGraph:
        parts = BucketingParts(module)
        if host.names_restart_in_each_bucket():
            symbol, data_names, label_names = parts.call_sym_gen(key)
        else:
            # Unnamed layers are numbered as in the first bucket.
            self.name_counters = name_counters() if self.name_counters is None else self.name_counters
            symbol, data_names, label_names = call_with_names_from(self.name_counters, lambda: parts.sym_gen(key))
        names = [[] if each is None else list(each) for each in (data_names, label_names)]
        return BucketGraph(Analysis(symbol), *names)

    def enlist(self, module: BucketingModule, key: Hashable) -> None:
        """Make the bucket's inner Module one of the family."""
        bucket = buckets_of(module)[key]
        record = record_of(bucket)
        if record.family is not self.family:
            for state, array in record.family.states.items():
                self.family.states.setdefault(state, array)
            for executor in group_of(bucket).execs if bucket.binded else ():
                notes_of(executor).family = self.family
        record.share.family, record.share.is_bucket, record.tally = self.family, True, self.usage.tally(key)
        default = default_bucket(module)
        record.share.slots, record.share.takes_labels = ModuleParts(default).param_names, share_of(default).takes_labels

    def note_opened(self, module: BucketingModule, key: Hashable, trusted: bool) -> None:
        if trusted and key not in self.evicted:
            self.known[key] = _input_shapes(buckets_of(module)[key])
        self.unopened.pop(key, None)
        self.evicted.pop(key, None)
        self.usage.tally(key).binds += 1
        self.usage.most_bound = max(self.usage.most_bound, len(buckets_of(module)))

    def adopt_stock_binds(self, module: BucketingModule) -> None:
        """Stock MXNet may have had the module in the meantime."""
        self.forget_routes()
        for key, bucket in buckets_of(module).items():
            self.evicted.pop(key, None)
            if record_of(bucket).family is not self.family and bucket.binded:
                self.known[key] = _input_shapes(bucket)
            self.enlist(module, key)
        if module.binded:
            self.use_states(group_of(BucketingParts(module).current))

    def use_states(self, group: ExecutorGroup) -> None:
        self.states_in_use = group.state_arrays
        self.family.take_states(group)

    def states_of(self, module: BucketingModule) -> list[list[NDArray]]:
        """The arrays that were last set or run, which need not be the current bucket's."""
        return self.states_in_use or group_of(BucketingParts(module).current).state_arrays

    def note_use(self, key: Hashable) -> None:
        if self.limit is not None:
            self.last_used.pop(key, None)
            self.last_used[key] = None

    def evict(self, module: BucketingModule) -> None:
        """Drop the least recently used buckets that are over the limit."""
        parts = BucketingParts(module)
        if self.limit is None or len(parts.buckets) <= self.limit or not settings.is_on("buckets"):
            return
        bound = [key for key, bucket in parts.buckets.items() if bucket.binded]
        oldest_first = [key for key in bound if key not in self.last_used] + [k for k in self.last_used if k in bound]
        spare = [key for key in oldest_first if key not in (parts.default_key, parts.current_key)]
        for key in spare[: max(0, len(bound) - self.limit)]:
            bucket = parts.buckets[key]
            self.evicted[key] = self.graph(module, key)._replace(data=bucket.data_shapes, labels=bucket.label_shapes)
            del parts.buckets[key]
            self.last_used.pop(key, None)
            move_monitors(record_of(bucket), group_of(bucket).execs, [])


def _input_shapes(bucket: Module) -> InputShapes:
    return {name: tuple(each.shape) for name, each in descriptions_of(bucket).items()}


def pool_of(module: BucketingModule) -> Pool:
    if "_mxfix" not in vars(module):
        module._mxfix = Pool()
        usages.append(module._mxfix.usage)
    pool: Pool = module._mxfix
    if pool.generation != settings.generation:
        pool.adopt_stock_binds(module)
        pool.generation = settings.generation
    return pool


def is_bound(module: BucketingModule, key: Hashable) -> bool:
    buckets = buckets_of(module)
    return key in buckets and buckets[key].binded


def bucket_symbols(module: BucketingModule) -> dict[Hashable, Symbol]:
    """The graph of each bucket that is or was open."""
    symbols = {key: graph.analysis.symbol for key, graph in pool_of(module).evicted.items()}
    return {**symbols, **{key: ModuleParts(bucket).symbol for key, bucket in buckets_of(module).items()}}


def set_key_rule(module: BucketingModule, rule: KeyRule | None) -> None:
    """Let `rule`, a function from a dict of input shapes to a key, choose every bucket. None removes it."""
    if rule is not None and not callable(rule):
        raise TypeError(f"The rule must be a function from a dict of input shapes to a key, not {rule!r}.")
    pool = _checked_pool(module)
    pool.rule = rule
    pool.forget_routes()


def limit_buckets(module: BucketingModule, count: int | None) -> None:
    """Keep at most `count` buckets bound, evicting the least recently used. None lifts the limit."""
    if count is not None and operator.index(count) < 2:
        raise ValueError(f"The limit must be at least 2, for the default bucket and the current one, not {count}.")
    pool = _checked_pool(module)
    pool.limit = count
    pool.close_quick_lane()
    pool.evict(module)


def _checked_pool(module: BucketingModule) -> Pool:
    if not isinstance(module, mx.mod.BucketingModule):
        raise TypeError(f"Expected a BucketingModule, not {type(module).__name__}.")
    return pool_of(module)
