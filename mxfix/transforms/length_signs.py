"""Where a graph shows the length or the batch size that it was written for, although it would accept others.

sum(steps, axis=1) / 35                         is a mean only at 35 steps
slice_axis(steps, axis=1, begin=34, end=35)     is the last step only there
reshape(reshape(steps, (-1, 8)), (-1, 35, 8))   gives each row its own steps back only there
"""

from __future__ import annotations

from typing import Iterator, Mapping, NamedTuple

from mxfix.graph.length_rule import length_behind
from mxfix.graph.model import Entry, Graph, Node, Shapes
from mxfix.graph.op_info import Action
from mxfix.graph.operators import SPLIT
from mxfix.graph.sizes import ShapeChange
from mxfix.transforms.loops.sources import FEWEST_STEPS

_WIDEST_THINNING = 4


class Trace(NamedTuple):
    """The operator at `node` seems written for a `sequence` that has this `size` along `axis`."""

    node: int
    sequence: Entry
    axis: int
    size: int

    def holds(self, edges: Shapes) -> bool:
        return self.sequence not in edges or edges[self.sequence][self.axis] == self.size


def written_sizes(node: Node) -> dict[int, int]:
    """The sizes above 1 that a reshape spells out for its first two axes."""
    spec = node.numbers("shape") if node.op == "Reshape" and not node.flag("reverse") else ()
    sizes = spec[1:3] if spec[:1] == (SPLIT,) else spec[:2] if len(spec) > 1 else ()
    return {axis: size for axis, size in enumerate(sizes) if size and size > 1}


def unfoldings(graph: Graph, edges: Shapes) -> Iterator[Trace]:
    """Reshapes that part an axis into which an earlier one folded the batch and time."""
    for index, node in enumerate(graph.nodes):
        sizes, after = written_sizes(node), edges.get((index, 0), ())
        if sizes and len(after) > 1 and edges.get(node.inputs[0], ())[:1] == (after[0] * after[1],):
            sequence = _before_folding(graph, edges, node.inputs[0])
            if sequence:
                yield from (Trace(index, sequence, axis, size) for axis, size in sizes.items())


def _before_folding(graph: Graph, edges: Shapes, entry: Entry) -> Entry | None:
    rows = edges[entry][0]
    while graph.nodes[entry[0]].inputs:
        node = graph.nodes[entry[0]]
        before = edges.get(node.inputs[0], ())
        if node.op == "Reshape" and len(edges[entry]) < len(before) > 2 and before[0] * before[1] == rows:
            return node.inputs[0] if node.numbers("shape")[:1] != (0,) else None
        if before[:1] != (rows,):
            break
        entry = node.inputs[0]
    return None


def along_time(graph: Graph, edges: Shapes, other: Shapes) -> Iterator[Trace]:
    """Means, slices and windows. `other` has the shapes of the edges at another length, which shows their time axes."""
    for index, node in enumerate(graph.nodes):
        if node.op not in ("sum", "Pooling", "take") and node.action is not Action.SLICE:
            continue
        sequence = node.inputs[0]
        shape, removes_time = edges.get(sequence, ()), not ShapeChange.at((index, 0), edges, other).varies
        for axis in ShapeChange.at(sequence, edges, other).varying_axes():
            if node.op == "sum":
                found = [(at, _divisor(graph.nodes[at])) for at in [sequence[0], *_later(graph, index)] if removes_time]
            elif node.op == "Pooling":
                found = [(index, _window(node, axis))] if removes_time and edges[index, 0][axis] == 1 else []
            else:
                found = [(index, _reach(graph, sequence, axis, len(shape)))]
            yield from (Trace(at, sequence, axis, size) for at, size in found if size >= FEWEST_STEPS)


def _window(node: Node, axis: int) -> int:
    """How many steps a pooling takes at once. 0 if it takes all, or so few that it merely thins them out."""
    is_plain = (
        not node.flag("global_pool") and not any(node.numbers("pad")) and not node.attrs.get("layout", "").endswith("C")
    )
    steps = dict(enumerate(node.numbers("kernel"), 2)).get(axis) or 0
    return steps if is_plain and steps > _WIDEST_THINNING else 0


def _reach(graph: Graph, sequence: Entry, axis: int, rank: int) -> int:
    """Where the last slice along this axis stops. 0 if one runs to the end, whatever the length."""
    readers = [graph.nodes[index] for index in graph.readers[sequence[0]]]
    ends = [
        end or 0
        for node in readers
        if node.inputs[0] == sequence
        for along, (begin, end) in _bounds(graph, node).items()
        if along % rank == axis and (begin or end)
    ]
    return max(ends) if min(ends, default=0) > 0 else 0


def _bounds(graph: Graph, node: Node) -> Mapping[int, tuple[int | None, int | None]]:
    """Taking a constant index is a slice too."""
    if node.op == "take" and graph.nodes[node.inputs[1][0]].op == "_full":
        step = int(float(graph.nodes[node.inputs[1][0]].attrs["value"]))
        return {node.axis: (step, step + 1)}
    return node.slice_bounds() if node.action is Action.SLICE else {}


def _later(graph: Graph, index: int) -> Iterator[int]:
    for reader in graph.readers[index]:
        keeps_the_scale = graph.nodes[reader].action in (Action.COPY, Action.RESHAPE)
        yield from _later(graph, reader) if keeps_the_scale else [reader]


def _divisor(node: Node) -> int:
    """The whole number by which an operator divides, or by whose root. 0 if there is none."""
    scalar = float(node.attrs["scalar"]) if node.op in ("_div_scalar", "_mul_scalar") else 0
    if not 1e-6 < scalar < 1e6:
        return 0
    return length_behind(scalar if node.op == "_div_scalar" else 1 / scalar)
