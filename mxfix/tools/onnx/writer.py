"""An ONNX graph while it is written, and what a converter knows of the operator that it converts."""

from __future__ import annotations

import copy
import itertools
from typing import Any, Callable, Iterator, List, NamedTuple, Sequence, Union

import numpy as np
import onnx

from mxfix.graph.model import Node, Shape

Tensor = str  # the name of a tensor in the ONNX graph
Size = Union[int, Tensor]  # an axis's size: a number, or a tensor that holds one number


class OnnxWriter:
    def __init__(self) -> None:
        self.nodes: dict[Tensor, onnx.NodeProto] = {}  # by their first output, each after its inputs
        self.constants: dict[Tensor, onnx.TensorProto] = {}
        self.scope = ""
        self._numbers = itertools.count(1)
        self._before_cast: dict[Tensor, Tensor] = {}

    def fresh_name(self) -> Tensor:
        """It ends in a slash, so that what MXNet's converters append to it makes no other name."""
        return f"{self.scope}/{next(self._numbers)}/"

    def add(self, op: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        return self.add_named(op, inputs, [self.fresh_name()], **attributes)[0]

    def add_named(self, op: str, inputs: Sequence[Tensor], outputs: list[Tensor], **attributes: Any) -> list[Tensor]:
        self.nodes[outputs[0]] = onnx.helper.make_node(op, inputs, outputs, name=outputs[0], **attributes)
        return outputs

    def constant(self, values: Any, dtype: Any = None, name: Tensor = "") -> Tensor:
        name = name or self.fresh_name()
        self.constants[name] = onnx.numpy_helper.from_array(np.asarray(values, dtype), name)
        return name

    def integers(self, *values: int) -> Tensor:
        return self.constant(values, np.int64)

    def cast(self, value: Tensor, dtype: Any) -> Tensor:
        return self.add("Cast", value, to=type_code(dtype))

    def from_ids(self, ids: Tensor, dtype: Any) -> Tensor:
        """Word ids in the type in which MXNet's graph takes them."""
        value = self.cast(ids, dtype)
        self._before_cast[value] = ids
        return value

    def indices(self, value: Tensor) -> Tensor:
        return self._before_cast.get(value) or self.cast(value, np.int64)

    def size_of(self, value: Tensor, axis: int) -> Tensor:
        return self.add("Gather", self.add("Shape", value), self.integers(axis))

    def shape(self, sizes: Sequence[Size]) -> Tensor:
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) == len(sizes):
            return self.integers(*numbers)
        return self.add("Concat", *(self.integers(size) if isinstance(size, int) else size for size in sizes), axis=0)

    def slice(self, value: Tensor, axis: int, start: int, stop: int) -> Tensor:
        return self.add("Slice", value, self.integers(start), self.integers(stop), self.integers(axis))

    def body(self) -> OnnxWriter:
        """A writer for the step of a loop. Its nodes may read all that this one has written."""
        inner = copy.copy(self)
        inner.nodes = {}
        return inner

    def scan(self, step: OnnxWriter, loop: ScanParts, *, reverse: bool = False) -> list[Tensor]:
        """Add a Scan. Returns its final states, and then its stacked results."""
        # A body's outputs have to be distinct, and its own.
        results = [each._replace(value=step.add("Identity", each.value)) for each in loop.results]
        # ONNX Runtime has to be told their ranks.
        ports = [
            [onnx.helper.make_tensor_value_info(each.value, type_code(each.dtype), [None] * each.rank) for each in side]
            for side in (loop.variables, results)
        ]
        nodes, _ = step.needed_for([each.value for each in results])
        stacked = len(results) - len(loop.starts)
        directions = {"scan_input_directions": [1] * len(loop.sequences), "scan_output_directions": [1] * stacked}
        return self.add_named(
            "Scan",
            [*loop.starts, *loop.sequences],
            [self.fresh_name() for _ in results],
            body=onnx.helper.make_graph(nodes, self.fresh_name(), *ports),
            num_scan_inputs=len(loop.sequences),
            **(directions if reverse else {}),
        )

    def needed_for(self, outputs: list[Tensor]) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        needed, nodes = set(outputs), []
        for node in reversed(list(self.nodes.values())):
            if needed.intersection(node.output):
                needed.update(_read_by(node))
                nodes.append(node)
        return nodes[::-1], [tensor for name, tensor in self.constants.items() if name in needed]


def _read_by(node: onnx.NodeProto) -> Iterator[Tensor]:
    yield from node.input
    for inner in (each for attribute in node.attribute for each in attribute.g.node):
        yield from _read_by(inner)


def type_code(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxOperand(NamedTuple):
    value: Tensor
    shape: Shape  # at one batch size and length
    dtype: Any
    known: Any = None  # the array, if it depends on the weights alone
    is_zero: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)


class ScanParts(NamedTuple):
    starts: list[Tensor]
    sequences: list[Tensor]  # with time first
    variables: list[OnnxOperand]  # of the body: the states, and then one step of each sequence
    results: list[OnnxOperand]  # of the body: the states, and then what is stacked


class OperatorCall(NamedTuple):
    """One of MXNet's operators, with its inputs."""

    node: Node
    inputs: list[OnnxOperand]
    outputs: int

    @property
    def data(self) -> OnnxOperand:
        return self.inputs[0]


Converter = Callable[[OnnxWriter, OperatorCall], Union[Tensor, List[Tensor]]]
CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    """Enter a converter, which takes the place of MXNet's if there is one."""

    def enter(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return enter
