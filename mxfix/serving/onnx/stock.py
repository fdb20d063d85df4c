"""Calls the converters of `mx.onnx`, one operator at a time."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import onnx

from mxfix.compat.onnx_view import OPSET
from mxfix.host import mx
from mxfix.rewrite.spelling import spelled_for_onnx
from mxfix.serving.onnx.writer import Call, Unsupported, Value, Writer


def convert_as_mxnet(writer: Writer, call: Call, **replaced: str) -> list[Value]:
    """`replaced` are attributes that take the place of the node's own."""
    if call.node.op not in mx.onnx.get_operator_support(OPSET):
        raise Unsupported
    name = writer.fresh_name()
    node = {
        "op": call.node.op,
        "name": name,
        "attrs": {**spelled_for_onnx(call.node), **replaced},
        "inputs": [[slot, 0, 0] for slot in range(len(call.inputs))],
    }
    operands = [[SimpleNamespace(name=operand.value, dtype=operand.dtype)] for operand in call.inputs]
    constants: list[Any] = []
    try:
        converted, _ = mx.onnx.mx2onnx._export_onnx.MXNetGraph.convert_layer(
            node, outputs_lookup=operands, initializer=constants, idx=name, opset_version=OPSET
        )
    except (NotImplementedError, AttributeError, AssertionError, LookupError, ValueError, TypeError) as error:
        raise Unsupported(" ".join(str(error).split())) from error
    # Its converters also list their constants as inputs of the graph, which would keep them from being folded.
    nodes = [each for each in converted if isinstance(each, onnx.NodeProto)]
    for each in nodes:
        writer.nodes.setdefault(each.output[0], each)
    writer.constants.update({tensor.name: tensor for tensor in constants})
    written = {value for each in nodes for value in each.output}
    outputs = [value for value in [name, *(f"{name}{at}" for at in range(call.outputs))] if value in written]
    if len(outputs) < call.outputs:
        raise Unsupported(f"only {len(outputs)} of its {call.outputs} outputs can be converted")
    return outputs
