"""The graph that is exported, with all that is known of its inputs, shapes and types."""

from __future__ import annotations

from typing import Any, Container, NamedTuple

import numpy as np

from mxfix.graph.analysis import Analysis, Internals
from mxfix.graph.model import Entry, Node, Shape, Shapes
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.roles import zero_nodes
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.tools.onnx.axes import FreeAxes
from mxfix.tools.serving.interface import Arrays
from mxfix.tools.serving.program import CompiledGraph


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def run(symbol: Symbol, arrays: Arrays) -> list[Any]:
    """What MXNet computes, in inference on the CPU."""
    # A CachedOp needs at least one input.
    symbol = mx.sym.Group([symbol, mx.sym.var("mxfix_unused")])
    given = {**arrays, "mxfix_unused": np.zeros(1, "float32")}
    return CompiledGraph(Analysis(symbol), {}, mx.cpu(), packs=False)(
        {name: given[name] for name in symbol.list_inputs()}
    )[:-1]


class Ports(NamedTuple):
    data: list[str]
    states: list[str]  # those that the file takes as inputs
    zeros: list[str]  # the state variables that it fills itself
    outputs: list[str]
    dtypes: dict[str, Any]  # in which MXNet takes the data


class ExportedGraph:
    def __init__(self, symbol: Symbol, weights: Arrays, axes: FreeAxes, ports: Ports) -> None:
        internals = Internals(symbol)
        self.symbol, self.graph, self.weights, self.axes = symbol, internals.graph, weights, axes
        self.data, self.states, self.zeros = ports.data, ports.states, ports.zeros
        self.inputs = [*self.data, *self.states]
        self.outputs: list[str] = []
        for name in ports.outputs:
            self.outputs.append(unused_name(name, [*self.inputs, *weights, *self.outputs]))
        self.zero_nodes = zero_nodes(self.graph, self.zeros)
        of_weights = {name: array.shape for name, array in weights.items()}
        self.probes: list[Shapes] = [internals.shapes({**of_weights, **axes.shapes(trial)}) for trial in axes.trials]
        self.dtypes = self._infer_dtypes({**ports.dtypes, **{name: weights[name].dtype for name in weights}})
        self.ids = [name for name in self.data if self._holds_only_ids(name)]

    def entry(self, name: str) -> Entry:
        return self.graph.variables([name])[0], 0

    def shape(self, name: str, trial: int) -> Shape:
        return self.probes[trial][self.entry(name)]

    def file_dtype(self, name: str) -> Any:
        return np.dtype("int64") if name in self.ids else self.dtypes[self.entry(name)]

    def _infer_dtypes(self, known: dict[str, Any]) -> dict[Entry, Any]:
        read = [entry for node in self.graph.nodes for entry in node.inputs]
        entries = sorted({*self.probes[0], *read, *self.graph.heads})
        everything = symbol_of(self.graph.with_heads(entries))
        found = everything.infer_type(**{name: known[name] for name in everything.list_arguments() if name in known})[1]
        return {entry: np.dtype(dtype) for entry, dtype in zip(entries, found)}

    def uses(self, name: str) -> list[tuple[int, int]]:
        """The nodes that read an input's values once they are rearranged, each with the slot in which it does."""
        holders, uses = set(self.graph.variables([name])), []
        for index, node in enumerate(self.graph.nodes):
            for slot in [slot for slot, (source, _) in enumerate(node.inputs) if source in holders]:
                if _passes_ids_on(node) and (slot == 0 or node.is_merge):
                    holders.add(index)
                else:
                    uses.append((index, slot))
        return uses

    def _holds_only_ids(self, name: str) -> bool:
        """An input with real numbers beside its ids, as in other columns, must keep its type."""
        uses = [(self.graph.nodes[index], slot) for index, slot in self.uses(name)]
        others = [node for node, slot in uses if not _looks_up(node, slot)]
        return len(others) < len(uses) and all(node.has(Trait.MAKES_MASKS) or node.slots(Role.SHAPE) for node in others)


def _looks_up(node: Node, slot: int) -> bool:
    return slot in node.slots(Role.INDEX) and (node.action is Action.EMBED or bool(node.info.axes))


def _passes_ids_on(node: Node) -> bool:
    is_shift = node.info.scalar == "right" and node.info.arithmetic in ("add", "sub")
    only_moves = node.info.keeps_values and not node.slots(Role.SHAPE)
    return only_moves or is_shift or node.op in ("SequenceMask", "SequenceReverse", "Pad")
