"""The graph of a file with states. It is proven to give in pieces what the network gives in one call."""

from __future__ import annotations

import numpy as np

from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Edge, Value, make, rebuilt
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, InputShapes
from mxfix.graph.op_info import Action
from mxfix.graph.symbols import symbol_of
from mxfix.tools.onnx.options import ExportOptions, refusal
from mxfix.tools.onnx.source import infer_dtypes
from mxfix.tools.serving.continued import AmbiguousError
from mxfix.tools.serving.interface import Arrays
from mxfix.tools.serving.network import Network
from mxfix.tools.serving.program import CompiledGraph
from mxfix.tools.serving.saved_graph import objection
from mxfix.tools.serving.streams import Stream, prove, stream_of
from mxfix.transforms.pieces.causality import Causality
from mxfix.transforms.pieces.exposing import Exposed, expose_states

FINAL = "_final"


class WithStates:
    """`graph` gives the final states behind its own outputs. MXNet cannot always infer their shapes and types."""

    def __init__(self, network: Network, causality: Causality, exposed: Exposed) -> None:
        self.graph, self.states, self.finals = exposed.graph, exposed.states, [name + FINAL for name in exposed.states]
        self._network, self._causality, self._like = network, causality, exposed.like
        known = {**network.dtypes, **{name: weight.dtype for name, weight in network.weights.items()}}
        found = infer_dtypes(causality.graph, filter(None, exposed.like.values()), known)
        self.dtypes = {
            **network.dtypes,
            **{name: found[at] if at else np.dtype("float32") for name, at in exposed.like.items()},
        }

    def shapes(self, inputs: InputShapes) -> InputShapes:
        """The shapes of these inputs, and of the new states beside them."""
        edges, rows = self._causality.analysis.internals().shapes(inputs), self._network.layout.rows(inputs)
        return {**inputs, **{name: edges[like] if like else (rows,) for name, like in self._like.items()}}


def with_states(network: Network, plain: Analysis, trained: InputShapes, options: ExportOptions) -> WithStates:
    """`plain` is the graph that would be exported without states."""
    variables = [name for name in network.states if name in plain.names]
    edges = plain.internals().shapes(trained)
    steps = [edges[node.inputs[0]][0] for node in plain.graph.nodes if node.action is Action.SCAN]
    has_cells = bool(network.longest.sources) and network.free(trained).analysis is not None
    try:
        if has_cells or max(steps, default=0) > 1 or (steps and _can_grow(network, plain, trained)):
            found = _proven(network, trained, options, variables)
        else:  # each call is one step, or the caller feeds back states that the graph lists among its outputs
            causality = Causality(plain, trained, ())
            found = WithStates(network, causality, expose_states(causality, network.layout.batch(trained), variables))
            found.states = list(dict.fromkeys([*variables, *found.states]))
    except OperatorError as error:
        raise refusal(f"The network cannot run piece by piece.\n{error}", _remedy(network, trained, options)) from None
    if not found.states:
        raise refusal(
            "The graph has no state to expose: it has no recurrent layer that could go on from one.",
            "Export it without --states, or build it with `begin_state(func=mx.sym.Variable)`.",
        )
    return found


def _can_grow(network: Network, analysis: Analysis, trained: InputShapes) -> bool:
    return bool(network.layout.times(trained)) and not objection(analysis, network.layout.longer(trained, 1))


def _remedy(network: Network, trained: InputShapes, options: ExportOptions) -> str:
    may_be_another = len(network.layout.times(trained)) > 1 and not options.continued
    name_it = " If another sequence is the one that goes on, name it with --continued." if may_be_another else ""
    return f"Export it without --states, and call it on the whole sequence.{name_it}"


def _proven(network: Network, trained: InputShapes, options: ExportOptions, variables: list[str]) -> WithStates:
    try:
        stream = stream_of(network, trained, options.continued)
    except AmbiguousError as error:  # sequences that are read side by side all go on
        stream = stream_of(network, trained, error.names)
    found = WithStates(network, stream.causality, expose_states(stream.causality, stream.batch, variables))
    program = CompiledGraph(Analysis(symbol_of(found.graph)), network.weights, network.context, packs=False)
    shapes, count = found.shapes(stream.causality.shapes), len(stream.causality.graph.heads)

    def run(states: Arrays | None, arrays: Arrays) -> tuple[list[np.ndarray], Arrays] | None:
        given = {**arrays, **(states or {name: np.zeros(shapes[name], found.dtypes[name]) for name in found.states})}
        if program.objection({name: array.shape for name, array in given.items()}):
            return None
        results = program(given)
        return results[:count], dict(zip(found.states, results[count:]))

    prove(stream, network, run)
    found.graph = _listed(found.graph, stream, trained)
    return found


def _listed(graph: Graph, stream: Stream, trained: InputShapes) -> Graph:
    """At a fixed length, outputs that the network lists step by step can be listed so again."""
    assert stream.free.analysis is not None
    shapes = stream.free.analysis.shapes(trained).outputs
    heads: list[Edge] = []
    for position, head in enumerate(graph.heads):
        count = (shapes[position] or ())[0] if position in stream.free.listed else 0
        split = make("SliceChannel", head, num_outputs=count, axis=0, squeeze_axis=True).term
        heads += [Value(split, step) for step in range(count)] or [head]
    return rebuilt(graph, {}, heads)
