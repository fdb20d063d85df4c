"""An ONNX graph while it is written, and what a converter knows of the operator that it converts."""

from __future__ import annotations

from typing import Any, Callable, List, NamedTuple, Sequence, Union

import numpy as np
import onnx

from mxfix.graph.model import Node, Shape

Value = str  # the name of a tensor in the ONNX graph
Size = Union[int, Value]  # an axis's size: a number, or a tensor that holds one number


class Writer:
    def __init__(self) -> None:
        self.nodes: dict[Value, onnx.NodeProto] = {}  # by their first output, each after its inputs
        self.constants: dict[Value, onnx.TensorProto] = {}
        self.scope = ""
        self._count = 0
        self._before_cast: dict[Value, Value] = {}

    def fresh_name(self) -> Value:
        """It ends in a slash, so that what MXNet's converters append to it makes no other name."""
        self._count += 1
        return f"{self.scope}/{self._count}/"

    def add(self, op: str, *inputs: Value, **attributes: Any) -> Value:
        return self.add_named(op, inputs, [self.fresh_name()], **attributes)[0]

    def add_named(self, op: str, inputs: Sequence[Value], outputs: list[Value], **attributes: Any) -> list[Value]:
        self.nodes[outputs[0]] = onnx.helper.make_node(op, inputs, outputs, name=outputs[0], **attributes)
        return outputs

    def constant(self, values: Any, dtype: Any = None, name: Value = "") -> Value:
        name = name or self.fresh_name()
        self.constants[name] = onnx.numpy_helper.from_array(np.asarray(values, dtype), name)
        return name

    def integers(self, *values: int) -> Value:
        return self.constant(values, np.int64)

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.add("Cast", value, to=type_code(dtype))

    def from_ids(self, ids: Value, dtype: Any) -> Value:
        """Word ids in the type in which MXNet's graph takes them."""
        value = self.cast(ids, dtype)
        self._before_cast[value] = ids
        return value

    def indices(self, value: Value) -> Value:
        return self._before_cast.get(value) or self.cast(value, np.int64)

    def size_of(self, value: Value, axis: int) -> Value:
        return self.add("Gather", self.add("Shape", value), self.integers(axis))

    def shape(self, sizes: Sequence[Size]) -> Value:
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) == len(sizes):
            return self.integers(*numbers)
        return self.add("Concat", *(self.integers(size) if isinstance(size, int) else size for size in sizes), axis=0)

    def slice(self, value: Value, axis: int, start: int, stop: int) -> Value:
        return self.add("Slice", value, self.integers(start), self.integers(stop), self.integers(axis))

    def needed_for(self, outputs: list[Value]) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        needed, nodes = set(outputs), []
        for node in reversed(list(self.nodes.values())):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1], [tensor for name, tensor in self.constants.items() if name in needed]


def type_code(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Operand(NamedTuple):
    value: Value
    shape: Shape  # at one batch size and length
    dtype: Any
    known: Any = None  # the array, if it depends on the weights alone
    is_zero: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)


class Call(NamedTuple):
    """One of MXNet's operators, with its inputs."""

    node: Node
    inputs: list[Operand]
    outputs: int

    @property
    def data(self) -> Operand:
        return self.inputs[0]


Converter = Callable[[Writer, Call], Union[Value, List[Value]]]
CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    """Enter a converter, which takes the place of MXNet's if there is one."""

    def enter(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return enter
