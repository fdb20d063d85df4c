"""Sorts nodes into series that repeat once for each step.

A node takes its step from its oldest kind of input, which is the one that carries the current element of the
sequence. A node that reads only the previous step's result therefore counts as part of that step, and its copy
in the first step, which reads the initial state, lies outside the loop until `recovery` moves both.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, Dict, Iterator, Tuple

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, Node
from mxfix.graph.op_info import Role, Trait
from mxfix.transforms.loops.description import LoopDescription, Series
from mxfix.transforms.loops.sources import FEWEST_STEPS, Source, candidates

MOST_SOURCES = 64
_SOURCE_KIND = 0

Labels = Dict[int, Tuple[int, int]]  # each node's kind and step


def find_series(graph: Graph) -> LoopDescription:
    """The sources and series of a graph, not yet wired."""
    finder = _SeriesFinder(graph)
    tried = 0
    for source in candidates(graph):
        if not finder.found.is_repeated(source.index):
            tried += 1
            if tried > MOST_SOURCES:
                raise OperatorError(
                    source.node.name, f"is one of more than {MOST_SOURCES} that cut a sequence into steps"
                )
            finder.claim(source)
    return finder.found


def spans_source(series: Series) -> bool:
    """One step may be skipped at either end, and a node that feeds only the next step lacks one more."""
    missing = series.first, series.source.length - 1 - series.last
    reads_source = any(entry in series.source.steps for entry in series.node.inputs)
    return sum(missing) <= 2 and (max(missing) <= 1 or not reads_source)


class _SeriesFinder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        numbers: dict[Any, int] = {}
        self.identities = [numbers.setdefault(identity(node), len(numbers)) for node in graph.nodes]
        self.twins = _twins(graph, self.identities)
        self.found = LoopDescription(graph, self.twins)
        self._crowds = self._count_crowds()

    def _count_crowds(self) -> dict[tuple[int, int], int]:
        """By reader and slot, how many nodes read that edge in the same role. Only much read results count."""
        roles: dict[Any, list[tuple[int, int]]] = defaultdict(list)
        for source, readers in enumerate(self.graph.readers):
            if len(readers) <= FEWEST_STEPS or self.graph.nodes[source].is_variable:
                continue
            for index in readers:
                node = self.graph.nodes[index]
                # Gates may each read the state with a weight of their own, so the weight is part of the role.
                weight = self.twins[node.inputs[1][0]] if _is_weighted(node) else None
                for slot, entry in enumerate(node.inputs):
                    if entry[0] == source:
                        roles[entry, node.op, weight, slot].append((index, slot))
        return {member: len(crowd) for crowd in roles.values() for member in crowd}

    def claim(self, source: Source) -> None:
        labels = self._label(source)
        body = []
        for nodes in _chains(self.graph, labels):
            members = {labels[index][1]: index for index in nodes if not self.found.is_repeated(index)}
            if len(members) == len(nodes):
                body.append(Series(source, self.graph.nodes[nodes[-1]], members))
        if any(map(spans_source, body)) or source.squeezes or self._is_merged(source) or self._is_paired(source):
            self.found.add_source(source)
            self.found.series += body
            for series in body:
                self.found.assign(series, series.members)

    def _is_paired(self, source: Source) -> bool:
        """Whether a loop that is already known reads its pieces step by step, as it may read a mask's."""
        offsets: Counter[tuple[Series, int]] = Counter()
        for reader in {reader for index in dict(source.steps.keys()) for reader in self.graph.readers[index]}:
            place = self.found.place((reader, 0))
            for entry in self.graph.nodes[reader].inputs:
                if place and entry in source.steps:
                    offsets[place.series, place.step - source.steps[entry]] += 1
        return max(offsets.values(), default=0) >= max(source.length - 1, FEWEST_STEPS)

    def _is_merged(self, source: Source) -> bool:
        readers = [self.graph.nodes[index].inputs for index in self.graph.readers[source.index]]
        return any(sum(entry in source.steps for entry in inputs) >= source.length - 1 for inputs in readers)

    def _label(self, source: Source) -> Labels:
        """A first pass finds the kinds that occur in one step only, such as a state made from the first input."""
        own_nodes = {index for index, _ in source.steps}
        order = sorted(self.graph.downstream(own_nodes) - own_nodes)
        kinds: dict[Any, int] = {}
        labels = self._label_once(source, order, kinds, set())
        steps_of_kind = Counter(kind for kind, _ in set(labels.values()))
        recurring = {_SOURCE_KIND, *(kind for kind, count in steps_of_kind.items() if count > 1)}
        return labels if recurring >= steps_of_kind.keys() else self._label_once(source, order, kinds, recurring)

    def _label_once(self, source: Source, order: list[int], kinds: dict[Any, int], recurring: set[int]) -> Labels:
        labels: Labels = {}
        nodes, steps, everyone = self.graph.nodes, source.steps, max(source.length, FEWEST_STEPS + 1)
        # What every step reads, such as the last state of an earlier pass, carries no step.
        read_by_all = {member for member, count in self._crowds.items() if count >= everyone}
        for index in order:
            node = nodes[index]
            timed, others = [], []
            for slot, entry in enumerate(node.inputs):
                label = (_SOURCE_KIND, steps[entry]) if entry in steps else labels.get(entry[0])
                if label is None or (index, slot) in read_by_all:
                    others.append((self.twins[entry[0]], entry[1]))
                else:
                    kind, step = label
                    timed.append((kind not in recurring, kind, -step, slot, 0 if kind == _SOURCE_KIND else entry[1]))
            is_merge = len(timed) >= FEWEST_STEPS and len({each[2] for each in timed}) >= FEWEST_STEPS
            if timed and not is_merge:
                _, kind, step, slot, output = min(timed)
                key = (self.identities[index], kind, slot, output, tuple(others) if _is_weighted(node) else ())
                labels[index] = kinds.setdefault(key, len(kinds) + 1), -step
        return labels


