"""Converters for convolution and pooling."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.converters.elementwise import cube_root
from mxfix.conversion.writer import Tensor
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import size


def _per_axis(call: OperatorCall, name: str, default: int) -> list[int]:
    return call.integers(name) or [default] * (call.data.rank - 2)


def _has_channels_last(call: OperatorCall) -> bool:
    return call.word("layout").endswith("C")


def _filters(call: OperatorCall) -> dict[str, Any]:
    if _has_channels_last(call):
        raise OperatorError(reason=f"layout={call.word('layout')} cannot be converted")
    return {
        "kernel_shape": call.integers("kernel"),
        "strides": _per_axis(call, "stride", 1),
        "dilations": _per_axis(call, "dilate", 1),
        "group": call.integer("num_group"),
    }


@converts("Convolution", "Convolution_v1")
def convolution(call: OperatorCall) -> Tensor:
    return call.writer.add("Conv", *call.inputs, pads=_per_axis(call, "pad", 0) * 2, **_filters(call))


@converts("Deconvolution")
def deconvolution(call: OperatorCall) -> Tensor:
    target = call.integers("target_shape")
    if not any(target):
        margins = {"pads": _per_axis(call, "pad", 0) * 2, "output_padding": _per_axis(call, "adj", 0)}
        return call.writer.add("ConvTranspose", *call.inputs, **margins, **_filters(call))
    whole = call.writer.add("ConvTranspose", *call.inputs, **_filters(call))
    starts = (whole.sizes(2) - target + 1) // 2
    return whole.then("Slice", starts, starts + target, list(range(2, call.data.rank)))


class _Windows(NamedTuple):
    """The windows of a pooling. The last may reach beyond the padding by `overhang`, and is then cut short."""

    kernel: list[int]
    stride: list[int]
    pad: list[int]
    overhang: list[int]

    @property
    def pads(self) -> list[int]:
        """With these, rounding down gives as many windows as MXNet has. ONNX's own rounding up would drop one."""
        return [*self.pad, *(pad + extra for pad, extra in zip(self.pad, self.overhang))]

    @property
    def may_be_empty(self) -> bool:
        """Whether a window can lie wholly outside the data, which ONNX Runtime's pooling does not allow."""
        return any(pad >= extent for pad, extent in zip(self.pads, self.kernel * 2))

    def pool(self, op: str, value: Tensor, **attributes: Any) -> Tensor:
        return value.then(op, kernel_shape=self.kernel, strides=self.stride, **attributes)

    def maximum(self, value: Tensor) -> Tensor:
        if not self.may_be_empty:
            return self.pool("MaxPool", value, pads=self.pads)
        return self.pool("MaxPool", _padded(value, self.pads, float(np.finfo(value.dtype).min)))

    def mean(self, value: Tensor) -> Tensor:
        """Over the whole kernel, with zeros outside the data."""
        if not self.may_be_empty:
            return self.pool("AveragePool", value, pads=self.pads, count_include_pad=True)
        return self.pool("AveragePool", _padded(value, self.pads, 0))

    def average(self, value: Tensor, *, counts_padding: bool) -> Tensor:
        if not (self.may_be_empty or (counts_padding and any(self.overhang))):
            return self.pool("AveragePool", value, pads=self.pads, count_include_pad=counts_padding)
        counted, windows = value.writer.full(value.writer.vector([1, 1, value.sizes(2)]), 1, value.dtype), self
        if counts_padding:
            counted, windows = _padded(counted, self.pad * 2, 1), self._replace(pad=[0] * len(self.pad))
        share = windows.mean(counted)
        return self.mean(value) / (share > 0).where(share, 1)


def _padded(value: Tensor, pads: list[int], fill: float) -> Tensor:
    half = len(pads) // 2
    padded = value.then("Pad", [0, 0, *pads[:half], 0, 0, *pads[half:]], fill)
    # ONNX Runtime would make zeros the padding of the pooling behind them, and then reject or misread the result.
    return padded if fill else padded.then("Max", padded)


@converts("Pooling", "Pooling_v1")
def pooling(call: OperatorCall) -> Tensor:
    rank, kind = call.data.rank, call.word("pool_type")
    data = call.data.transpose(0, rank - 1, *range(1, rank - 1)) if _has_channels_last(call) else call.data
    power = call.integer("p_value") if kind == "lp" else 1
    if power > 1:  # MXNet takes no magnitudes first
        data = data * data if power == 2 else data * data * data
    pooled = _of_everything(data, kind, rank) if call.flag("global_pool") else _of_windows(call, data, kind)
    if power > 1:
        pooled = pooled.then("Sqrt") if power == 2 else cube_root(pooled)
    return pooled.transpose(0, *range(2, rank), 1) if _has_channels_last(call) else pooled


def _of_everything(data: Tensor, kind: str, rank: int) -> Tensor:
    if kind in ("max", "avg"):
        return data.then("GlobalMaxPool" if kind == "max" else "GlobalAveragePool")
    return data.reduce("ReduceSum", range(2, rank))


def _of_windows(call: OperatorCall, data: Tensor, kind: str) -> Tensor:
    kernel, stride = call.integers("kernel"), _per_axis(call, "stride", 1)
    convention = call.word("pooling_convention")
    if convention not in ("valid", "full"):
        raise OperatorError(reason=f"pooling_convention={convention} cannot be converted")
    overhang = [each - 1 if convention == "full" else 0 for each in stride]
    windows = _Windows(kernel, stride, _per_axis(call, "pad", 0), overhang)
    if call.node.op == "Pooling_v1":  # its padding is made of zeros, and it always divides by the whole kernel
        data, windows = _padded(data, windows.pad * 2, 0), windows._replace(pad=[0] * len(kernel))
    if kind == "max":
        return windows.maximum(data)
    if kind != "avg":
        return windows.mean(data) * size(kernel)
    if call.node.op == "Pooling_v1":
        return windows.mean(data)
    return windows.average(data, counts_padding=call.flag("count_include_pad") or not call.is_set("count_include_pad"))
