"""Runs many sequences, those of equal shape together, and gives each its own result."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterable, Iterator, Mapping

import numpy as np

from mxfix.errors import MxfixError
from mxfix.graph.batch_axes import BatchAxes, Placement
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import InputShapes, size
from mxfix.graph.sizes import InputAxis, resized
from mxfix.host.types import Arrays
from mxfix.progress import with_progress
from mxfix.tools.serving.runner import Runner
from mxfix.tools.serving.turns import Turns
from mxfix.transforms.samples import agree

_SHORT = 4  # steps; a graph may drop one at either end
MOST_ROWS = 64
MOST_VALUES = 2**20  # in the inputs of one batch


def run_each(runner: Runner, sequences: Iterable[Any], turns: Turns) -> list[list[np.ndarray]]:
    """The outputs for each sequence. Other threads get their turn between batches."""
    requests = [_read(runner, position, sequence) for position, sequence in enumerate(sequences)]
    groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for position, request in enumerate(requests):
        groups[tuple(sorted((name, array.shape) for name, array in request.items()))].append(position)

    def finished() -> Iterator[tuple[int, list[np.ndarray]]]:
        for positions in groups.values():
            group = turns.take(_Group, runner, requests[positions[0]])
            for start in range(0, len(positions), group.rows):
                batch = positions[start : start + group.rows]
                outputs = turns.take(group.run, [requests[position] for position in batch])
                yield from zip(batch, outputs)

    results = dict(with_progress(finished(), "sequences", len(requests)))
    return [results[position] for position in range(len(requests))]


def _read(runner: Runner, position: int, sequence: Any) -> Arrays:
    interface = runner.network.interface
    try:
        if isinstance(sequence, Mapping):
            return interface.read((), sequence, has_batch_axis=False)
        return interface.read([sequence], {}, has_batch_axis=False)
    except MxfixError as error:
        error.args = (f"Sequence {position}: {error}",)
        raise


class _Group:
    """How sequences of one shape are joined into a batch, and its outputs parted again."""

    def __init__(self, runner: Runner, sample: Arrays) -> None:
        self.runner = runner
        self.axes = runner.network.layout.axes_for_rows({name: array.shape for name, array in sample.items()})
        shapes = {name: np.expand_dims(array, self.axes[name]).shape for name, array in sample.items()}
        self.placements, is_batched = self._placements(shapes)
        values = sum(array.size for array in sample.values())
        self.rows = max(1, min(MOST_ROWS, MOST_VALUES // values)) if is_batched else 1
        self.is_folded = [placement is not None and placement.width > 1 for placement in self.placements]
        self._look_at_a_longer_sequence(shapes)

    def _placements(self, shapes: InputShapes) -> tuple[list[Placement | None], bool]:
        """Where each output holds the rows, and whether it is proven that they do not affect each other."""
        network, internals = self.runner.network, self.runner.prepare(shapes).program.analysis.internals(keep=False)
        given = {name: Placement(axis) for name, axis in self.axes.items()}

        def with_rows(rows: int) -> InputShapes:
            batch = resized(shapes, {InputAxis(name, axis): rows for name, axis in self.axes.items()})
            return network.interface.with_states(batch, rows)

        try:
            axes = BatchAxes(internals, with_rows, given)
        except InferenceError:
            return [None] * len(internals.graph.heads), False
        found = axes.placements()
        return found, None not in found and not axes.mixes_rows()

    def _look_at_a_longer_sequence(self, shapes: InputShapes) -> None:
        """A single step that is folded into the batch axis looks like no step at all, but has to keep its axis."""
        network = self.runner.network
        lengths = [axis.size_in(shapes) for axis in network.layout.times(shapes)]
        if all(self.is_folded) or min(lengths, default=_SHORT) >= _SHORT:
            return
        for other in (network.layout.longer(shapes, _SHORT), network.example):
            try:
                found = self._placements(other)[0] if other else []
            except MxfixError:
                continue
            if len(found) == len(self.placements):
                self.is_folded = [was or bool(now and now.width > 1) for was, now in zip(self.is_folded, found)]
            return

    def run(self, requests: list[Arrays]) -> list[list[np.ndarray]]:
        """The table of operators can be wrong, so the first batch of each graph is held against a row alone."""
        program = self.runner.prepare({name: array.shape for name, array in self._stacked(requests).items()}).program
        if len(requests) > 1 and program.keeps_rows_apart is not False:
            results = list(self._together(requests))
            if program.keeps_rows_apart is None:
                (alone,) = self._together(requests[-1:])
                program.keeps_rows_apart = agree(alone, results[-1])
            if program.keeps_rows_apart:
                return results
        return [result for request in requests for result in self._together([request])]

    def _stacked(self, requests: list[Arrays]) -> Arrays:
        return {name: np.stack([request[name] for request in requests], self.axes[name]) for name in requests[0]}

    def _together(self, requests: list[Arrays]) -> Iterator[list[np.ndarray]]:
        batch = self._stacked(requests)
        outputs = self.runner.run(batch)
        program = self.runner.prepare({name: array.shape for name, array in batch.items()}).program
        for row in range(len(requests)):
            parts = zip(outputs, self.placements, self.is_folded)
            yield program.unstacked(
                [_row(output, placement, row, keeps_axis=is_folded) for output, placement, is_folded in parts]
            )


def _row(output: np.ndarray, placement: Placement | None, row: int, *, keeps_axis: bool) -> np.ndarray:
    if placement is None:
        return output
    before, after = output.shape[: placement.axis], output.shape[placement.axis + 1 :]
    by_row = output.reshape(size(before) * placement.outer, -1, placement.inner * size(after))
    return by_row[:, row].copy().reshape(before + ((placement.width,) if keeps_axis else ()) + after)
