"""The graph of a file with states. It is proven to give in pieces what the network gives in one call."""

from __future__ import annotations

from typing import Collection

import numpy as np

from mxfix.conversion.errors import refusal
from mxfix.conversion.source import infer_dtypes
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Edge, Term, Value, make, rebuilt
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, InputShapes
from mxfix.graph.op_info import Action
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Arrays
from mxfix.tools.onnx.options import ExportOptions
from mxfix.tools.serving.assembly import assemble
from mxfix.tools.serving.continued import AmbiguousError
from mxfix.tools.serving.network import Network
from mxfix.tools.serving.program import CompiledGraph
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.tools.serving.streams import Stream, prove, stream_of
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.pieces.causality import Causality
from mxfix.transforms.pieces.exposing import Exposed, expose_states

FINAL = "_final"


class WithStates:
    """`graph` gives the final states behind its own outputs. MXNet cannot always infer their shapes and types."""

    def __init__(self, network: Network, causality: Causality, exposed: Exposed) -> None:
        self.graph, self.states, self.finals = exposed.graph, exposed.states, exposed.finals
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
    try:
        if _is_one_step(network, plain, trained, options.continued):
            found = _of_one_step(network, plain, trained, variables)
        else:
            found = _proven(
                _counting_from_the_end(network, trained) if options.fixed_length else network,
                trained,
                options,
                variables,
            )
    except OperatorError as error:
        raise refusal(f"The network cannot run piece by piece.\n{error}", _remedy(network, trained, options)) from None
    if not found.states:
        raise refusal(
            "The graph has no state to expose: it has no recurrent layer that could go on from one.",
            "Export it without --states, or build it with `begin_state(func=mx.sym.Variable)`.",
        )
    return found


def _is_one_step(network: Network, plain: Analysis, trained: InputShapes, continued: Collection[str]) -> bool:
    """Whether each call is one step of the last loops, so that there is no longer call to compare with.

    A graph in which no loop is found counts too: its caller feeds back the states that it lists among its outputs.
    """
    scans = [index for index, node in enumerate(plain.graph.nodes) if node.action is Action.SCAN]
    if continued:
        fed = plain.graph.downstream(plain.graph.variables(continued))
        is_a_sequence = any(axis.name in continued for axis in network.layout.times(trained))
        return not is_a_sequence and not fed.isdisjoint(_single_steps(plain, trained))
    if not scans:
        return not network.longest.sources or network.free(trained).analysis is None
    last = [index for index in scans if plain.graph.downstream([index]).isdisjoint(set(scans) - {index})]
    longer = network.layout.longer(trained, 1)
    tried = [trained] if objection(plain, longer) else [trained, longer]
    return all(set(last) <= set(_single_steps(plain, shapes)) for shapes in tried)


def _single_steps(plain: Analysis, shapes: InputShapes) -> list[int]:
    edges, nodes = plain.internals().shapes(shapes), enumerate(plain.graph.nodes)
    return [index for index, node in nodes if node.action is Action.SCAN and edges[node.inputs[0]][0] == 1]


def _of_one_step(network: Network, plain: Analysis, trained: InputShapes, variables: list[str]) -> WithStates:
    causality = Causality(plain, trained, ())
    causality.loops = _single_steps(plain, trained)
    found = WithStates(network, causality, expose_states(causality, network.layout.batch(trained), variables))
    found.states = list(dict.fromkeys([*variables, *found.states]))
    return found


def _counting_from_the_end(network: Network, trained: InputShapes) -> Network:
    """For pieces that all have the trained length, a slice of that length's last step is one of the last step."""
    own = network.analysis_for(trained)
    graph, edges, loops = own.graph, own.internals().shapes(trained), loops_of(own)
    respelled = {}
    for index, node in enumerate(graph.nodes):
        if node.op == "slice_axis" and not loops.is_repeated(index):
            extent, (begin, end) = edges[node.inputs[0]][node.axis], node.slice_bounds()[node.axis]
            if begin and begin > 0 and (end == extent or (begin, end) == (extent - 1, None)):
                respelled[index] = Term.like(node, None, begin=-1 if begin == extent - 1 else begin, end=None)
    if not respelled:
        return network
    saved = SavedGraph(symbol_of(rebuilt(graph, respelled)), None, network.model.length_free, has_siblings=False)
    return assemble([saved], network.model, {name: trained[name] for name in network.inputs})


def _remedy(network: Network, trained: InputShapes, options: ExportOptions) -> str:
    may_be_another = len(network.inputs) > 1 and not options.continued
    name_it = " If another input is the one that goes on, name it with --continued." if may_be_another else ""
    return f"Export it without --states, and call it on the whole sequence.{name_it}"


def _proven(network: Network, trained: InputShapes, options: ExportOptions, variables: list[str]) -> WithStates:
    try:
        stream = stream_of(network, trained, options.continued, side_by_side=True, is_fixed=options.fixed_length)
    except OperatorError as error:  # one of the sequences may only be attended to
        try:
            stream = stream_of(network, trained, options.continued, is_fixed=options.fixed_length)
        except AmbiguousError:
            raise error from None
    found = WithStates(network, stream.causality, expose_states(stream.causality, stream.batch, variables))
    program = CompiledGraph(Analysis(symbol_of(found.graph)), network.weights, network.context, packs=False)
    shapes, count = found.shapes(stream.causality.shapes), len(stream.causality.graph.heads)

    def run(states: Arrays | None, arrays: Arrays) -> tuple[list[np.ndarray], Arrays] | None:
        given = {
            **{name: np.zeros(shapes[name], found.dtypes[name]) for name in found.states},
            **arrays,
            **(states or {}),
        }
        if program.objection({name: array.shape for name, array in given.items()}):
            return None
        results = program(given)
        return results[:count], dict(zip(found.finals, results[count:]))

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
