"""Finds the input axes that a graph accepts at other sizes, by asking shape inference."""

from __future__ import annotations

import itertools
from typing import Callable, FrozenSet, Iterator, NamedTuple

from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import InputAxis, resized

Axes = FrozenSet[InputAxis]
Accepts = Callable[[InputShapes], bool]


class Probe(NamedTuple):
    """Axes that vary together, with shapes at which they have another size."""

    axes: Axes
    shapes: InputShapes
    is_near: bool = False  # no size far from the old one is accepted


class Prober:
    """`stretched` are the sizes against which the graph broadcasts an axis of 1."""

    def __init__(self, shapes: InputShapes, accepts: Accepts, stretched: set[int]) -> None:
        self.shapes, self.accepts, self.stretched = shapes, accepts, stretched

    def probes(self, axes: list[InputAxis]) -> Iterator[Probe]:
        """One for each group of these axes that can vary. The others are pinned, as by a weight."""
        waiting, tried = list(axes), set()
        while waiting:
            for group in self._groups(waiting.pop(0), axes):
                probe = None if group in tried else self.probe(group)
                tried.add(group)
                if probe is not None:
                    waiting = [axis for axis in waiting if axis not in group]
                    yield probe
                    break

    def probe(self, group: Axes) -> Probe | None:
        """The farthest sizes first, so that the change outlasts every stride."""
        sizes = {axis: axis.size_in(self.shapes) for axis in group}
        least = min(sizes.values())
        doubled = {axis: 2 * size for axis, size in sizes.items()}
        far = [least, -(least // 2), least - 1, least // 2, -(least // 4)]
        far += [size - 1 for size in sorted(self.stretched)] if least == 1 else []
        for step in dict.fromkeys([None, *far, 1, -1]):
            moved = doubled if step is None else {axis: size + step for axis, size in sizes.items()}
            # A size of 1 would be accepted by broadcasting alone.
            if step != 0 and min(moved.values()) > 1 and (step is None or moved != doubled):
                shapes = resized(self.shapes, moved)
                if self.accepts(shapes):
                    return Probe(group, shapes, is_near=step not in (None, *far))
        return None

    def traded(self, batch: Axes, axis: InputAxis) -> Probe | None:
        """More rows for fewer steps, or the reverse, which a reshape that states both sizes still accepts."""
        rows, steps = min(batch).size_in(self.shapes), axis.size_in(self.shapes)
        trades = [(rows * k, steps // k) for k in (2, 3, steps) if steps % k == 0 and k > 1]
        for more, fewer in [*trades[:1], *([(1, rows * steps)] if rows > 1 else [])]:
            shapes = resized(self.shapes, {**dict.fromkeys(batch, more), axis: fewer})
            if self.accepts(shapes):
                return Probe(batch | {axis}, shapes)
        return None

    def _groups(self, first: InputAxis, axes: list[InputAxis]) -> Iterator[Axes]:
        """The axis alone, and then with those that are as long, nearly as long, or a multiple of it."""
        sizes = {axis: axis.size_in(self.shapes) for axis in axes}
        own = sizes[first]
        equal = [axis for axis in axes if sizes[axis] == own]
        near = [axis for axis in axes if abs(sizes[axis] - own) <= 2 and sizes[axis] > 1]
        related = [axis for axis in axes if axis in near or max(own, sizes[axis]) % min(own, sizes[axis]) == 0]
        yield frozenset([first])
        for alike in (equal, near, [axis for axis in related if sizes[axis] > 1]) if own > 1 else (equal,):
            yield frozenset(axis for axis in alike if axis.number == first.number)
            yield frozenset(alike)
        others = [axis for axis in axes if axis.name != first.name and min(own, sizes[axis]) > 1]
        yield from (frozenset([first, other]) for other in others)
        yield from (frozenset([first, *pair]) for pair in itertools.combinations(set(others) & set(equal), 2))
