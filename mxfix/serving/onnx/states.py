"""Makes the states of the recurrent layers inputs and outputs, so that a sequence can be run piece by piece."""

from __future__ import annotations

from typing import Any, NamedTuple

from mxfix.graph.model import Entry, Shape
from mxfix.host.types import Symbol
from mxfix.rewrite.documents import symbol_of
from mxfix.serving.onnx.source import RESHAPES, unused_name, zero_nodes
from mxfix.shapes.inference import Survey

FINAL = "_final"


class Exposed(NamedTuple):
    symbol: Symbol  # has the final states after its own outputs
    states: list[str]
    finals: list[str]


def expose_states(symbol: Symbol, states: list[str], shapes: dict[str, Shape]) -> Exposed:
    """`states` are the graph's own state variables. A layer that starts from zeros gets new ones."""
    return _Exposure(symbol, states, shapes).result()


class _Exposure:
    def __init__(self, symbol: Symbol, states: list[str], shapes: dict[str, Shape]) -> None:
        survey = Survey(symbol)
        self.graph, self.shapes = survey.graph, survey.shapes(shapes)
        self.states = list(states)
        self.taken = {node.name for node in self.graph.nodes}
        self.added: list[dict[str, Any]] = []
        self.finals: dict[str, Entry] = {}

    def result(self) -> Exposed:
        zeros = zero_nodes(self.graph, [])
        for index, node in enumerate(self.graph.nodes):
            if node.op != "RNN":
                continue
            node.attrs["state_outputs"] = "True"
            for slot, letter in zip((2, 3), "hc" if node.attrs["mode"] == "lstm" else "h"):
                start, final = node.inputs[slot], (index, slot - 1)
                if not self._hand_back(start, final):
                    name = self._new_name(f"{node.name.rstrip('_')}_{letter}")
                    self.finals[name] = final
                    if start[0] in zeros:
                        node.raw["inputs"][slot] = [*self._add("null", name, []), 0]
                        self.states.append(name)
        symbol = symbol_of(self.graph, [*self.graph.heads, *self.finals.values()], self.added)
        return Exposed(symbol, self.states, [name + FINAL for name in self.finals])

    def _hand_back(self, start: Entry, final: Entry) -> bool:
        """Give each variable that `start` is made of its part of `final`, in the variable's own shape."""
        node = self.graph.nodes[start[0]]
        if node.is_variable and node.name in self.states and node.name not in self.finals:
            self.finals[node.name] = final
            return True
        if node.op not in RESHAPES | {"Concat", "stack"}:
            return False
        axis = node.number("dim", 1) if node.op == "Concat" else node.number("axis", 0)
        begin, handed = 0, []
        for source in node.inputs:
            part = final
            if len(node.inputs) > 1:
                end = begin + (1 if node.op == "stack" else self.shapes[source][axis])
                part, begin = self._add("slice_axis", "part", [final], axis=axis, begin=begin, end=end), end
            handed.append(self._hand_back(source, self._add("reshape_like", "shaped", [part, source])))
        return all(handed)

    def _add(self, op: str, name: str, inputs: list[Entry], **attrs: int) -> Entry:
        texts = {key: str(value) for key, value in attrs.items()}
        self.added.append({"op": op, "name": name, "attrs": texts, "inputs": [[*entry, 0] for entry in inputs]})
        return len(self.graph.nodes) + len(self.added) - 1, 0

    def _new_name(self, name: str) -> str:
        name = unused_name(name, self.taken)
        self.taken.add(name)
        return name
