"""Where the examples of a batch lie in each output of a graph.

Shapes at two batch sizes show which axis grows with the batch. They cannot show the order along an axis that holds
both the batch and time, so that is followed through the graph, operator by operator.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

from mxfix.graph import roles
from mxfix.graph.model import Entry, Graph, Node, Shape, Shapes, size
from mxfix.graph.op_info import Action

# With these actions, an operator may change the order along an axis that it keeps.
_DISORDERLY = frozenset(
    Action[name] for name in ("UNKNOWN", "REPEAT", "PAD", "RESIZE", "GATHER", "SEQUENCE", "SCAN", "FILL", "MEASURE")
)


class Placement(NamedTuple):
    """Along `axis`, an array is laid out as (outer, examples, inner).

    With T steps folded into the axis, batch-major rows have inner = T, and time-major rows have outer = T.
    """

    axis: int
    outer: int = 1
    inner: int = 1

    @property
    def width(self) -> int:
        """How much of the axis one example takes."""
        return self.outer * self.inner


def placements(
    graph: Graph, shapes: Shapes, doubled: Shapes, inputs: Mapping[str, int | Placement], rows: int
) -> list[Placement | None]:
    """The placement in each output, or None where none can be proven.

    `shapes` are those of all edges for `rows` examples, and `doubled` for twice as many. `inputs` has the batch axis
    of each input, or its whole placement.
    """
    trace = _Trace(shapes, doubled, rows)
    for index, node in enumerate(graph.nodes):
        output = 0
        while (index, output) in shapes:
            if node.name in inputs and node.is_variable:
                given = inputs[node.name]
                trace.found[index, output] = given if isinstance(given, Placement) else Placement(given)
            elif shapes[index, output] != doubled.get((index, output)):
                trace.found[index, output] = trace.through(node, (index, output))
            output += 1
    return [trace.found.get(head) for head in graph.heads]


class _Trace:
    def __init__(self, shapes: Shapes, doubled: Shapes, rows: int) -> None:
        self.shapes, self.doubled, self.rows = shapes, doubled, rows
        # Edges that do not grow with the batch, such as weights, have no entry.
        self.found: dict[Entry, Placement | None] = {}

    def through(self, node: Node, result: Entry) -> Placement | None:
        axis = _growing_axis(self.shapes[result], self.doubled.get(result, ()))
        if axis is None or self.shapes[result][axis] % self.rows:
            return None
        width = self.shapes[result][axis] // self.rows
        read = node.inputs[:1] if node.info.is_predicting_loss or node.action is Action.RESHAPE else node.inputs
        growing = [entry for entry in read if entry in self.found]
        sources = [placement for placement in map(self.found.get, growing) if placement is not None]
        if len(sources) < len(growing):
            return None
        if not sources:  # an initial state, say
            return Placement(axis) if width == 1 else None
        first = sources[0]
        if node.action is Action.RESHAPE:
            return _reshaped(first, self.shapes[growing[0]], self.shapes[result], axis, width)
        if _reorders(node, first.axis, len(self.shapes[growing[0]])):
            return None
        if node.op == "Concat" and node.axis % len(self.shapes[result]) == axis:
            joined = Placement(axis, sum(source.outer for source in sources), first.inner)
            return joined if all(source.inner == first.inner for source in sources) else None
        if width == 1 and all(source.width == 1 for source in sources):
            return Placement(axis)
        if node.op == "SliceChannel" and width != first.width:  # whole steps of time-major rows
            return Placement(axis, width // first.inner, first.inner) if width % first.inner == 0 else None
        agreed = all((source.outer, source.inner) == (first.outer, first.inner) for source in sources)
        return first._replace(axis=axis) if agreed and width == first.width and _keeps_order(node) else None


def _growing_axis(shape: Shape, doubled: Shape) -> int | None:
    changed = [axis for axis, (small, large) in enumerate(zip(shape, doubled)) if small != large]
    if len(shape) == len(doubled) and len(changed) == 1 and doubled[changed[0]] == 2 * shape[changed[0]]:
        return changed[0]
    return None


def _reshaped(source: Placement, before: Shape, after: Shape, axis: int, width: int) -> Placement | None:
    """A reshape keeps the distance in memory from one example to the next."""
    inner, rest = divmod(source.inner * size(before[source.axis + 1 :]), size(after[axis + 1 :]))
    if rest or width % inner or size(before) != size(after):
        return None
    return Placement(axis, width // inner, inner)


def _reorders(node: Node, axis: int, rank: int) -> bool:
    if node.op == "_shuffle":
        return axis == 0
    return node.action in (Action.REVERSE, Action.SORT) and axis in [each % rank for each in node.axes() or [axis]]


def _keeps_order(node: Node) -> bool:
    return node.action not in _DISORDERLY and not roles.measures_loss(node)
