"""Which axis of each input is the batch, and which is time."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from mxfix.graph import roles
from mxfix.graph.batch_axes import BatchAxes, Placement
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.sizes import InputAxis, all_axes, resized
from mxfix.tools.serving.interface import Interface, refusal
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.transforms.dynamic_length import InputLayout
from mxfix.transforms.loops.sources import FEWEST_STEPS


class Pin(NamedTuple):
    """An input whose length reaches its loop only through a constant, as in `reshape(x, (-1, 35, 8))`."""

    rank: int
    axis: int


class Layout:
    """The batch is axis 0, unless a loop runs along that, or only axis 1 keeps its rows apart."""

    def __init__(self, saved: SavedGraph, interface: Interface, example: InputShapes | None) -> None:
        self.saved, self.interface = saved, interface
        self._settled: dict[tuple[int, ...], dict[str, InputLayout]] = {}
        self._pinned: dict[str, Pin] = {}
        self._features: set[str] = set()
        if example:
            self._pinned = self._pins(example)
            self.axes(example)

    def _pins(self, example: InputShapes) -> dict[str, Pin]:
        found = {}
        for name in self.interface.inputs:
            cut = next(iter(self.saved.cuts_after(name)), None)
            steps = cut and (cut.steps or cut.extent(example))
            if (
                cut
                and steps
                and (cut.steps or steps >= FEWEST_STEPS)
                and all(cut.axis_of(each, example) is None for each in self.interface.inputs)
            ):
                shape = example[name]
                gaps = {axis: abs(shape[axis] - steps) for axis in (1, 0, 2, 3) if axis < len(shape)}
                axis = min(gaps, key=gaps.__getitem__)
                if gaps[axis] <= 1 and not (axis == len(shape) - 1 and self._is_projected(name)):
                    found[name] = Pin(len(shape), axis)
        return found

    def _is_projected(self, name: str) -> bool:
        """Whether a weight fixes the input's last axis, which then is as long as the sequence only by chance."""
        graph = self.saved.graph
        return any(
            roles.is_projection(graph.nodes[at]) for index in graph.variables([name]) for at in graph.readers[index]
        )

    def ranks(self, shapes: InputShapes) -> tuple[int, ...]:
        return tuple(len(shapes[name]) for name in self.interface.inputs)

    def axes(self, shapes: InputShapes) -> dict[str, InputLayout]:
        """Of inputs and states. The first shapes that show a time axis settle it for all of their ranks."""
        ranks = self.ranks(shapes)
        if ranks in self._settled:
            return self._settled[ranks]
        times = self._time_axes({name: shapes[name] for name in self.interface.inputs})
        axes = {name: InputLayout(int(time == 0 and len(shapes[name]) > 1), time) for name, time in times.items()}
        axes.update({name: InputLayout(state.batch_axis, None) for name, state in self.interface.states.items()})
        is_shown = self.saved.cuts and len(times) == 1 and None not in times.values()
        if is_shown or self._fits(shapes, axes):
            self._settled[ranks] = axes
        return axes

    def _fits(self, shapes: InputShapes, axes: dict[str, InputLayout]) -> bool:
        """A bad request must not decide for later ones."""
        if not self.saved.cuts:
            return not objection(self.saved.analysis, shapes, partial=True)
        sizes = {shapes[name][axes[name].batch] for name in self.interface.inputs}
        whole = self.interface.with_states(shapes, min(sizes))
        return len(sizes) == 1 and not objection(self.saved.analysis, whole)

    def _time_axes(self, shapes: InputShapes) -> dict[str, int | None]:
        if not self.saved.cuts:
            return {name: self._time_axis_without_a_loop(name, shapes) for name in shapes}
        times = {name: self.saved.time_axis(name, shapes) for name in shapes}
        times.update({name: pin.axis for name, pin in self._pinned.items() if len(shapes[name]) == pin.rank})
        looped = [(shapes[name], axis) for name, axis in times.items() if axis is not None and axis < 2]
        for name, shape in shapes.items():
            # A mask that is applied behind the loop is laid out like the sequence.
            if not self.saved.cuts_after(name) and name not in self._features:
                times[name] = next((axis for other, axis in looped if shape[:2] == other[:2]), None)
        return times

    def _time_axis_without_a_loop(self, name: str, shapes: InputShapes) -> int | None:
        """Rows of words and of vectors are sequences. Images and plain features are not."""
        if len(shapes[name]) != 3 and not (self.interface.vocabularies[name] and shapes[name][1:]):
            return None
        if self._is_time_major(name, shapes):
            return 0
        graph = self.saved.graph
        # A convolution that comes before all other layers and moves of axes runs along the last axis of the input.
        for node in map(graph.nodes.__getitem__, sorted(graph.downstream(graph.variables([name])))):
            moves_axes = node.action in (Action.EMBED, Action.TRANSPOSE, Action.RESHAPE) and node.op != "Flatten"
            if node.has(Trait.LINEAR) or moves_axes:
                return 2 if node.action is Action.SLIDE else 1
        return 1

    def _is_time_major(self, name: str, shapes: InputShapes) -> bool:
        """Whether the graph works along axis 0 of this input, and provably not along axis 1."""
        alike = [each for each, shape in shapes.items() if shape[:2] == shapes[name][:2]]
        axes = {each: int(each in alike) for each in shapes}
        return not self._keeps_rows_apart(shapes, dict.fromkeys(shapes, 0)) and self._keeps_rows_apart(shapes, axes)

    def _keeps_rows_apart(self, shapes: InputShapes, axes: dict[str, int]) -> bool:
        """Whether the graph runs with any number of rows along these axes, and no row affects another."""

        def shapes_for(rows: int) -> InputShapes:
            inputs = resized(shapes, {InputAxis(name, axis): rows for name, axis in axes.items()})
            return self.interface.with_states(inputs, rows)

        try:
            placements = {name: Placement(axis) for name, axis in axes.items()}
            return not BatchAxes(self.saved.analysis.internals(), shapes_for, placements).mixes_rows()
        except InferenceError:
            return False

    def axes_for_rows(self, shapes: InputShapes) -> dict[str, int]:
        """Where single sequences of these shapes get their batch axis. Refuses unless the graph shows that."""

        def with_one_row(axes: dict[str, int]) -> InputShapes:
            return {name: (*shape[: axes[name]], 1, *shape[axes[name] :]) for name, shape in shapes.items()}

        first = dict.fromkeys(shapes, 0)
        if self.saved.cuts:  # whichever axis a loop runs along, the batch's is the other one of the first two
            return {name: each.batch for name, each in self.axes(with_one_row(first)).items()}
        second = {name: min(1, len(shape)) for name, shape in shapes.items()}
        accepted = [
            axes
            for axes in ([first, second] if first != second else [first])
            if not objection(self.saved.analysis, self.interface.with_states(with_one_row(axes), 1))
        ]
        proven = [axes for axes in accepted if self._keeps_rows_apart(with_one_row(axes), axes)]
        if len(accepted) > 1 and not proven and with_one_row(first) != with_one_row(second):
            message = "The graph does not show whether the rows of a batch lie along axis 0 or axis 1."
            raise refusal(message, "Call the predictor on each sequence, with its batch axis.")
        return (proven or accepted or [first])[0]

    def masks(self, shapes: InputShapes) -> list[str]:
        """The inputs that no loop reads, and that are taken to follow the length since they are shaped like one."""
        timed = [name for name, _ in self.times(shapes)]
        return [name for name in timed if self.saved.cuts and not self.saved.cuts_after(name)]

    def take_for_features(self, names: Iterable[str]) -> None:
        """These inputs are as wide as the sequence is long only by chance."""
        self._features.update(names)
        self._settled.clear()

    def times(self, shapes: InputShapes) -> list[InputAxis]:
        return [InputAxis(name, axes.time) for name, axes in self.axes(shapes).items() if axes.time is not None]

    def length(self, shapes: InputShapes) -> int | None:
        """None unless the inputs have one length."""
        lengths = {axis.size_in(shapes) for axis in self.times(shapes)}
        return lengths.pop() if len(lengths) == 1 else None

    def rows(self, shapes: InputShapes) -> int:
        return self.batch_of_the_first(shapes).size_in(shapes)

    def batch_of_the_first(self, shapes: InputShapes) -> InputAxis:
        name = self.interface.inputs[0]
        return InputAxis(name, self.axes(shapes)[name].batch)

    def with_states(self, shapes: InputShapes) -> InputShapes:
        return {**self.interface.with_states(shapes, self.rows(shapes)), **shapes} if self.interface.states else shapes

    def batch(self, shapes: InputShapes) -> frozenset[InputAxis]:
        """The axes that hold the rows. An input that all rows share, such as a temperature, has none."""
        axes = [InputAxis(name, each.batch) for name, each in self.axes(shapes).items() if name in shapes]
        rows = max(axis.size_in(shapes) for axis in axes[: len(self.interface.inputs)])
        return frozenset(axis for axis in axes if axis.size_in(shapes) == rows)

    def misfit(self, saved: SavedGraph, shapes: InputShapes, proven: Iterable[InputAxis] = ()) -> OperatorError | None:
        """Why a saved graph, as it is, is not the one for these shapes."""
        of_states = [axis for axis in all_axes(shapes) if axis.name in self.interface.states]
        batch = self.batch(shapes)
        return saved.misfit(shapes, batch, {*proven, *(set(of_states) - batch)})

    def with_rows(self, shapes: InputShapes, rows: int) -> InputShapes:
        axes = self.axes(shapes)
        return resized(shapes, {InputAxis(name, axes[name].batch): rows for name in shapes})

    def is_like(self, shapes: InputShapes, other: InputShapes) -> bool:
        """Whether the inputs differ only in their batch size and length."""
        axes = self.axes(other)
        return self.ranks(shapes) == self.ranks(other) and all(
            axis in axes[name] or size == other[name][axis]
            for name in self.interface.inputs
            for axis, size in enumerate(shapes[name])
        )

    def longer(self, shapes: InputShapes, steps: int) -> InputShapes:
        return resized(shapes, {axis: axis.size_in(shapes) + steps for axis in self.times(shapes)})
