"""A subgraph of a `foreach` or a `cond` as a graph of its own, whose shapes follow from those of the node's inputs."""

from __future__ import annotations

import weakref
from typing import Iterator, Mapping, Sequence

from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Graph, InputShapes, Node, Shape, Shapes
from mxfix.graph.op_info import Role
from mxfix.graph.operators import COND_LOCS, FOREACH, FOREACH_LOCS
from mxfix.graph.symbols import symbol_of


class Subgraph:
    """`slots` gives for each variable of the subgraph, in its order, the input of the node for which it stands."""

    def __init__(self, node: Node, written: Graph, slots: Sequence[int]) -> None:
        self.names = [f"input{slot}" for slot in range(len(node.inputs))]  # its own names may repeat
        terms = [Term("null", name) for name in self.names]
        listed = [index for index, each in enumerate(written.nodes) if each.is_variable]
        self.analysis = Analysis(symbol_of(rebuilt(written, dict(zip(listed, map(terms.__getitem__, slots))))))
        self.graph = self.analysis.graph

    def given(self, inputs: Sequence[Shape | None]) -> InputShapes:
        """The shapes of the variables."""
        return {name: shape for name, shape in zip(self.names, inputs) if shape and name in self.analysis.names}

    def shapes(self, inputs: Sequence[Shape | None]) -> Shapes:
        """The shapes of the edges, or none if the body rejects these inputs of the node."""
        try:
            return self.analysis.internals().shapes(self.given(inputs))
        except InferenceError:
            return {}


class LoopBody(Subgraph):
    """The loop's inputs are its sequences, its initial states, and what every step reads, in that order.

    The body's outputs, like the loop's, are the results that are stacked and then the states.
    """

    def __init__(self, loop: Node) -> None:
        data, states, rest = ([loc or 0 for loc in loop.numbers(name)] for name in FOREACH_LOCS)
        locs = data + states + rest
        super().__init__(loop, loop.subgraphs[0], sorted(range(len(locs)), key=locs.__getitem__))
        self.scanned, self.stacked = len(data), loop.number("num_out_data", 0)
        self.states = range(len(data), len(data) + len(states))
        variables = {node.name: index for index, node in enumerate(self.graph.nodes) if node.is_variable}
        self.variables = [variables[name] for name in self.names]  # the node that stands for each input

    def given(self, inputs: Sequence[Shape | None]) -> InputShapes:
        """The shapes of the variables in one step. A step of a vector has the shape (1,)."""
        known = [(slot, shape) for slot, shape in enumerate(inputs) if shape]
        return {self.names[slot]: shape[slot < self.scanned :] or (1,) for slot, shape in known}


def branches_of(cond: Node) -> list[Subgraph]:
    """The condition, and the branches for true and for false."""
    slots = [[loc or 0 for loc in cond.numbers(name)] for name in COND_LOCS]
    return [Subgraph(cond, *each) for each in zip(cond.subgraphs, slots)]


_bodies: weakref.WeakKeyDictionary[Graph, LoopBody] = weakref.WeakKeyDictionary()


def body_of(loop: Node) -> LoopBody:
    if loop.subgraphs[0] not in _bodies:
        _bodies[loop.subgraphs[0]] = LoopBody(loop)
    return _bodies[loop.subgraphs[0]]


def operators_within(graph: Graph) -> Iterator[Node]:
    """The nodes of a graph, and of its bodies at any depth."""
    for node in graph.nodes:
        yield node
        for body in node.subgraphs:
            yield from operators_within(body)


def check_bodies(analysis: Analysis, known: Mapping[str, Shape]) -> None:
    """Raise an InferenceError for what inference lets through inside a loop, such as a Reshape that loses values."""
    loops = [node for node in analysis.graph.nodes if node.op == FOREACH] if analysis.has_loops else []
    loops = [loop for loop in loops if any(map(_needs_a_check, operators_within(loop.subgraphs[0])))]
    edges = analysis.internals().shapes(known) if loops else {}
    for loop in loops:
        body = body_of(loop)
        given = body.given([edges.get(entry) for entry in loop.inputs])
        body.analysis.exact_shapes(given)
        check_bodies(body.analysis, given)


def _needs_a_check(node: Node) -> bool:
    return node.op in ("Reshape", "where", "InstanceNorm", "LeakyReLU") or Role.STATISTIC in node.info.inputs
