"""Converts a graph to ONNX, and checks the result. `mxfix export` and `mx.onnx.export_model` both use it."""
