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


class Lengths(NamedTuple):
    """One length, in the first graph and in the second."""

    one: int
    other: int


class Outline:
    """The kinds of node in a graph, however often each occurs, with the numbers in their attributes set apart."""

    def __init__(self, graph: Graph) -> None:
        self.numbers: dict[Hashable, set[Numbers]] = defaultdict(set)
        steps: dict[Hashable, set[Hashable]] = defaultdict(set)
        for node in graph.nodes:
            text = repr(sorted(_telling_attributes(node).items()))
            read = [_name(graph.nodes[source]) for source, _ in node.inputs]
            inputs = frozenset(read) if "num_args" in node.attrs else tuple(read)
            self.numbers[_name(node), _NUMBER.sub("#", text), inputs].add(tuple(map(float, _NUMBER.findall(text))))
            if _is_a_step(node):
                steps[node.inputs[0]].add(node.attrs["begin"])
        self.outputs = {_name(graph.nodes[index]) for index, _ in graph.heads}
        splits = {node.number("num_outputs", 0) for node in graph.nodes if node.op == "SliceChannel"}
        self.step_counts = splits | {len(each) for each in steps.values()}


def _name(node: Node) -> str:
    return f"variable {node.name}" if node.is_variable else node.op


def _is_a_step(node: Node) -> bool:
    bounds = node.slice_bounds().values() if node.op in SLICES else ()
    return any(end is not None and end - (begin or 0) == 1 for begin, end in bounds)


def _telling_attributes(node: Node) -> dict[str, str]:
    counts_steps = ("num_args", "begin", "end") if _is_a_step(node) else ("num_args",)
    return {name: value for name, value in node.attrs.items() if name not in counts_steps}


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
        if not all(any(_follow(a, b, lengths) for b in theirs) for a in ours - theirs):
            return False
        if not all(any(_follow(a, b, lengths) for a in ours) for b in theirs - ours):
            return False
    return True


def _follow(ours: Numbers, theirs: Numbers, lengths: list[Lengths]) -> bool:
    return all(a == b or any(_follows(a, b, each) for each in lengths) for a, b in zip(ours, theirs))


def _follows(a: float, b: float, lengths: Lengths) -> bool:
    """The length but for a step or two, or a multiple of it, of its inverse or of its root."""
    if a - lengths.one == b - lengths.other and abs(a - lengths.one) <= 2:
        return True
    ratio = lengths.other / lengths.one
    return any(math.isclose(a * ratio**power, b, rel_tol=1e-5) for power in (1, -1, 0.5, -0.5))
