"""Checks each layer by itself.

ONNX Runtime runs the layers one after another, and MXNet's operator gets the very inputs that its conversion got. So
rounding does not add up, no later layer can hide an error, and the first layer that differs is the one at fault.
"""

from __future__ import annotations

import io
import itertools
from collections import defaultdict
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np

from mxfix.conversion.checking.closeness import OutputPair, compared, disturbed, typical
from mxfix.conversion.checking.feeds import InputFeed
from mxfix.conversion.checking.runtime import Session
from mxfix.conversion.errors import UncheckedError
from mxfix.conversion.model import OnnxModel
from mxfix.conversion.running import compiled
from mxfix.conversion.source import ExportedGraph
from mxfix.conversion.translation import ConvertedLayer, Translation, is_unsized
from mxfix.conversion.writer import Tensor, as_numpy, described, needed_for, read_by
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, Node
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.types import Arrays
from mxfix.progress import with_progress
from mxfix.transforms.samples import first_to_draw

# Times the tolerance, this is how far the approximations of tanh, exp and their like may be off near zero.
FLOOR = 1e-3
_ATTEMPTS = 4
_MOST_AXES = 32
_BY_CHANCE = 0.02  # the share of a long list that may change places, since some random values are equal
_TIES = "Its input has equal values, which MXNet leaves in an order of its own. Export the layers before it."
_OVERFLOWS_WHEN_SQUARED = 1e15


class LoadedLayer:
    """One layer on both sides. `values`, in the methods, holds the tensors that earlier layers have computed."""

    def __init__(self, layer: ConvertedLayer, translation: Translation, graph: Graph) -> None:
        self.node, self.subject = layer.node, f"layer {layer.node.name!r} ({layer.node.op})"
        self._layer, self._constants = layer, translation.constants
        self.outputs = [each.name for each in layer.outputs.values()]
        self._nodes = needed_for(layer.nodes, self.outputs)
        self._session: Session | None = None
        self._reads = layer.reads
        wanted = self._constants.keys() & {*read_by(self._nodes), *self.outputs}
        self._stored = {name: as_numpy(self._constants[name]) for name in wanted}
        self._operator = self._compiled(graph)

    def _compiled(self, whole: Graph) -> Callable[[Arrays], list[np.ndarray]] | None:
        """None for a layer that means nothing by itself, or whose run would move the user's random stream."""
        node, count = self.node, len(self.node.inputs)
        alone = Node(node.op, node.name, [(slot, 0) for slot in range(count)], node.attrs, node.subgraphs)
        variables = [Node("null", f"input{slot}", [], {}) for slot in range(count)]
        graph = Graph([*variables, alone], [(count, output) for output in self._layer.outputs], whole.attrs)
        if node.is_variable or is_unsized(node) or first_to_draw(graph):
            return None
        return compiled(symbol_of(graph), self._by_slot(self._constants))

    def _by_slot(self, values: Arrays) -> Arrays:
        return {f"input{at}": values[each.name] for at, each in enumerate(self._layer.inputs) if each.name in values}

    def inputs(self, values: Arrays) -> Arrays:
        """Those that it reads, but for constants."""
        return {name: values[name] for name in self._reads if name in values}

    def in_onnx(self, values: Arrays, feed: InputFeed) -> list[np.ndarray]:
        known = {**self._stored, **self.inputs(values)}
        computed = [name for name in dict.fromkeys(self.outputs) if name not in known]
        if computed:
            read = set(read_by(self._nodes)).intersection(known)
            # A weight is fed like an input, which spares all copies of it. Sizes and axes have to be constants.
            small = {name: known[name] for name in read.intersection(self._stored) if known[name].size <= _MOST_AXES}
            given = {name: known[name] for name in read.difference(small)}
            self._session = self._session or self._loaded(given, small, computed)
            known.update(zip(computed, self._session.run(given, feed)))
        return [known[name] for name in self.outputs]

    def _loaded(self, given: Arrays, constants: Arrays, computed: list[str]) -> Session:
        outputs = {each.name: each for each in self._layer.outputs.values()}
        writer, file = outputs[computed[0]].writer, io.BytesIO()
        inputs = [described(Tensor(writer, name, each.dtype), [None] * each.ndim) for name, each in given.items()]
        OnnxModel(self._nodes, inputs, [described(outputs[name], None) for name in computed], constants).write(file)
        return Session(file.getvalue(), self.subject)

    def in_mxnet(self, values: Arrays) -> list[np.ndarray]:
        """Empty if MXNet has no answer: an input is invalid, or has to be sparse."""
        try:
            return self._operator(self._by_slot(values)) if self._operator else []
        except mx.base.MXNetError:
            return []


class Replayed(NamedTuple):
    """What one layer gave, or all of them."""

    outputs: list[np.ndarray]
    has_ties: bool = False  # a sort has put equal values in another order than MXNet's routine happens to


