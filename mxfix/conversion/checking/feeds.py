"""The inputs on which a file is checked."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple

import numpy as np

from mxfix.conversion.checking.validity import Validity
from mxfix.conversion.source import ExportedGraph
from mxfix.graph.model import Shapes, size
from mxfix.host.types import Arrays
from mxfix.transforms.samples import Spread, sample

_ORDINARY = (Spread.NORMAL, Spread.UNIT)
_EXTREME = (Spread.LARGE, Spread.PIXELS)
_COUNTS = (64, 32, 16, 8, 6, 5, 4, 3, 2, 1, 100)
_MOST_VALUES = 2**18  # in the inputs of a trial that is run layer by layer, unless all trials have more


class InputFeed(NamedTuple):
    """An array for each input of the file, in the type in which MXNet takes it."""

    arrays: Arrays
    shapes: Shapes  # of all edges of the graph
    spread: Spread | None = None  # None for the user's own data

    @property
    def is_extreme(self) -> bool:
        return self.spread in _EXTREME

    def __str__(self) -> str:
        inputs = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"{self.spread.value if self.spread else 'your data'} in {inputs or 'no input'}"


def for_layers(source: ExportedGraph, validity: Validity) -> list[InputFeed]:
    """One of each spread, in the largest trials that take little memory."""

    def values_in(shapes: Shapes) -> int:
        return sum(size(shapes[source.entry(name)]) for name in source.data)

    trials = sorted(source.probes, key=values_in, reverse=True)
    trials = [each for each in trials if values_in(each) <= _MOST_VALUES] or trials[-1:]
    # MXNet adds up in half precision too, so that large values overflow on its side alone.
    others = _ORDINARY if np.dtype("float16") in source.dtypes.values() else _EXTREME
    random = np.random.RandomState(0)
    drawn = (
        _drawn(source, validity, shapes, spread, random)
        for spreads in (_ORDINARY, others)
        for shapes, spread in zip(itertools.cycle(trials), spreads)
    )
    return list(filter(None, drawn))


def for_outputs(source: ExportedGraph, validity: Validity) -> Iterator[InputFeed]:
    """Ordinary values in each trial. A file with states starts once from random ones, and once from zeros."""
    random = np.random.RandomState(1)
    trials = source.probes if len(source.probes) > 1 else source.probes * 2
    for shapes, spread in zip(trials, itertools.cycle(_ORDINARY)):
        feed = _drawn(source, validity, shapes, spread, random)
        if feed:
            yield feed
        if feed and source.states:
            yield feed._replace(arrays={**feed.arrays, **source.zeros_for(source.states, shapes)})


def _drawn(
    source: ExportedGraph, validity: Validity, shapes: Shapes, spread: Spread, random: np.random.RandomState
) -> InputFeed | None:
    """None if nothing valid is found. An input that gives lengths, as `(n - 3) // 2` does, tries some whole numbers."""
    arrays = {name: sample(source.graph, shapes, name, source.dtype(name), random, spread) for name in source.data}
    for name in source.states:
        arrays[name] = random.uniform(-1, 1, shapes[source.entry(name)]).astype(source.dtype(name))
    whole = ({name: np.full_like(arrays[name], number) for name in validity.suspects} for number in _COUNTS)
    attempts = ({**arrays, **changed} for changed in itertools.chain([{}], whole))
    return next((InputFeed(each, shapes, spread) for each in attempts if validity.allows(each, shapes)), None)
