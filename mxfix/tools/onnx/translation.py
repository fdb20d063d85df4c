"""Turns a graph without losses into an ONNX model, operator by operator."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any, Dict, List, Mapping, NamedTuple, Sequence, Tuple

import numpy as np
import onnx

from mxfix.compat.onnx_view import IR_VERSION, OPSET
from mxfix.graph import roles
from mxfix.graph.bodies import body_of
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph, Node, Shapes
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.operators import FOREACH
from mxfix.graph.symbols import symbol_of
from mxfix.tools.onnx.axes import FreeAxes
from mxfix.tools.onnx.converters import elementwise, recurrent, shapes  # noqa: F401
from mxfix.tools.onnx.options import refusal
from mxfix.tools.onnx.source import ExportedGraph, infer_dtypes, run
from mxfix.tools.onnx.stock import convert_as_mxnet
from mxfix.tools.onnx.writer import (
    CONVERTERS,
    OnnxOperand,
    OnnxWriter,
    OperatorCall,
    ScanParts,
    Size,
    Tensor,
    type_code,
)
from mxfix.tools.serving.interface import Arrays

Failures = Dict[Tuple[str, str], List[str]]  # the names of operators, by their type and the reason


def translate(source: ExportedGraph) -> onnx.ModelProto:
    writer = OnnxWriter()
    failures: Failures = defaultdict(list)
    given = {
        name: writer.from_ids(name, source.dtypes[source.entry(name)]) if name in source.ids else name
        for name in source.inputs
    }
    scope = Scope(source.graph, source.probes, source.dtypes, source.axes)
    results = _Translation(scope, writer, failures).outputs(given, source.weights, source.zeros)
    if failures:
        lines = [_failure(op, reason, names) for (op, reason), names in failures.items()]
        raise refusal(
            "\n".join(["These operators cannot be converted to ONNX:", *lines]),
            "Replace them, or export the layers before them by naming those as the outputs.",
        )
    for name, result in zip(source.outputs, results):
        writer.add_named("Identity", [result.value], [name])
    nodes, constants = writer.needed_for(source.outputs)
    describe = onnx.helper.make_tensor_value_info
    inputs = [
        describe(name, type_code(source.file_dtype(name)), scope.named_axes(source.entry(name), name))
        for name in source.inputs
    ]
    outputs = [
        describe(name, type_code(source.dtypes[head]), scope.named_axes(head, name))
        for name, head in zip(source.outputs, source.graph.heads)
    ]
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "model", inputs, outputs, constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="mxfix",
    )


class Scope(NamedTuple):
    """The exported graph, or the body of one of its loops, with its shapes in each trial and its types."""

    graph: Graph
    probes: list[Shapes]
    dtypes: dict[Entry, Any]
    axes: FreeAxes

    def inside(self, loop: Node) -> Scope:
        body = body_of(loop)
        probes = [body.shapes(list(map(shapes.get, loop.inputs))) for shapes in self.probes]
        known = dict(zip(body.names, map(self.dtypes.get, loop.inputs)))
        return Scope(body.graph, probes, infer_dtypes(body.graph, probes[0], known), self.axes)

    def named_axes(self, entry: Entry, name: str) -> list[int | str] | None:
        if entry not in self.probes[0]:
            return None
        axes: list[int | str] = []
        for axis, size in enumerate(self.probes[0][entry]):
            factors = self.factors(entry, axis)
            axes.append(f"{name}_axis{axis}" if factors is None else "*".join(factors) or size)
        return axes

    def factors(self, entry: Entry, axis: int) -> tuple[str, ...] | None:
        """The free axes whose product this axis is in every trial; none if it is constant, and None if neither."""
        sizes = [shapes[entry][axis] for shapes in self.probes]
        if len(set(sizes)) == 1:
            return ()
        names = list(self.axes.places)
        for factors in [*itertools.combinations(names, 1), *itertools.combinations(names, 2)]:
            if sizes == [np.prod([trial[name] for name in factors]) for trial in self.axes.trials]:
                return factors
        return None


class _Translation:
    """Goes on past an operator that fails, so that all of them can be named at once."""

    def __init__(self, scope: Scope, writer: OnnxWriter, failures: Failures) -> None:
        self.scope, self.graph, self.writer, self.failures = scope, scope.graph, writer, failures
        self.operands: dict[Entry, OnnxOperand] = {}
        self.zero_nodes: set[int] = set()
        self.outputs_of: dict[int, int] = defaultdict(int)
        for index, output in sorted(scope.dtypes):
            self.outputs_of[index] = output + 1

    def outputs(self, tensors: Mapping[str, Tensor], arrays: Arrays, zeros: Sequence[str] = ()) -> list[OnnxOperand]:
        """Each variable is among the `zeros`, or has a tensor, a known array, or both."""
        self.zero_nodes = roles.zero_nodes(self.graph, zeros)
        unknown = self.graph.variables([*(tensors.keys() - arrays), *zeros])
        varying = self.graph.downstream([*unknown, *self._unknown()])
        needed = self._needed(varying)
        self._enter_constants(sorted(entry for entry in needed if entry[0] not in varying), tensors, arrays)
        for index in sorted({index for index, _ in needed} & varying):
            node = self.graph.nodes[index]
            self.writer.scope = node.name
            try:
                converted = tensors[node.name] if node.is_variable and node.name in tensors else self._convert(index)
            except OperatorError as error:
                self.failures[node.op, str(error)].append(node.name)
                converted = [self.writer.fresh_name()] * self.outputs_of[index]
            values = [converted] if isinstance(converted, str) else converted
            for output in range(self.outputs_of[index]):
                self.operands[index, output] = self._operand((index, output), values[output])
        return [self.operands[head] for head in self.graph.heads]

    def _unknown(self) -> list[int]:
        """The nodes that read no input, and still cannot be computed ahead."""
        return [
            index
            for index, node in enumerate(self.graph.nodes)
            if (roles.is_constant_fill(node) and 0 in node.numbers("shape"))
            or (node.has(Trait.RANDOM) and node.action is not Action.COPY)
        ]

    def _read_by(self, node: Node) -> list[Entry]:
        if node.op != "RNN" or recurrent.has_projection(node):
            return node.inputs
        return [entry for slot, entry in enumerate(node.inputs) if slot < 2 or entry[0] not in self.zero_nodes]

    def _needed(self, varying: set[int]) -> set[Entry]:
        needed = set(self.graph.heads)
        nodes = {index for index, _ in needed}
        for index in sorted(varying, reverse=True):
            if index in nodes:
                read = self._read_by(self.graph.nodes[index])
                needed.update(read)
                nodes.update(source for source, _ in read)
        return needed

    def _enter_constants(self, entries: list[Entry], tensors: Mapping[str, Tensor], known: Arrays) -> None:
        """MXNet computes whatever depends on the weights alone, so those operators need no converter."""
        computed = [entry for entry in entries if not self.graph.nodes[entry[0]].is_variable]
        arrays = dict(zip(computed, run(symbol_of(self.graph.with_heads(computed)), known))) if computed else {}
        for entry in entries:
            node = self.graph.nodes[entry[0]]
            self.writer.scope = node.name
            name, array = ("", arrays[entry]) if entry in arrays else (node.name, known[node.name])
            value = tensors.get(name) or self.writer.constant(array, name=name)
            self.operands[entry] = OnnxOperand(value, array.shape, array.dtype, array, is_zero=not array.any())

    def _operand(self, entry: Entry, value: Tensor) -> OnnxOperand:
        shape, dtype = self.scope.probes[0].get(entry, ()), self.scope.dtypes.get(entry)
        return OnnxOperand(value, shape, dtype, is_zero=entry[0] in self.zero_nodes)

    def _convert(self, index: int) -> Tensor | list[Tensor]:
        node = self.graph.nodes[index]
        if node.is_variable or roles.is_constant_fill(node):
            fill = np.array([float(node.attrs.get("value", node.op == "_ones"))], self.scope.dtypes.get((index, 0)))
            shape = self.writer.shape(self._sizes((index, 0)))
            return self.writer.add("ConstantOfShape", shape, value=onnx.numpy_helper.from_array(fill))
        inputs = [self.operands.get(entry) or self._operand(entry, "") for entry in node.inputs]
        if node.op == FOREACH:
            return self._loop(node, inputs)
        convert = CONVERTERS.get(node.op, elementwise.by_its_row if node.info.onnx else convert_as_mxnet)
        return convert(self.writer, OperatorCall(node, inputs, self.outputs_of[index]))

    def _loop(self, node: Node, inputs: list[OnnxOperand]) -> list[Tensor]:
        """A Scan lists its states before its sequences, and a `foreach` after them."""
        body, step = body_of(node), self.writer.body()
        shapes = body.given([each.shape for each in inputs])
        own = [
            OnnxOperand(step.fresh_name(), shapes[name], each.dtype)
            for name, each in zip(body.names, inputs[: body.states.stop])
        ]
        given = dict(zip(body.names, [*own, *inputs[len(own) :]]))
        results = _Translation(self.scope.inside(node), step, self.failures).outputs(
            {name: each.value for name, each in given.items()},
            {name: each.known for name, each in given.items() if each.known is not None},
        )
        self.writer.scope = node.name
        # MXNet gives a step of a vector the shape (1,).
        sequences = [
            each.value if each.rank > 1 else self.writer.add("Unsqueeze", each.value, self.writer.integers(1))
            for each in inputs[: body.scanned]
        ]
        parts = ScanParts(
            [inputs[slot].value for slot in body.states],
            sequences,
            own[body.scanned :] + own[: body.scanned],
            results[body.stacked :] + results[: body.stacked],
        )
        outputs = self.writer.scan(step, parts)
        return outputs[len(body.states) :] + outputs[: len(body.states)]

    def _sizes(self, entry: Entry) -> list[Size]:
        """MXNet infers the batch size of zeros from their readers. In ONNX it has to come from an input."""
        sizes: list[Size] = []
        for axis, size in enumerate(self.scope.probes[0][entry]):
            factors = self.scope.factors(entry, axis)
            if factors is None:
                raise OperatorError(reason=f"its axis {axis} follows no axis of an input")
            read = [self.writer.size_of(*self.scope.axes.places[name][0]) for name in factors]
            sizes.append(size if not read else read[0] if len(read) == 1 else self.writer.add("Mul", *read))
        return sizes


def _failure(op: str, reason: str, names: list[str]) -> str:
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"{'variable' if op == 'null' else op} ({names[0]}{others}): {reason or 'there is no converter'}"
