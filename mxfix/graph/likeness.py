"""Whether two graphs are one network, built for two lengths."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from typing import Hashable, Iterable, NamedTuple, Tuple

from mxfix.graph.model import SLICES, Graph, Node

Numbers = Tuple[float, ...]
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
# A loop this short lacks parts that a longer one has, such as a step that reads the step before it.
_SHORT_LOOP = 2
_SCALING = ("_mul_scalar", "_div_scalar")


class Lengths(NamedTuple):
    """One length, in the first graph and in the second."""

    one: int
    other: int


class Kind(NamedTuple):
    op: str
    attributes: str  # without their numbers
    inputs: Hashable


class Outline:
    """The kinds of node in a graph, however often each occurs, with the numbers in their attributes set apart."""

    def __init__(self, graph: Graph) -> None:
        loops = _loops_of_slices(graph)
        steps = {index for loop in loops for index in loop}
        self.numbers: dict[Kind, set[Numbers]] = defaultdict(set)
        for index, node in enumerate(graph.nodes):
            counters = ("begin", "end") if index in steps else ("num_args",)
            text = repr(sorted(item for item in node.attrs.items() if item[0] not in counters))
            read = [_name(graph.nodes[source]) for source, _ in node.inputs]
            inputs = frozenset(read) if "num_args" in node.attrs else tuple(read)
            kind = Kind(_name(node), _NUMBER.sub("#", text), inputs)
            self.numbers[kind].add(tuple(map(float, _NUMBER.findall(text))))
        self.outputs = {_name(graph.nodes[index]) for index, _ in graph.heads}
        splits = {node.number("num_outputs", 0) for node in graph.nodes if node.op == "SliceChannel"}
        self.step_counts = splits | set(map(len, loops))

    def sizes(self) -> set[int]:
        """The numbers that could be a length."""
        found = {number for each in self.numbers.values() for numbers in each for number in numbers}
        return {int(number) for number in found if number >= 1 and number.is_integer()} | self.step_counts


def _name(node: Node) -> str:
    return f"variable {node.name}" if node.is_variable else node.op


def _loops_of_slices(graph: Graph) -> list[list[int]]:
    """Each set of several slices that take one position each from the same axis."""
    families: dict[Hashable, dict[int | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, node in enumerate(graph.nodes):
        for axis, (begin, end) in node.slice_bounds().items() if node.op in SLICES else ():
            if end is not None and end - (begin or 0) == 1:
                families[node.inputs[0], axis][end].append(index)
    return [[index for same in ends.values() for index in same] for ends in families.values() if len(ends) > 1]


def same_network(one: Outline, other: Outline, input_lengths: Iterable[Lengths]) -> bool:
    """Whether they have the same kinds of node, and each number that differs is a simple function of a length."""
    if one.outputs != other.outputs:
        return False
    for lacking, having in ((one, other), (other, one)):
        is_short = any(count <= _SHORT_LOOP for count in lacking.step_counts - having.step_counts)
        missing = having.numbers.keys() - lacking.numbers.keys()
        if missing and not (is_short and not lacking.numbers.keys() - having.numbers.keys()):
            return False
    counted = [Lengths(a, b) for a in one.step_counts for b in other.step_counts]
    loops = [each for each in counted if each.one not in other.step_counts or each.other not in one.step_counts]
    lengths = [each for each in [*input_lengths, *loops] if min(each) > 0]
    for kind in one.numbers.keys() & other.numbers.keys():
        ours, theirs = one.numbers[kind], other.numbers[kind]
        pairs = [(a, b) for a in ours for b in theirs if _agree(kind.op, a, b, lengths)] if ours != theirs else []
        if ours - theirs - {a for a, _ in pairs} or theirs - ours - {b for _, b in pairs}:
            return False
    return True


def _agree(op: str, ours: Numbers, theirs: Numbers, lengths: list[Lengths]) -> bool:
    if op.endswith("_scalar") and op not in _SCALING:
        return ours == theirs
    follows = _scales_by if op in _SCALING else _counts
    return all(a == b or any(follows(a, b, each) for each in lengths) for a, b in zip(ours, theirs))


def _counts(a: float, b: float, lengths: Lengths) -> bool:
    """A size that is the length but for a step or two, or is in proportion to it."""
    is_the_length = a - lengths.one == b - lengths.other and abs(a - lengths.one) <= 2
    return is_the_length or a * lengths.other == b * lengths.one


def _scales_by(a: float, b: float, lengths: Lengths) -> bool:
    """A factor that is the length, its inverse or its root, as in a mean."""
    return any(
        min(lengths) + offset > 0
        and all(math.isclose(value, (length + offset) ** power, rel_tol=1e-5) for value, length in zip((a, b), lengths))
        for offset in (0, -1, 1)
        for power in (1, -1, 0.5, -0.5)
    )
