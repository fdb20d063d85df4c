"""Converts a graph to ONNX, and checks the result. `mxfix export` and `mx.onnx.export_model` both use it."""

OPSET, IR_VERSION = 13, 7
# As a share of a value's magnitude. Rounding in float32 stays far below it, and a wrong operator far above.
TOLERANCE = 1e-3


def is_onnx_recent() -> bool:
    """Whether the package `onnx` is installed, and knows the opset of the converters."""
    try:
        from onnx.defs import onnx_opset_version
    except ImportError:
        return False
    return onnx_opset_version() >= OPSET
