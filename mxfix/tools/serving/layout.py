"""Which axis of each input is the batch, and which is time."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.sizes import InputAxis, outputs_vary, resized
from mxfix.tools.serving.interface import Interface
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.transforms.dynamic_length import Axes
from mxfix.transforms.length_signs import Trace, along_time


class Pin(NamedTuple):
    """An input whose length reaches its loop only through a constant, as in `reshape(x, (-1, 35, 8))`."""

    rank: int
    axis: int
    surplus: int  # how much longer it is than the loop


class Layout:
    """The batch is axis 0, unless a loop runs along that, or the network pools over it."""

    def __init__(self, original: SavedGraph, interface: Interface, example: InputShapes | None) -> None:
        self.original, self.interface = original, interface
        self._settled: dict[tuple[int, ...], dict[str, Axes]] = {}
        self._pinned: dict[str, Pin] = {}
        self._features: set[str] = set()
        self._traces: dict[tuple[Analysis, tuple[int, ...]], list[Trace]] = {}
        if example:
            self._pinned = self._pins(example)
            self.axes(example)

    def _pins(self, example: InputShapes) -> dict[str, Pin]:
        found = {}
        for name in self.interface.inputs:
            cut = next(iter(self.original.cuts_after(name)), None)
            if cut and cut.steps and all(cut.axis_of(each, example) is None for each in self.interface.inputs):
                shape = example[name]
                gaps = {axis: abs(shape[axis] - cut.steps) for axis in (1, 0, 2, 3) if axis < len(shape)}
                axis = min(gaps, key=gaps.__getitem__)
                if gaps[axis] <= 1:
                    found[name] = Pin(len(shape), axis, shape[axis] - cut.steps)
        return found

    def other_length(self, original: SavedGraph, shapes: InputShapes) -> str | None:
        """A pinned loop runs whatever the input's length, by broadcasting or by taking rows for steps."""
        for name, pin in self._pinned.items():
            cut = next(iter(original.cuts_after(name)), None)
            if (
                cut
                and cut.steps
                and len(shapes[name]) == pin.rank
                and shapes[name][pin.axis] != cut.steps + pin.surplus
            ):
                return f"Operator {cut.name} takes {cut.steps} steps, whatever the length of {name!r}."
        return None

    def ranks(self, shapes: InputShapes) -> tuple[int, ...]:
        return tuple(len(shapes[name]) for name in self.interface.inputs)

    def axes(self, shapes: InputShapes) -> dict[str, Axes]:
        """Of inputs and states. The first shapes that show a time axis settle it for all of their ranks."""
        ranks = self.ranks(shapes)
        if ranks in self._settled:
            return self._settled[ranks]
        times = self._time_axes({name: shapes[name] for name in self.interface.inputs})
        axes = {name: Axes(int(time == 0 and len(shapes[name]) > 1), time) for name, time in times.items()}
        axes.update({name: Axes(state.batch_axis, None) for name, state in self.interface.states.items()})
        is_shown = self.original.cuts and len(times) == 1 and None not in times.values()
        if is_shown or self._fits(shapes, axes):
            self._settled[ranks] = axes
        return axes

    def _fits(self, shapes: InputShapes, axes: dict[str, Axes]) -> bool:
        """A bad request must not decide for later ones."""
        if not self.original.cuts:
            return not objection(self.original.analysis, shapes, partial=True)
        sizes = {shapes[name][axes[name].batch] for name in self.interface.inputs}
        whole = self.interface.with_states(shapes, min(sizes))
        return len(sizes) == 1 and not self.original.misfit(whole)

    def _time_axes(self, shapes: InputShapes) -> dict[str, int | None]:
        if not self.original.cuts:
            return {name: self._time_axis_without_a_loop(name, shapes) for name in shapes}
        times = {name: self.original.time_axis(name, shapes) for name in shapes}
        times.update({name: pin.axis for name, pin in self._pinned.items() if len(shapes[name]) == pin.rank})
        looped = [(shapes[name], axis) for name, axis in times.items() if axis is not None and axis < 2]
        for name, shape in shapes.items():
            # A mask that is applied behind the loop is laid out like the sequence.
            if not self.original.cuts_after(name) and name not in self._features:
                times[name] = next((axis for other, axis in looped if shape[:2] == other[:2]), None)
        return times

    def _time_axis_without_a_loop(self, name: str, shapes: InputShapes) -> int | None:
        """Rows of words and of vectors are sequences. Images and plain features are not."""
        if len(shapes[name]) != 3 and not (self.interface.vocabularies[name] and shapes[name][1:]):
            return None
        if self._pools_over(0, name, shapes) and not self._pools_over(1, name, shapes):
            return 0
        graph = self.original.graph
        # A convolution that comes before all other layers and moves of axes runs along the last axis of the input.
        for node in map(graph.nodes.__getitem__, sorted(graph.downstream(graph.variables([name])))):
            moves_axes = node.action in (Action.EMBED, Action.TRANSPOSE, Action.RESHAPE) and node.op != "Flatten"
            if node.has(Trait.LINEAR) or moves_axes:
                return 2 if node.action is Action.SLIDE else 1
        return 1

    def _pools_over(self, axis: int, name: str, shapes: InputShapes) -> bool:
        """Whether the outputs keep their shapes when this axis grows."""
        grown = resized(shapes, {InputAxis(name, axis): 2 * shapes[name][axis]})
        return outputs_vary(self.original.analysis.probe, shapes, grown) is False

    def masks(self, shapes: InputShapes) -> list[str]:
        """The inputs that no loop reads, and that are taken to follow the length since they are shaped like one."""
        timed = [name for name, _ in self.times(shapes)]
        return [name for name in timed if self.original.cuts and not self.original.cuts_after(name)]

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

    def traces(self, original: SavedGraph, shapes: InputShapes) -> list[Trace]:
        """Of the length, in a graph without unrolled loops. `shapes` are any that it accepts."""
        key = original.analysis, self.ranks(shapes)
        if key not in self._traces:
            internals = original.analysis.internals()
            # A multiple of the length keeps every division whole, and a neighbour of it keeps a count of windows.
            doubled = resized(shapes, {axis: 2 * axis.size_in(shapes) for axis in self.times(shapes)})
            for other in (doubled, self.longer(shapes, 1), self.longer(shapes, -1)):
                if not objection(original.analysis, other):
                    self._traces[key] = list(
                        along_time(internals.graph, internals.shapes(shapes), internals.shapes(other))
                    )
                    break
        return self._traces.get(key, [])

    def rows(self, shapes: InputShapes) -> int:
        name = self.interface.inputs[0]
        return shapes[name][self.axes(shapes)[name].batch]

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
