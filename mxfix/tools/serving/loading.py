"""From the files of a checkpoint, or a symbol and its weights, to a Network."""

from __future__ import annotations

import difflib
import operator
import os
import re
from typing import Any, Collection, Dict, Hashable, Iterable, Mapping, NamedTuple, Sequence

import numpy as np

from mxfix.checkpoint.packing import repack
from mxfix.checkpoint.reader import Checkpoint
from mxfix.errors import CheckpointError, GraphError
from mxfix.graph import compare, roles
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.inference import native_reason
from mxfix.graph.length_rule import number_at
from mxfix.graph.model import Entry, Graph, InputShapes, Node
from mxfix.graph.numbers import values
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.arrays import bound_the_mkldnn_caches, shape_semantics
from mxfix.host.types import Context, NDArray, Symbol
from mxfix.tools.serving.assembly import assemble
from mxfix.tools.serving.interface import Interface, as_array, refusal
from mxfix.tools.serving.network import CHOOSE_ONE, Model, Network
from mxfix.tools.serving.saved_graph import SavedGraph
from mxfix.transforms.losses import without_losses

Weights = Dict[str, NDArray]


class LoadOptions(NamedTuple):
    """As the arguments of `Predictor`."""

    outputs: str | Sequence[str] | None = None
    trained_on: Any = None
    context: Context | None = None
    length_free: str | Collection[str] = ()
    trained_key: Hashable = None  # the bucket that `trained_on` belongs to, where the user named its file


def from_checkpoint(prefix: str | os.PathLike[str], epoch: int, *options: Any) -> Network:
    return _from_saved(Checkpoint.found_at(os.fspath(prefix), operator.index(epoch)), LoadOptions(*options))


def from_files(symbol_path: str, params_path: str, **options: Any) -> Network:
    checkpoint = Checkpoint.of_files(symbol_path, params_path)
    return _from_saved(
        checkpoint, LoadOptions(trained_key=next(iter(checkpoint.keys_of(symbol_path)), None), **options)
    )


def _from_saved(checkpoint: Checkpoint, options: LoadOptions) -> Network:
    graphs = checkpoint.graphs()
    with shape_semantics(of_numpy=any(graph.has_numpy_shapes for graph in graphs.values())):
        params = checkpoint.params()
        return _network(graphs, {**params.arguments, **params.auxiliary}, options)


def from_memory(symbol: Symbol | Mapping[Hashable, Symbol], params: Any, *options: Any) -> Network:
    symbols = symbol if isinstance(symbol, Mapping) else {None: symbol}
    if not symbols or not all(isinstance(each, mx.sym.Symbol) for each in symbols.values()):
        raise TypeError(f"Expected a Symbol, or a dict of them by bucket key, not {type(symbol).__name__}.")
    parts = params if isinstance(params, (list, tuple)) else [params]
    if not all(hasattr(part, "items") for part in parts):
        raise TypeError("Expected the weights as a dict by name, or as the pair that get_params() returns.")
    weights = {re.sub("^(arg|aux):", "", name): _array(name, value) for part in parts for name, value in part.items()}
    saved = {key: graph_of(each) for key, each in symbols.items()}
    return _network(saved, weights, LoadOptions(*options))


def _array(name: str, value: Any) -> NDArray:
    if isinstance(value, mx.gluon.Parameter):
        return value.list_data()[0]
    return value if isinstance(value, mx.nd.NDArray) else mx.nd.array(as_array(name, value, np.dtype("float32")))


def _network(saved: dict[Hashable, Graph], stored: Weights, options: LoadOptions) -> Network:
    context = options.context or mx.cpu()
    if not isinstance(context, mx.Context):
        raise TypeError(f"Expected one context, such as mx.cpu(), not {context!r}.")
    bound_the_mkldnn_caches()
    graphs = {key: without_losses(graph, _heads(graph, options.outputs)) for key, graph in saved.items()}
    graphs = _distinct(graphs)
    given = _shapes_given(options.trained_on)
    longest = next(iter(graphs))
    stored = repack(graphs[longest], stored, _declared(graphs[longest]))
    # Stock numbers the unnamed layers of some buckets otherwise than it names their weights.
    graphs = {key: graph for key, graph in graphs.items() if not _missing(graph, stored, given)} or {
        longest: graphs[longest]
    }
    first = next(iter(graphs.values()))
    weights = _weights(list(graphs.values()), stored, given, context)
    known = {**_declared(first), **{name: array.shape for name, array in stored.items()}, **given}
    interface = Interface(first, weights, known)
    _check_inputs(graphs.values(), weights, interface)
    trained_on = _trained_on(given, known, interface, saved.values())
    vouched = [options.length_free] if isinstance(options.length_free, str) else list(options.length_free)
    symbols = {key: _symbol(_stamped(graph, weights)) for key, graph in graphs.items()}
    ready = [SavedGraph(symbol, key, vouched, has_siblings=len(symbols) > 1) for key, symbol in symbols.items()]
    is_one_for_all = len(symbols) == 1 and _is_free_of([key for key in saved if isinstance(key, int)], first)
    model = Model(weights, interface, vouched, context, is_one_for_all)
    return assemble(ready, model, trained_on, options.trained_key)


def _is_free_of(lengths: list[int], graph: Graph) -> bool:
    """Whether a graph that serves these lengths holds none. A quarter of 5 steps and of 8 may both be 2 frames."""
    scalars = {value for node in graph.nodes for value in values(node.text("scalar"))}
    return len(lengths) > 1 and all(number_at([(at, each) for at in lengths], 0) is not None for each in scalars)


