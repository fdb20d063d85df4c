"""The graph that is exported, with all that is known of its inputs, shapes and types."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Mapping, NamedTuple

import numpy as np

from mxfix.conversion.axes import FreeAxes
from mxfix.graph.analysis import Internals
from mxfix.graph.builder import unused_name
from mxfix.graph.model import Entry, Graph, InputShapes, Node, Shapes
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Arrays, Symbol, Weights
from mxfix.transforms.samples import OUTPUT, uses


def infer_dtypes(graph: Graph, edges: Iterable[Entry], known: Mapping[str, Any]) -> dict[Entry, Any]:
    """The type of these edges, and of all that are read."""
    read = [entry for node in graph.nodes for entry in node.inputs]
    entries = sorted({*edges, *read, *graph.heads})
    everything = symbol_of(graph.with_heads(entries))
    found = everything.infer_type(**{name: known[name] for name in everything.list_arguments() if name in known})[1]
    return {entry: np.dtype(dtype) for entry, dtype in zip(entries, found)}


class Ports(NamedTuple):
    data: list[str]
    states: list[str]  # those that the file takes as inputs
    zeros: list[str]  # the state variables that it fills itself
    outputs: list[str]
    dtypes: dict[str, Any]  # in which MXNet takes the data
    with_states: Callable[[InputShapes], InputShapes] = dict  # adds the shapes of new states
    takes_ids: bool = True  # whether an input that holds only ids becomes int64
    unread: Mapping[str, np.ndarray] = {}  # zeros for further inputs, such as labels, which the file takes and ignores


class ExportedGraph:
    def __init__(self, symbol: Symbol, weights: Weights, axes: FreeAxes, ports: Ports) -> None:
        internals = Internals(symbol)
        self.symbol, self.graph, self.weights, self.axes = symbol, internals.graph, weights, axes
        self.data, self.states, self.zeros = ports.data, ports.states, ports.zeros
        self.inputs, self._unread = [*self.data, *self.states], ports.unread
        self.outputs: list[str] = []
        for name in ports.outputs:
            self.outputs.append(unused_name(name, [*self.inputs, *ports.unread, *weights, *self.outputs]))
        self._internals, self.with_states = internals, ports.with_states
        self.probes = [self.shapes(axes.shapes(trial)) for trial in axes.trials]
        self.dtypes = infer_dtypes(
            self.graph, self.probes[0], {**ports.dtypes, **{name: weights[name].dtype for name in weights}}
        )
        self.ids = [name for name in self.data if ports.takes_ids and self._holds_only_ids(name)]

    def entry(self, name: str) -> Entry:
        return self.graph.variables([name])[0], 0

    def shapes(self, inputs: InputShapes) -> Shapes:
        """The shapes of all edges, for inputs of these."""
        of_weights = {name: array.shape for name, array in self.weights.items()}
        return self._internals.shapes({**of_weights, **self.with_states(inputs)})

    def dtype(self, name: str) -> Any:
        """In which MXNet takes a variable."""
        return self.dtypes[self.entry(name)]

    def file_dtype(self, name: str) -> Any:
        return np.dtype("int64") if name in self.ids else self.dtype(name)

    def as_the_file_takes(self, arrays: Arrays) -> Arrays:
        converted = {name: array.astype(self.file_dtype(name), copy=False) for name, array in arrays.items()}
        return {**converted, **self._unread}

    def zeros_for(self, names: Iterable[str], shapes: Shapes) -> Arrays:
        return {name: np.zeros(shapes[self.entry(name)], self.dtype(name)) for name in names}

    def _holds_only_ids(self, name: str) -> bool:
        """Whether it is looked up, and nothing else reads its values but to mask by those very ids or give them out."""
        found = list(uses(self.graph, self.probes[0], self.graph.variables([name])))
        ids = {use.cuts for use in found if _looks_up(use.node, use.slot)}
        return bool(ids) and all(
            _looks_up(node, slot)
            or slot in node.slots(Role.SHAPE)
            or ((node is OUTPUT or _masks_ids(node)) and any(part <= cuts for part in ids))
            for node, slot, _, cuts in found
        )


def _looks_up(node: Node, slot: int) -> bool:
    return slot in node.slots(Role.INDEX) and (node.action is Action.EMBED or bool(node.info.axes))


def _masks_ids(node: Node) -> bool:
    """A comparison with a fraction shows that the input has fractions."""
    return node.has(Trait.MAKES_MASKS) and float(node.text("scalar") or 0).is_integer()
