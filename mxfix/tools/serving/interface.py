"""What a network takes: its inputs and states, and the checks on the arrays of a request."""

from __future__ import annotations

import math
from typing import Any, Dict, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from mxfix import events
from mxfix.errors import MxfixError, ShapeError
from mxfix.graph import roles
from mxfix.graph.bodies import body_of, operators_within
from mxfix.graph.model import Entry, Graph, InputShapes, Node, Shape, Shapes
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.operators import FOREACH
from mxfix.host import mx
from mxfix.host.types import NDArray

Arrays = Dict[str, np.ndarray]

_KEEP_THE_WIDTH = (Action.COPY, Action.ELEMENTWISE, Action.BROADCAST, Action.EXPAND, Action.UNKNOWN)
_HIDE_THE_RANK = (Action.SPLIT, Action.RESHAPE, Action.TRANSPOSE, Action.REDUCE, Action.SLIDE, Action.SCAN)
_TYPE_CODES = dict(zip("0123456", ["float32", "float64", "float16", "uint8", "int32", "int8", "int64"]))


class State(NamedTuple):
    """The shape of an initial state. The size on its batch axis is the request's."""

    sizes: Shape
    batch_axis: int

    def shape(self, rows: int) -> Shape:
        return (*self.sizes[: self.batch_axis], rows, *self.sizes[self.batch_axis + 1 :])


def refusal(message: str, remedy: str = "", error: type[MxfixError] = ShapeError) -> MxfixError:
    return events.refusal(events.Notice(events.REFUSE, "cannot serve", message, remedy, error, (ValueError,)))


def listed(shapes: InputShapes) -> str:
    return ", ".join(f"{name!r} of shape {shape}" for name, shape in shapes.items())


