"""Converters for the operators that read indices or lengths."""

from __future__ import annotations

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.converters.shapes import reversed_along, swapped
from mxfix.conversion.writer import INT64, Tensor


def _within(indices: Tensor, data: Tensor, axis: int, mode: str = "clip") -> Tensor:
    """MXNet clips an index, so the padding -1 reads the first row. In ONNX it would read the last."""
    whole, size = indices.cast(INT64), data.size(axis).squeeze(0)
    if mode == "raise":
        return whole
    return whole % size if mode == "wrap" else whole.then("Clip", 0, size - 1)


@converts("Embedding", "_contrib_SparseEmbedding")
def embedding(call: OperatorCall) -> Tensor:
    ids, table = call.inputs
    return table.then("Gather", ids.cast(INT64).then("Clip", 0, call.integer("input_dim") - 1))


@converts("take")
def take(call: OperatorCall) -> Tensor:
    (data, indices), axis = call.inputs, call.axis()
    return data.then("Gather", _within(indices, data, axis, call.word("mode")), axis=axis)


@converts("pick")
def pick(call: OperatorCall) -> Tensor:
    (data, indices), axis = call.inputs, call.axis()
    places = _within(indices, data, axis, call.word("mode")).reshape(data.sizes(0, axis), 1, data.sizes(axis + 1))
    picked = data.then("GatherElements", places, axis=axis)
    return picked if len(call.results[0].shape) == data.rank else picked.squeeze(axis)


@converts("batch_take")
def batch_take(call: OperatorCall) -> Tensor:
    data, indices = call.inputs
    rows = data.then("Flatten", axis=-1)
    return rows.then("GatherElements", _within(indices, rows, 1).reshape(-1, 1), axis=1).reshape(indices.sizes())


@converts("gather_nd")
def gather_nd(call: OperatorCall) -> Tensor:
    """MXNet has the coordinates of a place on the first axis of the indices, and ONNX on the last."""
    data, indices = call.inputs
    places = indices.cast(INT64).transpose(*range(1, indices.rank), 0)
    return data.then("GatherND", places)


@converts("one_hot")
def one_hot(call: OperatorCall) -> Tensor:
    """In MXNet the padding -1 sets nothing. ONNX's OneHot would set the last place."""
    is_set = call.data.cast(INT64).unsqueeze(-1).equals(call.writer.range(call.integer("depth")))
    return is_set.where(call.writer.tensor(call.real("on_value"), call.dtype), call.real("off_value"))


@converts("SequenceMask")
def sequence_mask(call: OperatorCall) -> Tensor:
    data, time = call.data, call.axis()
    if not call.flag("use_sequence_length"):
        return data
    counts = data.positions(time).unsqueeze(1 - time) < call.inputs[1].cast(INT64).unsqueeze(time)
    return counts.unsqueeze(*range(2, data.rank)).where(data, call.real("value"))


@converts("SequenceLast")
def sequence_last(call: OperatorCall) -> Tensor:
    data, time = call.data, call.axis()
    if not call.flag("use_sequence_length"):
        return data.then("Gather", call.writer.tensor(-1, INT64), axis=time)
    last = call.inputs[1].cast(INT64).reshape(-1, 1) - 1
    return swapped(data, data.rank, time, 1).then("GatherND", last, batch_dims=1)


@converts("SequenceReverse")
def sequence_reverse(call: OperatorCall) -> Tensor:
    if not call.flag("use_sequence_length"):
        return reversed_along(call.data, [0])
    # ONNX Runtime writes nothing for an empty row, which one step leaves as it is too.
    return call.data.then("ReverseSequence", call.inputs[1].cast(INT64).then("Max", 1), time_axis=0, batch_axis=1)
