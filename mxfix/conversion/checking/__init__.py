"""Runs a converted graph in ONNX Runtime against MXNet: each layer by itself, and then the file as a whole."""
