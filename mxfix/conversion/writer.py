"""An ONNX graph while it is written. Arithmetic on a `Tensor` adds nodes to it."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence, Union

import numpy as np
import onnx
import onnx.numpy_helper

from mxfix.graph.model import Shape

INT64, BOOL = np.dtype("int64"), np.dtype("bool")
PAST_THE_END, BEFORE_THE_START = int(np.iinfo(INT64).max), int(np.iinfo(INT64).min)
# Any other operator gives the type of its first input.
_RESULT_TYPES = {
    **dict.fromkeys(["Shape", "Size", "ArgMax", "ArgMin", "NonMaxSuppression"], INT64),
    **dict.fromkeys(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN"], BOOL),
}

# A number takes the type of the tensors beside it, a list is a vector of int64, and None is left out.
Input = Union["Tensor", float, Sequence[int], None]
Size = Union[int, "Tensor"]  # of an axis: a number, or a vector that holds one


def _binary(op: str, *, swapped: bool = False) -> Callable[[Tensor, Input], Tensor]:
    return lambda self, other: self.writer.add(op, *((other, self) if swapped else (self, other)))


class Tensor:
    """A value of the ONNX graph. `//` rounds toward zero, as ONNX's division of integers does."""

    def __init__(self, writer: OnnxWriter, name: str, dtype: Any) -> None:
        self.writer, self.name, self.dtype = writer, name, np.dtype(dtype)

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __floordiv__, __mod__, __matmul__ = map(_binary, ["Div", "Div", "Mod", "MatMul"])
    __lt__, __le__, __gt__, __ge__ = map(_binary, ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
    __and__, __or__, __xor__, equals = map(_binary, ["And", "Or", "Xor", "Equal"])

    def __neg__(self) -> Tensor:
        return self.then("Neg")

    def __invert__(self) -> Tensor:
        return self.then("Not")

    def then(self, op: str, *others: Input, **attributes: Any) -> Tensor:
        return self.writer.add(op, self, *others, **attributes)

    def cast(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.writer.cast(self, dtype)

    def where(self, if_true: Tensor | float, if_false: Tensor | float) -> Tensor:
        dtype = next(each.dtype for each in (if_true, if_false) if isinstance(each, Tensor))
        choices = [self.writer.tensor(each, dtype) for each in (if_true, if_false)]
        return self.writer.add_many("Where", [self, *choices], [dtype])[0]

    def clip(self, least: Tensor | float, most: Tensor | float) -> Tensor:
        return self.then("Max", least).then("Min", most)

    def sizes(self, start: int = 0, stop: int = PAST_THE_END) -> Tensor:
        """Its shape when the file runs, or a part of that."""
        shape = self.then("Shape")
        return shape if (start, stop) == (0, PAST_THE_END) else shape.slice(0, start, stop)

    def size(self, axis: int) -> Tensor:
        return self.sizes().then("Gather", [axis])

    def positions(self, axis: int) -> Tensor:
        """0, 1, 2 and so on, as many as the axis is long."""
        return self.writer.range(self.size(axis))

    def reshape(self, *sizes: Size) -> Tensor:
        """A size of 0 keeps that of the same axis, and -1 takes what is left."""
        return self.then("Reshape", self.writer.vector(sizes))

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.then("Unsqueeze", axes) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return self.then("Squeeze", axes) if axes else self

    def transpose(self, *order: int) -> Tensor:
        return self if list(order) == sorted(order) else self.then("Transpose", perm=order)

    def slice(self, axis: int, start: Size, stop: Size = PAST_THE_END) -> Tensor:
        return self.then("Slice", self.writer.vector([start]), self.writer.vector([stop]), [axis])

    def reduce(self, op: str, axes: Iterable[int], *, keep: bool = True) -> Tensor:
        if op == "ReduceSum":  # in this opset, it alone takes its axes as an input
            return self.then(op, list(axes), keepdims=keep)
        return self.then(op, axes=list(axes), keepdims=keep)

    def top(self, count: Size, axis: int, *, largest: bool = True) -> list[Tensor]:
        """The values in order, and their positions. Equal values keep their order."""
        inputs = [self, self.writer.vector([count])]
        return self.writer.add_many("TopK", inputs, [self.dtype, INT64], axis=axis, largest=largest)


class OnnxOperand(Tensor):
    """A tensor that stands for an edge of MXNet's graph. `shape` is that at one batch size and length."""

    def __init__(self, tensor: Tensor, shape: Shape, *, is_zero: bool = False) -> None:
        super().__init__(tensor.writer, tensor.name, tensor.dtype)
        self.shape, self.rank, self.is_zero = shape, len(shape), is_zero

    @property
    def known(self) -> np.ndarray | None:
        """Its values, if they depend on the weights alone."""
        stored = self.writer.constants.get(self.name)
        return None if stored is None else as_numpy(stored)


def as_numpy(stored: Any) -> np.ndarray:
    return stored if isinstance(stored, np.ndarray) else stored.asnumpy()


class OnnxBody(NamedTuple):
    """The step of a loop, or a branch. Its nodes may read all that was written before."""

    nodes: list[onnx.NodeProto]
    variables: list[OnnxOperand]
    results: list[OnnxOperand]


class OnnxWriter:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []  # each after its inputs
        # Arrays of NumPy, or objects with `asnumpy`, such as MXNet's. They are copied only when the file is written.
        self.constants: dict[str, Any] = {}
        self.scope = ""
        self._numbers = itertools.count(1)
        self._small: dict[tuple[Any, ...], Tensor] = {}
        self._integers: dict[str, Tensor] = {}  # what a tensor of ids was cast from

    def fresh(self, dtype: Any) -> Tensor:
        return Tensor(self, f"{self.scope}/{next(self._numbers)}/", dtype)

    def add(self, op: str, *inputs: Input, **attributes: Any) -> Tensor:
        dtype = next(each.dtype for each in inputs if isinstance(each, Tensor))
        tensors = [None if each is None else self.tensor(each, dtype) for each in inputs]
        return self.add_many(op, tensors, [_RESULT_TYPES.get(op, dtype)], **attributes)[0]

    def add_many(self, op: str, inputs: Sequence[Tensor | None], dtypes: Sequence[Any], **fields: Any) -> list[Tensor]:
        """Add a node with an output of each of these types."""
        outputs = list(map(self.fresh, dtypes))
        read, written = [each.name if each else "" for each in inputs], [each.name for each in outputs]
        self.nodes.append(onnx.helper.make_node(op, read, written, name=written[0], **fields))
        return outputs

    def named(self, value: Tensor, name: str) -> Tensor:
        self.nodes.append(onnx.helper.make_node("Identity", [value.name], [name], name=self.fresh(value.dtype).name))
        return Tensor(self, name, value.dtype)

    def tensor(self, value: Tensor | float | Sequence[int], dtype: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        with np.errstate(over="ignore"):  # as in MXNet, a number too large for half precision becomes infinite
            array = np.array(value).astype(INT64 if np.ndim(value) else dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._small:
            self._small[key] = self.constant(array)
        return self._small[key]

    def constant(self, array: Any, name: str = "") -> Tensor:
        tensor = Tensor(self, name, array.dtype) if name else self.fresh(array.dtype)
        self.constants[tensor.name] = array
        return tensor

    def cast(self, value: Tensor, dtype: Any) -> Tensor:
        if dtype == INT64 and value.name in self._integers:
            return self._integers[value.name]
        return self.add_many("Cast", [value], [dtype], to=type_code(dtype))[0]

    def ids(self, name: str, dtype: Any) -> Tensor:
        """An input of int64, in the type in which MXNet's graph takes it. Lookups read the input itself."""
        given = Tensor(self, name, INT64)
        value = given.cast(dtype)
        self._integers[value.name] = given
        return value

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        """A shape, from sizes and from parts of other shapes."""
        numbers = [size for size in sizes if not isinstance(size, Tensor)]
        if len(numbers) == len(sizes):
            return self.tensor(numbers, INT64)
        return self.concat([size if isinstance(size, Tensor) else self.tensor([size], INT64) for size in sizes], 0)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return self.add("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def range(self, count: Size) -> Tensor:
        return self.add("Range", 0, self.vector([count]).squeeze(0), 1)

    def full(self, shape: Tensor, value: float, dtype: Any) -> Tensor:
        fill = onnx.numpy_helper.from_array(np.array([value]).astype(dtype))
        return self.add_many("ConstantOfShape", [shape], [dtype], value=fill)[0]

    @contextlib.contextmanager
    def body(self) -> Iterator[OnnxBody]:
        """Meanwhile, new nodes go into the body. The caller fills in its variables and results."""
        outer, body = self.nodes, OnnxBody([], [], [])
        self.nodes = body.nodes
        try:
            yield body
            # A body's outputs have to be distinct, and its own.
            body.results[:] = [OnnxOperand(each.then("Identity"), each.shape) for each in body.results]
        finally:
            self.nodes = outer

    def subgraph(self, body: OnnxBody) -> onnx.GraphProto:
        # ONNX Runtime has to be told the ranks.
        ports = [[described(each, [None] * each.rank) for each in side] for side in (body.variables, body.results)]
        nodes = needed_for(body.nodes, [each.name for each in body.results])
        return onnx.helper.make_graph(nodes, self.fresh(BOOL).name, *ports)

    def scan(
        self, step: OnnxBody, starts: list[Tensor], sequences: list[Tensor], *, reverse: bool = False
    ) -> list[Tensor]:
        """Add a Scan over axis 0. It and its step list the states first, among inputs and outputs alike."""
        stacked = len(step.results) - len(starts)
        directions = {"scan_input_directions": [1] * len(sequences), "scan_output_directions": [1] * stacked}
        return self.add_many(
            "Scan",
            [*starts, *sequences],
            [each.dtype for each in step.results],
            body=self.subgraph(step),
            num_scan_inputs=len(sequences),
            **(directions if reverse else {}),
        )


def needed_for(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    needed, found = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(read_by([node]))
            found.append(node)
    return found[::-1]


def read_by(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    """The names that these nodes read, in their bodies too."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from read_by(attribute.g.node)


def described(tensor: Tensor, axes: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(tensor.name, type_code(tensor.dtype), axes)


def type_code(dtype: Any) -> int:
    return onnx.numpy_helper.from_array(np.empty(0, dtype)).data_type
