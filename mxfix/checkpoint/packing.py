"""The weights of a recurrent network, in the packing that a graph reads.

MXNet holds the same numbers in three ways:

    by gate    lstm_l0_i2h_f_weight   what `save_rnn_checkpoint` writes
    by layer   lstm_l0_i2h_weight     what cells and Gluon's layers read: a layer's gates, one under the other
    flat       lstm_parameters        what the RNN operator reads: every layer's weights, then every layer's biases
"""

from __future__ import annotations

import itertools
import re
from typing import Container, Iterable, Mapping

from mxfix.graph.model import Graph, Node, Shape, size
from mxfix.graph.operators import GATES
from mxfix.host import mx
from mxfix.host.types import NDArray

_FLAT = "parameters"
_OF_A_CELL = re.compile(r"(?P<stem>.*[ih]2h)_(?P<kind>weight|bias)")
_FIRST_OF_A_STACK = "l0_i2h_weight"


def repack(graph: Graph, given: Mapping[str, NDArray], shapes: Mapping[str, Shape] | None = None) -> dict[str, NDArray]:
    """`given`, with each weight that the graph reads and `given` holds only in another packing put in its place.

    A flat vector is cut into layers only if `shapes` gives the shapes of the graph's weights.
    """
    packer, variables = _packed(graph, given, shapes), {node.name for node in graph.nodes if node.is_variable}
    used = {name for names in packer.sources.values() for name in names}
    kept = {name: array for name, array in given.items() if name in variables or name not in used}
    return {**kept, **packer.made}


def sources(graph: Graph, given: Mapping[str, NDArray]) -> dict[str, list[str]]:
    """For each weight that `repack` joins from pieces, the given names of those."""
    return _packed(graph, given, None).sources


def _packed(graph: Graph, given: Mapping[str, NDArray], shapes: Mapping[str, Shape] | None) -> _Packer:
    variables = dict.fromkeys(node.name for node in graph.nodes if node.is_variable)
    packer = _Packer(given)
    for node in graph.nodes:
        if node.op == "RNN" and graph.nodes[node.inputs[1][0]].is_variable:
            packer.flatten(node, graph.nodes[node.inputs[1][0]].name)
    for name in variables:
        packer.stack_gates(name)
        if shapes and name.endswith(_FIRST_OF_A_STACK):
            packer.cut(name[: -len(_FIRST_OF_A_STACK)], shapes)
    return packer


def has_packed_names(names: Iterable[str]) -> bool:
    """A quick test that spares reading the graph: without such a name there is nothing to repack."""
    return any("2h_" in str(name) or str(name).endswith(_FLAT) for name in names)


def _in_flat_order(prefix: str, layers: int, directions: str) -> list[str]:
    parts = itertools.product(["weight", "bias"], range(layers), directions, ["i2h", "h2h"])
    return [f"{prefix}{direction}{layer}_{source}_{kind}" for kind, layer, direction, source in parts]


def _count_layers(prefix: str, names: Container[str]) -> int:
    return next(layer for layer in itertools.count() if f"{prefix}l{layer}_i2h_weight" not in names)


class _Packer:
    def __init__(self, given: Mapping[str, NDArray]) -> None:
        self.given = {name: array for name, array in given.items() if isinstance(array, mx.nd.NDArray)}
        self.taken = set(given)
        self.made: dict[str, NDArray] = {}
        self.sources: dict[str, list[str]] = {}

    def is_lacking(self, name: str) -> bool:
        return name not in self.taken and name not in self.made

    def gates_of(self, name: str, choices: Iterable[str]) -> list[str]:
        """The names under which a cell's weight is given gate by gate, if every gate is there in one shape."""
        match = _OF_A_CELL.fullmatch(name)
        if match is None:
            return []
        for gates in choices:
            names = [f"{match['stem']}_{gate}_{match['kind']}" for gate in gates]
            if all(each in self.given for each in names) and len({self.given[each].shape for each in names}) == 1:
                return names
        return []

    def stack_gates(self, name: str) -> None:
        gates = self.gates_of(name, filter(None, GATES.values())) if self.is_lacking(name) else []
        if gates:
            self.made[name] = self.joined([self.given[gate] for gate in gates])
            self.sources[name] = gates

    def flatten(self, operator: Node, name: str) -> None:
        """A fused cell gives its prefix to the operator, and to the vector too unless it borrows another cell's."""
        for named, ending in [(name, _FLAT), (operator.name, "rnn")]:
            pieces = self.pieces(operator, named[: -len(ending)]) if named.endswith(ending) else []
            if pieces and self.is_lacking(name):
                self.made[name] = self.joined([self.given[piece].reshape((-1,)) for piece in pieces])
                self.sources[name] = pieces

    def pieces(self, operator: Node, prefix: str) -> list[str]:
        """The given names that make up the operator's vector, in order; none unless all are there and fit."""
        gates = GATES.get(operator.attrs["mode"], "")
        rows = operator.number("state_size", 0) * max(len(gates), 1)
        directions = "lr" if operator.flag("bidirectional") else "l"
        pieces: list[str] = []
        for name in _in_flat_order(prefix, operator.number("num_layers", 1), directions):
            names = [name] if name in self.given else self.gates_of(name, [gates])
            if not names or self.given[names[0]].shape[:1] != (rows // len(names),):
                return []
            pieces += names
        return pieces if operator.attrs.get("projection_size", "None") == "None" else []

    def cut(self, prefix: str, shapes: Mapping[str, Shape]) -> None:
        flat = self.given.get(prefix + _FLAT)
        directions = "lr" if f"{prefix}r0_i2h_weight" in shapes else "l"
        names = _in_flat_order(prefix, _count_layers(prefix, shapes), directions)
        if flat is None or not all(name in shapes and self.is_lacking(name) for name in names):
            return
        ends = list(itertools.accumulate(size(shapes[name]) for name in names))
        if ends and flat.shape == (ends[-1],):
            for name, begin, end in zip(names, [0, *ends], ends):
                self.made[name] = flat[begin:end].reshape(shapes[name])
                self.sources[name] = [prefix + _FLAT]

    @staticmethod
    def joined(arrays: list[NDArray]) -> NDArray:
        first = arrays[0]
        return mx.nd.concat(*(each.as_in_context(first.context).astype(first.dtype) for each in arrays), dim=0)
