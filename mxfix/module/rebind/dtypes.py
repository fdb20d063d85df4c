"""float32 is what MXNet writes when nobody names a dtype. Where that cannot be meant, the lender's dtype holds."""

from __future__ import annotations

import copy

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import size
from mxfix.host import mx
from mxfix.host.inference import infer_types
from mxfix.host.modules import group_of
from mxfix.host.types import DataDesc, ExecutorGroup, Module
from mxfix.module.inputs.descriptions import changed
from mxfix.module.inputs.fitting import device_rows, share
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.record import record_of


def with_inherited_dtypes(plan: Plan, analysis: Analysis, lender: Module) -> Plan:
    """The plan with the lender's dtypes, if float32 fails on the weights or the input arrays that it lends."""
    inputs, earlier = [*plan.data, *(plan.labels or ())], record_of(lender).descriptions
    doubtful = {
        each.name: earlier[each.name].dtype
        for each in inputs
        if each.name in earlier and _is_float32(each) and not _is_float32(earlier[each.name])
    }
    if not doubtful:
        return plan
    group = group_of(lender)
    if _suits_weights(analysis, inputs, group) and not clashes(inputs, group):
        return plan

    def inherited(side: list[DataDesc]) -> list[DataDesc]:
        return [changed(each, dtype=doubtful[each.name]) if each.name in doubtful else each for each in side]

    twin = copy.copy(plan)
    twin.data, twin.labels = inherited(plan.data), inherited(plan.labels or []) or None
    return twin


def _is_float32(description: DataDesc) -> bool:
    return _same(description.dtype, mx.base.mx_real_t)


def _same(one: object, other: object) -> bool:
    import numpy

    return bool(one is other or numpy.dtype(one) == numpy.dtype(other))  # type: ignore[call-overload]


def _suits_weights(analysis: Analysis, inputs: list[DataDesc], group: ExecutorGroup) -> bool:
    weights = {name: arrays[0].dtype for name, arrays in zip(group.param_names, group.param_arrays)}
    known = {**weights, **{each.name: each.dtype for each in inputs}}
    try:
        infer_types(analysis.symbol, {name: dtype for name, dtype in known.items() if name in analysis.names})
    except mx.base.MXNetError:
        return False
    return True


def clashes(inputs: list[DataDesc], lender: ExecutorGroup) -> list[str]:
    """The inputs for which stock would take an array of another dtype from the lender, and fail."""
    buffers = lender.shared_data_arrays[0]
    others = [each for each in inputs if each.name in buffers and not _same(each.dtype, buffers[each.name].dtype)]
    shapes = share(others, min(device_rows(inputs, lender.workload))) if others else {}
    return [name for name, shape in shapes.items() if size(shape) <= size(buffers[name].shape)]
