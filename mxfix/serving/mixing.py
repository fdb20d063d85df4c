"""Whether one row of a batch may affect the result of another, as in `x - mean(x, axis=0)`."""

from __future__ import annotations

from mxfix.graph.model import Graph, Node, Shape, Shapes
from mxfix.graph.op_info import Action, Role, Trait

# These never combine values along an axis. Where they leave the rows is followed by `scoring.placement`.
_KEEP_APART = frozenset(
    Action[name] for name in ("COPY", "ELEMENTWISE", "BROADCAST", "EXPAND", "RESHAPE", "TRANSPOSE", "JOIN")
)
_ALONG_AXES = (Action.REDUCE, Action.NORMALISE, Action.SORT, Action.REVERSE, Action.SPLIT)


def mixes_rows(graph: Graph, shapes: Shapes, doubled: Shapes) -> bool:
    """True unless every operator is known to keep rows apart. `doubled` has the edges' shapes for twice the rows."""
    for node in graph.nodes:
        if any(entry not in shapes or entry not in doubled for entry in node.inputs):
            return True
        growing = [_growing(shapes[entry], doubled[entry]) for entry in node.inputs]
        if any(len(axes) > 1 for axes in growing):
            return True
        for slot, axes in enumerate(growing):
            if axes and not _keeps_apart(node, slot, axes[0], len(shapes[node.inputs[slot]])):
                return True
    return False


def _growing(shape: Shape, doubled: Shape) -> list[int]:
    return [axis for axis, (small, large) in enumerate(zip(shape, doubled)) if small != large]


def _keeps_apart(node: Node, slot: int, axis: int, rank: int) -> bool:
    """For an input of this rank that has the rows along `axis`."""
    op = node.op
    if node.action is Action.EMBED:
        return slot == 0
    if node.action in _KEEP_APART:
        return True
    if node.action is Action.SLICE:
        return all(
            along % rank != axis or bounds in ((None, None), (0, None)) for along, bounds in node.slice_bounds().items()
        )
    if node.action in _ALONG_AXES and node.info.axes:
        is_plain = bool(node.axes()) and not node.flag("exclude")
        return slot in node.slots(Role.INDEX) or (is_plain and all(each % rank != axis for each in node.axes()))
    if op == "dot" or (op == "FullyConnected" and not node.flag("flatten")):
        return slot == 0 and axis < rank - 1 and not node.flag("transpose_a")
    if op == "RNN":
        return axis == int(rank > 1)
    if node.action is Action.SEQUENCE:
        return slot == 1 or axis == 1 - node.axis
    return node.has(Trait.BATCH_FIRST) and axis == 0 and (slot == 0 or op in ("batch_dot", "UpSampling"))
