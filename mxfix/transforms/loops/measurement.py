"""A new graph, or a part of one, with the old and the new shape of each edge side by side."""

from __future__ import annotations

import re
from typing import Collection, NamedTuple

from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import Entry, Graph, InputShapes, Shape, Shapes
from mxfix.graph.sizes import ShapeChange
from mxfix.graph.symbols import symbol_of
from mxfix.transforms.loops.constants_from_buckets import BucketEvidence
from mxfix.transforms.loops.description import LoopDescription
from mxfix.transforms.loops.emitter import Emitter, Witness
from mxfix.transforms.verdict.resizing import Resizing, SizeChange

_POSITION = re.compile(r"#(\d+)#")


class Problem(NamedTuple):
    loops: LoopDescription
    inputs: InputShapes
    weights: InputShapes
    analysis: Analysis  # of the old graph
    vouched: Collection[str]
    evidence: BucketEvidence
    limit: int

    def of_old_graph(self, shapes: InputShapes) -> Shapes | None:
        try:
            return self.analysis.internals().shapes(shapes)
        except InferenceError:
            return None

    def runs(self, inputs: InputShapes) -> bool:
        """Whether the old graph accepts these inputs."""
        try:
            self.analysis.exact_shapes({**self.weights, **inputs})
        except InferenceError:
            return False
        return True

    def measure(self, probe: ShapeProbe, inputs: InputShapes) -> list[Shape | None]:
        """The shapes of a probe's outputs, for these inputs and the problem's weights."""
        return probe.infer({**self.weights, **inputs}, strict=False, exact=True).outputs


class Measurement:
    """Some edges of the new graph, or else its outputs, with all that they are computed from."""

    def __init__(self, problem: Problem, old: Shapes, emitter: Emitter, entries: list[Entry] | None) -> None:
        self.loops, self.old = problem.loops, old
        self.emitter = emitter
        graph = self.emitter.graph(entries)
        self.heads = graph.heads
        self.witnesses = list(self.emitter.witnesses.values())
        watched = {(each.new, 0) for each in self.witnesses} | {
            new for each in self.witnesses for _, new in each.inputs
        }
        heads = [*self.heads, *watched]
        for node in graph.nodes:
            if node.is_variable and node.name in problem.inputs:
                node.attrs = {name: value for name, value in node.attrs.items() if name != "__shape__"}
        graph = graph.with_heads(heads)
        # Loading is the dearest step, so what is measured is also the result. Its first outputs are `self.heads`.
        self.symbol = symbol_of(graph)
        try:
            self.new = dict(zip(heads, problem.measure(ShapeProbe(self.symbol), problem.inputs)))
        except InferenceError as objection:
            raise self._located(problem, graph, objection) from None
        self._check_nothing_is_empty()

    def _located(self, problem: Problem, graph: Graph, objection: InferenceError) -> InferenceError:
        """MXNet names the operator that objects, but names may repeat. So ask again, with positions as names."""
        numbered = {at: Term.like(node) for at, node in enumerate(graph.nodes) if not node.is_variable}
        for at, term in numbered.items():
            term.name = f"#{at}#"
        try:
            problem.measure(ShapeProbe(symbol_of(rebuilt(graph, numbered))), problem.inputs)
        except InferenceError as anonymous:
            position = _POSITION.fullmatch(anonymous.operator)
            objection.node = self.emitter.witness_of(int(position[1])).old if position else -1
        return objection

    def output(self, witness: Witness) -> ShapeChange:
        return ShapeChange(self.old.get((witness.old, 0)), self.new[witness.new, 0])

    def input(self, witness: Witness) -> Shape | None:
        return self.new[witness.inputs[0][1]]

    def resizing(self, how: SizeChange) -> Resizing:
        """The old graph with the new shapes, for the rules that judge it."""
        pairs = [pair for each in self.witnesses for pair in [((each.old, 0), (each.new, 0)), *each.inputs]]
        new = {old: shape for old, entry in pairs for shape in [self.new[entry]] if shape is not None}
        return Resizing(self.loops, self.old, new, how, [each.old for each in self.witnesses])

    def _check_nothing_is_empty(self) -> None:
        for witness in self.witnesses:
            old, new = self.output(witness)
            if old and new and 0 in old + new:
                raise OperatorError(self.loops.graph.nodes[witness.old].name, f"would have the empty shape {new}")
