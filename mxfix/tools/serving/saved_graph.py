"""One graph as it was saved, but for its losses, and the shapes that it is right for."""

from __future__ import annotations

from typing import Collection, Hashable, Iterable, Iterator, NamedTuple

from mxfix.graph import partial_reads, roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.length_rule import is_a_power_of_the_length
from mxfix.graph.model import InputShapes, Shape
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, resized
from mxfix.host.types import Symbol
from mxfix.transforms.free_batch import Unfolding, free_of_batch_size
from mxfix.transforms.length_signs import Trace, unfoldings, written_sizes
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.loops.sources import FEWEST_STEPS, Source


class Cut(NamedTuple):
    """A place where a sequence is taken step by step."""

    node: int
    name: str
    sequence: ShapeProbe
    axis: int
    steps: int | None  # None for an operator that takes any number
    is_split: bool = False

    def shape(self, shapes: InputShapes) -> Shape | None:
        """The sequence's shape for these inputs, whether or not the rest of the graph would run them."""
        try:
            shape = self.sequence.infer(shapes, strict=False).outputs[0]
        except InferenceError:
            return None
        return shape if shape and -len(shape) <= self.axis < len(shape) else None

    def extent(self, shapes: InputShapes) -> int | None:
        shape = self.shape(shapes)
        return shape[self.axis] if shape else None

    def axis_of(self, name: str, shapes: InputShapes) -> int | None:
        """The axis of an input that the number of steps follows."""
        extent = self.extent(shapes)
        for axis, size in enumerate(shapes[name]):
            if self.extent(resized(shapes, {InputAxis(name, axis): 2 * size + 8})) not in (extent, None):
                return axis
        return None


