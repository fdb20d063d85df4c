"""Turns a graph without losses into an ONNX model, operator by operator."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any, Dict, List, Mapping, NamedTuple, Sequence, Tuple

import numpy as np
import onnx

from mxfix.conversion.axes import FreeAxes
from mxfix.conversion.converters import converter_for, recurrent
from mxfix.conversion.converters.calls import OperatorCall, Result
from mxfix.conversion.errors import refusal
from mxfix.conversion.model import OnnxModel
from mxfix.conversion.running import compiled
from mxfix.conversion.source import ExportedGraph, infer_dtypes
from mxfix.conversion.writer import BOOL, OnnxOperand, OnnxWriter, Size, Tensor, described, read_by
from mxfix.graph import roles
from mxfix.graph.bodies import Subgraph, body_of, branches_of
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph, Node, Shapes
from mxfix.graph.op_info import Action
from mxfix.graph.operators import COND, FOREACH
from mxfix.graph.symbols import symbol_of
from mxfix.transforms.samples import draws

Failures = Dict[Tuple[str, str], List[str]]  # the names of operators, by their type and the reason


class ConvertedLayer(NamedTuple):
    """One of MXNet's operators, with the nodes that were written for it."""

    node: Node
    inputs: list[OnnxOperand]
    outputs: dict[int, OnnxOperand]  # those that are needed, by their position
    nodes: list[onnx.NodeProto]

    @property
    def reads(self) -> set[str]:
        """The names of its inputs, and of all that its nodes read."""
        return {*(each.name for each in self.inputs), *read_by(self.nodes)}


class Translation(NamedTuple):
    """The model, and how it came about."""

    model: OnnxModel
    layers: list[ConvertedLayer]
    inputs: dict[str, Tensor]  # as the layers read them
    outputs: list[OnnxOperand]
    constants: dict[str, Any]  # with those that only MXNet's operators read


def translate(source: ExportedGraph) -> Translation:
    writer = OnnxWriter()
    given = {name: Tensor(writer, name, source.file_dtype(name)) for name in source.inputs}
    inputs = {**given, **{name: writer.ids(name, source.dtype(name)) for name in source.ids}}
    scope = Scope(source.graph, source.probes, source.dtypes, source.axes)
    failures: Failures = defaultdict(list)
    translator = _Translator(scope, writer, failures)
    results = translator.outputs(inputs, source.weights, source.zeros)
    if failures:
        lines = [_failure(op, reason, names) for (op, reason), names in failures.items()]
        raise refusal(
            "\n".join(["These operators cannot be converted to ONNX:", *lines]),
            "Replace them, or export the layers before them by naming those as the outputs.",
            (AttributeError,),  # as from MXNet's own exporter
        )
    outputs = [
        described(writer.named(result, name), scope.named_axes(head, name))
        for name, head, result in zip(source.outputs, source.graph.heads, results)
    ]
    ports = [described(tensor, scope.named_axes(source.entry(name), name)) for name, tensor in given.items()]
    model = OnnxModel.of(writer.nodes, ports, outputs, writer.constants)
    return Translation(model, translator.layers, inputs, results, writer.constants)


class Scope(NamedTuple):
    """The exported graph, or a subgraph of it, with its shapes in each trial and its types."""

    graph: Graph
    probes: list[Shapes]
    dtypes: dict[Entry, Any]
    axes: FreeAxes

    def inside(self, node: Node, body: Subgraph) -> Scope:
        probes = [body.shapes(list(map(shapes.get, node.inputs))) for shapes in self.probes]
        known = dict(zip(body.names, map(self.dtypes.get, node.inputs)))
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


