"""Calls a converter that was written for `mx.onnx`, with the arguments that this would hand it."""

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
    writer, name, documents = call.writer, call.node.name, [node.to_document() for node in call.graph.nodes]
    operands: dict[int, dict[int, Any]] = {}
    for (source, output), each in zip(call.node.inputs, call.inputs):
        operands.setdefault(source, {})[output] = SimpleNamespace(name=each.name, dtype=each.dtype)
    constants: list[onnx.TensorProto] = []
    lend_the_table_of_types()
    try:
        result = convert(
            {**documents[call.position], "attrs": dict(call.node.attrs)},
            is_input=False,
            mx_graph=documents,
            weights={each.name: each.known for each in call.inputs if each.name in writer.constants},
            proc_nodes={source: next(iter(outputs.values())) for source, outputs in operands.items()},
            initializer=constants,
            outputs_lookup=operands,
            idx=call.position,
            opset_version=OPSET,
        )
        listed = result if isinstance(result, list) else result[0]
        nodes = [each for each in listed if isinstance(each, onnx.NodeProto)]
        last = nodes[-1].output[0]
    except Exception as error:  # the program's own code
        raise OperatorError(reason=f"the converter that was registered for it raised {error!r}") from error
    # Its names may be those of an output of the file, or of another layer.
    written = [*(each.name for each in constants), *(output for each in nodes for output in each.output)]
    renamed = {each: writer.fresh(call.dtype).name for each in written if each}
    for each in nodes:
        each.input[:], each.output[:] = ([renamed.get(old, old) for old in side] for side in (each.input, each.output))
        each.name = writer.fresh(call.dtype).name
    writer.nodes.extend(nodes)
    for tensor in constants:
        writer.constant(onnx.numpy_helper.to_array(tensor), renamed[tensor.name])
    names = [each for each in [name, *(f"{name}{at}" for at in range(len(call.results)))] if each in renamed]
    return [Tensor(writer, renamed[each], result.dtype) for each, result in zip(names or [last], call.results)]
