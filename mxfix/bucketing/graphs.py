"""Each bucket's graph: built once, and then handed to MXNet."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple

from mxfix import host
from mxfix.bucketing.pool import Pool
from mxfix.host import mx
from mxfix.host.modules import default_bucket
from mxfix.rebind.planning import analysis_of, weight_shapes
from mxfix.rebind.record import member_of
from mxfix.shapes.fitting import WEIGHTS, Misfit, Target
from mxfix.shapes.inference import Analysis


class BucketGraph(NamedTuple):
    analysis: Analysis
    data_names: list[str]
    label_names: list[str]
    data: list[Any] | None = None  # how an evicted bucket was bound
    labels: list[Any] | None = None


def graph_of(module: Any, buckets: Pool, key: Hashable) -> BucketGraph:
    bucket = module._buckets.get(key)
    if bucket is not None:
        return BucketGraph(analysis_of(bucket, member_of(bucket)), bucket._data_names, bucket._label_names)
    return (
        buckets.evicted.get(key)
        or buckets.unopened.get(key)
        or buckets.unopened.add(key, generate(module, buckets, key))
    )


def generate(module: Any, buckets: Pool, key: Hashable) -> BucketGraph:
    if host.names_restart_in_each_bucket():
        symbol, data_names, label_names = module._call_sym_gen(key)
    else:
        symbol, data_names, label_names = _with_first_names(module, buckets, key)
    return BucketGraph(Analysis(symbol), list(data_names or ()), list(label_names or ()))


def _with_first_names(module: Any, buckets: Pool, key: Hashable) -> Any:
    """Number unnamed layers as in the first bucket, while the program's own counters run on as on stock."""
    manager = mx.name.NameManager.current
    running = manager._counter
    if buckets.name_counters is None:
        buckets.name_counters = dict(running)
    manager._counter = dict(buckets.name_counters)
    try:
        return module._sym_gen(key)
    finally:
        for hint, count in manager._counter.items():
            running[hint] = running.get(hint, 0) + count - buckets.name_counters.get(hint, 0)
        manager._counter = running


def new_target(module: Any, key: Hashable, graph: BucketGraph) -> Target:
    """What a bucket that is not bound has to agree with. Raises Misfit if it needs a weight of its own."""
    default = default_bucket(module)
    analysis, descriptions = graph.analysis, member_of(default).descriptions
    weights = weight_shapes(default)
    inputs = {*graph.data_names, *graph.label_names, *module._state_names}
    for name in analysis.arguments + analysis.auxiliary:
        if name not in inputs and name not in weights:
            reason = (
                f"Bucket {key!r} has a weight {name!r} that the default bucket {module._default_bucket_key!r} lacks."
            )
            raise Misfit(WEIGHTS, reason, "Buckets borrow every weight from the default one, so add it to that graph.")

    def in_bound_order(names: list[str]) -> list[str]:
        return [name for name in dict.fromkeys([*descriptions, *names]) if name in names and name in analysis.names]

    data_names, label_names = in_bound_order(graph.data_names), in_bound_order(graph.label_names)
    if graph.data is not None:
        data_names = [each.name for each in graph.data]
        label_names = list(dict.fromkeys([*(each.name for each in graph.labels or ()), *label_names]))
    return Target(analysis, data_names, label_names, descriptions, weights, default._work_load_list)
