"""An ONNX model whose weights still lie where they were, and its way into a file."""

from __future__ import annotations

from typing import Any, BinaryIO, Mapping, NamedTuple, Sequence

import numpy as np
import onnx

from mxfix.conversion import IR_VERSION, OPSET
from mxfix.conversion.writer import as_numpy, needed_for, read_by, type_code
from mxfix.graph.model import size

_LENGTH_DELIMITED = 2  # the wire type, in protocol buffers, of a message and of bytes


class OnnxModel(NamedTuple):
    nodes: list[onnx.NodeProto]
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    constants: dict[str, Any]  # arrays of NumPy or of MXNet

    @classmethod
    def of(
        cls,
        nodes: Sequence[onnx.NodeProto],
        inputs: list[onnx.ValueInfoProto],
        outputs: list[onnx.ValueInfoProto],
        constants: Mapping[str, Any],
    ) -> OnnxModel:
        """With only the nodes and constants that the outputs need."""
        needed = needed_for(nodes, [each.name for each in outputs])
        return cls(needed, inputs, outputs, {name: constants[name] for name in read_by(needed) if name in constants})

    @property
    def bytes_of_constants(self) -> int:
        return sum(map(bytes_of, self.constants.values()))

    def write(self, file: BinaryIO) -> None:
        """One constant at a time. Protocol buffers would copy all of them three times on the way."""
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets, producer_name="mxfix")
        graph = onnx.helper.make_graph(self.nodes, "model", self.inputs, self.outputs).SerializeToString()
        headers = [_header(name, array) for name, array in self.constants.items()]
        length = len(graph) + sum(map(len, headers)) + self.bytes_of_constants
        file.write(model.SerializeToString() + _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
        for header, array in zip(headers, self.constants.values()):
            file.write(header)
            file.write(np.ascontiguousarray(as_numpy(array), np.dtype(array.dtype).newbyteorder("<")).data)


def bytes_of(array: Any) -> int:
    return size(array.shape) * np.dtype(array.dtype).itemsize


def _header(name: str, array: Any) -> bytes:
    """All of a graph's initializer that precedes its values."""
    described = onnx.TensorProto(name=name, dims=array.shape, data_type=type_code(array.dtype)).SerializeToString()
    described += _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, bytes_of(array))
    return _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(described) + bytes_of(array)) + described


def _field(number: int, length: int) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def _varint(value: int) -> bytes:
    """Seven bits to a byte, the lowest first. The eighth says that more follow."""
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