class _Translator:
    """Goes on past an operator that fails, so that all of them can be named at once."""

    def __init__(self, scope: Scope, writer: OnnxWriter, failures: Failures) -> None:
        self.scope, self.graph, self.writer, self.failures = scope, scope.graph, writer, failures
        self.operands: dict[Entry, OnnxOperand] = {}
        self.layers: list[ConvertedLayer] = []
        self.zero_nodes: set[int] = set()
        self.outputs_of: dict[int, int] = defaultdict(int)
        for index, output in sorted(scope.dtypes):
            self.outputs_of[index] = output + 1

    def outputs(
        self, tensors: Mapping[str, Tensor], arrays: Mapping[str, Any], zeros: Sequence[str] = ()
    ) -> list[OnnxOperand]:
        """Each variable is among the `zeros`, or has a tensor, a known array, or both."""
        self.zero_nodes = roles.zero_nodes(self.graph, zeros)
        unknown = self.graph.variables([*(tensors.keys() - arrays), *zeros])
        cannot_be_known = [index for index, node in enumerate(self.graph.nodes) if is_unsized(node) or draws(node)]
        varying = self.graph.downstream([*unknown, *cannot_be_known])
        needed = self._needed(varying)
        self._enter_constants(sorted(entry for entry in needed if entry[0] not in varying), tensors, arrays)
        for index in sorted({index for index, _ in needed} & varying):
            node = self.graph.nodes[index]
            if node.is_variable and node.name in tensors:
                self.operands[index, 0] = self._operand((index, 0), tensors[node.name])
            else:
                self._add_layer(index, [at for at in range(self.outputs_of[index]) if (index, at) in needed])
        return [self.operands[head] for head in self.graph.heads]

    def _add_layer(self, index: int, wanted: list[int]) -> None:
        node, written = self.graph.nodes[index], len(self.writer.nodes)
        self.writer.scope = node.name
        inputs = [
            self.operands.get(entry) or self._operand(entry, self.writer.fresh(self.scope.dtypes[entry]))
            for entry in node.inputs
        ]
        try:
            converted = self._convert(index, inputs)
            values = [converted] if isinstance(converted, Tensor) else converted
            if wanted[-1] >= len(values):
                raise OperatorError(reason=f"its output {wanted[-1]} cannot be converted")
        except OperatorError as error:
            self.failures[node.op, str(error)].append(node.name)
            values = [self.writer.fresh(result.dtype) for result in self._results(index)]
        outputs = {at: self._operand((index, at), values[at]) for at in wanted}
        self.operands.update({(index, at): each for at, each in outputs.items()})
        self.layers.append(ConvertedLayer(node, inputs, outputs, self.writer.nodes[written:]))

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

    def _enter_constants(self, entries: list[Entry], tensors: Mapping[str, Tensor], known: Mapping[str, Any]) -> None:
        """MXNet computes whatever depends on the weights alone, so those operators need no converter."""
        origins = {entry: self._origin(entry) for entry in entries}
        computed = sorted({each for each in origins.values() if not self.graph.nodes[each[0]].is_variable})
        results = compiled(symbol_of(self.graph.with_heads(computed)), known)({}) if computed else []
        arrays, entered = dict(zip(computed, results)), {}
        for entry, origin in origins.items():
            node = self.graph.nodes[origin[0]]
            self.writer.scope = node.name
            name, array = ("", arrays[origin]) if origin in arrays else (node.name, known[node.name])
            if origin not in entered:
                entered[origin] = tensors.get(name) or self.writer.constant(array, name)
            self.operands[entry] = OnnxOperand(entered[origin], array.shape, is_zero=entry[0] in self.zero_nodes)

    def _origin(self, entry: Entry) -> Entry:
        """The edge that this one is a plain copy of. So a weight keeps its name behind a Dropout."""
        node = self.graph.nodes[entry[0]]
        while node.action is Action.COPY and self.scope.dtypes[node.inputs[0]] == self.scope.dtypes[entry]:
            entry = node.inputs[0]
            node = self.graph.nodes[entry[0]]
        return entry

    def _operand(self, entry: Entry, value: Tensor) -> OnnxOperand:
        return OnnxOperand(value, self.scope.probes[0].get(entry, ()), is_zero=entry[0] in self.zero_nodes)

    def _results(self, index: int) -> list[Result]:
        entries = [(index, output) for output in range(self.outputs_of[index])]
        return [Result(self.scope.probes[0].get(entry, ()), self.scope.dtypes.get(entry)) for entry in entries]

    def _convert(self, index: int, inputs: list[OnnxOperand]) -> Tensor | list[Tensor]:
        node, results = self.graph.nodes[index], self._results(index)
        if node.is_variable:
            return self.writer.full(self._shape((index, 0)), 0, results[0].dtype)
        if node.op in (FOREACH, COND):
            return self._loop(node, inputs) if node.op == FOREACH else self._choice(node, inputs)
        convert = converter_for(node)
        if any(entry not in self.scope.probes[0] for entry in [*node.inputs, (index, 0)]):
            raise OperatorError(reason="MXNet cannot infer its shape")
        return convert(OperatorCall(self.writer, self.graph, index, inputs, results, lambda: self._shape((index, 0))))

    def _inner(self, node: Node, body: Subgraph, inputs: list[OnnxOperand]) -> list[OnnxOperand]:
        given = dict(zip(body.names, inputs))
        constants = self.writer.constants
        known = {name: constants[each.name] for name, each in given.items() if each.name in constants}
        results = _Translator(self.scope.inside(node, body), self.writer, self.failures).outputs(given, known)
        self.writer.scope = node.name
        return results

    def _loop(self, node: Node, inputs: list[OnnxOperand]) -> list[Tensor]:
        """A Scan lists its states before its sequences, and a `foreach` after them."""
        body = body_of(node)
        shapes, changing = body.given([each.shape for each in inputs]), inputs[: body.states.stop]
        own = [OnnxOperand(self.writer.fresh(each.dtype), shapes[name]) for name, each in zip(body.names, changing)]
        with self.writer.body() as step:
            results = self._inner(node, body, [*own, *inputs[len(own) :]])
            step.variables[:] = own[body.scanned :] + own[: body.scanned]
            step.results[:] = results[body.stacked :] + results[: body.stacked]
        # MXNet gives a step of a vector the shape (1,).
        sequences = [each if each.rank > 1 else each.unsqueeze(1) for each in inputs[: body.scanned]]
        outputs = self.writer.scan(step, [inputs[slot] for slot in body.states], sequences)
        return outputs[len(body.states) :] + outputs[: len(body.states)]

    def _choice(self, node: Node, inputs: list[OnnxOperand]) -> list[Tensor]:
        condition, *branches = branches_of(node)
        [is_true], graphs = self._inner(node, condition, inputs), {}
        for name, branch in zip(["then_branch", "else_branch"], branches):
            with self.writer.body() as written:
                written.results[:] = self._inner(node, branch, inputs)
            graphs[name] = self.writer.subgraph(written)
        return self.writer.add_many("If", [is_true.cast(BOOL)], [each.dtype for each in written.results], **graphs)

    def _shape(self, entry: Entry) -> Tensor:
        """MXNet infers the batch size of zeros from their readers. In ONNX it has to come from an input."""
        if entry not in self.scope.probes[0]:
            raise OperatorError(reason="MXNet cannot infer its shape")
        sizes: list[Size] = []
        for axis, size in enumerate(self.scope.probes[0][entry]):
            factors = self.scope.factors(entry, axis)
            if factors is None:
                raise OperatorError(reason=f"its axis {axis} follows no axis of an input")
            places = [self.scope.axes.places[name][0] for name in factors]
            read = [Tensor(self.writer, place.name, BOOL).size(place.number) for place in places]
            sizes.append(size if not read else read[0] if len(read) == 1 else read[0] * read[1])
        return self.writer.vector(sizes)


def is_unsized(node: Node) -> bool:
    """Whether it makes an array whose shape MXNet infers from its readers."""
    if node.op == "_arange":
        return node.flag("infer_range") and node.attrs.get("stop", "None") == "None"
    return node.action is Action.FILL and min((each or 0 for each in node.numbers("shape")), default=0) < 1


def _failure(op: str, reason: str, names: list[str]) -> str:
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"{'variable' if op == 'null' else op} ({names[0]}{others}): {reason}"
