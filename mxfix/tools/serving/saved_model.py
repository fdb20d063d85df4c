"""All that a predictor is made from: its graphs, weights and options, from files or from memory."""

from __future__ import annotations

import operator
import os
import zlib
from typing import Any, Collection, Hashable, Mapping, NamedTuple, Sequence, Union

import numpy as np

from mxfix.checkpoint.reader import Checkpoint
from mxfix.checkpoint.weights import own_copy
from mxfix.graph.model import Graph, InputShapes
from mxfix.graph.symbols import graph_of
from mxfix.host import mx, zero_is_a_size
from mxfix.host.arrays import copy_of, shape_semantics
from mxfix.host.types import Context, Symbol, Weights
from mxfix.subgraphs.ordering.notes import notes_on

GraphOrFile = Union["Symbol", str, "os.PathLike[str]"]


class LoadOptions(NamedTuple):
    """As the arguments of `Predictor`."""

    outputs: list[str] | None
    trained_on: InputShapes  # a bare shape has the name ""
    context: Context | None
    length_free: Collection[str]

    @classmethod
    def of(
        cls,
        outputs: str | Sequence[str] | None = None,
        trained_on: Any = None,
        context: Context | None = None,
        length_free: str | Collection[str] = (),
    ) -> LoadOptions:
        """From the forms in which a user may give them."""
        if not isinstance(context, (mx.Context, type(None))):
            raise TypeError(f"Expected one context, such as mx.cpu(), not {context!r}.")
        layers = None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
        if layers == []:
            raise ValueError("`outputs` is empty. Name at least one layer, or leave it out.")
        vouched = [length_free] if isinstance(length_free, str) else list(length_free)
        return cls(layers, _shapes_given(trained_on), context, vouched)


class SavedModel(NamedTuple):
    """The weights are its own, so that training on does not change them."""

    graphs: dict[Hashable, Graph]
    weights: Weights
    has_numpy_shapes: bool
    may_round_up: bool = False  # see `early_pooling`
    listed: Collection[Hashable] = ()  # the graphs that are known to belong together
    trained_key: Hashable = None  # the bucket that `trained_on` belongs to, where the user named its file


class Shelved:
    """A SavedModel in little memory, from which copies of a predictor are made. `served` are the weights in use."""

    def __init__(self, saved: SavedModel, served: Weights) -> None:
        self._graphs = {key: zlib.compress(graph.to_json().encode(), 1) for key, graph in saved.graphs.items()}
        read = {node.name for graph in saved.graphs.values() for node in graph.nodes if node.is_variable}
        weights = {name: array for name, array in saved.weights.items() if name in read}
        self._rest = saved._replace(graphs={}, weights={**weights, **served})

    def as_plain_data(self) -> dict[str, Any]:
        weights = {name: (array.asnumpy(), array.stype) for name, array in self._rest.weights.items()}
        return {**self._rest._asdict(), "graphs": self._graphs, "weights": weights}


def of_plain_data(data: dict[str, Any]) -> SavedModel:
    with shape_semantics(of_numpy=data["has_numpy_shapes"]):
        dense = {name: (copy_of(array, mx.cpu()), kind) for name, (array, kind) in data["weights"].items()}
        weights = {name: array if kind == "default" else array.tostype(kind) for name, (array, kind) in dense.items()}
    graphs = {key: Graph.from_json(zlib.decompress(text).decode()) for key, text in data["graphs"].items()}
    return SavedModel(**{**data, "graphs": graphs, "weights": weights})


def of_checkpoint(prefix: str | os.PathLike[str], epoch: int) -> SavedModel:
    return _read(Checkpoint.found_at(os.fspath(prefix), operator.index(epoch)))


def of_arguments(symbol: GraphOrFile | Mapping[Hashable, GraphOrFile], params: Any) -> SavedModel:
    """Each is an object in memory, or the path of its file."""
    if _is_a_path(symbol) and _is_a_path(params):
        checkpoint = Checkpoint.of_files(_path(symbol), _path(params))
        return _read(checkpoint)._replace(trained_key=next(iter(checkpoint.keys_of(_path(symbol))), None))
    given = symbol if isinstance(symbol, Mapping) else {None: symbol}
    if not given or not all(isinstance(each, mx.sym.Symbol) or _is_a_path(each) for each in given.values()):
        raise TypeError(f"Expected a Symbol or its file, or a dict of them by bucket key, not {type(symbol).__name__}.")
    files = Checkpoint({key: _path(each) for key, each in given.items() if _is_a_path(each)}, "")
    parsed, symbols = files.graphs(), {key: each for key, each in given.items() if not _is_a_path(each)}
    graphs = {key: parsed[key] if key in parsed else graph_of(symbols[key]) for key in given}
    has_numpy_shapes = zero_is_a_size() if symbols else any(each.has_numpy_shapes for each in parsed.values())
    with shape_semantics(of_numpy=has_numpy_shapes):
        weights = own_copy(params)
    is_early = files.may_round_up() and all(notes_on(each).may_round_up for each in symbols.values())
    return SavedModel(graphs, weights, has_numpy_shapes, is_early, list(graphs))


def _is_a_path(value: object) -> bool:
    return isinstance(value, (str, os.PathLike))


def _path(value: Any) -> str:
    return os.fsdecode(value)


def without_weights(graph_file: str) -> SavedModel:
    return _read(Checkpoint({graph_file: graph_file}, ""))


def _read(checkpoint: Checkpoint) -> SavedModel:
    graphs = checkpoint.graphs()
    has_numpy_shapes = any(graph.has_numpy_shapes for graph in graphs.values())
    with shape_semantics(of_numpy=has_numpy_shapes):
        weights = own_copy(checkpoint.params_file) if checkpoint.params_file else {}
    return SavedModel(graphs, weights, has_numpy_shapes, checkpoint.may_round_up(), checkpoint.listed)


def _shapes_given(trained_on: Any) -> InputShapes:
    """From a dict, a bare shape, or a list such as an iterator's `provide_data`."""
    try:
        if trained_on is None or isinstance(trained_on, Mapping):
            pairs = list((trained_on or {}).items())
        else:
            pairs = [("", trained_on)] if np.isscalar(trained_on[0]) else trained_on
        return {name: tuple(map(operator.index, shape)) for name, shape, *_ in pairs}
    except (TypeError, ValueError, IndexError):
        raise TypeError(f"Expected trained_on like {{'data': (32, 35)}}, not {trained_on!r}.") from None
