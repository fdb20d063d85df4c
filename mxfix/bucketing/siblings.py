"""The short way to open a sibling: a bucket that differs from the default one only in its sizes, as most do.

Stock binds a sibling correctly, so the one question is whether its graph fits. Every other bucket, and every doubt,
is left to the ladder. That would open a sibling with the same result, at a higher cost.
"""

from __future__ import annotations

from typing import Hashable

from mxfix.bucketing import keys
from mxfix.bucketing.opening import open_bucket
from mxfix.bucketing.pool import BucketGraph, Choice, Pool, Route
from mxfix.host.modules import ModuleParts, buckets_of, default_bucket
from mxfix.host.types import BucketingModule, DataDesc, Method, Module
from mxfix.rebind.dtypes import clashes
from mxfix.rebind.handoff import NO_KEY, Handoff
from mxfix.rebind.plan import Plan
from mxfix.rebind.planning import weight_shapes
from mxfix.rebind.record import Record, record_of
from mxfix.settings import settings
from mxfix.shapes.batch import Signature, quick_signature
from mxfix.shapes.descriptions import Inputs, as_on_stock, batch_axis, parsed
from mxfix.shapes.fitting import FittedShapes
from mxfix.shapes.inference import Analysis, Rejected


def open_if_sibling(
    original: Method, module: BucketingModule, pool: Pool, key: Hashable, given: Inputs, handoff: Handoff | None
) -> bool:
    """Returns whether the bucket is now open and current. `handoff` holds the batch, if there is one."""
    has_been_asked = key in pool.unopened or key in pool.evicted
    if key is None or has_been_asked or pool.rule is not None or pool.limit:
        return False
    default = default_bucket(module)
    record = record_of(default)
    inputs = _described_like(default, record, given) if _needs_only_a_bind(default, record) else None
    if inputs is None:
        return False
    signature = None if handoff is None else _signature_as_described(handoff, key, given, inputs)
    if handoff is not None and signature is None:
        return False
    pool.announced.add(key, None)
    graph = pool.graph(module, key)
    plan = _plan(graph, default, record, inputs)
    if plan is None or not _is_expected(pool, key, graph.analysis, [*inputs.data, *inputs.labels]):
        return False
    choice = Choice(key, plan)
    open_bucket(original, module, pool, choice, is_sibling=True)
    if handoff is not None:  # the batch need not be routed or planned again
        handoff.key, handoff.signature = key, signature
        pool.routes.add((key, signature, handoff.training), Route(choice, pool.buckets_opened(module)))
        record_of(buckets_of(module)[key]).plans.add((signature, handoff.training), plan)
    return True


def _needs_only_a_bind(default: Module, record: Record) -> bool:
    """Whether a new bucket has nothing to inherit, to divide or to rewrite."""
    parts = ModuleParts(default)
    if settings.off or settings.fuse_loops or record.monitors or parts.state_names or default.inputs_need_grad:
        return False
    return len(parts.contexts) == 1 and isinstance(parts.grad_req, str)


def _described_like(default: Module, record: Record, given: Inputs) -> Inputs | None:
    """The descriptions, if they are the default bucket's in all but their sizes, and agree on the number of rows."""
    if not isinstance(given.data, (list, tuple)) or not isinstance(given.labels, (list, tuple, type(None))):
        return None
    inputs, parts = parsed(given.data, given.labels, record.descriptions).inputs, ModuleParts(default)
    if inputs is None or len(inputs.data) != len(parts.data_names):
        return None
    described, rows = [*inputs.data, *inputs.labels], set()
    if len(described) != len(record.descriptions) or any(each.name not in parts.label_names for each in inputs.labels):
        return None
    for new, old in zip(described, record.descriptions.values()):
        is_alike = new.name == old.name and new.dtype is old.dtype and len(new.shape) == len(old.shape)
        if not is_alike or new.layout != old.layout or as_on_stock(new) is not new or min(new.shape, default=0) < 1:
            return None
        rows.add(new.shape[batch_axis(new)])
    return inputs if len(rows) == 1 and not clashes(described, parts.group) else None


def _signature_as_described(handoff: Handoff, key: Hashable, given: Inputs, inputs: Inputs) -> Signature | None:
    """None unless this switch is the batch's own, and the batch's arrays have the shapes that it describes."""
    batch = handoff.batch
    signature = quick_signature(batch)
    if signature is None or handoff.key is not NO_KEY:
        return None
    is_its_own = batch.bucket_key is key and batch.provide_data is given.data and batch.provide_label is given.labels
    described = tuple([each.shape for each in inputs.data]), tuple([each.shape for each in inputs.labels])
    return signature if is_its_own and (signature.data, signature.labels) == described else None


def _plan(graph: BucketGraph, default: Module, record: Record, inputs: Inputs) -> Plan | None:
    """None unless the graph has the default bucket's variables, and every shape in it follows from the inputs."""
    analysis, model, parts = graph.analysis, record.analysis_of(default), ModuleParts(default)
    if (analysis.arguments, analysis.auxiliary) != (model.arguments, model.auxiliary):
        return None
    if (graph.data_names, graph.label_names) != (parts.data_names, parts.label_names):
        return None
    try:
        found = analysis.shapes({**weight_shapes(default, record), **dict(inputs.data + inputs.labels)})
    except Rejected:
        return None
    if len(found.named) < len(analysis.names) or None in found.outputs:
        return None
    plan = Plan(inputs.data, inputs.labels, FittedShapes([found], []))
    plan.data_positions, plan.label_positions = list(range(len(inputs.data))), list(range(len(inputs.labels)))
    return plan


def _is_expected(pool: Pool, key: Hashable, analysis: Analysis, inputs: list[DataDesc]) -> bool:
    """A graph that slices or regroups may fit data that it reads wrongly, so its key has to follow the others."""
    if not (analysis.slices or analysis.regroups):
        return True
    habit, shapes = pool.habit(), dict(inputs)
    lengths = keys.changed_axes(habit.known, shapes, keys.axes_of(inputs, of_the_batch=False))
    return bool(lengths) and habit.explains(key, shapes, lengths)
