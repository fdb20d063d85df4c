"""Where the examples of a batch lie in each output of a graph, and whether they affect each other."""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

from mxfix.graph import roles
from mxfix.graph.analysis import Internals
from mxfix.graph.bodies import body_of
from mxfix.graph.model import Entry, Graph, InputShapes, Node, Shapes, size
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.operators import FOREACH
from mxfix.graph.sizes import Dim, Factor, ShapeChange, inherited, output_dims

# The two batch sizes that are compared. A single row would be broadcast and squeezed.
_ROWS = Factor(2, 4)

# With these actions, an operator may change the order along an axis that it keeps.
_DISORDERLY = frozenset(
    Action[name] for name in ("UNKNOWN", "REPEAT", "PAD", "RESIZE", "GATHER", "SEQUENCE", "SCAN", "FILL", "MEASURE")
)
# These never combine values along an axis.
_KEEP_APART = frozenset(
    Action[name] for name in ("COPY", "ELEMENTWISE", "BROADCAST", "EXPAND", "RESHAPE", "TRANSPOSE", "JOIN")
)
_CHANNELS_FIRST = ("", "None", "NCW", "NCHW", "NCDHW")
_ALONG_AXES = (Action.REDUCE, Action.NORMALISE, Action.SORT, Action.REVERSE, Action.SPLIT)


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

    @property
    def dim(self) -> Dim:
        return Dim.of([Factor(self.outer, self.outer), _ROWS, Factor(self.inner, self.inner)])


def _placement(dims: list[Dim] | None) -> Placement | None:
    """None unless the rows are the one factor that varies."""
    varying = [(axis, at) for axis, dim in enumerate(dims or ()) for at, factor in enumerate(dim) if factor.varies]
    if not dims or len(varying) != 1:
        return None
    axis, at = varying[0]
    outer, inner = (size(factor.old for factor in part) for part in (dims[axis][:at], dims[axis][at + 1 :]))
    return Placement(axis, outer, inner) if dims[axis][at] == _ROWS else None


class BatchAxes:
    """Follows the batch through a graph. Raises InferenceError if the graph has its batch size written in.

    `shapes_for` gives the inputs' shapes for a number of rows, and `inputs` says where the rows lie in them.
    """

    def __init__(
        self, internals: Internals, shapes_for: Callable[[int], InputShapes], inputs: Mapping[str, Placement]
    ) -> None:
        self.graph = internals.graph
        self._old, self._new = (internals.shapes(shapes_for(rows)) for rows in _ROWS)
        # For each edge that grows with the batch, its axes; None where their order is not proven.
        self._dims: dict[Entry, list[Dim] | None] = {}
        for index, output in sorted(self._old):
            node, change = self.graph.nodes[index], self._change((index, output))
            if node.is_variable and node.name in inputs:
                dims, placement = inherited(change), inputs[node.name]
                self._dims[index, output] = [*dims[: placement.axis], placement.dim, *dims[placement.axis + 1 :]]
            elif change.varies:
                self._dims[index, output] = self._through(node, change)

    def placements(self) -> list[Placement | None]:
        """The placement in each output, or None where none can be proven."""
        return [_placement(self._dims.get(head)) for head in self.graph.heads]

    def fixed_outputs(self) -> frozenset[int]:
        """The outputs, by number, whose shape does not follow the batch size, such as a sum over the batch."""
        # From 1.5, inference lets a Reshape with the batch size written into it give the same shape for any batch.
        written_in = self.graph.downstream(
            index
            for index, node in enumerate(self.graph.nodes)
            if node.op == "Reshape" and self._may_vary(node.inputs[0]) and not self._may_vary((index, 0))
        )
        heads = enumerate(self.graph.heads)
        return frozenset(at for at, head in heads if head[0] not in written_in and not self._may_vary(head))

    def mixes_rows(self) -> bool:
        """True unless every operator is known to keep rows apart, unlike `x - mean(x, axis=0)`."""
        return _mixes(self.graph, self._old, self._new)

    def _change(self, entry: Entry) -> ShapeChange:
        return ShapeChange.at(entry, self._old, self._new)

    def _may_vary(self, entry: Entry) -> bool:
        return entry not in self._old or self._change(entry).varies

    def _through(self, node: Node, change: ShapeChange) -> list[Dim] | None:
        if node.op == FOREACH:  # its inputs may hold the rows in several ways
            return inherited(change) if Dim.of([_ROWS]) in inherited(change) else None
        read = node.inputs[:1] if node.info.is_predicting_loss or node.action is Action.RESHAPE else node.inputs
        sources = [_placement(self._dims[entry]) for entry in read if entry in self._dims]
        if None in sources or not change.is_comparable:
            return None
        if not sources:  # an initial state, say
            return inherited(change)
        dims = output_dims(node, [self._dims.get(entry) or inherited(self._change(entry)) for entry in read], change)
        placement, source, first = _placement(dims), sources[0], next(entry for entry in read if entry in self._dims)
        if placement is None or source is None or _reorders(node, source.axis, len(self._old[first])):
            return None
        # A split may also cut through the rows, and leave parts that are as long as the batch only by chance.
        parts_steps = node.op == "SliceChannel" and source.outer % node.number("num_outputs", 1) == 0
        joins_rows = node.op == "Concat" and node.axis % len(self._old[first]) == placement.axis
        if node.action is Action.RESHAPE or parts_steps or joins_rows:
            return dims
        is_the_same = all(each and each.dim == placement.dim for each in sources)
        return dims if is_the_same and (placement.width == 1 or _keeps_order(node)) else None


