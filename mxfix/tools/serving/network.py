"""A trained network without its losses, and which graph answers which shapes."""

from __future__ import annotations

import contextlib
import copy
import itertools
import operator
from typing import Collection, Hashable, Mapping, NamedTuple, Sequence

import numpy as np

from mxfix.errors import MxfixError, ShapeError, UnrollError
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.host import zero_is_a_size
from mxfix.host.types import Context, NDArray, Symbol
from mxfix.tools.serving import example_shapes
from mxfix.tools.serving.interface import Interface, listed, refusal
from mxfix.tools.serving.layout import Layout
from mxfix.tools.serving.loopless_buckets import PIN_THE_LENGTH, free_of_keys, key_is_the_length
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.tools.serving.unrolling import Unroller
from mxfix.transforms.dynamic_length import Axes
from mxfix.transforms.free_length import LengthFamily, free_of_length
from mxfix.transforms.fuse.support import FusionUse
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.loops.sources import FEWEST_STEPS

CHOOSE_ONE = "Choose one: mxfix.Predictor(mx.sym.load(its file), mx.nd.load(the file of weights))."
_VOUCH = (
    "If the operator does not depend on the length, vouch for it with length_free=[its name]. If it does, save the "
    "network at a second length too, as a bucket."
)
_TELL_THE_SHAPES = "If the graph holds a batch size or a length, give the input shapes of the training as trained_on."
_MOST_MASKS = 4


class Free(NamedTuple):
    """The one graph for every length and batch size, or why there is none."""

    analysis: Analysis | None
    reason: str = ""
    like: InputShapes | None = None  # if it measures the length of its inputs, their other sizes have to be these

    @property
    def symbol(self) -> Symbol | None:
        return self.analysis.symbol if self.analysis else None