def _is_weighted(node: Node) -> bool:
    return len(node.inputs) > 1 and (node.has(Trait.LINEAR) or node.info.inputs[1:2] == (Role.WEIGHT,))


def identity(node: Node) -> tuple[Any, ...]:
    return node.op, frozenset(node.attrs.items()), len(node.inputs)


def _twins(graph: Graph, identities: list[int]) -> list[int]:
    """For each node, the first that computes the same: a loop may transpose one weight anew in each step."""
    seen: dict[Any, int] = {}
    twins: list[int] = []
    for index, node in enumerate(graph.nodes):
        if node.is_variable or node.may_vary or node.op == "RNN" or node.subgraphs:
            twins.append(index)
        else:
            inputs = tuple([(twins[source], output) for source, output in node.inputs])
            twins.append(seen.setdefault((identities[index], inputs), index))
    return twins


def _chains(graph: Graph, labels: Labels) -> Iterator[list[int]]:
    """Each node, followed by those that play its part in the next steps."""
    by_label = {label: index for index, label in labels.items()}
    if len(by_label) == len(labels):
        pairs = ((index, by_label.get((kind, step + 1))) for index, (kind, step) in labels.items())
        following = {one: other for one, other in pairs if other is not None}
    else:
        following = _links_by_inputs(graph, labels)
    for start in sorted(following.keys() - set(following.values())):
        chain = [start]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        yield chain


def _links_by_inputs(graph: Graph, labels: Labels) -> dict[int, int]:
    """Zoneout has several nodes of one kind in a step. If two nodes are linked, so are their inputs."""
    following: dict[int, int] = {}
    preceded: set[int] = set()
    waiting = list(_seeds(graph, labels))
    while waiting:
        one, other = waiting.pop()
        if following.get(one) == other or one not in labels or other not in labels:
            continue
        (kind, step), (its_kind, its_step) = labels[one], labels[other]
        if step > its_step:
            one, other = other, one
        if kind == its_kind and abs(its_step - step) == 1 and one not in following and other not in preceded:
            following[one] = other
            preceded.add(other)
            for (source, _), (its_source, _) in zip(graph.nodes[one].inputs, graph.nodes[other].inputs):
                if source != its_source:
                    waiting.append((source, its_source))
    return following


def _seeds(graph: Graph, labels: Labels) -> Iterator[tuple[int, int]]:
    """Pairs to grow backward from."""
    by_kind: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for index, (kind, step) in labels.items():
        by_kind[kind].append((step, index))
        for source, _ in graph.nodes[index].inputs:
            if source in labels and labels[source][0] == kind:
                yield source, index
    for entries in [graph.heads, *(node.inputs for node in graph.nodes)]:
        if len(entries) >= FEWEST_STEPS:
            yield from ((one[0], other[0]) for one, other in zip(entries, entries[1:]))
    for members in by_kind.values():
        if len(dict(members)) == len(members):
            members.sort()
            yield from ((one[1], other[1]) for one, other in zip(members, members[1:]))
