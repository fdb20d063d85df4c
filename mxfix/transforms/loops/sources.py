"""Where a sequence is cut into steps: a split, or one slice for each step."""

from __future__ import annotations

from typing import Any

from mxfix.graph import roles
from mxfix.graph.model import Entry, Graph, Node
from mxfix.graph.op_info import Action

FEWEST_STEPS = 3
BUILD_EACH_LENGTH = (
    "Build the graph for each length instead: mx.mod.BucketingModule(lambda length: (network(length), data_names, "
    "label_names), default_bucket_key=longest)."
)


class Source:
    """`sequence` is cut along `axis` into `length` steps. `index` and `node` are the split, or the first slice."""

    def __init__(self, index: int, node: Node, axis: int, steps: dict[Entry, int]) -> None:
        self.index, self.node, self.axis, self.steps = index, node, axis, steps
        self.sequence = node.inputs[0]
        self.length = max(steps.values()) + 1
        self.is_split = node.op == "SliceChannel"
        self.squeezes = node.flag("squeeze_axis")  # if not, each piece keeps the axis, and a split's may be thick
        self.entries = {step: entry for entry, step in steps.items()}

    def attrs_at(self, step: int) -> dict[str, str]:
        """The attributes of the slice that takes this step."""
        if self.node.op == "slice_axis":
            return {**self.node.attrs, "begin": str(step), "end": str(step + 1)}
        begin, end = list(self.node.numbers("begin")), list(self.node.numbers("end"))
        begin[self.axis], end[self.axis] = step, step + 1
        return {**self.node.attrs, "begin": str(tuple(begin)), "end": str(tuple(end))}


def candidates(graph: Graph) -> list[Source]:
    """In the graph's order. Some may turn out to lie inside a step of another."""
    found = []
    families: dict[Any, dict[Entry, int]] = {}
    for index, node in enumerate(graph.nodes):
        if node.op == "SliceChannel":
            count = node.number("num_outputs", 0)
            if count >= FEWEST_STEPS and not _divides_gates(graph, node):
                found.append(Source(index, node, node.axis, {(index, step): step for step in range(count)}))
        elif node.action is Action.SLICE and set(node.numbers("step")) <= {None, 1}:
            bounds = node.slice_bounds()
            for axis, (begin, end) in bounds.items():
                if end is not None and end > 0 and end - (begin or 0) == 1:
                    others = tuple(item for item in bounds.items() if item[0] != axis)
                    families.setdefault((node.inputs[0], node.op, axis, others), {})[index, 0] = end - 1
    for (_, _, axis, _), steps in families.items():
        taken = set(steps.values())
        if len(taken) >= FEWEST_STEPS and min(taken) <= 1 and len(taken) == max(taken) - min(taken) + 1:
            first = min(steps)[0]
            found.append(Source(first, graph.nodes[first], axis, steps))
    return sorted(found, key=lambda source: source.index)


def _divides_gates(graph: Graph, split: Node) -> bool:
    """The width of a projection is set by its weight, so it is never a length."""
    if split.flag("squeeze_axis"):
        return False
    node = graph.nodes[split.inputs[0][0]]
    while node.info.arithmetic == "add" and not node.info.scalar:
        node = graph.nodes[node.inputs[0][0]]
    last_axes = (-1, 1) if node.op == "dot" or node.flag("flatten") else (-1, 2)
    return roles.is_projection(node) and split.axis in last_axes