def as_array(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """A NumPy array of the type that the graph takes."""
    try:
        array = value.asnumpy() if isinstance(value, mx.nd.NDArray) else np.asarray(value)
    except ValueError:
        array = None
    if array is None or array.dtype.kind not in "biuf":
        remedy = "Pass numbers, in rows of one length. `each` takes sequences of mixed lengths."
        raise refusal(f"Input {name!r} is not an array of numbers.", remedy)
    if array.size == 0:
        raise refusal(f"Input {name!r} has the shape {array.shape}.", "Pass an array with no empty axis.")
    return array.astype(dtype, copy=False)


def check_ids(name: str, ids: np.ndarray, words: int) -> None:
    """An embedding would silently take the nearest word that it knows."""
    known = (ids >= 0) & (ids < words) & (ids == np.floor(ids))
    if not known.all():
        message = f"Input {name!r} holds the word id {ids[~known][0]:g}; its embedding knows 0 to {words - 1}."
        raise refusal(message, "Encode the request with the vocabulary that the network was trained on.", MxfixError)


class LengthsInput(NamedTuple):
    """An input that gives each row's number of steps. MXNet reads or writes out of bounds if one is out of range."""

    name: str
    least: int
    most: float

    def check(self, lengths: np.ndarray) -> None:
        fits = (lengths >= self.least) & (lengths <= self.most)
        if not fits.all():
            message = f"Input {self.name!r} holds the length {lengths[~fits][0]:g}."
            raise refusal(message, f"Pass lengths from {self.least} to {self.most}.")


def lengths_of(graph: Graph, shapes: Shapes) -> Iterator[LengthsInput]:
    for node in graph.nodes:
        if node.action is Action.SEQUENCE and len(node.inputs) > 1 and node.inputs[0] in shapes:
            source = graph.nodes[node.inputs[1][0]]
            steps = math.inf if node.op == "SequenceMask" else shapes[node.inputs[0]][node.axis]
            if source.is_variable:
                yield LengthsInput(source.name, int(node.op == "SequenceLast"), steps)
        elif node.op == "RNN" and node.flag("use_sequence_length") and node.inputs[0] in shapes:
            source = graph.nodes[node.inputs[-1][0]]
            if source.is_variable:
                yield LengthsInput(source.name, 1, shapes[node.inputs[0]][0])
        elif node.op == FOREACH:
            body = body_of(node)
            outer = {name: graph.nodes[index] for name, (index, _) in zip(body.names, node.inputs)}
            for each in lengths_of(body.graph, body.shapes([shapes.get(entry) for entry in node.inputs])):
                if outer[each.name].is_variable:
                    yield each._replace(name=outer[each.name].name)


def vocabulary_size(graph: Graph, entry: Entry) -> int | None:
    """How many words the embedding knows that looks up every value of this edge, if there is one."""
    sizes = []
    for index in graph.readers[entry[0]]:
        node = graph.nodes[index]
        if node.inputs[0] != entry:
            continue
        if node.op == "Embedding":
            sizes.append(node.number("input_dim", 0))
        elif node.action in (Action.RESHAPE, Action.TRANSPOSE, Action.REVERSE) or node.op in ("_copy", "SliceChannel"):
            parts = [vocabulary_size(graph, (index, output)) or 0 for output in range(node.number("num_outputs", 1))]
            sizes.append(max(parts) if all(parts) else 0)
    return min(filter(None, sizes), default=None)


def state_of(graph: Graph, name: str, known: Shape | None, weights: Mapping[str, Shape]) -> State | None:
    """None if the graph does not show the state's size. `known` is a shape that it had, with any batch size."""
    index = graph.variables([name])[0]
    readers = [graph.nodes[reader] for reader in graph.readers[index]]
    for node in readers:
        if node.op == "RNN":
            layers = node.number("num_layers", 1) * (2 if node.flag("bidirectional") else 1)
            is_projected = node.attrs.get("projection_size", "None") != "None" and node.inputs[2][0] == index
            return State((layers, 0, node.number("projection_size" if is_projected else "state_size", 0)), 1)
    if known is not None:
        is_stacked = len(known) == 3 and all(node.op in ("SliceChannel", "slice_axis") for node in readers)
        return State(known, int(is_stacked and readers[0].number("axis", 1) == 0))
    successor = roles.successors(graph).get(name)
    is_read_whole = all(node.action not in _HIDE_THE_RANK or node.op == "expand_dims" for node in readers)
    width = _width(graph, successor, weights) if successor and is_read_whole else None
    return State((0, width), 0) if width else None


def _width(graph: Graph, entry: Entry, weights: Mapping[str, Shape]) -> int | None:
    """The last size of a matrix, found by walking back to the layer that made it. Shape inference checks it later."""
    parts, waiting, seen = 1, [entry], set()
    while waiting:
        index = waiting.pop()[0]
        node = graph.nodes[index]
        if node.op == "FullyConnected" and node.number("num_hidden", 0) == 1 and waiting:
            continue  # a gate that is broadcast over the state
        if node.op == "FullyConnected":
            return node.number("num_hidden", 0) // parts
        if node.op == "dot" and graph.nodes[node.inputs[1][0]].name in weights:
            return weights[graph.nodes[node.inputs[1][0]].name][0 if node.flag("transpose_b") else -1] // parts
        if node.op == "slice_axis" and None not in node.slice_bounds()[node.axis]:
            return (node.number("end", 0) - node.number("begin", 0)) // parts
        if node.op == "SliceChannel":
            parts, waiting = parts * node.number("num_outputs", 1), [node.inputs[0]]
        elif index not in seen and node.action in _KEEP_THE_WIDTH:
            seen.add(index)
            waiting += reversed(node.inputs)
    return None


class Interface:
    """Every variable that has no weight is an input, or else a state that starts at zero."""

    def __init__(self, graph: Graph, weights: Mapping[str, NDArray], known: InputShapes) -> None:
        variables = {node.name: node for node in graph.nodes if node.is_variable and node.name not in weights}
        shapes = {name: weight.shape for name, weight in weights.items()}
        found = {
            name: state_of(graph, name, known.get(name), shapes) for name in roles.states(graph) if name in variables
        }
        # A state whose size the graph does not show has to be passed, like any input.
        self.states = {name: state for name, state in found.items() if state and len(found) < len(variables)}
        self.inputs = [name for name in variables if name not in self.states]
        self.vocabularies = {name: vocabulary_size(graph, (graph.variables([name])[0], 0)) for name in self.inputs}
        self.takes_lengths = any(node.flag("use_sequence_length") for node in operators_within(graph))
        floats = {np.dtype(weight.dtype) for weight in weights.values() if np.dtype(weight.dtype).kind == "f"}
        self.dtypes = {name: _dtype(graph, node, floats) for name, node in variables.items()}

    def with_states(self, shapes: InputShapes, rows: int) -> InputShapes:
        return {**{name: state.shape(rows) for name, state in self.states.items()}, **shapes}

    def read(
        self,
        arrays: Sequence[Any],
        named: Mapping[str, Any],
        *,
        has_batch_axis: bool = True,
        needed: list[str] | None = None,
    ) -> Arrays:
        """The arrays of a request by name, checked one by one. Inputs that are not `needed` may be left out."""
        needed = needed or self.inputs
        # The graph lists its inputs in an order of its own, so only the last one left can do without its name.
        unnamed = [name for name in needed if name not in named]
        given = {**dict(zip(unnamed[:1], arrays)), **named}
        is_whole = all(name in given for name in needed) and all(name in self.dtypes for name in named)
        if not is_whole or len(given) != len(arrays) + len(named):
            states = f", and may take the states {list(self.states)}" if self.states else ""
            message = f"This network takes {needed}{states}; it got {len(arrays)} by position and {list(named)}."
            notice = events.Notice(
                events.REFUSE, "cannot serve", message, "Pass each once, by its name.", also=(TypeError, ValueError)
            )
            raise events.refusal(notice)
        checked = {name: as_array(name, value, self.dtypes[name]) for name, value in given.items()}
        for name, array in checked.items():
            words = self.vocabularies.get(name)
            if has_batch_axis and array.ndim == 0:
                raise refusal(f"Input {name!r} is a single number.", "Pass an array with a batch axis.")
            if words:
                check_ids(name, array, words)
        return checked


def _dtype(graph: Graph, variable: Node, of_weights: set[np.dtype]) -> np.dtype:
    """As declared; else as the weights, unless the graph converts the input itself."""
    declared = _TYPE_CODES.get(variable.attrs.get("__dtype__", ""))
    if declared:
        return np.dtype(declared)
    readers = [graph.nodes[index] for index in graph.readers[graph.variables([variable.name])[0]]]
    is_converted = variable.name in roles.word_ids(graph) or any(node.has(Trait.CONVERTS) for node in readers)
    # Batch normalisation keeps single precision in a network of half precision.
    others = of_weights - {np.dtype("float32")}
    casts = any(node.has(Trait.CONVERTS) for node in graph.nodes) and len(of_weights) > 1
    return others.pop() if len(others) == 1 and not is_converted and not casts else np.dtype("float32")
