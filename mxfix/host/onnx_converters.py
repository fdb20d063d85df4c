"""The converters of `mx.onnx`, which MXNet offers only through its own export of a whole graph."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

from mxfix.compat.onnx_view import OPSET
from mxfix.host import mx


class Converted(NamedTuple):
    """Objects of the `onnx` package."""

    nodes: list[Any]
    constants: list[Any]


def has_converter(op: str) -> bool:
    return op in mx.onnx.get_operator_support(OPSET)


def convert(op: str, name: str, attrs: dict[str, str], inputs: list[tuple[str, Any]]) -> Converted:
    """`inputs` are names with their dtypes. The outputs are called `name`, or `name` and a number."""
    node = {"op": op, "name": name, "attrs": attrs, "inputs": [[slot, 0, 0] for slot in range(len(inputs))]}
    operands = [[SimpleNamespace(name=value, dtype=dtype)] for value, dtype in inputs]
    constants: list[Any] = []
    written, _ = mx.onnx.mx2onnx._export_onnx.MXNetGraph.convert_layer(
        node, outputs_lookup=operands, initializer=constants, idx=name, opset_version=OPSET
    )
    # Some also list their constants as inputs of the graph, which would keep those from being folded.
    return Converted([each for each in written if hasattr(each, "op_type")], constants)
