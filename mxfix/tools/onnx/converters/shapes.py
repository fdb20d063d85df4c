"""Converters for the operators that rearrange and select values, where MXNet's are missing, partial or wrong."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from mxfix.graph.errors import OperatorError
from mxfix.graph.operators import COPY, INFER, MERGE, REST, SPLIT
from mxfix.tools.onnx.stock import convert_as_mxnet
from mxfix.tools.onnx.writer import OnnxWriter, OperatorCall, Size, Tensor, converts

_BEFORE_THE_START = int(np.iinfo(np.int64).min)
_PAST_THE_END = int(np.iinfo(np.int64).max)


@converts("_copy", "BlockGrad", "MakeLoss", "make_loss", "_identity_with_attr_like_rhs")
def identity(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    return call.data.value


@converts("Reshape")
def reshape(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """MXNet's converter knows the codes -2, -3 and -4 for a few famous networks only."""
    codes = [code for code in call.node.numbers("shape") if code is not None]
    if not codes:
        raise OperatorError(reason="it uses the old target_shape")
    axes = list(range(call.data.rank))
    if call.node.flag("reverse"):
        sizes = list(_sizes(writer, call.data.value, codes[::-1], axes[::-1]))[::-1]
    elif all(code >= INFER for code in codes):
        sizes = list(codes)  # ONNX reads these codes as MXNet does
    else:
        sizes = list(_sizes(writer, call.data.value, codes, axes))
    return writer.add("Reshape", call.data.value, writer.shape(sizes))


def _sizes(writer: OnnxWriter, data: Tensor, codes: list[int], axes: list[int]) -> Iterator[Size]:
    codes_left, axes_left = iter(codes), iter(axes)
    for code in codes_left:
        if code == COPY:
            yield writer.size_of(data, next(axes_left))
        elif code == REST:
            yield from (writer.size_of(data, axis) for axis in axes_left)
        elif code == MERGE:
            yield writer.add("Mul", writer.size_of(data, next(axes_left)), writer.size_of(data, next(axes_left)))
        elif code == SPLIT:
            whole, parts = writer.size_of(data, next(axes_left)), [next(codes_left), next(codes_left)]
            for part in parts:
                yield writer.add("Div", whole, writer.integers(max(parts))) if part == INFER else part
        else:
            next(axes_left, None)
            yield code


@converts("SwapAxis")
def swap_axes(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """MXNet's converter goes by way of eight axes, which is slow and hides the shape."""
    order, first, second = list(range(call.data.rank)), *call.node.axes("dim1"), *call.node.axes("dim2")
    order[first], order[second] = order[second], order[first]
    return writer.add("Transpose", call.data.value, perm=order)


@converts("reverse", "SequenceReverse")
def reverse(writer: OnnxWriter, call: OperatorCall) -> Tensor | list[Tensor]:
    if call.node.flag("use_sequence_length"):
        return convert_as_mxnet(writer, call)
    axes = call.node.axes()
    last, ends = writer.integers(*[-1] * len(axes)), writer.integers(*[_BEFORE_THE_START] * len(axes))
    return writer.add("Slice", call.data.value, last, ends, writer.integers(*axes), last)


@converts("slice")
def strided_slice(writer: OnnxWriter, call: OperatorCall) -> Tensor | list[Tensor]:
    """MXNet's converter takes no step backward, as in `x[:, ::-1]`."""
    steps = [step or 1 for step in call.node.numbers("step")]
    if min(steps, default=1) > 0:
        return convert_as_mxnet(writer, call)
    starts, ends = [], []
    for (begin, end), step in zip(call.node.slice_bounds().values(), steps):
        first, past_the_last = (0, _PAST_THE_END) if step > 0 else (-1, _BEFORE_THE_START)
        starts.append(first if begin is None else begin)
        ends.append(past_the_last if end is None else end)
    return writer.add(
        "Slice", call.data.value, *(writer.integers(*each) for each in (starts, ends, range(len(steps)), steps))
    )


@converts("SequenceLast")
def last_step(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    steps, time = call.data.value, call.node.axis
    if not call.node.flag("use_sequence_length"):
        return writer.add("Gather", steps, writer.constant(-1, np.int64), axis=time)
    if time == 0:
        steps = writer.add("Transpose", steps, perm=[1, 0, *range(2, call.data.rank)])
    last = writer.add("Sub", writer.indices(call.inputs[1].value), writer.integers(1))
    return writer.add("GatherND", steps, writer.add("Reshape", last, writer.integers(-1, 1)), batch_dims=1)


@converts("broadcast_to")
def broadcast_to(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """A size of 0 keeps the axis as it is, which ONNX writes as 1."""
    return writer.add("Expand", call.data.value, writer.integers(*(size or 1 for size in call.node.numbers("shape"))))


@converts("Embedding", "_contrib_SparseEmbedding")
def embedding(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """MXNet clips an id into the table, so the padding -1 reads the first row. In ONNX it would read the last."""
    ids, table = call.inputs
    return writer.add("Gather", table.value, _clipped(writer, ids.value, writer.integers(table.shape[0])))


@converts("pick")
def pick(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    data, places = call.inputs
    if call.node.attrs.get("mode", "clip") != "clip" or call.node.attrs.get("axis") == "None":
        raise OperatorError(reason="only an axis with the mode 'clip' can be converted")
    axis = call.node.axis % data.rank
    indices = _clipped(writer, places.value, writer.size_of(data.value, axis))
    if places.rank < data.rank:
        indices = writer.add("Unsqueeze", indices, writer.integers(axis))
    picked = writer.add("GatherElements", data.value, indices, axis=axis)
    keeps_axis = call.node.flag("keepdims") or data.rank == 1
    return picked if keeps_axis else writer.add("Squeeze", picked, writer.integers(axis))


@converts("one_hot")
def one_hot(writer: OnnxWriter, call: OperatorCall) -> Tensor:
    """In MXNet the padding -1 sets nothing. ONNX's OneHot would set the last place."""
    attrs = call.node.attrs
    ids = writer.add("Unsqueeze", writer.indices(call.data.value), writer.integers(-1))
    is_set = writer.add("Equal", ids, writer.integers(*range(call.node.number("depth", 0))))
    on, off = (
        writer.constant(float(attrs.get(name, default)), attrs.get("dtype", "float32"))
        for name, default in [("on_value", 1), ("off_value", 0)]
    )
    return writer.add("Where", is_set, on, off)


def _clipped(writer: OnnxWriter, indices: Tensor, size: Tensor) -> Tensor:
    last = writer.add("Squeeze", writer.add("Sub", size, writer.integers(1)))
    return writer.add("Clip", writer.indices(indices), writer.constant(0, np.int64), last)
