"""What graphs of one network at other lengths say about its constants.

If `total / 6` is `total / 9` in the graph for nine steps, the constant is the length. If it is 6 there too, it is
not. The old graph is unrolled for the other's lengths, and the two are compared node by node.
"""

from __future__ import annotations

import math
from typing import Callable, Dict, Iterable, Iterator, NamedTuple

from mxfix.graph.errors import OperatorError
from mxfix.graph.loops.constants import NUMBER, close, values, with_value
from mxfix.graph.loops.description import Description
from mxfix.graph.loops.emit import Emitter, Rewrites
from mxfix.graph.loops.sources import Source
from mxfix.graph.model import Graph, Node

Lengths = Dict[Source, int]  # of the sources that differ from the old graph's
_MOST_COMPARED = 4


class Sighting(NamedTuple):
    """Another graph of the network."""

    lengths: Lengths
    nodes: dict[int, Node]  # its counterpart of each old node; one member stands for a series


class Evidence:
    def __init__(self, loops: Description, others: Iterable[Description] = ()) -> None:
        self.loops = loops
        self.sightings: list[Sighting] = []
        for other in others:
            lengths = {own: its.length for own, its in zip(loops.sources, other.sources) if own.length != its.length}
            if lengths and len(other.sources) == len(loops.sources):
                self.sightings += _compare(loops, lengths, other.graph)
            if len(self.sightings) == _MOST_COMPARED:
                break
        self._constants = {
            index
            for sighting in self.sightings
            for index, node in sighting.nodes.items()
            if _settings(node) != _settings(loops.graph.nodes[index])
        }

    def covers(self, lengths: Lengths) -> bool:
        """Whether each of these sources was seen at another length."""
        return all(any(source in each.lengths for each in self.sightings) for source in lengths)

    def differs(self, index: int) -> bool:
        return index in self._constants

    def rewrites(self, lengths: Lengths) -> Rewrites:
        """The new attributes of each node that differs between the graphs by a rule that can be told."""
        found = {index: self.predict(index, lengths) for index in self._constants}
        return {index: attrs for index, attrs in found.items() if attrs}

    def predict(self, index: int, lengths: Lengths) -> dict[str, str] | None:
        """The attributes that change. None unless all the rules that fit what was seen agree on them."""
        own = _settings(self.loops.graph.nodes[index])
        seen = [(each.lengths, _settings(each.nodes[index])) for each in self.sightings if index in each.nodes]
        if not seen or any(attrs.keys() != own.keys() for _, attrs in seen):
            return None
        changed = {}
        for name, text in own.items():
            if any(NUMBER.sub("", attrs[name]) != NUMBER.sub("", text) for _, attrs in seen):
                return None
            for position, value in enumerate(values(text)):
                points = [({}, value), *((at, values(attrs[name])[position]) for at, attrs in seen)]
                predicted = _extrapolate(self.loops.sources, points, lengths)
                if predicted is None:
                    return None
                if predicted != value:
                    text = changed[name] = with_value(text, position, predicted)
        return changed


def _settings(node: Node) -> dict[str, str]:
    """Without hints, and without the counts of steps, which unrolling sets."""
    skipped = ("__", "num_args", "num_outputs")
    return {} if node.is_variable else {name: text for name, text in node.attrs.items() if not name.startswith(skipped)}


def _compare(loops: Description, lengths: Lengths, other: Graph) -> list[Sighting]:
    emitter = Emitter(loops, lengths, {})
    try:
        ours = emitter.graph()
    except OperatorError:
        return []
    sighting = Sighting(lengths, {})
    waiting, seen = [(ours.heads, other.heads, "at the outputs")], set()
    while waiting:
        own, its, reader = waiting.pop()
        if len(own) != len(its):
            raise OperatorError(reader, "has another number of inputs in the graph for another length")
        for (index, output), (other_index, other_output) in zip(own, its):
            node, counterpart = ours.nodes[index], other.nodes[other_index]
            if (node.op, output) != (counterpart.op, other_output) or (
                node.is_variable and node.name != counterpart.name
            ):
                raise OperatorError(
                    reader, f"reads {counterpart.name} in the graph for another length, not {node.name}"
                )
            if (index, other_index) in seen:
                continue
            seen.add((index, other_index))
            waiting.append((node.inputs, counterpart.inputs, node.name))
            old = emitter.witness_of(index).old
            place = loops.place((old, 0))
            if not (place and place.series.is_source):
                for member in place.series.members.values() if place else [old]:
                    if _settings(sighting.nodes.setdefault(member, counterpart)) != _settings(counterpart):
                        raise OperatorError(node.name, "differs from step to step in the graph for another length")
    return [sighting]


def _extrapolate(sources: list[Source], points: list[tuple[Lengths, float]], lengths: Lengths) -> float | None:
    predictions = []
    for source in sources:
        known = [(at.get(source, source.length), value) for at, value in points]
        for rule in _rules(*known[0]) if len(dict(known)) > 1 else ():
            if all(close(rule(length), value) for length, value in known):
                try:
                    predictions.append(rule(lengths.get(source, source.length)))
                except ZeroDivisionError:
                    return None
    return predictions[0] if predictions and all(close(each, predictions[0]) for each in predictions) else None


def _rules(old: int, value: float) -> Iterator[Callable[[int], float]]:
    """Each has one free number, so that one graph fixes it and a second puts it to the test."""

    def scaled(function: Callable[[int], float]) -> Callable[[int], float]:
        return lambda length: value * function(length) / function(old)

    def power(offset: int, exponent: float) -> Callable[[int], float]:
        return lambda length: float(length + offset) ** exponent

    yield lambda _: value
    yield lambda length: value + length - old
    yield lambda length: value - length + old
    yield from (scaled(power(offset, exponent)) for offset in (0, -1, 1) for exponent in (1, -1, 0.5, -0.5))
    yield from map(scaled, (power(0, 2), power(0, -2), math.log))
    if old // 2 == value:
        yield lambda length: length // 2
    if (old + 1) // 2 == value:
        yield lambda length: (length + 1) // 2
