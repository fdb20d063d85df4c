"""Converts a graph to ONNX, and checks the result. `mxfix export` and `mx.onnx.export_model` both use it."""

# As a share of a value's magnitude. Rounding in float32 stays far below it, and a wrong operator far above.
TOLERANCE = 1e-3
