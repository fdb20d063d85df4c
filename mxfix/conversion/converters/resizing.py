"""Converters for the operators that bring images, or regions of them, to another size."""

from __future__ import annotations

import functools
import operator

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.writer import INT64, Size, Tensor


@converts("UpSampling")
def upsampling(call: OperatorCall) -> Tensor:
    scale = call.integer("scale")
    if call.word("sample_type") == "bilinear":
        groups, pads = call.inputs[1].shape[0], [scale // 2] * 4
        return call.writer.add("ConvTranspose", *call.inputs, strides=[scale] * 2, pads=pads, group=groups)
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    first = call.data.then("Resize", None, call.writer.constant(np.array([1, 1, scale, scale], "float32")), **nearest)
    images = [first, *(_resized(each, [first.sizes(2)], **nearest) for each in call.inputs[1:])]
    is_sum = call.word("multi_input_mode") == "sum"
    return functools.reduce(operator.add, images) if is_sum else call.writer.concat(images, 1)


def _resized(images: Tensor, sizes: list[Size], **attributes: str) -> Tensor:
    return images.then("Resize", None, None, images.writer.vector([images.sizes(0, 2), *sizes]), **attributes)


@converts("_contrib_BilinearResize2D")
def bilinear_resize(call: OperatorCall) -> Tensor:
    sizes = [_new_size(call, 2, "height"), _new_size(call, 3, "width")]
    grid = "align_corners" if call.flag("align_corners") else "pytorch_half_pixel"
    return _resized(call.data, sizes, mode="linear", coordinate_transformation_mode=grid)


def _new_size(call: OperatorCall, axis: int, name: str) -> Size:
    def scaled(size: Tensor) -> Tensor:
        return (size.cast(np.float32) * call.real(f"scale_{name}")).cast(INT64)

    mode, old = call.word("mode"), call.data.size(axis)
    if mode == "like":
        return call.inputs[1].size(axis)
    if mode == "size":  # MXNet asks only the height's scale whether there are scales
        return scaled(old) if call.is_set("scale_height") else call.integer(name)
    odd = old % 2
    if mode == "odd_scale":
        return scaled(old - odd) + odd
    change = odd if "even" in mode else 1 - odd
    return old + change if mode.endswith("up") else old - change


@converts("_contrib_AdaptiveAvgPooling2D")
def adaptive_pooling(call: OperatorCall) -> Tensor:
    sizes = call.integers("output_size")
    height, width = (sizes * 2)[:2] if len(sizes) in (1, 2) else (1, 1)
    if height == width == 1:
        return call.data.then("GlobalAveragePool")
    return _averaging(call.data, 2, height) @ call.data @ _averaging(call.data, 3, width).transpose(1, 0)


def _averaging(images: Tensor, axis: int, count: int) -> Tensor:
    """The matrix whose rows average over `count` windows, which cover the axis and may overlap."""
    size, places, window = images.size(axis), images.positions(axis), images.writer.range(count).unsqueeze(1)
    starts, ends = window * size // count, ((window + 1) * size + (count - 1)) // count
    return ((places >= starts) & (places < ends)).cast(images.dtype) / (ends - starts).cast(images.dtype)


@converts("ROIPooling", "_contrib_ROIAlign")
def regions(call: OperatorCall) -> Tensor:
    """A region that names no image of the batch is padding, and gives zeros."""
    (images, rois), sizes, scale = call.inputs, call.integers("pooled_size"), call.real("spatial_scale")
    named, corners = rois.slice(1, 0, 1).cast(INT64), rois.slice(1, 1)
    rows = named.clip(0, images.size(0) - 1)
    if call.node.op == "ROIPooling":
        rois_within = call.writer.concat([rows.cast(rois.dtype), corners], 1)
        pooled = images.then("MaxRoiPool", rois_within, pooled_shape=sizes, spatial_scale=scale)
    else:
        grid = {"output_height": sizes[0], "output_width": sizes[1], "spatial_scale": scale}
        samples = max(call.integer("sample_ratio"), 0)
        pooled = images.then("RoiAlign", corners, rows.squeeze(1), sampling_ratio=samples, **grid)
    return rows.equals(named).unsqueeze(2, 3).where(pooled, 0)
