"""One graph as it was saved, but for its losses, and the shapes that it is right for."""

from __future__ import annotations

from typing import Collection, Hashable, Iterator, NamedTuple

from mxfix.graph.analysis import Analysis
from mxfix.graph.bodies import check_bodies
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import InputShapes, Shape
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, all_axes, resized
from mxfix.host import zero_is_a_size
from mxfix.host.types import Symbol
from mxfix.transforms.free_batch import Unfolding, free_of_batch_size
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.loops.sources import FEWEST_STEPS, Source
from mxfix.transforms.verdict.doubts import DoubtError
from mxfix.transforms.verdict.own_sizes import OwnSizes
from mxfix.transforms.verdict.probes import Axes
from mxfix.transforms.verdict.resizing import Evidence


class Cut(NamedTuple):
    """A place where a sequence is taken step by step."""

    node: int
    name: str
    sequence: ShapeProbe
    axis: int
    steps: int | None  # None for an operator that takes any number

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
        return next(self.axes_of(name, shapes), None)

    def axes_of(self, name: str, shapes: InputShapes) -> Iterator[int]:
        """All that it follows, the likeliest first. One of size 1 may be a height that is merged with time."""
        extent = self.extent(shapes)
        for axis, size in sorted(enumerate(shapes[name]), key=lambda each: (each[1] != extent, each[1] == 1)):
            # Words and their mask grow only together.
            alike = [each for each in all_axes(shapes) if each.name != name and each.size_in(shapes) == size > 1]
            companies = [[], [each for each in alike if each.number == axis], *([each] for each in alike)]
            grown = (dict.fromkeys([InputAxis(name, axis), *company], 2 * size + 8) for company in companies)
            if next(filter(None, (self.extent(resized(shapes, sizes)) for sizes in grown)), extent) != extent:
                yield axis


class SavedGraph:
    def __init__(self, symbol: Symbol, key: Hashable, length_free: Collection[str], *, has_siblings: bool) -> None:
        self.key, self.length_free, self.has_siblings = key, length_free, has_siblings
        self.trained_on: InputShapes | None = None
        self._read(symbol)

    def take_as_own(self, shapes: InputShapes | None) -> None:
        """Note the shapes that the graph was trained on."""
        self.trained_on = shapes
        # Among buckets a divisor must not choose the graph: the 6 of `total / (T - 1)` belongs to another one.
        self.sizes = OwnSizes(self.analysis, self.length_free, shapes, trusts_divisors=not self.has_siblings)

    def _read(self, symbol: Symbol) -> None:
        self.analysis = Analysis(symbol)
        self.graph = self.analysis.graph
        self.take_as_own(self.trained_on)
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

    def free_the_batch_size(self, shapes: InputShapes, batch: InputAxis, dtype: str) -> bool:
        """Whether the graph had it written in."""
        without_loops = Unfolding.STAYS if self.has_siblings else Unfolding.COPIES_THE_SIZES
        unfolding = Unfolding.SPELLS_THE_LENGTH if self.sources else without_loops
        symbol = free_of_batch_size(self.analysis, shapes, batch, unfolding, dtype)
        if symbol is not None:
            self._read(symbol)
        return symbol is not None

    def _cuts(self) -> Iterator[Cut]:
        symbols = self.analysis.internals().nodes()
        may_be_short = self.has_siblings and not self.sources  # a bucket of one or two steps shows no loop

        def cut(index: int, axis: int, steps: int | None) -> Cut:
            node = self.graph.nodes[index]
            return Cut(index, node.name, ShapeProbe(symbols[index].get_children()[0]), axis, steps)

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

    def misfit(self, shapes: InputShapes, batch: Axes, proven: Collection[InputAxis] = ()) -> OperatorError | None:
        """Why this graph, as it is, is not the one for these shapes. Sizes on the `proven` axes are right for it."""
        reason = objection(self.analysis, shapes)
        if reason:
            return OperatorError(reason=reason)
        found = self.sizes.doubts(shapes, batch, proven)
        return DoubtError(found) if found else None

    def evidence_of_length(self, shapes: InputShapes, times: Collection[InputAxis]) -> Evidence:
        """How well the graph shows that it was written for the length of these shapes."""
        if objection(self.analysis, shapes) or not times:
            return Evidence.FITS_ANOTHER
        others = [axis for axis in all_axes(shapes) if axis not in times]
        variables = OwnSizes(self.analysis, ()).variables(shapes, frozenset(), others)
        return max((each.evidence for each in variables), default=Evidence.FITS)


def objection(analysis: Analysis, shapes: InputShapes, *, partial: bool = False) -> str | None:
    """What shape inference has against these inputs. With `partial`, others are still to come."""
    try:
        outputs = analysis.exact_shapes(shapes).outputs
        check_bodies(analysis, shapes)
        _check_slices(analysis, shapes)
    except InferenceError as rejection:
        return str(rejection)
    if None in outputs and not partial and not analysis.is_dynamic():
        return "An output would be empty, or its shape cannot be inferred."
    return None


def _check_slices(analysis: Analysis, shapes: InputShapes) -> None:
    """`slice` lets through a beginning past the end, and on MXNet 1.6 its empty result then ends the process."""
    internals = analysis.internals() if analysis.may_slice_past_the_end else None
    edges = internals.shapes(shapes) if internals else {}
    for node in internals.graph.nodes if internals and not zero_is_a_size() else ():
        bounds = node.slice_bounds().values() if node.op == "slice" else ()
        for (begin, _), extent in zip(bounds, edges.get(node.inputs[0], ()) if bounds else ()):
            if (begin or 0) >= extent and min(filter(None, node.numbers("step")), default=1) > 0:
                raise InferenceError(node.name, f"it begins at {begin}, on an axis of {extent}")
