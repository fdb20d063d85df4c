"""The record of a BucketingModule."""

from __future__ import annotations

from typing import Any, Callable, Hashable

from mxfix.graph.model import Shape
from mxfix.host.modules import default_bucket
from mxfix.host.types import BucketingModule, Symbol
from mxfix.rebind.record import UNKNOWN, member_of
from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.training.family import Family
from mxfix.usage import Usage, usages


class Pool:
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


def pool_of(module: Any) -> Pool:
    buckets: Pool | None = getattr(module, "_mxfix", None)
    if buckets is None:
        buckets = module._mxfix = Pool()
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


def enlist(module: Any, buckets: Pool, key: Hashable) -> None:
    """Make the bucket's inner Module one of the family."""
    member = member_of(module._buckets[key])
    if member.family is not buckets.family:
        for state, array in member.family.states.items():
            buckets.family.states.setdefault(state, array)
    member.share.is_bucket = True
    member.share.family, member.buckets, member.tally = buckets.family, buckets, buckets.usage.tally(key)
    member.share.slots = default_bucket(module)._param_names


def bucket_symbols(module: BucketingModule) -> dict[Hashable, Symbol]:
    """The graph of each bucket that is or was open."""
    symbols = {key: graph.analysis.symbol for key, graph in pool_of(module).evicted.items()}
    return {**symbols, **{key: bucket._symbol for key, bucket in module._buckets.items()}}
