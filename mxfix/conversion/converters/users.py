"""Calls a converter that was written for `mx.onnx`, with what that would hand it for a graph of one operator."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Callable

import onnx

from mxfix.conversion import OPSET
from mxfix.conversion.converters.calls import OperatorCall
from mxfix.conversion.writer import Tensor
from mxfix.graph.errors import OperatorError
from mxfix.host.onnx_converters import lend_the_table_of_types


def convert_with(convert: Callable[..., Any], call: OperatorCall) -> list[Tensor]:
    """Its outputs are named as the node is, with a number behind if there are several, or else as its last node."""
    writer, name = call.writer, call.writer.fresh(call.dtype).name
    operands = [SimpleNamespace(name=each.name, dtype=each.dtype) for each in call.inputs]
    edges = [[slot, 0, 0] for slot in range(len(operands))]
    node = {"op": call.node.op, "name": name, "attrs": dict(call.node.attrs), "inputs": edges}
    constants: list[onnx.TensorProto] = []
    lend_the_table_of_types()
    try:
        result = convert(
            node,
            is_input=False,
            mx_graph=[*({"op": "null", "name": each.name, "inputs": []} for each in operands), node],
            weights={each.name: each.known for each in call.inputs if each.name in writer.constants},
            proc_nodes=operands,
            initializer=constants,
            outputs_lookup=[[each] for each in operands],
            idx=len(operands),
            opset_version=OPSET,
        )
        nodes = [
            each for each in (result if isinstance(result, list) else result[0]) if isinstance(each, onnx.NodeProto)
        ]
        last = nodes[-1].output[0]
    except Exception as error:  # the program's own code
        raise OperatorError(reason=f"the converter that was registered for it raised {error!r}") from error
    writer.nodes.extend(nodes)
    for tensor in constants:
        writer.constant(onnx.numpy_helper.to_array(tensor), tensor.name)
    written = {output for each in nodes for output in each.output}
    names = [each for each in [name, *(f"{name}{at}" for at in range(len(call.results)))] if each in written]
    return [Tensor(writer, each, result.dtype) for each, result in zip(names or [last], call.results)]
