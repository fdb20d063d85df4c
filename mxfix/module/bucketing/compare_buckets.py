"""Whether two graphs are one network, built for two lengths."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Hashable, Iterable, NamedTuple, Tuple

from mxfix.graph.length_rule import LINE, OFFSETS, Point, is_a_power_of_the_length, rules_through
from mxfix.graph.model import Entry, Graph, Node
from mxfix.graph.numbers import NUMBER, values
from mxfix.graph.op_info import Action
from mxfix.graph.operators import info_of

Numbers = Tuple[float, ...]
# A loop this short is wired otherwise than a longer one: no step of it lies between two others.
_SHORT_LOOP = 2


class LengthPair(NamedTuple):
    """One length, in the first graph and in the second."""

    one: int
    other: int


class Kind(NamedTuple):
    op: str
    attributes: str  # without their numbers
    inputs: Hashable


class Ends(NamedTuple):
    """How far the first and the last step of a loop are from the outputs; None if no output depends on it."""

    first: int | None
    last: int | None

    @property
    def direction(self) -> Hashable:
        if self.first is None or self.last is None:
            return self.first is None, self.last is None
        return (self.first > self.last) - (self.first < self.last)


class Outline:
    """The kinds of node in a graph, however often each occurs, with the numbers in their attributes set apart."""

    def __init__(self, graph: Graph) -> None:
        loops = _loops(graph)
        steps = {index for loop in loops for index, _ in loop}
        self.numbers: dict[Kind, set[Numbers]] = defaultdict(set)
        for index, node in enumerate(graph.nodes):
            counters = ("begin", "end") if index in steps else ("num_args",)
            text = repr(sorted(item for item in node.attrs.items() if item[0] not in counters))
            read = [_name(graph.nodes[source]) for source, _ in node.inputs]
            inputs = frozenset(read) if "num_args" in node.attrs else tuple(read)
            kind = Kind(_name(node), NUMBER.sub("#", text), inputs)
            self.numbers[kind].add(tuple(values(text)))
        self.outputs = {(_name(graph.nodes[index]), graph.nodes[index].text("act_type")) for index, _ in graph.heads}
        self.step_counts = set(map(len, loops))
        distances = _distances(graph)
        self.directions = {Ends(distances.get(loop[0]), distances.get(loop[-1])).direction for loop in loops}

    def without_wiring(self) -> dict[Kind, set[Numbers]]:
        merged: dict[Kind, set[Numbers]] = defaultdict(set)
        for kind, numbers in self.numbers.items():
            merged[kind._replace(inputs=())] |= numbers
        return merged

    def sizes(self) -> set[int]:
        """The numbers that could be a length."""
        found = {number for each in self.numbers.values() for numbers in each for number in numbers}
        return {int(number) for number in found if number >= 1 and number.is_integer()} | self.step_counts


def _name(node: Node) -> str:
    return f"variable {node.name}" if node.is_variable else node.op


def _loops(graph: Graph) -> list[list[Entry]]:
    """The outputs of each split, and each set of several slices that take one position each from the same axis."""
    loops = []
    families: dict[Hashable, dict[int, Entry]] = defaultdict(dict)
    passes: Counter[Hashable] = Counter()  # a second slice of one position belongs to a second loop
    for index, node in enumerate(graph.nodes):
        if node.op == "SliceChannel":
            loops.append([(index, output) for output in range(node.number("num_outputs", 1))])
        for axis, (begin, end) in node.slice_bounds().items() if node.action is Action.SLICE else ():
            if end is not None and end - (begin or 0) == 1:
                passes[node.inputs[0], axis, end] += 1
                families[node.inputs[0], axis, passes[node.inputs[0], axis, end]][end] = index, 0
    return loops + [[ends[end] for end in sorted(ends)] for ends in families.values() if len(ends) > 1]


def _distances(graph: Graph) -> dict[Entry, int]:
    """The longest path from each edge to an output."""
    found = dict.fromkeys(graph.heads, 0)
    of_node = {index: 0 for index, _ in graph.heads}
    for index in reversed(range(len(graph.nodes))):
        for entry in graph.nodes[index].inputs if index in of_node else ():
            found[entry] = max(found.get(entry, 0), of_node[index] + 1)
            of_node[entry[0]] = max(of_node.get(entry[0], 0), found[entry])
    return found


def same_network(one: Outline, other: Outline, input_lengths: Iterable[LengthPair]) -> bool:
    """Whether they have the same kinds of node, and each number that differs is a simple function of a length."""
    if any(count <= _SHORT_LOOP for count in one.step_counts ^ other.step_counts):
        first, second = one.without_wiring(), other.without_wiring()
        shorter, longer = sorted((one, other), key=lambda outline: sum(outline.step_counts))
        alike = first.keys() == second.keys() and one.outputs == other.outputs
        alike = alike and shorter.directions - {0} <= longer.directions
    else:
        first, second = one.numbers, other.numbers
        alike = first.keys() == second.keys() and (one.outputs, one.directions) == (other.outputs, other.directions)
    counted = [LengthPair(a, b) for a in one.step_counts for b in other.step_counts]
    loops = [each for each in counted if each.one not in other.step_counts or each.other not in one.step_counts]
    lengths = [each for each in [*input_lengths, *loops] if min(each) > 0]
    return alike and all(
        _all_agree(kind.op, first[kind], second[kind], lengths) for kind in first.keys() & second.keys()
    )


def _all_agree(op: str, ours: set[Numbers], theirs: set[Numbers], lengths: list[LengthPair]) -> bool:
    pairs = [(a, b) for a in ours for b in theirs if _agree(op, a, b, lengths)] if ours != theirs else []
    return not (ours - theirs - {a for a, _ in pairs} or theirs - ours - {b for _, b in pairs})


def _agree(op: str, ours: Numbers, theirs: Numbers, lengths: list[LengthPair]) -> bool:
    scales = info_of(op).is_affine and info_of(op).arithmetic in ("mul", "div")
    if op.endswith("_scalar") and not scales:
        return ours == theirs
    follows = _scales_by if scales else _counts
    return all(
        a == b or any(follows([(each.one, a), (each.other, b)]) for each in lengths) for a, b in zip(ours, theirs)
    )


def _counts(points: list[Point]) -> bool:
    """Whether the numbers are the length but for a step or two, or are in proportion to it."""
    lines = [rule for rule in rules_through(points) if rule.curve is LINE]
    return any(rule.offset == 0 or (rule.factor == 1 and rule.offset in OFFSETS) for rule in lines)


def _scales_by(points: list[Point]) -> bool:
    """Whether the numbers are the length, its inverse or its root, as in a mean."""
    return is_a_power_of_the_length(points, offsets=(0, -1, 1))
