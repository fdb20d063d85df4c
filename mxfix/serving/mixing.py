"""Whether one row of a batch may affect the result of another, as in `x - mean(x, axis=0)`."""

from __future__ import annotations

from mxfix.graph.model import SLICES, Graph, Node, Shape, Shapes
from mxfix.scoring.placement import VALUE_BY_VALUE

# Where these leave the rows is followed by `scoring.placement`.
_MOVING = frozenset(
    ["Concat", "Flatten", "Reshape", "SwapAxis", "expand_dims", "reshape_like", "squeeze", "stack", "transpose"]
)
# These work along the axes in their attribute `axis`, with this default. A reduction has none.
_ALONG_AN_AXIS = {
    **dict.fromkeys(["softmax", "log_softmax", "LayerNorm", "pick", "sort", "argsort", "topk"], (-1,)),
    **dict.fromkeys(["sum", "mean", "max", "min", "prod", "norm", "argmax", "argmin", "reverse"], ()),
    "SliceChannel": (1,),
}
_ROWS_ON_AXIS_0 = frozenset(
    [
        "Convolution",
        "Deconvolution",
        "FullyConnected",
        "InstanceNorm",
        "L2Normalization",
        "LRN",
        "Pad",
        "Pooling",
        "SoftmaxActivation",
        "UpSampling",
        "batch_dot",
    ]
)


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
    if op == "Embedding":
        return slot == 0
    if op in VALUE_BY_VALUE or op in _MOVING or op.startswith(("elemwise_", "broadcast_")) or op.endswith("_scalar"):
        return True
    if op in SLICES:
        return all(
            along % rank != axis or bounds in ((None, None), (0, None)) for along, bounds in node.slice_bounds().items()
        )
    if op in _ALONG_AN_AXIS:
        along = node.numbers("axis") or _ALONG_AN_AXIS[op]
        is_plain = bool(along) and None not in along and not node.flag("exclude")
        return (op == "pick" and slot == 1) or (is_plain and all((each or 0) % rank != axis for each in along))
    if op == "dot" or (op == "FullyConnected" and not node.flag("flatten", default=True)):
        return slot == 0 and axis < rank - 1 and not node.flag("transpose_a")
    if op == "RNN":
        return axis == int(rank > 1)
    if op in ("SequenceLast", "SequenceMask", "SequenceReverse"):
        return slot == 1 or axis == 1 - node.number("axis", 0)
    return op in _ROWS_ON_AXIS_0 and axis == 0 and (slot == 0 or op in ("batch_dot", "UpSampling"))
