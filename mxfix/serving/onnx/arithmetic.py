"""Converters for the operators that compute, where MXNet's are missing, partial or wrong."""

from __future__ import annotations

import numpy as np

from mxfix.graph.errors import OperatorError
from mxfix.serving.onnx.stock import convert_as_mxnet
from mxfix.serving.onnx.writer import Call, Value, Writer, converts

_PLAIN = {"sign": "Sign", "erf": "Erf", "softsign": "Softsign", "broadcast_maximum": "Max", "_grad_add": "Add"}
# MXNet's converters tell `1 - x` from `x - 1` by the node's name.
_SCALAR_FIRST = {"_rminus_scalar": "Sub", "_rdiv_scalar": "Div", "_rpower_scalar": "Pow"}
_COMPARISONS = {
    "_equal": "Equal",
    "_not_equal": "Equal",
    "_greater": "Greater",
    "_greater_equal": "GreaterOrEqual",
    "_lesser": "Less",
    "_lesser_equal": "LessOrEqual",
}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin", "prod": "ReduceProd"}


@converts(*_PLAIN)
def plain(writer: Writer, call: Call) -> Value:
    return writer.add(_PLAIN[call.node.op], *(operand.value for operand in call.inputs))


@converts("rsqrt")
def reciprocal_root(writer: Writer, call: Call) -> Value:
    return writer.add("Reciprocal", writer.add("Sqrt", call.data.value))


@converts(*_SCALAR_FIRST)
def scalar_first(writer: Writer, call: Call) -> Value:
    return writer.add(_SCALAR_FIRST[call.node.op], _scalar(writer, call), call.data.value)


@converts(*_COMPARISONS, *(f"{name}_scalar" for name in _COMPARISONS))
def comparison(writer: Writer, call: Call) -> Value:
    """Masks such as `ids != 0` are made of these."""
    name = call.node.op.replace("_scalar", "")
    other = call.inputs[1].value if name == call.node.op else _scalar(writer, call)
    holds = writer.add(_COMPARISONS[name], call.data.value, other)
    return writer.cast(writer.add("Not", holds) if name == "_not_equal" else holds, call.data.dtype)


def _scalar(writer: Writer, call: Call) -> Value:
    return writer.constant(float(call.node.attrs["scalar"]), call.data.dtype)


@converts(*_REDUCTIONS)
def reduction(writer: Writer, call: Call) -> Value:
    """MXNet's converters overlook `exclude`."""
    rank, keeps_axes = call.data.rank, call.node.flag("keepdims")
    named = {axis % rank for axis in call.node.numbers("axis") if axis is not None}
    axes = [axis for axis in range(rank) if not named or (axis in named) != call.node.flag("exclude")]
    if not axes:
        return call.data.value
    if call.node.op == "sum":
        result = writer.add("ReduceSum", call.data.value, writer.integers(*axes), keepdims=keeps_axes)
    else:
        result = writer.add(_REDUCTIONS[call.node.op], call.data.value, axes=axes, keepdims=keeps_axes)
    return result if keeps_axes or len(axes) < rank else writer.add("Reshape", result, writer.integers(1))


@converts("dot")
def dot(writer: Writer, call: Call) -> Value:
    """MXNet's converter is wrong for a second operand of more than two axes, and says so for every operand."""
    flags = [call.node.flag("transpose_a"), call.node.flag("transpose_b")]
    if call.inputs[1].rank > 2 or (flags[0] and call.data.rank > 2):
        raise OperatorError(reason="only its first operand can have more than two axes, and then untransposed")
    operands = [writer.add("Transpose", each.value) if flag else each.value for each, flag in zip(call.inputs, flags)]
    product = writer.add("MatMul", *operands)
    of_vectors = all(operand.rank == 1 for operand in call.inputs)
    return writer.add("Reshape", product, writer.integers(1)) if of_vectors else product


@converts("SoftmaxActivation")
def softmax_activation(writer: Writer, call: Call) -> Value:
    return writer.add("Softmax", call.data.value, axis=1 if call.node.attrs.get("mode") == "channel" else -1)


@converts("L2Normalization")
def unit_length(writer: Writer, call: Call) -> Value:
    data, attrs = call.data, call.node.attrs
    axes = {"instance": range(1, data.rank), "channel": [1], "spatial": range(2, data.rank)}
    squares = writer.add("ReduceSumSquare", data.value, axes=list(axes[attrs.get("mode", "instance")]), keepdims=1)
    squares = writer.add("Add", squares, writer.constant(float(attrs.get("eps", 1e-10)), data.dtype))
    return writer.add("Div", data.value, writer.add("Sqrt", squares))


@converts("BatchNorm")
def batch_norm(writer: Writer, call: Call) -> Value:
    """MXNet's converter overlooks `fix_gamma`, which is on by default, and takes channels on axis 1 only."""
    data, gamma, *others = call.inputs
    if call.outputs > 1:
        raise OperatorError(reason="ONNX gives no mean and variance in inference")
    if call.node.flag("fix_gamma", default=True):
        gamma = gamma._replace(value=writer.constant(np.ones(gamma.shape), gamma.dtype))
    order, axis = list(range(data.rank)), call.node.number("axis", 1)
    order[1], order[axis] = order[axis], order[1]

    def swapped(value: Value) -> Value:
        return value if order == sorted(order) else writer.add("Transpose", value, perm=order)

    inputs = [data._replace(value=swapped(data.value)), gamma, *others]
    return swapped(convert_as_mxnet(writer, call._replace(inputs=inputs), axis="1")[0])


@converts("LeakyReLU")
def leaky_relu(writer: Writer, call: Call) -> Value | list[Value]:
    """The slopes of a PReLU run along axis 1 in MXNet, and along the last axis in ONNX."""
    if call.node.attrs.get("act_type") != "prelu" or call.inputs[1].rank > 1:
        return convert_as_mxnet(writer, call)
    data, slopes = call.inputs
    along_channels = writer.integers(-1, *[1] * (data.rank - 2))
    return writer.add("PRelu", data.value, writer.add("Reshape", slopes.value, along_channels))
