"""MXNet's own exporter, `mx.onnx.export_model`."""

from __future__ import annotations

from typing import Any

from mxfix import events
from mxfix.host.types import NDArray, Symbol
from mxfix.patching import patch


@patch("mxnet.onnx.mx2onnx._export_onnx", "MXNetGraph.create_onnx_graph_proto", "checkpoints", optional=True)
def create_onnx_graph_proto(
    original: Any,
    converter: Any,
    sym: Symbol,
    params: dict[str, NDArray],
    in_shapes: Any,
    in_types: Any,
    verbose: bool = False,
    opset_version: int | None = None,
    dynamic: bool = True,
    dynamic_input_shapes: Any = None,
) -> Any:
    """Export a checkpoint that still has its loss, and read attributes as the operators do."""
    import onnx

    from mxfix.transforms import onnx_ready

    given = onnx_ready.Export(sym, in_shapes, in_types, dynamic_input_shapes)
    export = onnx_ready.without_its_losses(given, params, opset_version or onnx.defs.onnx_opset_version())
    if export is not given:
        events.fixed("export of a loss", "The losses were exported as what they predict, without their labels.")
    export = onnx_ready.with_plain_attributes(export, {name: array.shape for name, array in params.items()})
    return original(
        export.symbol, params, export.shapes, export.types, verbose, opset_version, dynamic, export.free_shapes
    )
