"""Converters for the operators that only rearrange values."""

from __future__ import annotations

from typing import Iterator, Mapping

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.writer import BEFORE_THE_START, PAST_THE_END, OnnxOperand, Size, Tensor
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import numbers
from mxfix.graph.operators import COPY, INFER, MERGE, REST, SPLIT


@converts("Reshape")
def reshape(call: OperatorCall) -> Tensor:
    codes, axes = call.integers("shape"), list(range(call.data.rank))
    if not codes:
        raise OperatorError(reason="it leaves its whole shape to inference")
    if call.flag("reverse"):
        return call.data.reshape(*list(_sizes(call.data, codes[::-1], axes[::-1]))[::-1])
    # ONNX reads the first two codes as MXNet does.
    return call.data.reshape(*(codes if min(codes) >= INFER else _sizes(call.data, codes, axes)))


def _sizes(data: Tensor, codes: list[int], axes: list[int]) -> Iterator[Size]:
    codes_left, axes_left = iter(codes), iter(axes)
    for code in codes_left:
        if code == COPY:
            yield data.size(next(axes_left))
        elif code == REST:
            yield from map(data.size, axes_left)
        elif code == MERGE:
            yield data.size(next(axes_left)) * data.size(next(axes_left))
        elif code == SPLIT:
            whole, parts = data.size(next(axes_left)), [next(codes_left), next(codes_left)]
            yield from (whole // max(parts) if part == INFER else part for part in parts)
        else:
            next(axes_left, None)
            yield code


@converts("reshape_like")
def reshape_like(call: OperatorCall) -> Tensor:
    def bounds(side: str) -> list[int]:
        return [*(call.integers(f"{side}_begin") or [0]), *(call.integers(f"{side}_end") or [PAST_THE_END])]

    (data, model), (begin, end) = call.inputs, bounds("lhs")
    return data.reshape(data.sizes(0, begin), model.sizes(*bounds("rhs")), data.sizes(end))


@converts("Flatten")
def flatten(call: OperatorCall) -> Tensor:
    return call.data.then("Flatten")


@converts("expand_dims")
def expand_dims(call: OperatorCall) -> Tensor:
    return call.data.unsqueeze(call.integer("axis"))


@converts("squeeze")
def squeeze(call: OperatorCall) -> Tensor:
    """Without an axis, the result's rank depends on the sizes. That can only be left open where nothing reads it."""
    if not (call.is_set("axis") or call.graph.readers[call.position]):
        sizes, is_single = call.data.sizes(), call.data.then("Size").unsqueeze(0).equals(1)
        are_kept = call.writer.concat([~sizes.equals(1), is_single], 0)
        return call.data.reshape(call.writer.vector([sizes, 1]).then("Compress", are_kept))
    axes = call.integers("axis") or [axis for axis, size in enumerate(call.data.shape) if size == 1]
    return call.at_least_a_vector(call.data.squeeze(*axes), call.data.rank - len(axes))


@converts("transpose")
def transpose(call: OperatorCall) -> Tensor:
    rank = call.data.rank
    return call.data.transpose(*(axis % rank for axis in call.integers("axes") or reversed(range(rank))))


@converts("SwapAxis")
def swap_axes(call: OperatorCall) -> Tensor:
    return swapped(call.data, call.data.rank, call.axis("dim1"), call.axis("dim2"))


def swapped(value: Tensor, rank: int, first: int, second: int) -> Tensor:
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return value.transpose(*order)


@converts("reverse")
def reverse(call: OperatorCall) -> Tensor:
    return reversed_along(call.data, call.integers("axis"))


def reversed_along(value: Tensor, axes: list[int]) -> Tensor:
    return value.then("Slice", [-1] * len(axes), [BEFORE_THE_START] * len(axes), axes, [-1] * len(axes))


@converts("slice")
def strided_slice(call: OperatorCall) -> Tensor:
    bounds = call.node.slice_bounds()
    steps = [step or 1 for step in numbers(call.word("step"))]
    steps += [1] * (len(bounds) - len(steps))
    starts, ends = [], []
    for (begin, end), step in zip(bounds.values(), steps):
        first, past_the_last = (0, PAST_THE_END) if step > 0 else (-1, BEFORE_THE_START)
        starts.append(first if begin is None else begin)
        ends.append(past_the_last if end is None else end)
    return call.data.then("Slice", starts, ends, list(bounds), steps)


@converts("slice_axis")
def slice_axis(call: OperatorCall) -> Tensor:
    return call.data.slice(call.axis(), call.integer("begin"), *call.integers("end"))


@converts("slice_like")
def slice_like(call: OperatorCall) -> Tensor:
    data, model = call.inputs
    axes = [axis % data.rank for axis in call.integers("axes") or range(data.rank)]
    return data.then("Slice", [0] * len(axes), model.sizes().then("Gather", axes), axes)


@converts("Crop")
def crop(call: OperatorCall) -> Tensor:
    data, vector = call.data, call.writer.vector
    sizes = call.inputs[1].sizes(2) if len(call.inputs) > 1 else vector(call.integers("h_w"))
    starts = (data.sizes(2) - sizes) // 2 if call.flag("center_crop") else vector(call.integers("offset"))
    return data.then("Slice", starts, starts + sizes, [2, 3])


@converts("SliceChannel")
def split(call: OperatorCall) -> list[Tensor]:
    dtypes = [call.dtype] * call.integer("num_outputs")
    return _squeezed(call, call.writer.add_many("Split", [call.data], dtypes, axis=call.axis()))


@converts("_split_v2")
def split_at(call: OperatorCall) -> list[Tensor]:
    """If the sections cannot be equal, the first ones get one more."""
    data, axis, sections = call.data, call.axis(), call.integer("sections")
    starts: list[Size] = [*call.integers("indices")]
    if sections > 0:
        least, longer = data.size(axis) // sections, data.size(axis) % sections
        starts = [least * number + longer.then("Min", number) for number in range(sections)]
    return _squeezed(call, [data.slice(axis, *bounds) for bounds in zip(starts, [*starts[1:], PAST_THE_END])])


def _squeezed(call: OperatorCall, parts: list[Tensor]) -> list[Tensor]:
    is_squeezed = len(call.results[0].shape) < call.data.rank and call.flag("squeeze_axis")
    return [part.squeeze(call.axis()) for part in parts] if is_squeezed else parts


@converts("Concat", "_rnn_param_concat")
def concat(call: OperatorCall) -> Tensor:
    return call.writer.concat(call.inputs, call.axis("dim"))


@converts("stack")
def stack(call: OperatorCall) -> Tensor:
    axis = call.integer("axis") % (call.data.rank + 1)
    return call.writer.concat([each.unsqueeze(axis) for each in call.inputs], axis)


@converts("broadcast_to")
def broadcast_to(call: OperatorCall) -> Tensor:
    return _stretched(call.data, {axis: size for axis, size in enumerate(call.integers("shape")) if size > 0})


@converts("broadcast_axis")
def broadcast_axis(call: OperatorCall) -> Tensor:
    return _stretched(call.data, dict(zip(call.integers("axis"), call.integers("size"))))


@converts("broadcast_like")
def broadcast_like(call: OperatorCall) -> Tensor:
    data, model = call.inputs
    if not call.is_set("lhs_axes"):
        return data.then("Expand", model.sizes())
    return _stretched(data, dict(zip(call.integers("lhs_axes"), map(model.size, call.integers("rhs_axes")))))


def _stretched(data: OnnxOperand, sizes: Mapping[int, Size]) -> Tensor:
    return data.then("Expand", data.writer.vector(_per_axis(data.rank, sizes)))


def _per_axis(rank: int, sizes: Mapping[int, Size]) -> list[Size]:
    return [sizes.get(axis, sizes.get(axis - rank, 1)) for axis in range(rank)]


@converts("tile")
def tile(call: OperatorCall) -> Tensor:
    times, rank = call.integers("reps"), call.data.rank
    return call.data.unsqueeze(*range(len(times) - rank)).then("Tile", [1] * (rank - len(times)) + times)


@converts("repeat")
def repeat(call: OperatorCall) -> Tensor:
    data, axis = call.along_its_axis()
    times = call.integer("repeats")
    return data.then("Gather", call.writer.range(data.size(axis) * times) // times, axis=axis)


@converts("depth_to_space", "space_to_depth")
def move_blocks(call: OperatorCall) -> Tensor:
    return call.data.then(call.node.info.onnx, blocksize=call.integer("block_size"))


@converts("Pad")
def pad(call: OperatorCall) -> Tensor:
    widths = call.integers("pad_width")
    return call.data.then("Pad", widths[::2] + widths[1::2], call.real("constant_value"), mode=call.word("mode"))
