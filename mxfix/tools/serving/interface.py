"""What a network takes: its inputs and states, and the checks on the arrays of a request."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from mxfix import events
from mxfix.errors import MxfixError, ShapeError
from mxfix.graph import roles
from mxfix.graph.model import Entry, Graph, InputShapes, Node, Shape
from mxfix.graph.op_info import Action, Trait
from mxfix.host import mx
from mxfix.host.types import Arrays, NDArray

_KEEP_THE_WIDTH = (Action.COPY, Action.ELEMENTWISE, Action.BROADCAST, Action.EXPAND, Action.UNKNOWN)
_HIDE_THE_RANK = (Action.SPLIT, Action.RESHAPE, Action.TRANSPOSE, Action.REDUCE, Action.SLIDE, Action.SCAN)
_PASS_ALL_IDS_ON = ("_copy", "BlockGrad", "Cast", "SliceChannel")
_IDS_HELD = {"int8": 128, "uint8": 256, "float16": 2049}  # a Cast to these would turn a greater id into another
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


def as_array(name: str, value: Any, dtype: np.dtype, words: int | None = None) -> np.ndarray:
    """A NumPy array of the type that the graph takes. With `words`, it has to hold ids below that number."""
    try:
        array = value.asnumpy() if isinstance(value, mx.nd.NDArray) else np.asarray(value)
    except ValueError:
        array = None
    if array is None or array.dtype.kind not in "biuf":
        remedy = "Pass numbers, in rows of one length. `each` takes sequences of mixed lengths."
        raise refusal(f"Input {name!r} is not an array of numbers.", remedy)
    if array.size == 0:
        raise refusal(f"Input {name!r} has the shape {array.shape}.", "Pass an array with no empty axis.")
    if words:
        _check_ids(name, array, words)
    return _converted(name, array, dtype, is_exact=bool(words) or dtype.kind in "iub")


def _check_ids(name: str, ids: np.ndarray, words: int) -> None:
    """An embedding would silently take the nearest word that it knows."""
    wide = ids.astype("float64")
    known = (wide >= 0) & (wide < words) & (wide == np.floor(wide))
    if not known.all():
        message = f"Input {name!r} holds the word id {ids[~known][0]}; its embedding knows 0 to {words - 1}."
        raise refusal(message, "Encode the request with the vocabulary that the network was trained on.", MxfixError)


def _converted(name: str, array: np.ndarray, dtype: np.dtype, *, is_exact: bool) -> np.ndarray:
    """With `is_exact`, no value may change on the way."""
    if not is_exact or array.dtype == dtype:
        return array.astype(dtype, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    changed = converted.astype("float64") != array.astype("float64")
    if changed.any():
        message = (
            f"Input {name!r} holds {array[changed][0]}, which its type {dtype} would turn into {converted[changed][0]}."
        )
        raise refusal(message, "Pass values that this type holds, or declare a wider one in the graph.", MxfixError)
    return converted


def vocabulary_size(graph: Graph, entry: Entry) -> int | None:
    """How many words the embedding knows that looks up every value of this edge, if there is one."""
    sizes = []
    for index in graph.readers[entry[0]]:
        node = graph.nodes[index]
        if node.inputs[0] != entry:
            continue
        if node.op == "Embedding":
            sizes.append(node.number("input_dim", 0))
        elif node.action in (Action.RESHAPE, Action.TRANSPOSE, Action.REVERSE) or node.op in _PASS_ALL_IDS_ON:
            parts = [vocabulary_size(graph, (index, output)) or 0 for output in range(node.number("num_outputs", 1))]
            most = _IDS_HELD.get(node.text("dtype"), max(parts))
            sizes.append(min(max(parts), most) if all(parts) else 0)
    return min(filter(None, sizes), default=None)


def state_of(
    graph: Graph, name: str, known: Shape | None, weights: Mapping[str, Shape], successor: Entry | None
) -> State | None:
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
    is_read_whole = all(node.action not in _HIDE_THE_RANK or node.op == "expand_dims" for node in readers)
    width = _width(graph, successor, weights) if successor and is_read_whole else None
    return State((0, width), 0) if width else None


def _width(graph: Graph, entry: Entry, weights: Mapping[str, Shape]) -> int | None:
    """The last size of a matrix, found by walking back to the layer that made it. Shape inference checks it later."""
    waiting, seen, found = [(entry[0], 1)], set(), None
    # A width of 1 may be that of a gate or a mask, which is broadcast over the state.
    while waiting and found in (None, 1):
        index, parts = waiting.pop()
        node = graph.nodes[index]
        if index in seen:
            continue
        seen.add(index)
        if node.op == "FullyConnected":
            found = node.number("num_hidden", 0) // parts or found
        elif node.op == "dot" and graph.nodes[node.inputs[1][0]].name in weights:
            found = (
                weights[graph.nodes[node.inputs[1][0]].name][0 if node.flag("transpose_b") else -1] // parts or found
            )
        elif node.op == "slice_axis" and None not in node.slice_bounds()[node.axis]:
            found = (node.number("end", 0) - node.number("begin", 0)) // parts or found
        elif node.op == "SliceChannel":
            waiting.append((node.inputs[0][0], parts * node.number("num_outputs", 1)))
        elif node.action in _KEEP_THE_WIDTH:
            waiting += [(source, parts) for source, _ in reversed(node.inputs)]
    return found


class Interface:
    """Every variable that has no weight is an input, or else a state that starts at zero."""

    def __init__(
        self, graph: Graph, weights: Mapping[str, NDArray], known: InputShapes, states: Mapping[str, Entry | None]
    ) -> None:
        variables = {node.name: node for node in graph.nodes if node.is_variable and node.name not in weights}
        shapes = {name: weight.shape for name, weight in weights.items()}
        found = {
            name: state_of(graph, name, known.get(name), shapes, states[name]) for name in variables if name in states
        }
        # A state whose size the graph does not show has to be passed, like any input.
        self.states = {name: state for name, state in found.items() if state and len(found) < len(variables)}
        self.inputs = [name for name in variables if name not in self.states]
        self.vocabularies = {name: vocabulary_size(graph, (graph.variables([name])[0], 0)) for name in self.inputs}
        floats = {np.dtype(weight.dtype) for weight in weights.values() if np.dtype(weight.dtype).kind == "f"}
        ids, casts = roles.word_ids(graph), len(floats) > 1 and any(node.has(Trait.CONVERTS) for node in graph.nodes)
        self.dtypes = {
            name: _dtype(graph, node, set() if casts or name in ids else floats) for name, node in variables.items()
        }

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
        checked = {
            name: as_array(name, value, self.dtypes[name], self.vocabularies.get(name)) for name, value in given.items()
        }
        for name, array in checked.items():
            if has_batch_axis and array.ndim == 0:
                raise refusal(f"Input {name!r} is a single number.", "Pass an array with a batch axis.")
        return checked


def _dtype(graph: Graph, variable: Node, of_weights: set[np.dtype]) -> np.dtype:
    """As declared; else as the weights, unless the graph converts the input itself."""
    declared = _TYPE_CODES.get(variable.attrs.get("__dtype__", ""))
    if declared:
        return np.dtype(declared)
    readers = [graph.nodes[index] for index in graph.readers[graph.variables([variable.name])[0]]]
    # Batch normalisation keeps single precision in a network of half precision.
    others = of_weights - {np.dtype("float32")}
    is_converted = any(node.has(Trait.CONVERTS) for node in readers)
    return others.pop() if len(others) == 1 and not is_converted else np.dtype("float32")