def _mixes(graph: Graph, old: Shapes, new: Shapes) -> bool:
    return any(mixes(node, [ShapeChange.at(entry, old, new) for entry in node.inputs]) for node in graph.nodes)


def mixes(node: Node, inputs: list[ShapeChange]) -> bool:
    """True unless the operator is known to work on each index of its inputs' varying axis by itself."""
    for slot, change in enumerate(inputs):
        axes = change.varying_axes()
        if change.old is None or change.new is None or len(axes) > 1:
            return True
        if axes and not _keeps_apart(node, slot, axes[0], len(change.old)):
            return True
    return node.op == FOREACH and _mixes(body_of(node).graph, *map(body_of(node).shapes, zip(*inputs)))


def _reorders(node: Node, axis: int, rank: int) -> bool:
    """Whether the operator changes the order along the axis that holds the rows."""
    if node.op == "_shuffle":
        return axis == 0
    return node.action in (Action.REVERSE, Action.SORT) and axis in [each % rank for each in node.axes() or [axis]]


def _keeps_order(node: Node) -> bool:
    return node.action not in _DISORDERLY and not roles.measures_loss(node)


def _keeps_apart(node: Node, slot: int, axis: int, rank: int) -> bool:
    """Whether the operator keeps the rows apart, of an input of this rank that has them along `axis`."""
    op = node.op
    if node.action is Action.EMBED:
        return slot == 0
    if node.op == "_contrib_arange_like":
        return bool(node.numbers("axis")) and node.number("axis", 0) % rank != axis
    if node.action in _KEEP_APART or node.action is Action.CROP or (node.op == "take" and slot == 1):
        return True
    if node.action is Action.SLICE:
        bounds = {along % rank: each for along, each in node.slice_bounds().items()}.get(axis)
        return bounds in (None, (None, None), (0, None)) and node.numbers("step")[axis : axis + 1] in (
            (),
            (None,),
            (1,),
        )
    if node.action in _ALONG_AXES and node.info.axes:
        is_named = axis in [each % rank for each in node.axes()]
        return slot in node.slots(Role.INDEX) or (bool(node.axes()) and is_named == node.flag("exclude"))
    if op == "dot" and slot == 1:
        return rank == 2 and axis != node.flag("transpose_b")
    if op == "dot" or (op == "FullyConnected" and not node.flag("flatten")):
        return slot == 0 and axis < rank - 1 and not node.flag("transpose_a")
    if op == FOREACH:  # whether its body does is another question
        return axis > 0 or slot >= body_of(node).scanned
    if op == "RNN":
        return axis == int(rank > 1)
    if node.action is Action.SEQUENCE:
        return slot == 1 or axis != node.axis
    if op in ("batch_dot", "_linalg_gemm2") and "axis" not in node.attrs:
        is_summed_last = (slot == 0) != node.flag("transpose_b" if slot else "transpose_a")
        return axis != (rank - 1 if is_summed_last else rank - 2)
    if node.has(Trait.BATCH_FIRST) and axis == 0:
        return slot == 0 or op == "UpSampling"
    return slot == 0 and _leaves_alone(node, axis, rank)


def _leaves_alone(node: Node, axis: int, rank: int) -> bool:
    """Whether an operator that works along some axes does nothing along this one."""
    if node.action is Action.SLIDE and axis > 1 and node.text("layout") in _CHANNELS_FIRST:
        window = [node.numbers(name)[axis - 2 : axis - 1] for name in ("kernel", "stride", "pad")]
        is_one_wide = window[0] == (1,) and window[1] in ((), (1,)) and not any(window[2])
        return is_one_wide and not (node.flag("global_pool") or any(node.numbers("target_shape")))
    if node.op in ("L2Normalization", "SoftmaxActivation", "LRN") and (
        node.op == "LRN" or node.text("mode") == "channel"
    ):
        return axis > 1
    if node.op in ("Pooling", "InstanceNorm") or node.text("mode") == "spatial":
        return axis == 1 and node.text("layout") in _CHANNELS_FIRST
    if node.op == "take":
        return axis != node.axis % rank
    if node.op == "_contrib_div_sqrt_dim":
        return axis < rank - 1
    if node.op == "Pad":
        return not any(node.numbers("pad_width")[2 * axis : 2 * axis + 2])
    if node.op == "tile":
        return ((1,) * rank + node.numbers("reps"))[axis - rank] == 1
    return node.op == "repeat" and any(each is not None and each % rank != axis for each in node.numbers("axis"))
