"""The converters that a program has added to `mx.onnx` with `MXNetGraph.register`."""

from __future__ import annotations

import functools
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

_EXPORTER = "mxnet.onnx.mx2onnx"
_DTYPES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"


def users_converter(op: str) -> Callable[..., Any] | None:
    """The converter that MXNet would take for this operator, if it is not one of MXNet's own."""
    by_opset = sys.modules[f"{_EXPORTER}._export_onnx"].MXNetGraph.registry_
    found = [by_opset[opset][op] for opset in sorted(by_opset, reverse=True) if op in by_opset[opset]]
    return next((each for each in found if not str(getattr(each, "__module__", "")).startswith("mxnet.")), None)


def lend_the_table_of_types() -> None:
    """Such converters call MXNet's helpers, which need `onnx.mapping`. The user's own `onnx` stays as it is."""
    import numpy
    import onnx

    if hasattr(onnx, "mapping"):
        return
    codes = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in map(numpy.dtype, _DTYPES.split())}
    mapping = SimpleNamespace(NP_TYPE_TO_TENSOR_TYPE=codes, TENSOR_TYPE_TO_NP_TYPE=dict(zip(codes.values(), codes)))
    view = ModuleType("onnx")
    vars(view).update(mapping=mapping, __getattr__=functools.partial(getattr, onnx))
    for opset in (12, 13):
        vars(sys.modules[f"{_EXPORTER}._op_translations._op_translations_opset{opset}"])["onnx"] = view
