"""What graphs of one network at other lengths say about its constants.

If `total / 6` is `total / 9` in the graph for nine steps, the constant is the length. If it is 6 there too, it is
not. The old graph is unrolled for the other's lengths, and the two are compared node by node.
"""

from __future__ import annotations

from typing import Dict, Iterable, NamedTuple

from mxfix.graph.compare import counterparts
from mxfix.graph.errors import OperatorError
from mxfix.graph.length_rule import attribute_at
from mxfix.graph.model import Graph, Node
from mxfix.transforms.loops.description import LoopDescription
from mxfix.transforms.loops.emitter import Emitter, Rewrites
from mxfix.transforms.loops.sources import Source

Lengths = Dict[Source, int]  # of the sources that differ from the old graph's
_MOST_COMPARED = 4


class Sighting(NamedTuple):
    """Another graph of the network."""

    lengths: Lengths
    nodes: dict[int, Node]  # its counterpart of each old node; one member stands for a series


class BucketEvidence:
    def __init__(self, loops: LoopDescription, others: Iterable[LoopDescription] = ()) -> None:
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
            found = {
                attribute_at(
                    name, [(each.length, text), *((at.get(each, each.length), a[name]) for at, a in seen)], new
                )
                for each, new in lengths.items()
            } - {None}
            if len(found) != 1:
                return None
            if found != {text}:
                changed[name] = str(found.pop())
        return changed


def _settings(node: Node) -> dict[str, str]:
    """Without hints, and without the counts of steps, which unrolling sets."""
    skipped = ("__", "num_args", "num_outputs")
    return {} if node.is_variable else {name: text for name, text in node.attrs.items() if not name.startswith(skipped)}


def _compare(loops: LoopDescription, lengths: Lengths, other: Graph) -> list[Sighting]:
    emitter = Emitter(loops, lengths, {})
    try:
        ours = emitter.graph()
    except OperatorError:
        return []
    sighting = Sighting(lengths, {})
    for index, other_index in counterparts(ours, other):
        old, counterpart = emitter.witness_of(index).old, other.nodes[other_index]
        place = loops.place((old, 0))
        if not (place and place.series.is_source):
            for member in place.series.members.values() if place else [old]:
                if _settings(sighting.nodes.setdefault(member, counterpart)) != _settings(counterpart):
                    raise OperatorError(
                        ours.nodes[index].name, "differs from step to step in the graph for another length"
                    )
    return [sighting]
