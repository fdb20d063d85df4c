"""MXNet's own exporter, `mx.onnx.export_model`."""

from __future__ import annotations

import os
from typing import Any

from mxfix import checkpoint, events
from mxfix.host import mx
from mxfix.host.types import Method
from mxfix.patching import patch

_EXPORTER = "mxnet.onnx.mx2onnx"


@patch(f"mxnet.onnx {_EXPORTER} {_EXPORTER}._export_model", "export_model", "checkpoints", optional=True)
def export_model(
    original: Method,
    sym: Any,
    params: Any,
    in_shapes: Any = None,
    in_types: Any = "float32",
    onnx_file_path: Any = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Any = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> Any:
    """Work with today's `onnx`, and write a file that computes what MXNet does, from the weights that were named."""
    from mxfix import conversion

    shapes, types = in_shapes if input_shape is None else input_shape, in_types if input_type is None else input_type
    if not conversion.is_onnx_recent():
        events.stood_aside("exporting", "onnx is missing, or older than 1.8")
        return original(
            sym, params, shapes, types, onnx_file_path, verbose, dynamic, dynamic_input_shapes, run_shape_inference
        )
    from mxfix.conversion import export_model as exporter

    exporter.export_model(
        sym if isinstance(sym, mx.sym.Symbol) else os.fsdecode(sym),
        checkpoint.weights.own_copy(params),
        exporter.given_inputs(shapes, types, dynamic, dynamic_input_shapes),
        os.fsdecode(onnx_file_path),
        dynamic=dynamic,
        infers_shapes=run_shape_inference,
        verbose=verbose,
    )
    return onnx_file_path


@patch("mxnet.contrib.onnx", "export_model_", "checkpoints", optional=True)
def export_model_of_contrib(_original: Method, *args: Any, **kwargs: Any) -> Any:
    """The same for `mx.contrib.onnx.export_model`."""
    return mx.onnx.export_model(*args, **kwargs)
