"""Converters for the operators that combine or order the values along an axis."""

from __future__ import annotations

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.writer import INT64, Tensor
from mxfix.graph.op_info import Action
from mxfix.graph.operators import OPERATORS


def _reduced(call: OperatorCall, value: Tensor, op: str, attribute: str = "axis") -> Tensor:
    rank, keep = call.data.rank, call.flag("keepdims")
    named = {axis % rank for axis in call.integers(attribute)}
    axes = [axis for axis in range(rank) if not named or (axis in named) != call.flag("exclude")]
    result = value.reduce(op, axes, keep=keep) if axes else value
    return call.at_least_a_vector(result, rank if keep else rank - len(axes))


@converts(*(op for op, info in OPERATORS.items() if info.onnx and info.action is Action.REDUCE))
def reduction(call: OperatorCall) -> Tensor:
    return _reduced(call, call.data, call.node.info.onnx)


@converts("nansum")
def sum_of_numbers(call: OperatorCall) -> Tensor:
    return _reduced(call, call.data.then("IsNaN").where(0, call.data), "ReduceSum")


@converts("_square_sum")
def square_sum(call: OperatorCall) -> Tensor:
    return _reduced(call, call.data * call.data, "ReduceSum")


@converts("norm")
def norm(call: OperatorCall) -> Tensor:
    return _reduced(
        call, call.floats.cast(np.result_type(call.data.dtype, call.dtype)), f"ReduceL{call.integer('ord')}"
    ).cast(call.dtype)


@converts("moments")
def moments(call: OperatorCall) -> list[Tensor]:
    centred = call.data - call.data.reduce("ReduceMean", call.integers("axes") or range(call.data.rank))
    return [_reduced(call, each, "ReduceMean", "axes") for each in (call.data, centred * centred)]


@converts("argmax", "argmin", "argmax_channel")
def position_of_extreme(call: OperatorCall) -> Tensor:
    data, axis = (call.data, -1) if call.node.op == "argmax_channel" else call.along_its_axis()
    found = data.then("ArgMin" if call.node.op == "argmin" else "ArgMax", axis=axis, keepdims=False)
    return found.reshape(*_without(call, axis)).cast(call.dtype)


def _without(call: OperatorCall, axis: int) -> list[int | Tensor]:
    """The shape that is left once an axis is reduced."""
    data = call.data
    if data.rank == 1 or not (call.is_set("axis") or axis):
        return [1] * len(call.results[0].shape)
    axis %= data.rank
    return [data.sizes(0, axis), *[1] * call.flag("keepdims"), data.sizes(axis + 1)]


@converts("_np_cumsum")
def cumulative_sum(call: OperatorCall) -> Tensor:
    data, axis = call.along_its_axis()
    return data.cast(call.dtype).then("CumSum", call.writer.tensor(axis, INT64))


@converts("sort", "argsort", "topk")
def ordered(call: OperatorCall) -> Tensor | list[Tensor]:
    data, axis = call.along_its_axis()
    count = call.integer("k") if call.node.op == "topk" else 0
    values, places = data.top(count if count > 0 else data.size(axis), axis, largest=not call.flag("is_ascend"))
    wanted = {"sort": "value", "argsort": "indices"}.get(call.node.op) or call.word("ret_typ")
    if wanted == "mask":
        zeros, ones = call.writer.full(data.sizes(), 0, call.dtype), call.writer.full(places.sizes(), 1, call.dtype)
        return zeros.then("ScatterElements", places, ones, axis=axis).reshape(call.data.sizes())
    places = places.cast(call.results[-1].dtype)
    return {"value": [values], "indices": [places], "both": [values, places]}[wanted]


@converts("softmax", "log_softmax", "softmin")
def softmax(call: OperatorCall) -> Tensor:
    scores, axis = call.data.cast(np.result_type(call.data.dtype, call.dtype)), call.axis()
    if call.node.op == "softmin":
        scores = -scores
    if call.is_set("temperature"):
        scores = scores / call.real("temperature")
    op = "LogSoftmax" if call.node.op == "log_softmax" else "Softmax"
    if not call.flag("use_length"):
        return scores.then(op, axis=axis).cast(call.dtype)
    lengths = call.inputs[1].cast(INT64).reshape(scores.sizes(0, axis), 1, scores.sizes(axis + 1))
    counts = scores.positions(axis).unsqueeze(*range(1, call.data.rank - axis)) < lengths
    return counts.where(counts.where(scores, -np.inf).then(op, axis=axis), 0).cast(call.dtype)


@converts("SoftmaxActivation")
def softmax_activation(call: OperatorCall) -> Tensor:
    return call.data.then("Softmax", axis=1 if call.word("mode") == "channel" else -1)
