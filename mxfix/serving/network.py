"""A trained network without its losses, and which graph answers which shapes."""

from __future__ import annotations

from typing import Collection, NamedTuple

from mxfix.errors import MxfixError, ShapeError, UnrollError
from mxfix.graph.loops.sources import Obstacle
from mxfix.host.types import Context, NDArray, Symbol
from mxfix.rewrite.following import Axes
from mxfix.rewrite.unroll import unrolled_for
from mxfix.serving import examples
from mxfix.serving.interface import Inputs, Interface, listed, refusal
from mxfix.serving.original import Original, objection
from mxfix.shapes.inference import Analysis

CHOOSE_ONE = "Choose one: mxfix.Predictor(mx.sym.load(its file), mx.nd.load(the file of weights))."
_VOUCH = (
    "If the operator does not depend on the length, vouch for it with length_free=[its name]. If it does, save the "
    "network at a second length too, as a bucket."
)


class Free(NamedTuple):
    """The one graph for every length and batch size, or why there is none."""

    analysis: Analysis | None
    reason: str = ""

    @property
    def symbol(self) -> Symbol | None:
        return self.analysis.symbol if self.analysis else None


class Network:
    """`shapes`, in the methods, gives each input's shape by its name, and may give those of states."""

    def __init__(
        self,
        originals: list[Original],
        weights: dict[str, NDArray],
        interface: Interface,
        trained_on: Inputs | None,
        length_free: Collection[str],
        context: Context,
    ) -> None:
        self.originals = sorted(originals, key=lambda each: (each.lengths, len(each.graph.nodes)), reverse=True)
        self.longest = self.originals[0]
        self.weights, self.interface, self.length_free, self.context = weights, interface, length_free, context
        self.inputs, self.states, self.dtypes = interface.inputs, interface.states, interface.dtypes
        self.outputs: list[str] = self.longest.analysis.symbol.list_outputs()
        self._batch_axes: dict[tuple[int, ...], dict[str, int]] = {}
        self._free: dict[tuple[int, ...], Free] = {}
        self.example = trained_on or self.example_of(self.longest)
        if trained_on:
            self._check(trained_on)

    def _check(self, trained_on: Inputs) -> None:
        shapes = self.with_states(trained_on)
        fitting = [each for each in self.originals if not objection(each.analysis, shapes)]
        if not fitting:
            reason = objection(self.longest.analysis, shapes)
            raise refusal(f"The graph cannot have been trained on {listed(trained_on)}.\n{reason}", "Mend trained_on.")
        # Among buckets, the shapes may be those of any one.
        exact = [each for each in fitting if not each.misfit(shapes)]
        (exact or fitting)[0].trained_on = shapes

    def example_of(self, original: Original) -> Inputs | None:
        weights = {name: weight.shape for name, weight in self.weights.items()}
        return examples.guess(original, self.inputs, weights, self.interface.with_states)

    def ranks(self, shapes: Inputs) -> tuple[int, ...]:
        return tuple(len(shapes[name]) for name in self.inputs)

    def batch_axes(self, shapes: Inputs) -> dict[str, int]:
        """Axis 0, unless a loop runs along it."""
        ranks = self.ranks(shapes)
        if ranks not in self._batch_axes:
            is_like_the_example = self.example is not None and self.ranks(self.example) == ranks
            axes = self.axes(self.example if self.example and is_like_the_example else shapes)
            self._batch_axes[ranks] = {name: each.batch for name, each in axes.items()}
        return self._batch_axes[ranks]

    def axes(self, shapes: Inputs) -> dict[str, Axes]:
        given = {name: shapes[name] for name in self.inputs}
        times = {name: self.longest.time_axis(name, given) for name in self.inputs}
        looped = [(given[name], axis) for name, axis in times.items() if axis is not None]
        for name, shape in given.items():
            # A mask that is applied behind the loop is laid out like the sequence.
            if times[name] is None and not self.longest.cuts_after(name):
                times[name] = next((axis for other, axis in looped if axis < 2 and shape[:2] == other[:2]), None)
        axes = {name: Axes(int(time == 0 and len(given[name]) > 1), time) for name, time in times.items()}
        return {**axes, **{name: Axes(state.batch_axis, None) for name, state in self.states.items()}}

    def rows(self, shapes: Inputs) -> int:
        name = self.inputs[0]
        return shapes[name][self.batch_axes(shapes)[name]]

    def with_states(self, shapes: Inputs) -> Inputs:
        return {**self.interface.with_states(shapes, self.rows(shapes)), **shapes} if self.states else shapes

    def symbol_for(self, shapes: Inputs) -> Symbol:
        return self.analysis_for(shapes).symbol

    def analysis_for(self, shapes: Inputs) -> Analysis:
        """The graph for these shapes, with its loops as cells: one that was saved, or else one unrolled again."""
        shapes = self.with_states(shapes)
        looped = [each for each in self.originals if each.sources]
        saved = self._saved(looped, shapes)
        if saved:
            return saved
        obstacle = None
        try:
            unrolled = self.unrolled(shapes) if looped else None
            if unrolled:
                return unrolled
        except Obstacle as error:
            obstacle = error
        saved = self._saved([each for each in self.originals if not each.sources], shapes)
        if saved:
            return saved
        if obstacle is None:
            raise self._cannot_run(shapes, self.longest.misfit(shapes))
        raise self._cannot_run(shapes, f"{obstacle}\nIt was saved for {self.saved_lengths()}.", _VOUCH, UnrollError)

    def _saved(self, originals: list[Original], shapes: Inputs) -> Analysis | None:
        fitting = [each for each in originals if not each.misfit(shapes)]
        if len(fitting) > 1:
            message = f"{len(fitting)} different graphs of this checkpoint accept {listed(shapes)}."
            raise refusal(message, CHOOSE_ONE)
        return fitting[0].analysis if fitting else None

    def unrolled(self, shapes: Inputs) -> Analysis | None:
        """None if no loop changes its length. Raises Obstacle."""
        found = unrolled_for(self.longest.analysis, shapes, self.longest.trained_on, self.length_free)
        if found is None:
            return None
        analysis = Analysis(found[0])
        self.check(analysis, shapes)
        return analysis

    def check(self, analysis: Analysis, shapes: Inputs) -> None:
        reason = objection(analysis, shapes)
        if reason:
            raise self._cannot_run(shapes, reason)

    def _cannot_run(
        self, shapes: Inputs, reason: str | None, remedy: str = "", error: type[MxfixError] = ShapeError
    ) -> MxfixError:
        usual = f"It runs, for instance, {listed(self.example)}." if self.example else ""
        return refusal(f"This network cannot run {listed(shapes)}.\n{reason}", f"{usual} {remedy}".strip(), error)

    def saved_lengths(self) -> str:
        lengths = sorted({each.lengths for each in self.originals if each.sources})
        return ", ".join("/".join(map(str, dict.fromkeys(each))) for each in lengths) + " steps"

    def free(self, shapes: Inputs) -> Free:
        if not self.longest.sources and len(self.originals) == 1:
            return Free(self.longest.analysis)
        return Free(None, "Its loops are not fused.")

    def lengths(self) -> str:
        """In words, for the predictor's description."""
        return f"saved for {self.saved_lengths()}" if self.longest.sources else "no loop to unroll"
