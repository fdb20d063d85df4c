"""A trained network without its losses, and which graph answers which shapes."""

from __future__ import annotations

import contextlib
import copy
import itertools
from typing import Collection, Iterator, NamedTuple

import numpy as np

from mxfix import events
from mxfix.errors import MxfixError, ShapeError, UnrollError
from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.early_pooling import ROUNDED_UP
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.numbers import values
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, all_axes, changed_axes, resized
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Context, NDArray, Symbol
from mxfix.module.inputs.fitting import misshapen_weights
from mxfix.tools.serving.example_shapes import batch_sizes
from mxfix.tools.serving.interface import Interface, listed, refusal
from mxfix.tools.serving.layout import Layout
from mxfix.tools.serving.loopless_buckets import LooplessBuckets
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.tools.serving.selfcheck import check_against_cells
from mxfix.tools.serving.unrolling import Unroller
from mxfix.transforms.free_length import LengthFamily, free_of_length
from mxfix.transforms.fuse.support import FusionUse
from mxfix.transforms.loops.original_shapes import TELL_OLD_SHAPES
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.loops.sources import FEWEST_STEPS
from mxfix.transforms.verdict.doubts import DoubtError
from mxfix.transforms.verdict.own_sizes import OwnSizes
from mxfix.transforms.verdict.resizing import SMALL, Doubt, Evidence
from mxfix.transforms.verdict.stated_sizes import size_attribute

CHOOSE_ONE = "Choose one: mxfix.Predictor(mx.sym.load(its file), mx.nd.load(the file of weights))."
_PIN_THE_LENGTH = "If their keys go with the length, give the input shapes of the largest bucket as trained_on."
_MOST_MASKS = 4


class Free(NamedTuple):
    """The one graph for every length and batch size, or why there is none."""

    analysis: Analysis | None
    reason: str = ""
    like: InputShapes | None = None  # if it measures the length of its inputs, their other sizes have to be these
    listed: tuple[int, ...] = ()  # the outputs that hold, along axis 0, steps which the network lists one by one

    @property
    def symbol(self) -> Symbol | None:
        return self.analysis.symbol if self.analysis else None


class Model(NamedTuple):
    """All that the graphs of one network share."""

    weights: dict[str, NDArray]
    interface: Interface
    length_free: Collection[str]
    context: Context
    is_one_for_all: bool  # the buckets of several lengths all have the same graph, so none of its numbers is a length

    @property
    def weight_shapes(self) -> InputShapes:
        return {name: weight.shape for name, weight in self.weights.items()}

    @property
    def dtype(self) -> str:
        types = {np.dtype(weight.dtype).name for weight in self.weights.values()}
        return types.pop() if len(types) == 1 else "float32"