class SavedGraph:
    def __init__(self, symbol: Symbol, key: Hashable, length_free: Collection[str], *, has_siblings: bool) -> None:
        self.key, self.length_free, self.has_siblings = key, length_free, has_siblings
        self.trained_on: InputShapes | None = None
        self._read(symbol)

    def _read(self, symbol: Symbol) -> None:
        self.analysis = Analysis(symbol)
        self.graph = self.analysis.graph
        try:
            self.sources: list[Source] = loops_of(self.analysis).sources
        except OperatorError:
            self.sources = []
        self.cuts = sorted(self._cuts(), key=lambda cut: cut.node)

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(source.length for source in self.sources)

    @property
    def rank(self) -> tuple[int, int, int]:
        """Among buckets, the highest shows most of the network."""
        return min(self.lengths, default=0), len(self.graph.nodes), self.key if isinstance(self.key, int) else 0

    def free_the_batch_size(self, shapes: InputShapes, rows: int) -> bool:
        """Whether the graph had it written in."""
        without_loops = Unfolding.STAYS if self.has_siblings else Unfolding.COPIES_THE_SIZES
        unfolding = Unfolding.SPELLS_THE_LENGTH if self.sources else without_loops
        symbol = free_of_batch_size(self.analysis, shapes, rows, unfolding)
        if symbol is not None:
            self._read(symbol)
        return symbol is not None

    def _cuts(self) -> Iterator[Cut]:
        symbols = self.analysis.internals().nodes()
        may_be_short = self.has_siblings and not self.sources  # a bucket of one or two steps shows no loop

        def cut(index: int, axis: int, steps: int | None) -> Cut:
            node = self.graph.nodes[index]
            return Cut(
                index, node.name, ShapeProbe(symbols[index].get_children()[0]), axis, steps, node.op == "SliceChannel"
            )

        yield from (cut(source.index, source.axis, source.length) for source in self.sources)
        for index, node in enumerate(self.graph.nodes):
            if node.action is Action.SCAN:
                yield cut(index, 0, None)
            elif may_be_short and node.op == "SliceChannel" and node.number("num_outputs", 0) < FEWEST_STEPS:
                yield cut(index, node.axis, node.number("num_outputs", 0))

    def cuts_after(self, name: str) -> list[Cut]:
        reached = self.graph.downstream(self.graph.variables([name]))
        return [cut for cut in self.cuts if self.graph.nodes[cut.node].inputs[0][0] in reached]

    def time_axis(self, name: str, shapes: InputShapes) -> int | None:
        """The axis of an input that the first loop to read it runs along."""
        return next((cut.axis_of(name, shapes) for cut in self.cuts_after(name)), None)

    def misfit(self, shapes: InputShapes) -> str | None:
        """Why this graph, as it is, is not the one for these shapes."""
        return (
            objection(self.analysis, shapes)
            or self._other_steps(shapes)
            or self._doubt(shapes)
            or self.against(self.unfoldings(shapes), shapes)
        )

    def unfoldings(self, shapes: InputShapes) -> list[Trace]:
        may_unfold = any(map(written_sizes, self.graph.nodes))
        return list(unfoldings(self.graph, self.analysis.internals().shapes(shapes))) if may_unfold else []

    def against(self, traces: Iterable[Trace], shapes: InputShapes) -> str | None:
        """The first trace that these shapes contradict. One that the training contradicted too is a coincidence."""
        internals = self.analysis.internals()
        for trace in traces:
            node, edges = self.graph.nodes[trace.node], internals.shapes(shapes)
            if trace.holds(edges) or node.name in self.length_free or node.op in self.length_free:
                continue
            if not self.trained_on or trace.holds(internals.shapes(self.trained_on)):
                size = edges[trace.sequence][trace.axis]
                return f"Operator {node.name} seems written for an axis of {trace.size}, where the request has {size}."
        return None

    def _other_steps(self, shapes: InputShapes) -> str | None:
        """Slices accept a longer sequence, and a split accepts a multiple of its length."""
        for cut in self.cuts:
            extent = cut.extent(shapes) if cut.steps else None
            if not cut.steps or not extent or extent == cut.steps:
                continue
            if self.trained_on and extent == cut.extent(self.trained_on):
                continue
            for name, shape in shapes.items():
                axis = cut.axis_of(name, shapes)
                if axis is None:
                    continue
                if not cut.is_split:
                    return f"Operator {cut.name} is one of the slices that read {cut.steps} steps of {extent}."
                # If it would run with one value for each step too, no weight vouches for several.
                single = resized({name: shape}, {InputAxis(name, axis): max(1, shape[axis] * cut.steps // extent)})
                if self.trained_on or not objection(self.analysis, single, partial=True):
                    return f"Operator {cut.name} splits a sequence into {cut.steps} steps; the request has {extent}."
        return None

    def _doubt(self, shapes: InputShapes) -> str | None:
        if self.sources or not (self.analysis.slices or self.trained_on):
            return None
        run = self._run(shapes)
        reference = self._run(self.trained_on) if self.trained_on else None
        doubt = partial_reads.doubt(run, reference)
        if doubt:
            return f"The graph {doubt}."
        if reference is not None:
            return self._old_length(shapes, reference.inputs)
        for tail in partial_reads.unread_tails(run):
            if tail.steps == tail.stop and (self.has_siblings or (tail.steps > 1 and self._shares_weights())):
                return f"Operator {tail.operator} is one of the slices that read {tail.stop} steps of {tail.size}."
        return None

    def _run(self, shapes: InputShapes) -> partial_reads.ShapedGraph:
        rows = next(iter(shapes.values()))[0]
        return partial_reads.ShapedGraph(self.graph, self.analysis.internals().shapes(shapes), shapes, rows)

    def _shares_weights(self) -> bool:
        return any(len(self.graph.readers[index]) > 1 for index in self.graph.variables(roles.weights(self.graph)))

    def _old_length(self, shapes: InputShapes, trained_on: InputShapes) -> str | None:
        """An RNN operator or an embedding takes any length, but arithmetic behind it may hold the old one."""
        lengths = {cut.extent(trained_on) for cut in self.cuts if cut.extent(trained_on) != cut.extent(shapes)}
        sequences = {name for name, shape in trained_on.items() if len(shape) == 3} | roles.word_ids(self.graph).keys()
        for name in [] if self.cuts else sequences & trained_on.keys():
            lengths.update(old for old, new in zip(trained_on[name][1:], shapes[name][1:]) if old != new)
        for node in self.graph.nodes:
            if node.name in self.length_free or node.op in self.length_free:
                continue
            scalar = abs(float(node.attrs.get("scalar", 0))) if node.op.endswith("_scalar") else 0
            for length in lengths if scalar not in (0, 1) else ():
                if length and is_a_power_of_the_length([(length, scalar)]):
                    return f"Operator {node.name} holds the constant {scalar:g}, which may come from the length."
        return None


def objection(analysis: Analysis, shapes: InputShapes, *, partial: bool = False) -> str | None:
    """What shape inference has against these inputs. With `partial`, others are still to come."""
    try:
        outputs = analysis.shapes(shapes).outputs
    except InferenceError as rejection:
        return str(rejection)
    if None in outputs and not partial and not analysis.is_dynamic():
        return "An output would be empty, or its shape cannot be inferred."
    return None
