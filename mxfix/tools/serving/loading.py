"""From graphs and weights to a Network."""

from __future__ import annotations

import difflib
from typing import Collection, Hashable, Iterable, Sequence

from mxfix import events
from mxfix.checkpoint import matching
from mxfix.checkpoint.packing import repack
from mxfix.errors import CheckpointError, GraphError, ShapeError
from mxfix.graph import compare, roles
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.early_pooling import ROUNDED_UP, rounding_up
from mxfix.graph.inference import native_reason
from mxfix.graph.length_rule import number_at
from mxfix.graph.model import Entry, Graph, InputShapes, Node
from mxfix.graph.numbers import values
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.graph.weight_shapes import needed_shapes
from mxfix.host import mx
from mxfix.host.arrays import bound_the_mkldnn_caches, shape_semantics
from mxfix.host.types import Context, Symbol, Weights
from mxfix.tools.serving.assembly import assemble
from mxfix.tools.serving.interface import Interface, refusal
from mxfix.tools.serving.network import CHOOSE_ONE, Model, Network
from mxfix.tools.serving.runs import of_one_run
from mxfix.tools.serving.saved_graph import SavedGraph
from mxfix.tools.serving.saved_model import LoadOptions, SavedModel
from mxfix.transforms.loops.states import initial_states
from mxfix.transforms.losses import without_losses

_MOST_NAMED = 8
_ONE_MODEL = "Do the graph and the weights belong to one model?"


def network_of(saved: SavedModel, options: LoadOptions) -> Network:
    bound_the_mkldnn_caches()
    with shape_semantics(of_numpy=saved.has_numpy_shapes):
        if not saved.may_round_up or len(saved.graphs) > 1:
            return _network(saved, options)
        rounded = saved._replace(graphs={key: rounding_up(graph) for key, graph in saved.graphs.items()})
        try:
            network = _network(saved, options)
        except ShapeError as error:  # it cannot have been trained on these shapes
            try:
                network = _network(rounded, options)
            except ShapeError:
                raise error from None
            events.emit(ROUNDED_UP)
            return network
        if not network.trained_on:
            network.rounding_up = _network(rounded, options)
        return network


def predicting_graphs(saved: SavedModel, outputs: Sequence[str] | None) -> dict[Hashable, Graph]:
    """The graphs without their losses."""
    graphs = {key: without_losses(graph, _heads(graph, outputs), saved.weights) for key, graph in saved.graphs.items()}
    # MXNet adds the statistics that a graph from before 0.9 leaves out, but could not load one with a foreign loss.
    return {key: graph if graph.attrs else graph_of(loaded(graph)) for key, graph in graphs.items()}


def _network(saved: SavedModel, options: LoadOptions) -> Network:
    context, given = options.context or mx.cpu(), options.trained_on
    each_graph = predicting_graphs(saved, options.outputs)
    longest = max(each_graph.values(), key=lambda graph: len(graph.nodes))
    stored = repack(longest, saved.weights, _declared(longest))
    # Stock numbers the unnamed layers of some buckets otherwise than it names their weights.
    usable = {key: graph for key, graph in each_graph.items() if not _missing(graph, stored, given)}
    graphs = _distinct(of_one_run(usable, saved.listed, stored) or each_graph)
    first = next(iter(graphs.values()))
    weights = _weights(list(graphs.values()), stored, given, context)
    states = unset_states(first, weights)
    # A Module saves a state that nobody declared as a weight, with the batch size of its training.
    weights = {name: array for name, array in weights.items() if name not in states}
    _check_weights(first, weights)
    known = {**_declared(first), **{name: array.shape for name, array in stored.items()}, **given}
    interface = Interface(first, weights, known, states)
    _check_inputs(graphs.values(), weights, interface)
    trained_on = _trained_on(given, known, interface, saved.graphs.values())
    symbols = {key: loaded(_stamped(graph, weights)) for key, graph in graphs.items()}
    vouched = options.length_free
    ready = [SavedGraph(symbol, key, vouched, has_siblings=len(symbols) > 1) for key, symbol in symbols.items()]
    lengths = [key for key in saved.graphs if isinstance(key, int) and key in (saved.listed or saved.graphs)]
    is_one_for_all = len(symbols) == 1 and _is_free_of(lengths, first)
    model = Model(weights, interface, vouched, context, is_one_for_all)
    return assemble(ready, model, trained_on, saved.trained_key)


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


def loaded(graph: Graph) -> Symbol:
    try:
        return symbol_of(graph)
    except mx.base.MXNetError as error:
        raise refusal(f"This build of MXNet cannot load the graph: {native_reason(error)}", error=GraphError) from None


def _heads(graph: Graph, names: Sequence[str] | None) -> list[Entry] | None:
    if names is None:
        return None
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
    missing = _missing(graphs[0], named, given)
    if missing:
        lines = matching.compare(dict.fromkeys(missing[:_MOST_NAMED]), _unread(graphs, named)).lines()
        message = f"There are no values for {len(missing)} of the graph's weights."
        raise refusal("\n".join([message, *lines[: 2 * _MOST_NAMED]]), _ONE_MODEL, CheckpointError)
    read = {name for graph in graphs for name in _variables(graph) if name in named and name not in given}
    return {name: named[name].as_in_context(context) for name in sorted(read)}


def _unread(graphs: list[Graph], named: Weights) -> InputShapes:
    read = {name for graph in graphs for name in _variables(graph)}
    return {name: array.shape for name, array in named.items() if name not in read}


def _check_weights(graph: Graph, weights: Weights) -> None:
    shapes = {name: array.shape for name, array in weights.items()}
    needed = needed_shapes(graph, shapes)
    declared = _declared(graph)
    # Gluon declares the shape of each weight.
    needed.update({name: declared[name] for name in needed if min(declared.get(name, [0])) > 0})
    lines = matching.compare(needed, shapes).lines()
    if lines:
        message = f"{len(lines)} of the weights do not fit the graph."
        raise refusal("\n".join([message, *lines[:_MOST_NAMED]]), _ONE_MODEL, CheckpointError)


def unset_states(graph: Graph, weights: Weights) -> dict[str, Entry | None]:
    """The initial states that were not learned, each with what the second step reads in its place, if that is known."""
    successors = roles.successors(graph)
    found = {name: successors.get(name) for name in roles.states(graph)}
    others = set(_variables(graph)).difference(found, roles.weights(graph))

    def is_unset(name: str) -> bool:
        return name not in weights or not weights[name].asnumpy().any()

    # Recovering the loops is slow, and a graph has at least one input.
    if sum(is_unset(name) for name in others) > 1:
        others.difference_update(roles.word_ids(graph))
        found.update({name: entry for name, entry in initial_states(graph).items() if name in others})
    return {name: entry for name, entry in found.items() if is_unset(name)}


def _stamped(graph: Graph, weights: Weights) -> Graph:
    """Each weight states its shape, so that all inference is held to it. An input states none."""
    stamped = {index: Term.like(node) for index, node in enumerate(graph.nodes) if node.is_variable}
    for term in stamped.values():
        term.attrs.pop("__shape__", None)
        if term.name in weights:
            term.attrs["__shape__"] = str(tuple(map(int, weights[term.name].shape)))
    return rebuilt(graph, stamped)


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