class Network:
    """The longest of `graphs` comes first. `owner` is the one that runs the `example`, if any shapes are known.

    `shapes`, in the methods, gives each input's shape by its name, and may give those of states.
    """

    def __init__(
        self, graphs: list[SavedGraph], owner: SavedGraph, model: Model, layout: Layout, example: InputShapes | None
    ) -> None:
        self.graphs, self.longest, self._owner, self.model, self.layout = graphs, graphs[0], owner, model, layout
        self.weights, self.interface, self.context = model.weights, model.interface, model.context
        self.inputs, self.states, self.dtypes = self.interface.inputs, self.interface.states, self.interface.dtypes
        self.outputs: list[str] = self.longest.analysis.symbol.list_outputs()
        self.example, self.trained_on = example, owner.trained_on
        self.rounding_up: Network | None = None  # the other reading of an early graph's pooling
        self._warned: dict[str, set[str]] = {}
        self._free: dict[tuple[int, ...], Free] = {}
        self._buckets = LooplessBuckets(graphs, layout) if len(graphs) > 1 and not self.longest.sources else None
        rewritable = [each for each in graphs if each.sources or (each.trained_on and len(graphs) == 1)]
        whole = example and layout.with_states(example)
        self._unroller = Unroller(rewritable, layout, whole, model.weight_shapes, model.length_free)
        # For inputs of each rank, a graph with shapes that it is right for. It judges all sizes but the length.
        self._judges: dict[tuple[int, ...], tuple[OwnSizes, InputShapes]] = {}
        if whole:
            self._judges[layout.ranks(whole)] = owner.sizes, whole
            self._tell_masks_from_features(whole)
        # An RNN operator takes any length, but a reshape beside it may not.
        longer = layout.longer(whole, 1) if whole and self.trained_on and self.longest.cuts else None
        self._states_its_length = bool(longer and not self.longest.sources and objection(self.longest.analysis, longer))

    def _tell_masks_from_features(self, shapes: InputShapes) -> None:
        """An input that is shaped like the sequence is a mask, unless the graph grows only if that input does not."""
        masks = self.layout.masks(shapes)[:_MOST_MASKS]
        choices = [names for count in range(len(masks) + 1) for names in itertools.combinations(masks, count)]
        for features in choices if masks else []:
            longer = {**self.layout.longer(shapes, FEWEST_STEPS), **{name: shapes[name] for name in features}}
            with contextlib.suppress(OperatorError):
                if self._unroller.unrolled(longer) or not objection(self.longest.analysis, longer):
                    self.layout.take_for_features(features)
                    return

    def with_states(self, shapes: InputShapes) -> InputShapes:
        return self.layout.with_states(shapes)

    def analysis_for(self, shapes: InputShapes) -> Analysis:
        """The graph for these shapes, with its loops as cells: one that was saved, or else one written anew."""
        shapes = self.with_states(shapes)
        if self.reading_for(shapes) is not self:
            analysis = self.reading_for(shapes).analysis_for(shapes)
            events.emit(ROUNDED_UP, self._warned)
            return analysis
        try:
            if self._buckets and self._buckets.by_length(shapes):
                return self._from_buckets(self._buckets, shapes)
            return self._saved(shapes) or self._without_its_batch_size(shapes) or self._rewritten(shapes)
        except OperatorError as error:
            raise self.cannot_run(shapes, error) from None

    def reading_for(self, shapes: InputShapes) -> Network:
        """This network, unless only the one whose pooling rounds up accepts these shapes."""
        other = self.rounding_up
        is_other = other and objection(self.longest.analysis, shapes) and not objection(other.longest.analysis, shapes)
        return other if other and is_other else self

    def misfit(self, saved: SavedGraph, shapes: InputShapes) -> OperatorError | None:
        """Why a saved graph, as it is, is not the one for these shapes."""
        sizes = set(all_axes(shapes)) - self.layout.batch(shapes)
        return self.layout.misfit(saved, shapes, sizes if self.model.is_one_for_all else ())

    def _saved(self, shapes: InputShapes) -> Analysis | None:
        """The one saved graph that is right as it is. Where several accept the shapes, it has to show their length."""
        misfits = {each: self.misfit(each, shapes) for each in self.graphs}
        accepting = [each for each, misfit in misfits.items() if misfit is None or isinstance(misfit, DoubtError)]
        fitting = [each for each in accepting if misfits[each] is None]
        if len(accepting) > 1 or self.longest.sources:
            fitting = [each for each in fitting if each.sources or self._shows_the_length(each, shapes)]
        if len(fitting) > 1 or (len(accepting) > 1 and not fitting and not self.longest.sources):
            message = f"{len(accepting)} different graphs of this checkpoint accept {listed(shapes)}."
            is_told = self.longest.sources or self.trained_on
            raise refusal(message, CHOOSE_ONE if is_told else f"{CHOOSE_ONE} {_PIN_THE_LENGTH}")
        for saved in fitting:
            self._judges.setdefault(self.layout.ranks(shapes), (saved.sizes, shapes))
        return fitting[0].analysis if fitting else None

    def _shows_the_length(self, saved: SavedGraph, shapes: InputShapes) -> bool:
        times = self.layout.times(shapes)
        if saved.trained_on and self.layout.ranks(shapes) == self.layout.ranks(saved.trained_on):
            return changed_axes(saved.trained_on, shapes) <= self.layout.batch(shapes)
        # A middle step of a longer bucket can pass for the last one of this request, unless the keys just count.
        are_lengths = isinstance(self.longest.key, int) and self.longest.key > len(self.graphs)
        if are_lengths and isinstance(saved.key, int) and (self.layout.length(shapes) or saved.key) < saved.key - 2:
            return False
        sizes = times or set(all_axes(shapes)) - self.layout.batch(shapes)
        return saved.evidence_of_length(shapes, sizes) is Evidence.FITS

    def _without_its_batch_size(self, shapes: InputShapes) -> Analysis | None:
        """A graph that had no example may show its own batch size now: it is right for this request with those rows."""
        for rows in batch_sizes(self.longest) if not self.example and len(self.graphs) == 1 else ():
            own = self.layout.with_rows(shapes, rows)
            is_own = rows > 1 and own != shapes and not self.misfit(self.longest, own)
            if is_own and self.longest.free_the_batch_size(own, self.layout.batch_of_the_first(own), self.model.dtype):
                return self._saved(shapes)
        return None

    def _rewritten(self, shapes: InputShapes) -> Analysis:
        """The longest graph with its loops unrolled again, and with the sizes that the shapes force."""
        try:
            unrolled = self._unroller.unrolled(shapes)
        except DoubtError as error:
            raise DoubtError([*error.doubts, *self._doubts_beside_the_length(shapes, only_rows=True)]) from None
        except OperatorError:
            if self.longest.sources:
                raise
            unrolled = None
        if unrolled:
            self._judges.setdefault(self.layout.ranks(shapes), (OwnSizes(unrolled, self.model.length_free), shapes))
        found = self._doubts_beside_the_length(shapes, only_rows=True)
        if unrolled and not found:
            return unrolled
        accepting = [each for each in self.graphs if not objection(each.analysis, shapes)]
        misfit = DoubtError(found) if unrolled else self.misfit((accepting or self.graphs)[0], shapes)
        raise misfit or OperatorError(reason="No bucket shows that it was written for this length.")

    def _from_buckets(self, buckets: LooplessBuckets, shapes: InputShapes) -> Analysis:
        analysis = self.free(shapes).analysis or buckets.written_for(shapes)
        reason = objection(analysis, shapes)
        if reason:
            raise OperatorError(reason=reason)
        self.check_beside_the_length(shapes)
        return analysis

    def check_beside_the_length(self, shapes: InputShapes, *, only_rows: bool = False) -> None:
        """Raise a DoubtError unless a graph that is right for this length is right for the other sizes too."""
        found = self._doubts_beside_the_length(shapes, only_rows=only_rows)
        if found:
            raise DoubtError(found)

    def _doubts_beside_the_length(self, shapes: InputShapes, *, only_rows: bool = False) -> list[Doubt]:
        """Judge the request at the length of a saved graph, so that only its other sizes count."""
        layout = self.layout
        sizes, example = self._judges.get(layout.ranks(shapes), (self._owner.sizes, None))
        buckets = self._buckets.by_length(shapes) if self._buckets else {}
        if buckets:
            sizes, length = self._owner.sizes, next(at for at, each in buckets.items() if each is self._owner)
            own = layout.longer(shapes, length - (layout.length(shapes) or 0))
        elif not example:
            return []
        elif only_rows:
            own = layout.with_rows(example, layout.rows(shapes))
        else:
            own = resized(shapes, {axis: axis.size_in(example) for axis in layout.times(shapes)})
        batch = layout.batch(own)
        proven = [axis for axis in all_axes(own) if axis not in batch and (only_rows or axis.name in self.states)]
        return sizes.doubts(own, batch, {*proven, *layout.times(own)})

    def cannot_run(self, shapes: InputShapes, error: OperatorError) -> MxfixError:
        usual = [f"It runs, for instance, {listed(self.example)}."] if self.example else []
        usual_states = self.interface.with_states({}, self.layout.rows(shapes))
        asked = {name: shape for name, shape in shapes.items() if usual_states.get(name) != shape}
        has_other_ranks = self.example and self.layout.ranks(shapes) != self.layout.ranks(self.example)
        is_of_a_loop = bool(self.longest.sources and error.operator and not has_other_ranks)
        saved = f"\nIt was saved for {self.saved_lengths()}." if is_of_a_loop else ""
        misshapen = "" if isinstance(error, DoubtError) else self._misshapen(shapes)
        message = f"This network cannot run {listed(asked)}.\n{misshapen or error}{saved}"
        remedy = " ".join([*usual, *self._remedies(asked, error)])
        return refusal(message, remedy, UnrollError if is_of_a_loop else ShapeError)

    def _misshapen(self, shapes: InputShapes) -> str:
        """Names a weight, if the graph would take these inputs with weights of other shapes."""
        graph, weights = self.longest.graph, self.model.weight_shapes
        unstated = {index: Term("null", graph.nodes[index].name) for index in graph.variables(roles.weights(graph))}
        sentences = misshapen_weights(Analysis(symbol_of(rebuilt(graph, unstated))), shapes, weights)
        return next(iter(sentences.values()), "")

    def _remedies(self, shapes: InputShapes, error: OperatorError) -> Iterator[str]:
        """Those that have not been tried, and that can lead past this error."""
        names = error.names_to_vouch_for(self.model.length_free) if isinstance(error, DoubtError) else []
        is_undecided = isinstance(error, DoubtError) and error.evidence is not Evidence.FITS_ANOTHER
        if not self.trained_on and len(self.graphs) == 1:
            if is_undecided and not objection(self.longest.analysis, self.with_states(shapes)):
                yield f"If it was trained on these very sizes, say so: trained_on={shapes}."
            elif error.remedy.endswith(TELL_OLD_SHAPES) or (not self.example and self._states_sizes(error)):
                yield "If it holds a batch size or a length, give the input shapes of the training as trained_on."
        names = names if names and self._would_run(shapes, names) else []
        if names:
            yield f"If none of these operators depends on the size, vouch for them: length_free={names}."
        if names and len(self.graphs) == 1 and self.layout.length(shapes):
            yield "If one depends on the length, save the network at a second length too, as a bucket."

    def _would_run(self, shapes: InputShapes, vouched: list[str]) -> bool:
        """Whether there would be a graph for these shapes, if the user vouched for these operators."""
        shapes, trusting = self.with_states(shapes), copy.copy(self._unroller)
        trusting.vouched = vouched
        if self._buckets or not all(objection(each.analysis, shapes) for each in self.graphs):
            return True
        try:
            return trusting.unrolled(shapes) is not None
        except OperatorError:
            return False

    def _states_sizes(self, error: OperatorError) -> bool:
        """Whether all that is in the way are sizes that could be made to follow the request, if the old were known."""
        nodes = self.longest.graph.nodes
        if isinstance(error, DoubtError):
            doubted = [node for node in nodes if node.name in [each.operator for each in error.doubts]]
            clashes = any(node.action is Action.BROADCAST for node in doubted)
            return all(node.op == "Reshape" or (clashes and not node.info.scalar) for node in doubted)
        has_windows = any(max(values(node.text("kernel")), default=0) > SMALL for node in nodes if node.op == "Pooling")
        texts = [node.text("shape" if node.op == "Reshape" else size_attribute(node)) for node in nodes]
        return not has_windows and any(value > 1 for text in texts for value in values(text))

    def saved_lengths(self) -> str:
        lengths = sorted({each.lengths for each in self.graphs if each.sources})
        return ", ".join("/".join(map(str, dict.fromkeys(each))) for each in lengths) + " steps"

    def free(self, shapes: InputShapes) -> Free:
        """The answer holds for all inputs of these ranks."""
        if self.longest.sources or len(self.graphs) > 1:
            return self._written_anew(shapes)
        found = self._written_anew(shapes) if self._states_its_length else None
        return found if found and found.analysis else Free(self.longest.analysis)

    def is_proven_free(self, free: Free) -> bool:
        """Whether this graph was written for every length, so that a request is judged by its other sizes alone."""
        return free.analysis is not None and not self._buckets and free.analysis is not self.longest.analysis

    def _written_anew(self, shapes: InputShapes) -> Free:
        asked, ranks = shapes, self.layout.ranks(shapes)
        if ranks not in self._free:
            if self.example and self.layout.ranks(self.example) == ranks:
                shapes = self.example
            elif self.longest.sources and not self._shows_loops(shapes):
                return Free(None, "These inputs are too short to show its loops.")
            elif self._buckets and not self._buckets.by_length(shapes):
                return Free(None, "Nothing shows which length each bucket is for.")
            else:
                self._tell_masks_from_features(shapes)
            try:
                self._free[ranks] = self._free_of_length(self.with_states(shapes))
            except OperatorError as reason:
                self._free[ranks] = Free(None, str(reason))
        free = self._free[ranks]
        if free.like and not self.layout.is_like(asked, free.like):
            return Free(None, f"Its length is free only for inputs like {listed(free.like)}.")
        return free

    def _shows_loops(self, shapes: InputShapes) -> bool:
        sources = loops_of(self.analysis_for(shapes)).sources
        return len(sources) >= len(self.longest.sources) and all(source.length > FEWEST_STEPS for source in sources)

    def _free_of_length(self, shapes: InputShapes) -> Free:
        if self._buckets:
            return Free(self._buckets.free(shapes, self.model.dtype), like=shapes)

        def graph_for(probe: InputShapes) -> Analysis:
            unrolled = self._unroller.unrolled(probe)
            reason = None if unrolled else objection(self.longest.analysis, probe)
            if reason:
                raise OperatorError(reason=reason)
            return unrolled or self.longest.analysis

        batch = tuple(InputAxis(name, axes.batch) for name, axes in self.layout.axes(shapes).items())
        use = FusionUse(
            self.context, dtypes={name: each.name for name, each in self.dtypes.items()}, rolls=True, batch=batch
        )
        lengths = [source.length for source in loops_of(self.analysis_for(shapes)).sources]
        found = free_of_length(
            LengthFamily(graph_for, self.layout.axes(shapes), self.model.dtype, use), shapes, lengths
        )
        if found.analysis.has_loops:
            check_against_cells(found, self.weights, self.interface, self.context)
        return Free(
            found.analysis, like=shapes if found.measures_inputs or not self.example else None, listed=found.listed
        )
