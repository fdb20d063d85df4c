"""A new graph, or a part of one, with the old and the new shape of each edge side by side."""

from __future__ import annotations

import re
from typing import Collection, NamedTuple

from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import Entry, Graph, InputShapes, Shape, Shapes
from mxfix.graph.sizes import Dim, Regrouped, ShapeChange, inherited, output_dims, regrouped
from mxfix.graph.symbols import symbol_of
from mxfix.transforms.loops.constants_from_buckets import BucketEvidence
from mxfix.transforms.loops.description import LoopDescription
from mxfix.transforms.loops.emitter import Emitter, Witness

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

    def measure(self, probe: ShapeProbe, inputs: InputShapes) -> list[Shape | None]:
        """The shapes of a probe's outputs, for these inputs and the problem's weights."""
        return probe.infer({**self.weights, **inputs}, strict=False).outputs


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
        self.dims: dict[int, list[Dim]] = {}
        self.regrouped: dict[int, Regrouped | None] = {}
        for witness in self.witnesses:
            self._factorise(witness)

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

    def inputs(self, witness: Witness) -> list[ShapeChange]:
        return [ShapeChange(self.old.get(old), self.new[new]) for old, new in witness.inputs]

    def dims_of(self, old: Entry, new: Entry) -> list[Dim]:
        change = ShapeChange(self.old.get(old), self.new[new])
        made = self.dims.get(self.emitter.witness_of(new[0]).new, [])
        return inherited(change, [made]) if change.is_comparable else []

    def regroup(self, reshape: int, dims: list[Dim]) -> Regrouped | None:
        return regrouped(dims, self.old[reshape, 0], self._lengths_after(reshape, dims))

    def _lengths_after(self, index: int, dims: list[Dim]) -> list[int]:
        """The old lengths of the loops that read this node's output, if one of its input's axes varies."""
        later = self.loops.graph.downstream([index]) if any(dim.extent.varies for dim in dims) else set()
        return [loop.sources[0].length for loop in self.loops.loops if any(s.index in later for s in loop.sources)]

    def _factorise(self, witness: Witness) -> None:
        node, (old, new) = self.loops.graph.nodes[witness.old], self.output(witness)
        if not old or not new:
            return
        if 0 in old + new:
            raise OperatorError(node.name, f"would have the empty shape {new}")
        inputs = [self.dims_of(*pair) for pair in witness.inputs]
        lengths = self._lengths_after(witness.old, inputs[0]) if node.op in ("Reshape", "Flatten") else []
        if node.op in ("Reshape", "Flatten") and inputs[0]:
            self.regrouped[witness.old] = regrouped(inputs[0], old, lengths)
        change = ShapeChange(old, new)
        self.dims[witness.new] = output_dims(node, inputs, change, lengths) or inherited(change, inputs)
