"""Converters for the operators that compute, where MXNet's are missing, partial or wrong."""

from __future__ import annotations

import numpy as np

from mxfix.graph.errors import OperatorError
from mxfix.graph.op_info import Action, Trait
from mxfix.tools.onnx.stock import convert_as_mxnet
from mxfix.tools.onnx.writer import OnnxWriter, OperatorCall, Tensor, converts


def by_its_row(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """Convert an operator whose row in the table names its counterpart."""
    node = call.node
    if node.action is Action.REDUCE:
        return _reduction(writer, call)
    operands = [operand.value for operand in call.inputs]
    if node.info.scalar:
        scalar = writer.constant(float(node.attrs["scalar"]), call.data.dtype)
        operands.insert(int(node.info.scalar == "right"), scalar)
    result = writer.add(node.info.onnx, *operands)
    if node.info.arithmetic and node.has(Trait.MAKES_MASKS):  # ONNX compares into booleans
        return writer.cast(
            writer.add("Not", result) if node.info.arithmetic == "not_equal" else result, call.data.dtype
        )
    return result


@converts("rsqrt")
def reciprocal_root(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    return writer.add("Reciprocal", writer.add("Sqrt", call.data.value))


def _reduction(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """MXNet's converters overlook `exclude`."""
    rank, keeps_axes = call.data.rank, call.node.flag("keepdims")
    named = {axis % rank for axis in call.node.axes()}
    axes = [axis for axis in range(rank) if not named or (axis in named) != call.node.flag("exclude")]
    if not axes:
        return call.data.value
    if call.node.op == "sum":
        result = writer.add("ReduceSum", call.data.value, writer.integers(*axes), keepdims=keeps_axes)
    else:
        result = writer.add(call.node.info.onnx, call.data.value, axes=axes, keepdims=keeps_axes)
    return result if keeps_axes or len(axes) < rank else writer.add("Reshape", result, writer.integers(1))


@converts("dot")
def dot(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """MXNet's converter is wrong for a second operand of more than two axes, and says so for every operand."""
    flags = [call.node.flag("transpose_a"), call.node.flag("transpose_b")]
    if call.inputs[1].rank > 2 or (flags[0] and call.data.rank > 2):
        raise OperatorError(reason="only its first operand can have more than two axes, and then untransposed")
    operands = [writer.add("Transpose", each.value) if flag else each.value for each, flag in zip(call.inputs, flags)]
    product = writer.add("MatMul", *operands)
    of_vectors = all(operand.rank == 1 for operand in call.inputs)
    return writer.add("Reshape", product, writer.integers(1)) if of_vectors else product


@converts("SoftmaxActivation")
def softmax_activation(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    return writer.add("Softmax", call.data.value, axis=1 if call.node.attrs.get("mode") == "channel" else -1)


@converts("L2Normalization")
def unit_length(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    data, attrs = call.data, call.node.attrs
    axes = {"instance": range(1, data.rank), "channel": [1], "spatial": range(2, data.rank)}
    squares = writer.add("ReduceSumSquare", data.value, axes=list(axes[attrs.get("mode", "instance")]), keepdims=1)
    squares = writer.add("Add", squares, writer.constant(float(attrs.get("eps", 1e-10)), data.dtype))
    return writer.add("Div", data.value, writer.add("Sqrt", squares))


@converts("BatchNorm")
def batch_norm(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """MXNet's converter overlooks `fix_gamma`, which is on by default, and takes channels on axis 1 only."""
    data, gamma, *others = call.inputs
    if call.outputs > 1:
        raise OperatorError(reason="ONNX gives no mean and variance in inference")
    if call.node.flag("fix_gamma"):
        gamma = gamma._replace(value=writer.constant(np.ones(gamma.shape), gamma.dtype))
    order, axis = list(range(data.rank)), call.node.number("axis", 1)
    order[1], order[axis] = order[axis], order[1]

    def swapped(value: Tensor) -> Tensor:
        return value if order == sorted(order) else writer.add("Transpose", value, perm=order)

    inputs = [data._replace(value=swapped(data.value)), gamma, *others]
    return swapped(convert_as_mxnet(writer, call._replace(inputs=inputs), axis="1")[0])


@converts("LeakyReLU")
def leaky_relu(writer: OnnxWriter, call: OperatorCall) -> Tensor | list[Tensor]:
    """The slopes of a PReLU run along axis 1 in MXNet, and along the last axis in ONNX."""
    if call.node.attrs.get("act_type") != "prelu" or call.inputs[1].rank > 1:
        return convert_as_mxnet(writer, call)
    data, slopes = call.inputs
    along_channels = writer.integers(-1, *[1] * (data.rank - 2))
    return writer.add("PRelu", data.value, writer.add("Reshape", slopes.value, along_channels))
