"""Calls the converters of `mx.onnx`, one operator at a time."""

from __future__ import annotations

from mxfix.graph.errors import OperatorError
from mxfix.host import onnx_converters
from mxfix.tools.onnx.writer import OnnxWriter, OperatorCall, Tensor
from mxfix.transforms.onnx_spelling import spelled_for_onnx


def convert_as_mxnet(writer: OnnxWriter, call: OperatorCall, **replaced: str) -> list[Tensor]:
    """`replaced` are attributes that take the place of the node's own."""
    if not onnx_converters.has_converter(call.node.op):
        raise OperatorError
    name, attrs = writer.fresh_name(), {**spelled_for_onnx(call.node), **replaced}
    inputs = [(operand.value, operand.dtype) for operand in call.inputs]
    try:
        nodes, constants = onnx_converters.convert(call.node.op, name, attrs, inputs)
    except (NotImplementedError, AttributeError, AssertionError, LookupError, ValueError, TypeError) as error:
        raise OperatorError(reason=" ".join(str(error).split())) from error
    for each in nodes:
        writer.nodes.setdefault(each.output[0], each)
    writer.constants.update({tensor.name: tensor for tensor in constants})
    written = {value for each in nodes for value in each.output}
    outputs = [value for value in [name, *(f"{name}{at}" for at in range(call.outputs))] if value in written]
    if len(outputs) < call.outputs:
        raise OperatorError(reason=f"only {len(outputs)} of its {call.outputs} outputs can be converted")
    return outputs
