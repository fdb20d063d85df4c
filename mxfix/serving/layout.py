"""Which axis of each input is the batch, and which is time."""

from __future__ import annotations

from mxfix.rewrite.following import Axes
from mxfix.serving.interface import Inputs, Interface
from mxfix.serving.original import Original, resized


class Layout:
    """The batch is axis 0, unless a loop runs along that."""

    def __init__(self, original: Original, interface: Interface, example: Inputs | None) -> None:
        self.original, self.interface = original, interface
        self._settled: dict[tuple[int, ...], dict[str, Axes]] = {}
        if example:
            self.axes(example)

    def ranks(self, shapes: Inputs) -> tuple[int, ...]:
        return tuple(len(shapes[name]) for name in self.interface.inputs)

    def axes(self, shapes: Inputs) -> dict[str, Axes]:
        """Of inputs and states. The first shapes that show a time axis settle it for all of their ranks."""
        ranks = self.ranks(shapes)
        if ranks in self._settled:
            return self._settled[ranks]
        times = self._time_axes({name: shapes[name] for name in self.interface.inputs})
        axes = {name: Axes(int(time == 0 and len(shapes[name]) > 1), time) for name, time in times.items()}
        axes.update({name: Axes(state.batch_axis, None) for name, state in self.interface.states.items()})
        if (len(times) == 1 and None not in times.values()) or not self.original.cuts or self._fits(shapes, axes):
            self._settled[ranks] = axes
        return axes

    def _fits(self, shapes: Inputs, axes: dict[str, Axes]) -> bool:
        """A bad request must not decide for later ones."""
        sizes = {shapes[name][axes[name].batch] for name in self.interface.inputs}
        whole = self.interface.with_states(shapes, min(sizes))
        return len(sizes) == 1 and not self.original.misfit(whole)

    def _time_axes(self, shapes: Inputs) -> dict[str, int | None]:
        if not self.original.cuts:
            return {
                name: 1 if self.interface.vocabularies[name] and shape[1:] else None for name, shape in shapes.items()
            }
        times = {name: self.original.time_axis(name, shapes) for name in shapes}
        looped = [(shapes[name], axis) for name, axis in times.items() if axis is not None and axis < 2]
        for name, shape in shapes.items():
            # A mask that is applied behind the loop is laid out like the sequence.
            if not self.original.cuts_after(name):
                times[name] = next((axis for other, axis in looped if shape[:2] == other[:2]), None)
        return times

    def rows(self, shapes: Inputs) -> int:
        name = self.interface.inputs[0]
        return shapes[name][self.axes(shapes)[name].batch]

    def with_rows(self, shapes: Inputs, rows: int) -> Inputs:
        axes = self.axes(shapes)
        return {name: resized(shape, axes[name].batch, rows) for name, shape in shapes.items()}

    def longer(self, shapes: Inputs, steps: int) -> Inputs:
        times = {name: axes.time for name, axes in self.axes(shapes).items() if axes.time is not None}
        return {
            **shapes,
            **{name: resized(shapes[name], axis, shapes[name][axis] + steps) for name, axis in times.items()},
        }
