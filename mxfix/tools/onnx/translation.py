"""Turns a graph without losses into an ONNX model, operator by operator."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np
import onnx

from mxfix.compat.onnx_view import IR_VERSION, OPSET
from mxfix.graph import roles
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Node
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.symbols import symbol_of
from mxfix.tools.onnx import (
    arithmetic,
    recurrent,  # noqa: F401
    shape_ops,  # noqa: F401
)
from mxfix.tools.onnx.options import refusal
from mxfix.tools.onnx.source import ExportedGraph, run
from mxfix.tools.onnx.stock import convert_as_mxnet
from mxfix.tools.onnx.writer import CONVERTERS, OnnxOperand, OnnxWriter, OperatorCall, Size, Tensor, type_code


def translate(source: ExportedGraph) -> onnx.ModelProto:
    return _Translation(source).model()


class _Translation:
    def __init__(self, source: ExportedGraph) -> None:
        self.source, self.graph, self.writer = source, source.graph, OnnxWriter()
        self.operands: dict[Entry, OnnxOperand] = {}
        self.varying = self.graph.downstream([*self.graph.variables([*source.inputs, *source.zeros]), *self._unknown()])
        self.needed = self._needed()
        self.outputs_of: dict[int, int] = defaultdict(int)
        for index, output in sorted(source.dtypes):
            self.outputs_of[index] = output + 1

    def model(self) -> onnx.ModelProto:
        self._enter_constants()
        self._convert_all()
        source = self.source
        for name, head in zip(source.outputs, self.graph.heads):
            self.writer.add_named("Identity", [self.operands[head].value], [name])
        nodes, constants = self.writer.needed_for(source.outputs)
        describe = onnx.helper.make_tensor_value_info
        inputs = [
            describe(name, type_code(source.file_dtype(name)), self._axes(source.entry(name), name))
            for name in source.inputs
        ]
        outputs = [
            describe(name, type_code(source.dtypes[head]), self._axes(head, name))
            for name, head in zip(source.outputs, self.graph.heads)
        ]
        return onnx.helper.make_model(
            onnx.helper.make_graph(nodes, "model", inputs, outputs, constants),
            opset_imports=[onnx.helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="mxfix",
        )

    def _unknown(self) -> list[int]:
        """The nodes that read no input, and still cannot be computed ahead."""
        return [
            index
            for index, node in enumerate(self.graph.nodes)
            if (roles.is_constant_fill(node) and 0 in node.numbers("shape"))
            or (node.has(Trait.RANDOM) and node.action is not Action.COPY)
        ]

    def _read_by(self, node: Node) -> list[Entry]:
        if node.op != "RNN":
            return node.inputs
        return [entry for slot, entry in enumerate(node.inputs) if slot < 2 or entry[0] not in self.source.zero_nodes]

    def _needed(self) -> set[Entry]:
        needed = set(self.graph.heads)
        nodes = {index for index, _ in needed}
        for index in sorted(self.varying, reverse=True):
            if index in nodes:
                read = self._read_by(self.graph.nodes[index])
                needed.update(read)
                nodes.update(source for source, _ in read)
        return needed

    def _enter_constants(self) -> None:
        """MXNet computes whatever depends on the weights alone, so those operators need no converter."""
        entries = sorted(entry for entry in self.needed if entry[0] not in self.varying)
        computed = [entry for entry in entries if not self.graph.nodes[entry[0]].is_variable]
        arrays = (
            dict(zip(computed, run(symbol_of(self.graph.with_heads(computed)), self.source.weights)))
            if computed
            else {}
        )
        for entry in entries:
            node = self.graph.nodes[entry[0]]
            self.writer.scope = node.name
            array = arrays[entry] if entry in arrays else self.source.weights[node.name]
            value = self.writer.constant(array, name=node.name if node.is_variable else "")
            self.operands[entry] = OnnxOperand(value, array.shape, array.dtype, array, is_zero=not array.any())

    def _operand(self, entry: Entry, value: Tensor) -> OnnxOperand:
        shape, dtype = self.source.probes[0].get(entry, ()), self.source.dtypes.get(entry)
        return OnnxOperand(value, shape, dtype, is_zero=entry[0] in self.source.zero_nodes)

    def _convert_all(self) -> None:
        """Goes on past an operator that fails, so that all of them can be named at once."""
        failed: dict[tuple[str, str], list[str]] = defaultdict(list)
        for index in sorted({index for index, _ in self.needed} & self.varying):
            node = self.graph.nodes[index]
            self.writer.scope = node.name
            try:
                converted = self._convert(index, node)
            except OperatorError as error:
                failed[node.op, str(error)].append(node.name)
                converted = [self.writer.fresh_name()] * self.outputs_of[index]
            values = [converted] if isinstance(converted, str) else converted
            for output in range(self.outputs_of[index]):
                self.operands[index, output] = self._operand((index, output), values[output])
        if failed:
            lines = [_failure(op, reason, names) for (op, reason), names in failed.items()]
            raise refusal(
                "\n".join(["These operators cannot be converted to ONNX:", *lines]),
                "Replace them, or export the layers before them by naming those as the outputs.",
            )

    def _convert(self, index: int, node: Node) -> Tensor | list[Tensor]:
        dtype = self.source.dtypes.get((index, 0))
        if node.is_variable and node.name in self.source.inputs:
            return self.writer.from_ids(node.name, dtype) if node.name in self.source.ids else node.name
        if node.is_variable or roles.is_constant_fill(node):
            fill = np.array([float(node.attrs.get("value", node.op == "_ones"))], dtype)
            shape = self.writer.shape(self._sizes((index, 0)))
            return self.writer.add("ConstantOfShape", shape, value=onnx.numpy_helper.from_array(fill))
        inputs = [self.operands.get(entry) or self._operand(entry, "") for entry in node.inputs]
        convert = CONVERTERS.get(node.op, arithmetic.by_its_row if node.info.onnx else convert_as_mxnet)
        return convert(self.writer, OperatorCall(node, inputs, self.outputs_of[index]))

    def _sizes(self, entry: Entry) -> list[Size]:
        """MXNet infers the batch size of zeros from their readers. In ONNX it has to come from an input."""
        sizes: list[Size] = []
        for axis, size in enumerate(self.source.probes[0][entry]):
            factors = self._factors(entry, axis)
            if factors is None:
                raise OperatorError(reason=f"its axis {axis} follows no axis of an input")
            read = [self.writer.size_of(*self.source.axes.places[name][0]) for name in factors]
            sizes.append(size if not read else read[0] if len(read) == 1 else self.writer.add("Mul", *read))
        return sizes

    def _axes(self, entry: Entry, name: str) -> list[int | str] | None:
        if entry not in self.source.probes[0]:
            return None
        axes: list[int | str] = []
        for axis, size in enumerate(self.source.probes[0][entry]):
            factors = self._factors(entry, axis)
            axes.append(f"{name}_axis{axis}" if factors is None else "*".join(factors) or size)
        return axes

    def _factors(self, entry: Entry, axis: int) -> tuple[str, ...] | None:
        """The free axes whose product this axis is in every trial; none if it is constant, and None if neither."""
        sizes = [shapes[entry][axis] for shapes in self.source.probes]
        if len(set(sizes)) == 1:
            return ()
        names = list(self.source.axes.places)
        for factors in [*itertools.combinations(names, 1), *itertools.combinations(names, 2)]:
            if sizes == [np.prod([trial[name] for name in factors]) for trial in self.source.axes.trials]:
                return factors
        return None


def _failure(op: str, reason: str, names: list[str]) -> str:
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"{'variable' if op == 'null' else op} ({names[0]}{others}): {reason or 'there is no converter'}"
