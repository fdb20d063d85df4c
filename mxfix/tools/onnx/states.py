"""Makes the states of the recurrent layers inputs and outputs, so that a sequence can be run piece by piece."""

from __future__ import annotations

from typing import NamedTuple

from mxfix.graph.analysis import Internals
from mxfix.graph.builder import Edge, Term, Value, make, rebuilt
from mxfix.graph.model import Entry, Node, Shape
from mxfix.graph.op_info import Action, Role
from mxfix.graph.roles import zero_nodes
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Symbol
from mxfix.tools.onnx.source import unused_name

FINAL = "_final"


class Exposed(NamedTuple):
    symbol: Symbol  # has the final states after its own outputs
    states: list[str]
    finals: list[str]


def expose_states(symbol: Symbol, states: list[str], sequences: list[str], shapes: dict[str, Shape]) -> Exposed:
    """`states` are the graph's own state variables, and `sequences` the inputs that have a length.

    With zeros for all states the new graph computes what the old one does.
    """
    return _Exposure(symbol, states, sequences, shapes).result()


class _Exposure:
    def __init__(self, symbol: Symbol, states: list[str], sequences: list[str], shapes: dict[str, Shape]) -> None:
        internals = Internals(symbol)
        self.graph, self.shapes = internals.graph, internals.shapes(shapes)
        self.states = list(states)
        self.zeros = zero_nodes(self.graph, [])
        self.made_from = [self._made_from(name) for name in sequences]
        self.taken = {node.name for node in self.graph.nodes}
        self.finals: dict[str, Edge] = {}

    def result(self) -> Exposed:
        layers = {}
        for index, node in enumerate(self.graph.nodes):
            if node.op != "RNN":
                continue
            inputs: list[Edge] = list(node.inputs)
            for slot, letter in zip((2, 3), "hc" if node.attrs["mode"] == "lstm" else "h"):
                start, final = node.inputs[slot], (index, slot - 1)
                if not self._hand_back(start, final):
                    name = self._new_name(f"{node.name.rstrip('_')}_{letter}")
                    self.finals[name] = final
                    inputs[slot] = self._start_from(name, node, start)
            layers[index] = Term.like(node, inputs, state_outputs=True)
        symbol = symbol_of(rebuilt(self.graph, layers, [*self.graph.heads, *self.finals.values()]))
        return Exposed(symbol, self.states, [name + FINAL for name in self.finals])

    def _start_from(self, name: str, layer: Node, own: Entry) -> Edge:
        """A new input. Where the network learned or computes its `own` start, a row of zeros stands for that."""
        if own[0] not in self.zeros and not self._can_resume(layer, own):
            return own
        self.states.append(name)
        given = Value(Term("null", name))
        if own[0] in self.zeros:
            return given
        is_new = make("_equal_scalar", make("max", make("abs", given), axis=2, keepdims=True), scalar=0)
        return make("elemwise_add", given, make("broadcast_mul", own, is_new))

    def _can_resume(self, layer: Node, own: Entry) -> bool:
        """Not if the start is made from the sequence that the layer reads, nor if a real state may be all zeros."""
        steps = layer.inputs[0][0]
        reads_it_twice = any(own[0] in nodes and steps in nodes for nodes in self.made_from)
        return not reads_it_twice and layer.attrs["mode"] != "rnn_relu"

    def _made_from(self, name: str) -> set[int]:
        """The nodes that depend on an input's values, and not merely on its shape."""
        found = set(self.graph.variables([name]))
        for index, node in enumerate(self.graph.nodes):
            if any(source in found and role is not Role.SHAPE for (source, _), role in zip(node.inputs, node.roles)):
                found.add(index)
        return found

    def _hand_back(self, start: Entry, final: Edge) -> bool:
        """Give each variable that `start` is made of its part of `final`, in the variable's own shape."""
        node = self.graph.nodes[start[0]]
        if node.is_variable and node.name in self.states and node.name not in self.finals:
            self.finals[node.name] = final
            return True
        keeps_the_order = node.action in (Action.COPY, Action.RESHAPE, Action.JOIN) and not node.slots(Role.SHAPE)
        if not (keeps_the_order and node.info.keeps_values):
            return False
        begin, handed = 0, []
        for source in node.inputs:
            part = final
            if len(node.inputs) > 1:
                end = begin + (1 if node.op == "stack" else self.shapes[source][node.axis])
                part, begin = make("slice_axis", final, axis=node.axis, begin=begin, end=end), end
            handed.append(self._hand_back(source, make("reshape_like", part, source)))
        return all(handed)

    def _new_name(self, name: str) -> str:
        name = unused_name(name, self.taken)
        self.taken.add(name)
        return name