def _check_inputs(graphs: Iterable[Graph], weights: Weights, interface: Interface) -> None:
    if not interface.inputs:
        raise refusal("Every variable of this graph has a weight, so it takes no input.", error=CheckpointError)
    for graph in graphs:
        inputs = [name for name in _variables(graph) if name not in weights]
        if not set(inputs) <= set(interface.dtypes):
            message = f"The graphs of this checkpoint take different inputs: {list(interface.dtypes)} and {inputs}."
            raise refusal(message, CHOOSE_ONE, CheckpointError)


def _declared(graph: Graph) -> InputShapes:
    shapes = {name: node.numbers("__shape__") for name, node in _variables(graph).items()}
    return {name: tuple(size or 0 for size in shape) for name, shape in shapes.items() if shape}


def _variables(graph: Graph) -> dict[str, Node]:
    return {node.name: node for node in graph.nodes if node.is_variable}


def _symbol(graph: Graph) -> Symbol:
    try:
        return symbol_of(graph)
    except mx.base.MXNetError as error:
        raise refusal(f"This build of MXNet cannot load the graph: {native_reason(error)}", error=GraphError) from None


def _heads(graph: Graph, outputs: str | Sequence[str] | None) -> list[Entry] | None:
    if outputs is None:
        return None
    names = [outputs] if isinstance(outputs, str) else list(outputs)
    if not names:
        raise ValueError("`outputs` is empty. Name at least one layer, or leave it out.")
    layers: dict[str, set[Entry]] = {}
    for index, node in enumerate(graph.nodes):
        if not node.is_variable:
            parts = {f"_output{part}": part for part in range(node.number("num_outputs", 0))}
            if node.op == "RNN" and node.flag("state_outputs"):
                parts = {"_state": 1, **({"_state_cell": 2} if node.attrs["mode"] == "lstm" else {})}
            for ending, part in {"": 0, "_output": 0, **parts}.items():
                layers.setdefault(node.name + ending, set()).add((index, part))
    for name in names:
        if name not in layers:
            nearest = difflib.get_close_matches(str(name), {node.name for node in graph.nodes if node.inputs}, cutoff=0)
            raise refusal(f"The graph has no layer {name!r}.", f"The nearest names are {nearest}.", GraphError)
        if len(layers[name]) > 1:
            raise refusal(f"{len(layers[name])} layers are called {name!r}.", "Name another.", GraphError)
    return [min(layers[name]) for name in names]


def _distinct(graphs: dict[Hashable, Graph]) -> dict[Hashable, Graph]:
    """The largest first. The buckets of a graph that is free of the length are all one."""
    kept: dict[Hashable, Graph] = {}
    for key, graph in sorted(graphs.items(), key=lambda item: -len(item[1].nodes)):
        if all(
            len(other.nodes) != len(graph.nodes) or compare.first_difference(other, graph) for other in kept.values()
        ):
            kept[key] = graph
    # A key that stands for several graphs no longer tells a length.
    return kept if len(kept) in (1, len(graphs)) else {repr(key): graph for key, graph in kept.items()}


def _missing(graph: Graph, named: Collection[str], given: InputShapes) -> list[str]:
    return [name for name in roles.weights(graph) if name not in named and name not in given]


def _weights(graphs: list[Graph], named: Weights, given: InputShapes, context: Context) -> Weights:
    """Copies, so that training on does not change the predictor."""
    missing = _missing(graphs[0], named, given)
    if missing:
        message = f"There are no values for {len(missing)} of the graph's weights: {missing[:8]}."
        raise refusal(message, "Do the graph and the weights belong to one model?", CheckpointError)
    read = {name for graph in graphs for name in _variables(graph) if name in named and name not in given}
    weights = {name: named[name].copyto(context) for name in sorted(read)}
    # A Module saves a state that nobody declared as a weight, with the batch size of its training.
    for name in roles.states(graphs[0]):
        if name in weights and not weights[name].asnumpy().any():
            del weights[name]
    return weights


def _stamped(graph: Graph, weights: Weights) -> Graph:
    """Each weight states its shape, so that all inference is held to it. An input states none."""
    stamped = {index: Term.like(node) for index, node in enumerate(graph.nodes) if node.is_variable}
    for term in stamped.values():
        term.attrs.pop("__shape__", None)
        if term.name in weights:
            term.attrs["__shape__"] = str(tuple(map(int, weights[term.name].shape)))
    return rebuilt(graph, stamped)


def _shapes_given(trained_on: Any) -> InputShapes:
    """From a dict, or a list such as an iterator's `provide_data`. A bare shape gets the name ""."""
    try:
        if trained_on is None or isinstance(trained_on, Mapping):
            pairs = list((trained_on or {}).items())
        else:
            pairs = [("", trained_on)] if np.isscalar(trained_on[0]) else trained_on
        return {name: tuple(map(operator.index, shape)) for name, shape, *_ in pairs}
    except (TypeError, ValueError, IndexError):
        raise TypeError(f"Expected trained_on like {{'data': (32, 35)}}, not {trained_on!r}.") from None


def _trained_on(
    given: InputShapes, known: InputShapes, interface: Interface, whole: Iterable[Graph]
) -> InputShapes | None:
    """Without `given`, the shapes that the graph's inputs declare, if they are whole."""
    if "" in given and len(interface.inputs) == 1:
        given = known = {interface.inputs[0]: given[""]}
    shapes = {name: known[name] for name in interface.inputs if min(known.get(name, ()), default=0) > 0}
    is_whole = len(shapes) == len(interface.inputs)
    if given and not (is_whole and set(given) <= {name for graph in whole for name in _variables(graph)}):
        raise ValueError(f"trained_on needs a shape with positive sizes for each of {interface.inputs}; got {given}.")
    return shapes if is_whole else None
