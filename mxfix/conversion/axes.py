"""Finds the axes that the file leaves free, and the sizes at which it is tried.

An axis is free if shape inference accepts the graph at other sizes. The converters read every size that they need
from the tensors, so the file then runs wherever MXNet would.
"""

from __future__ import annotations

import itertools
from typing import Callable, Dict, Iterator, Mapping

from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Shape
from mxfix.graph.sizes import InputAxis, resized

BATCH, LENGTH = "batch", "length"
Trial = Dict[str, int]  # a size for each free axis


class FreeAxes:
    """Starts with no free axis. `trained` has the shapes of the inputs and of the states.

    `vet` raises OperatorError for shapes that the graph would run, and is not right for.
    """

    def __init__(
        self,
        analysis: Analysis,
        weights: Mapping[str, Shape],
        trained: dict[str, Shape],
        vet: Callable[[dict[str, Shape]], None],
    ) -> None:
        self._analysis, self._weights, self.trained, self._vet = analysis, weights, trained, vet
        self.places: dict[str, list[InputAxis]] = {}
        self.sizes: dict[str, list[int]] = {}
        self.objections: dict[InputAxis, OperatorError] = {}  # why an axis stays fixed
        self._ranks = self._output_ranks(trained)

    @property
    def trials(self) -> list[Trial]:
        """Each batch size with each length. Several lengths are staggered, so that none passes for another."""
        others = [name for name in self.sizes if name != BATCH]
        lengths = [
            {name: self.sizes[name][(turn + at) % 3] for at, name in enumerate(others)}
            for turn in range(3 if others else 1)
        ]
        batches = [{BATCH: size} for size in self.sizes[BATCH]] if BATCH in self.sizes else [{}]
        return [{**batch, **length} for batch in batches for length in lengths]

    def shapes(self, trial: Trial) -> dict[str, Shape]:
        return resized(self.trained, {place: size for name, size in trial.items() for place in self.places[name]})

    def free_batch(self, places: list[InputAxis]) -> None:
        try:
            self._free(BATCH, places, self._accepted(places, [3, 1, 2, 4]))
        except OperatorError as objection:
            self.objections.update(dict.fromkeys(places, objection))

    def free_others(self, words: dict[InputAxis, str]) -> None:
        """Free those of these axes that can be. Axes whose sizes have to agree share a name, such as "length"."""
        waiting = list(words)
        while waiting:
            first = waiting.pop(0)
            names = [words[first], f"{first.name}_{words[first]}", f"{first.name}_axis{first.number}"]
            name = next(name for name in names if name not in self.places)
            for company in _subsets(
                [place for place in waiting if place.size_in(self.trained) == first.size_in(self.trained)]
            ):
                try:
                    self._free_length(name, [first, *company])
                except OperatorError as objection:
                    self._note(first, objection)
                else:
                    self.objections.pop(first, None)
                    waiting = [place for place in waiting if place not in company]
                    break

    def _note(self, place: InputAxis, objection: OperatorError) -> None:
        """The operator to blame is the last that a change of size reaches. Earlier ones only missed its company."""
        order = [node.name for node in self._analysis.graph.nodes]
        known = self.objections.get(place, objection)
        self.objections[place] = max(known, objection, key=lambda each: _position(each.operator, order))

    def _free_length(self, name: str, places: list[InputAxis]) -> None:
        size = places[0].size_in(self.trained)
        # Strides may ask for a multiple, kernels for a least length, and a table of positions for a greatest.
        others = dict.fromkeys([size + size // 2 + 1, 1, size // 2, 2 * size, 3 * size])
        self._free(name, places, [size, *self._accepted(places, [each for each in others if each not in (0, size)])])

    def _free(self, name: str, places: list[InputAxis], sizes: list[int]) -> None:
        self._check_squeezes(places)
        self.places[name], self.sizes[name] = places, sizes
        try:
            for trial in self.trials:
                self._try(self.shapes(trial))
        except OperatorError:
            del self.places[name], self.sizes[name]
            raise

    def _check_squeezes(self, places: list[InputAxis]) -> None:
        """A `squeeze` without an axis would take these out at the size 1, and so shift its readers' axes."""
        graph = self._analysis.graph
        for index, node in enumerate(graph.nodes):
            if node.op == "squeeze" and graph.readers[index] and not node.axes():
                tried = (resized(self.trained, dict.fromkeys(places, size)) for size in (1, 2))
                edges = [self._analysis.internals().shapes({**self._weights, **shapes}) for shapes in tried]
                if len({len(each.get((index, 0), ())) for each in edges}) > 1:
                    raise OperatorError(node.name, "names no axis, and takes this one out if its size is 1")

    def _accepted(self, places: list[InputAxis], candidates: list[int]) -> list[int]:
        """The first two candidates that the graph takes."""
        accepted, objections = [], []
        for size in candidates:
            try:
                self._try(resized(self.trained, dict.fromkeys(places, size)))
            except OperatorError as objection:
                objections.append(objection)
            else:
                accepted.append(size)
            if len(accepted) == 2:
                return accepted
        raise objections[0]

    def _try(self, shapes: dict[str, Shape]) -> None:
        if self._output_ranks(shapes) != self._ranks:
            raise OperatorError(reason="its outputs lose or gain an axis")
        self._vet(shapes)

    def _output_ranks(self, shapes: dict[str, Shape]) -> list[int]:
        return [len(shape or ()) for shape in self._analysis.exact_shapes({**self._weights, **shapes}).outputs]


def _subsets(places: list[InputAxis]) -> Iterator[tuple[InputAxis, ...]]:
    """The smallest first, and all of them last. Larger ones are skipped, since their number grows too fast."""
    for count in range(min(len(places), 3)):
        yield from itertools.combinations(places, count)
    yield tuple(places)


def _position(name: str, names: list[str]) -> int:
    return names.index(name) if name in names else -1