class Replay:
    """Runs a translation layer by layer. Several feeds go side by side, so that each layer is loaded once."""

    def __init__(self, source: ExportedGraph, translation: Translation, tolerance: float) -> None:
        self.source, self.translation, self.tolerance = source, translation, tolerance
        self._random = np.random.RandomState(0)
        last_readers = {name: at for at, layer in enumerate(translation.layers) for name in layer.reads}
        self._spent: dict[int, list[str]] = defaultdict(list)  # the tensors that no later layer reads
        for name in last_readers.keys() - {each.name for each in translation.outputs}:
            self._spent[last_readers[name]].append(name)

    def check(self, feeds: Sequence[InputFeed]) -> list[Replayed | None]:
        """Raise an OperatorError for the first layer that differs. A feed that turns out invalid gives None."""
        runs = list(map(self._start, feeds))
        running, with_ties = dict(enumerate(runs)), set()
        for layer in self._layers(runs):
            for at, values in list(running.items()):
                found = self._checked(layer, feeds[at], values)
                if found is None:
                    del running[at]
                    continue
                values.update(zip(layer.outputs, found.outputs))
                with_ties.update([at] * found.has_ties)
        return [Replayed(self._outputs(run), at in with_ties) if at in running else None for at, run in enumerate(runs)]

    def disturbed_outputs(self, feed: InputFeed) -> list[list[np.ndarray]]:
        """The outputs of a few runs in which every layer rounds otherwise."""
        runs = [self._disturbed(self._start(feed)) for _ in range(_ATTEMPTS)]
        for layer in self._layers(runs):
            for values in runs:
                values.update(self._disturbed(dict(zip(layer.outputs, layer.in_onnx(values, feed)))))
        return list(map(self._outputs, runs))

    def _outputs(self, values: Arrays) -> list[np.ndarray]:
        constants = self.translation.constants
        return [as_numpy(values.get(each.name, constants.get(each.name))) for each in self.translation.outputs]

    def _layers(self, runs: list[Arrays]) -> Iterator[LoadedLayer]:
        for at, layer in enumerate(with_progress(self.translation.layers, "layers")):
            yield LoadedLayer(layer, self.translation, self.source.graph)
            for values, name in itertools.product(runs, self._spent[at]):
                values.pop(name, None)

    def _start(self, feed: InputFeed) -> Arrays:
        """The inputs, and the zeros from which an RNN operator starts: in the file, nothing stands for those."""
        zeros = {
            operand.name: np.zeros(feed.shapes[entry], operand.dtype)
            for layer in self.translation.layers
            for entry, operand in zip(layer.node.inputs, layer.inputs)
            if layer.node.op == "RNN" and operand.is_zero
        }
        as_read = {tensor.name: feed.arrays[name] for name, tensor in self.translation.inputs.items()}
        return {**zeros, **as_read, **self.source.as_the_file_takes(feed.arrays)}

    def _disturbed(self, values: Arrays) -> Arrays:
        return {name: disturbed(array, self.tolerance, self._random) for name, array in values.items()}

    def _compared(self, actual: list[np.ndarray], expected: list[np.ndarray]) -> list[OutputPair]:
        return compared(actual, expected, self.tolerance, itertools.repeat(FLOOR))

    def _checked(self, layer: LoadedLayer, feed: InputFeed, values: Arrays) -> Replayed | None:
        """The layer's outputs, or None if the network cannot take this feed."""
        expected, inputs = layer.in_mxnet(values), layer.inputs(values)
        try:
            actual = layer.in_onnx(values, feed)
        except UncheckedError:
            raise
        except OperatorError:
            if feed.spread and (not expected or _are_invalid(inputs)):
                return None
            raise
        for at, comparison in enumerate(self._compared(actual, expected)):
            if comparison.agrees:
                continue
            if feed.spread and _are_invalid(inputs):
                return None
            summary = f"The {layer.subject} differs from MXNet's, on {feed}."
            difference = f"{summary}\n{comparison.expectation.describe(comparison.actual)}"
            if layer.node.action is Action.SORT and self._agrees_without_ties(layer, feed, inputs):
                if not (feed.is_extreme or np.mean(comparison.actual != expected[at]) < _BY_CHANCE):
                    raise OperatorError(reason=difference, remedy=_TIES)
                return Replayed(actual, has_ties=True)
            if not self._is_rounding(layer, feed, inputs, at, comparison):
                raise OperatorError(reason=difference)
        return Replayed(actual)

    def _agrees_without_ties(self, layer: LoadedLayer, feed: InputFeed, inputs: Arrays) -> bool:
        ranks = {name: _ranks(each) for name, each in inputs.items()}
        return all(each.agrees for each in self._compared(layer.in_onnx(ranks, feed), layer.in_mxnet(ranks)))

    def _is_rounding(self, layer: LoadedLayer, feed: InputFeed, inputs: Arrays, output: int, found: OutputPair) -> bool:
        """Whether the inputs lie just at a jump of the layer, or it magnifies their last digits as much."""
        nearby = [self._disturbed(inputs) for _ in range(_ATTEMPTS)]
        moved = list(map(layer.in_mxnet, nearby))
        if not all(moved):
            return False
        again = [self._compared(layer.in_onnx(each, feed), expected)[output] for each, expected in zip(nearby, moved)]
        if sum(each.agrees for each in again) >= _ATTEMPTS - 1:
            return True
        # Among near ties an order always moves, which would excuse any error.
        may_magnify = not (layer.node.action is Action.SORT or layer.node.has(Trait.RANKS))
        return may_magnify and found.is_explained_by(found.expectation.expected, [each[output] for each in moved])


def _ranks(array: np.ndarray) -> np.ndarray:
    """Distinct values in the same order."""
    return array.argsort(axis=None).argsort().reshape(array.shape).astype(array.dtype)


def _are_invalid(inputs: Arrays) -> bool:
    """Whether an earlier layer has given NaN or overflowed. The two sides need not pass that on alike."""
    return any(not (each < np.inf).all() or typical(each) > _OVERFLOWS_WHEN_SQUARED for each in inputs.values())