class Network:
    """`shapes`, in the methods, gives each input's shape by its name, and may give those of states."""

    def __init__(
        self,
        originals: list[SavedGraph],
        weights: dict[str, NDArray],
        interface: Interface,
        trained_on: InputShapes | None,
        length_free: Collection[str],
        context: Context,
        trained_key: Hashable = None,
    ) -> None:
        """`trained_key` is the bucket that `trained_on` belongs to, if the user said so."""
        self.originals = sorted(originals, key=lambda each: each.rank, reverse=True)
        self.weights, self.interface, self.length_free, self.context = weights, interface, length_free, context
        self.inputs, self.states, self.dtypes = interface.inputs, interface.states, interface.dtypes
        self.outputs: list[str] = self.longest.analysis.symbol.list_outputs()
        self.trained_on, self.has_numpy_shapes = trained_on, zero_is_a_size()
        self.example = trained_on or self._guess(self.longest)
        self.layout = Layout(self.longest, interface, self.example)
        self._free: dict[tuple[int, ...], Free] = {}
        example = self.example and self.with_states(self.example)
        if example:
            self._settle(example, trained_key)
        if example and not trained_on and len(self.originals) == 1 and not self.longest.sources:
            self.example = self._at_its_own_length(example)
        looped = [each for each in self.originals if each.sources]
        self._unroller = Unroller(looped, self.layout, example, self._weight_shapes(), length_free)
        if example:
            self._tell_masks_from_features(example)

    @property
    def longest(self) -> SavedGraph:
        return self.originals[0]

    def knowing(self, shapes: Mapping[str, Sequence[int]]) -> Network:
        """This network as trained on these shapes, if it could not tell its own length without them."""
        trained_on = {name: tuple(map(operator.index, shapes[name])) for name in self.inputs if name in shapes}
        is_whole = all(min(trained_on.get(name, ()), default=0) > 0 for name in self.inputs)
        if self.trained_on or self.longest.sources or not is_whole:
            return self
        originals = list(map(copy.copy, self.originals))
        return Network(originals, self.weights, self.interface, trained_on, self.length_free, self.context)

    def _weight_shapes(self) -> InputShapes:
        return {name: weight.shape for name, weight in self.weights.items()}

    def _guess(self, original: SavedGraph) -> InputShapes | None:
        return example_shapes.guess(original, self.inputs, self._weight_shapes(), self.interface.with_states)

    def _settle(self, shapes: InputShapes, key: Hashable) -> None:
        """Finds the graph that the example belongs to, and takes the batch size out of every graph."""
        fitting = [each for each in self.originals if self.trained_on and not objection(each.analysis, shapes)]
        if self.trained_on and not fitting:
            reason = objection(self.longest.analysis, shapes)
            raise refusal(f"The graph cannot have been trained on {listed(shapes)}.\n{reason}", "Mend trained_on.")
        owner = self._owner(fitting, shapes, key) if fitting else self.longest
        owner.trained_on = shapes if self.trained_on else None
        rows = self.layout.rows(shapes)
        if not self.trained_on and not owner.misfit(self.layout.with_rows(shapes, rows + 1)):
            return
        if owner.free_the_batch_size(shapes, rows):
            for other in self.originals:
                own = self._guess(other) if other is not owner else None
                if own:
                    other.free_the_batch_size(self.with_states(own), self.layout.rows(own))

    def _at_its_own_length(self, guessed: InputShapes) -> InputShapes | None:
        """A guess takes any length that the graph accepts, which need not be one that it is right for."""
        edges = self.longest.analysis.internals().shapes(guessed)
        gaps = [each.size - edges[each.sequence][each.axis] for each in self.layout.traces(self.longest, guessed)]
        candidates = (self.layout.longer(guessed, gap) for gap in [0, *gaps])
        found = next((shapes for shapes in candidates if not self.misfit(self.longest, shapes)), None)
        return found and {name: found[name] for name in self.inputs}

    def _owner(self, fitting: list[SavedGraph], shapes: InputShapes, key: Hashable) -> SavedGraph:
        """The bucket that was trained on these shapes. Without unrolled loops, several may accept them."""
        candidates = fitting
        if not self.longest.sources and len(fitting) > 1:
            as_long = [each for each in fitting if each.key == self.layout.length(shapes)]
            shown = [each for each in as_long if key_is_the_length(each, self.layout, shapes)]
            candidates = [each for each in fitting if each.key == key] or shown or fitting
        return next((each for each in candidates if not each.misfit(shapes)), candidates[0])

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

    def axes(self, shapes: InputShapes) -> dict[str, Axes]:
        return self.layout.axes(shapes)

    def with_states(self, shapes: InputShapes) -> InputShapes:
        return {**self.interface.with_states(shapes, self.layout.rows(shapes)), **shapes} if self.states else shapes

    def symbol_for(self, shapes: InputShapes) -> Symbol:
        return self.analysis_for(shapes).symbol

    def analysis_for(self, shapes: InputShapes) -> Analysis:
        """The graph for these shapes, with its loops as cells: one that was saved, or else one unrolled again."""
        shapes = self.with_states(shapes)
        free = self.free(shapes).analysis if len(self.originals) > 1 and not self.longest.sources else None
        if free:
            reason = objection(free, shapes)
            if reason:
                raise self.cannot_run(shapes, reason)
            return free
        saved = self._saved(self._unroller.originals, shapes)
        if saved:
            return saved
        obstacle = None
        try:
            unrolled = self._unroller.unrolled(shapes)
            if unrolled:
                return unrolled
        except OperatorError as error:
            obstacle = error
        saved = self._saved([each for each in self.originals if not each.sources], shapes)
        if saved:
            return saved
        if obstacle is None:
            raise self.cannot_run(
                shapes, self.misfit(self.longest, shapes), "" if self.trained_on else _TELL_THE_SHAPES
            )
        if self.example and self.layout.ranks(shapes) != self.layout.ranks(self.example):
            raise self.cannot_run(shapes, str(obstacle))
        raise self.cannot_run(shapes, f"{obstacle}\nIt was saved for {self.saved_lengths()}.", _VOUCH, UnrollError)

    def misfit(self, original: SavedGraph, shapes: InputShapes) -> str | None:
        """Why a saved graph, as it is, is not the one for these shapes."""
        reason = original.misfit(shapes) or self.layout.other_length(original, shapes)
        # Among buckets a trace must not choose the graph: the 6 of `total / (T - 1)` belongs to another one.
        if reason or original.sources or original.has_siblings:
            return reason
        return original.against(self.layout.traces(original, shapes), shapes)

    def _saved(self, originals: list[SavedGraph], shapes: InputShapes) -> Analysis | None:
        fitting = [each for each in originals if not self.misfit(each, shapes)]
        if len(fitting) > 1:
            message = f"{len(fitting)} different graphs of this checkpoint accept {listed(shapes)}."
            raise refusal(message, CHOOSE_ONE if self.longest.sources else f"{CHOOSE_ONE} {PIN_THE_LENGTH}")
        return fitting[0].analysis if fitting else None

    def cannot_run(
        self, shapes: InputShapes, reason: str | None, remedy: str = "", error: type[MxfixError] = ShapeError
    ) -> MxfixError:
        usual = f"It runs, for instance, {listed(self.example)}." if self.example else ""
        usual_states = self.interface.with_states({}, self.layout.rows(shapes))
        shapes = {name: shape for name, shape in shapes.items() if usual_states.get(name) != shape}
        return refusal(f"This network cannot run {listed(shapes)}.\n{reason}", f"{usual} {remedy}".strip(), error)

    def saved_lengths(self) -> str:
        lengths = sorted({each.lengths for each in self.originals if each.sources})
        return ", ".join("/".join(map(str, dict.fromkeys(each))) for each in lengths) + " steps"

    def free(self, shapes: InputShapes) -> Free:
        """The answer holds for all inputs of these ranks."""
        if not self.longest.sources and len(self.originals) == 1:
            return Free(self.longest.analysis)
        asked, ranks = shapes, self.layout.ranks(shapes)
        if ranks not in self._free:
            if self.example and self.layout.ranks(self.example) == ranks:
                shapes = self.example
            elif self.longest.sources and not self._shows_loops(shapes):
                return Free(None, "These inputs are too short to show its loops.")
            elif not self.longest.sources and all(objection(each.analysis, shapes) for each in self.originals):
                return Free(None, "No bucket accepts these inputs.")  # a bad request must not decide for later ones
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
        types = {np.dtype(weight.dtype).name for weight in self.weights.values()}
        dtype = types.pop() if len(types) == 1 else "float32"
        if not self.longest.sources:
            return Free(free_of_keys(self.originals, self.layout, shapes, dtype))

        def graph_for(probe: InputShapes) -> Analysis:
            return self._unroller.unrolled(probe) or self.longest.analysis

        use = FusionUse(self.context, dtypes={name: each.name for name, each in self.dtypes.items()})
        lengths = [source.length for source in loops_of(self.analysis_for(shapes)).sources]
        found = free_of_length(LengthFamily(graph_for, self.axes(shapes), dtype, use), shapes, lengths)
        return Free(found.analysis, like=shapes if found.measures_inputs else None)
