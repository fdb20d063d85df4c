"""Converters for products of matrices, and for the layers that normalise."""

from __future__ import annotations

from typing import Iterable

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.converters.shapes import swapped
from mxfix.conversion.writer import Tensor


@converts("FullyConnected")
def fully_connected(call: OperatorCall) -> Tensor:
    data, weight, *bias = call.inputs
    if data.rank == 2 or call.flag("flatten"):
        return (data if data.rank == 2 else data.then("Flatten")).then("Gemm", weight, *bias, transB=1)
    product = data @ weight.transpose(1, 0)
    return product + bias[0] if bias else product


@converts("dot")
def dot(call: OperatorCall) -> Tensor:
    """It sums over the last axis of one and the first of the other. A transposed operand gives its opposite end."""
    left, right = call.inputs
    first = left.transpose(*range(1, left.rank), 0) if call.flag("transpose_a") else left
    second = right.transpose(right.rank - 1, *range(right.rank - 1)) if call.flag("transpose_b") else right
    if right.rank <= 2:
        return call.at_least_a_vector(first @ second, left.rank + right.rank - 2)
    return (first @ second.then("Flatten")).reshape(first.sizes(0, -1), second.sizes(1))


@converts("batch_dot", "_linalg_gemm2")
def batch_dot(call: OperatorCall) -> Tensor:
    left, right = (
        swapped(each, each.rank, -1, -2) if call.flag(flag) else each
        for each, flag in zip(call.inputs, ["transpose_a", "transpose_b"])
    )
    return left @ right * call.real("alpha") if "alpha" in call.node.attrs else left @ right


def _heads(call: OperatorCall, projections: Tensor, parts: int, part: int) -> Tensor:
    """From (time, batch, heads * parts * width) to one part's (batch * heads, time, width)."""
    apart = projections.reshape(0, projections.size(1) * call.integer("heads"), parts, -1)
    return apart.slice(2, part, part + 1).squeeze(2).transpose(1, 0, 2)


@converts("_contrib_interleaved_matmul_selfatt_qk", "_contrib_interleaved_matmul_encdec_qk")
def attention_scores(call: OperatorCall) -> Tensor:
    if len(call.inputs) == 1:
        queries, keys = _heads(call, call.data, 3, 0), _heads(call, call.data, 3, 1)
    else:
        queries, keys = _heads(call, call.data, 1, 0), _heads(call, call.inputs[1], 2, 0)
    return (queries / queries.size(2).cast(call.dtype).then("Sqrt")) @ keys.transpose(0, 2, 1)


@converts("_contrib_interleaved_matmul_selfatt_valatt", "_contrib_interleaved_matmul_encdec_valatt")
def attended_values(call: OperatorCall) -> Tensor:
    (projections, attention), parts = call.inputs, 3 if "selfatt" in call.node.op else 2
    attended = attention @ _heads(call, projections, parts, parts - 1)
    return attended.transpose(1, 0, 2).reshape(0, projections.size(1), -1)


@converts("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU")
def batch_norm(call: OperatorCall) -> Tensor:
    """For data in half precision, MXNet keeps the weights in float32."""
    data, gamma, beta, mean, variance = call.inputs
    scale = call.writer.constant(np.ones(gamma.shape, gamma.dtype)) if call.flag("fix_gamma") else gamma
    axis, x = call.axis() if call.is_set("axis") else 1, data.cast(gamma.dtype)
    if axis == 1:
        result = x.then("BatchNormalization", scale, beta, mean, variance, epsilon=call.real("eps"))
    else:
        factor = scale / (variance + call.real("eps")).then("Sqrt")
        mean_, factor, shift = (each.unsqueeze(*range(1, data.rank - axis)) for each in (mean, factor, beta))
        result = (x - mean_) * factor + shift
    return (result.then("Relu") if call.node.op.endswith("ReLU") else result).cast(call.dtype)


def _standardised(call: OperatorCall, value: Tensor, axes: Iterable[int]) -> Tensor:
    # The squares would overflow in half precision.
    axes, wide = list(axes), value.cast(np.result_type(value.dtype, np.float32))
    centred = wide - wide.reduce("ReduceMean", axes)
    variance = centred.then("Pow", 2).reduce("ReduceMean", axes)
    return (centred / (variance + call.real("eps")).then("Sqrt")).cast(value.dtype)


@converts("LayerNorm")
def layer_norm(call: OperatorCall) -> Tensor:
    (data, gamma, beta), axis = call.inputs, call.axis()
    behind = range(1, data.rank - axis)
    return _standardised(call, data, [axis - data.rank]) * gamma.unsqueeze(*behind) + beta.unsqueeze(*behind)


@converts("InstanceNorm")
def instance_norm(call: OperatorCall) -> Tensor:
    return call.writer.add("InstanceNormalization", *call.inputs, epsilon=call.real("eps"))


@converts("GroupNorm")
def group_norm(call: OperatorCall) -> Tensor:
    """MXNet 1.x has one gamma and one beta for each group, where other libraries have them for each channel."""
    data, gamma, beta = call.inputs
    groups = _standardised(call, data.reshape(0, call.integer("num_groups"), -1), [2])
    return (groups * gamma.unsqueeze(1) + beta.unsqueeze(1)).reshape(data.sizes())


@converts("L2Normalization")
def unit_length(call: OperatorCall) -> Tensor:
    data = call.data
    axes = {"instance": range(1, data.rank), "channel": range(1, 2), "spatial": range(2, data.rank)}[call.word("mode")]
    return data / (data.reduce("ReduceSumSquare", axes) + call.real("eps")).then("Sqrt")


@converts("LRN")
def local_response_norm(call: OperatorCall) -> Tensor:
    settings = {"alpha": call.real("alpha"), "beta": call.real("beta"), "bias": call.real("knorm")}
    return call.data.then("LRN", size=call.integer("nsize"), **settings)
