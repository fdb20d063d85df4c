"""How each value of a graph depends on a sequence that comes piece by piece.

A step may depend on earlier steps only through the state of a forward loop, and never on later ones. MXNet's
inference, asked at two lengths, shows which axis of each value is time. The world is closed: an operator that is not
known to treat each step by itself is refused.
"""

from __future__ import annotations

import enum
from typing import Collection, Iterator, NamedTuple

from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.batch_axes import mixes
from mxfix.graph.bodies import body_of
from mxfix.graph.builder import Edge, Term, Value, make
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, InputShapes, Node, size
from mxfix.graph.op_info import Action, Role
from mxfix.graph.operators import FOREACH
from mxfix.graph.sizes import Dim, InputAxis, ShapeChange, inherited, output_dims, regrouping, resized

_WINDOW = "reads neighbouring steps, whose history is not carried from piece to piece"
_BACKWARD = "runs backward, and so needs the end of the sequence"
_POSITIONS = "depends on the position of a step"
_POOLS = "pools or attends over the steps"
_WINDOWS = ("kernel", "stride", "pad", "dilate")
_DECONVOLUTION = ("kernel", "stride", "pad", "adj", "target_shape")
_REASONS = {
    **dict.fromkeys([Action.SLIDE, Action.PAD, Action.RESIZE, Action.SLICE, Action.JOIN, Action.REPEAT], _WINDOW),
    **dict.fromkeys([Action.REDUCE, Action.NORMALISE, Action.SORT, Action.PRODUCT, Action.LOSS], _POOLS),
    **dict.fromkeys([Action.CROP, Action.FILL, Action.MEASURE, Action.GATHER, Action.SEQUENCE], _POSITIONS),
    Action.REVERSE: _BACKWARD,
    Action.RESHAPE: "regroups the steps",
}


class Span(enum.IntEnum):
    """What a value depends on."""

    WEIGHTS = enum.auto()  # and on the number of rows. Any piece can compute it
    ONCE = enum.auto()  # the inputs that are not continued
    FIRST = enum.auto()  # the sequence's first step
    LATEST = enum.auto()  # the sequence so far, as a final state does
    STEPS = enum.auto()  # it has an axis of time, along which each step depends on the sequence up to it


class TimeAxis(NamedTuple):
    """Along `axis`, a value is laid out as (outer, steps, inner). Rows may be folded into it on either side."""

    axis: int
    outer: int
    inner: int
    # The first piece has so many more steps than the input gives, as when an image stands in front of the words.
    lead: int
    dim: Dim


class LoopState(NamedTuple):
    """A state of a loop."""

    name: str
    node: int
    slot: int
    final: Entry


class Causality:
    """Raises an OperatorError that names the first operator in the way. `shapes` are any that the graph runs.

    With `is_fixed`, every piece has the length of those shapes.
    """

    def __init__(
        self, analysis: Analysis, shapes: InputShapes, continued: Collection[InputAxis], *, is_fixed: bool = False
    ) -> None:
        self.is_fixed = is_fixed
        internals, longer = analysis.internals(), doubled(shapes, continued)
        analysis.exact_shapes(longer)
        self.analysis, self.graph, self.shapes, self.continued = analysis, internals.graph, shapes, continued
        self.old, self.new = internals.shapes(shapes), internals.shapes(longer)
        self.spans: dict[int, Span] = {}  # of each node's first output
        self.times: dict[Entry, TimeAxis] = {}
        self.loops: list[int] = []  # that run along the sequence
        self.joins: set[int] = set()  # these put steps in front of the sequence
        self.skips: dict[int, int] = {}  # the slices that leave out its first steps, with their axis of time
        self._zeros = roles.zero_nodes(self.graph)
        for index, node in enumerate(self.graph.nodes):
            try:
                self.spans[index] = self._span_of(index, node)
                for entry in self._outputs(index) if self.spans[index] is Span.STEPS else ():
                    if self.change(entry).varies:
                        self.times[entry] = self._time_of(entry, node)
            except OperatorError as error:
                raise OperatorError(self.users_name(index), error.reason) from None

    def users_name(self, index: int) -> str:
        """The node's name, or if mxfix made it, that of the next one which the user can find."""
        names = (self.graph.nodes[at].name for at in sorted(self.graph.downstream([index])))
        return next((name for name in names if not name.startswith("mxfix_")), self.graph.nodes[index].name)

    def span(self, entry: Entry) -> Span:
        """Beside its steps, a loop gives its final states."""
        return Span.LATEST if self.spans[entry[0]] is Span.STEPS and entry not in self.times else self.spans[entry[0]]

    def change(self, entry: Entry) -> ShapeChange:
        return ShapeChange.at(entry, self.old, self.new)

    def with_its_shape(self, given: Value, start: Entry) -> Value:
        """A state in the place of zeros whose batch size MXNet infers, which their other readers still need."""
        behind = self.graph.upstream([start[0]])
        fills = [at for at in behind if roles.is_constant_fill(self.graph.nodes[at])]
        is_shared = any(len(self.graph.readers[at]) > 1 for at in behind) and self.span(start) is Span.WEIGHTS
        return make("_identity_with_attr_like_rhs", given, start) if fills and is_shared else given

    def carried(self) -> list[LoopState]:
        return [state for index in self.loops for state in states_of(self.graph.nodes[index], index)]

    def for_later_pieces(self) -> dict[Entry, Edge]:
        """What takes the place of the nodes that act on the beginning of the sequence."""
        found: dict[Entry, Edge] = {(at, 0): self.graph.nodes[at].inputs[-1] for at in [*self.joins, *self.skips]}
        for index, time in self.skips.items():
            node = self.graph.nodes[index]
            if node.op == "slice":  # which may cut other axes too
                begin = tuple(None if axis == time else at for axis, at in enumerate(node.numbers("begin")))
                found[index, 0] = Value(Term.like(node, None, begin=begin))
        return found

    def _outputs(self, index: int) -> Iterator[Entry]:
        output = 0
        while (index, output) in self.old:
            yield index, output
            output += 1

    def _span_of(self, index: int, node: Node) -> Span:
        varies = any(self.change(entry).varies for entry in self._outputs(index))
        if node.is_variable:
            return Span.STEPS if varies else Span.ONCE if node.name in self.shapes else Span.WEIGHTS
        stepping = [entry for entry in node.inputs if entry in self.times]
        others = [self._as_read(entry, role) for entry, role in zip(node.inputs, node.roles) if entry not in self.times]
        if not stepping:
            if varies and not roles.is_constant_fill(node):
                raise OperatorError(reason=_POSITIONS)
            return Span.STEPS if varies else max(others, default=Span.WEIGHTS)
        if index in self._zeros and not varies:  # Keras sums zeros over the steps for a state
            return Span.WEIGHTS
        if Span.LATEST in others:
            raise OperatorError(reason="lets earlier steps see the end of the sequence")
        time = self.times[stepping[0]]
        span = self._along_time(index, node, time) if time.outer == 1 else None
        if span is not None:
            return span
        crops = node.action is Action.CROP and self.change(node.inputs[0]).varying_axes() != self._cropped(index)
        if (
            not varies
            or crops
            or self._joins_other_steps(node, time)
            or mixes(node, list(map(self.change, node.inputs)))
        ):
            is_backward = node.flag("bidirectional") or node.op == "SequenceReverse"
            reason = _REASONS.get(node.action, "is not known to treat each step by itself")
            raise OperatorError(reason=_BACKWARD if is_backward else reason)
        valued = [entry for entry, role in zip(node.inputs, node.roles) if role is not Role.SHAPE and entry in stepping]
        if len({self.times[entry].dim for entry in valued}) > 1 and node.op != "Concat":
            raise OperatorError(reason="pairs values that belong to different steps")
        return Span.STEPS

    def _joins_other_steps(self, node: Node, time: TimeAxis) -> bool:
        """Whether it puts something behind the sequence. Whole sequences of one length may be folded side by side."""
        is_along = node.op == "Concat" and node.axis % len(self.old[node.inputs[0]]) == time.axis
        return is_along and any(self.times.get(entry) != time for entry in node.inputs)

    def _as_read(self, entry: Entry, role: Role) -> Span:
        """Each piece gives the same shape for what the first step gave."""
        span = self.span(entry)
        return Span.WEIGHTS if role is Role.SHAPE and span > Span.ONCE else span

    def _cropped(self, index: int) -> list[int] | None:
        """The varying axes of a crop's result, if it leaves them as they are."""
        before, after = self.change(self.graph.nodes[index].inputs[0]), self.change((index, 0))
        axes = after.varying_axes()
        return axes if before.old and after.old and all(before.old[at] == after.old[at] for at in axes) else None

    def _along_time(self, index: int, node: Node, time: TimeAxis) -> Span | None:
        """The few ways in which an operator may act along the axis of time."""
        stepping = [slot for slot, entry in enumerate(node.inputs) if entry in self.times]
        rank = len(self.old[node.inputs[stepping[0]]])
        if node.action is Action.SCAN and time.axis == 0 and self._runs_forward(node, stepping):
            self.loops.append(index)
            return Span.STEPS
        if node.op == "SequenceLast" and len(node.inputs) == 1 and node.axis == time.axis:
            return Span.LATEST
        if node.op == "Concat" and node.axis % rank == time.axis and stepping == [len(node.inputs) - 1]:
            self.joins.add(index)
            return Span.STEPS
        stride = _stride_without_overlap(node, time.axis) if self.is_fixed and not time.lead else 0
        if _stretches(node, time.axis, rank) or (stride > 1 and time.dim.extent.old % stride == 0):
            return Span.STEPS
        if node.action is not Action.SLICE or not set(node.numbers("step")) <= {None, 1}:
            return None
        begin, end = {axis % rank: each for axis, each in node.slice_bounds().items()}.get(time.axis, (None, None))
        if end is None and begin and begin > 0 and begin % time.inner == 0:
            self.skips[index] = time.axis
            return Span.STEPS
        return {(-time.inner, None): Span.LATEST, (0, time.inner): Span.FIRST}.get((begin or 0, end))

    def _runs_forward(self, loop: Node, stepping: list[int]) -> bool:
        if loop.op == FOREACH:
            is_along = all(self.times[loop.inputs[slot]].axis == 0 for slot in stepping)
            return is_along and stepping == list(range(body_of(loop).scanned))
        return stepping == [0] and not (loop.flag("bidirectional") or loop.flag("use_sequence_length"))

    def _time_of(self, entry: Entry, node: Node) -> TimeAxis:
        change = self.change(entry)
        read = node.inputs[:1] if node.action is Action.RESHAPE else node.inputs
        inputs = list(map(self._dims, read))
        dims = output_dims(node, inputs, change) if inputs else inherited(change)
        cuts = regrouping(inputs[0], change) if node.action is Action.RESHAPE else None
        varying = [(axis, at) for axis, dim in enumerate(dims or ()) for at, each in enumerate(dim) if each.varies]
        if not dims or len(varying) != 1 or (cuts and not all(each.piece.varies for each in cuts.cuts)):
            raise OperatorError(reason=_POOLS if len(varying) > 1 else _REASONS[Action.RESHAPE])
        ((axis, at),) = varying
        outer, inner = (size(each.old for each in part) for part in (dims[axis][:at], dims[axis][at + 1 :]))
        return TimeAxis(axis, outer, inner, 2 * dims[axis][at].old - dims[axis][at].new, dims[axis])

    def _dims(self, entry: Entry) -> list[Dim]:
        dims = inherited(self.change(entry))
        if entry in self.times:
            dims[self.times[entry].axis] = self.times[entry].dim
        return dims


def _stretches(node: Node, axis: int, rank: int) -> bool:
    """Whether the operator makes several steps of each, from that step alone."""
    if node.op == "Deconvolution" and axis > 1:
        kernel, stride, *margins = (node.numbers(name)[axis - 2 : axis - 1] for name in _DECONVOLUTION)
        return kernel == stride and not any(map(any, margins)) and set(node.numbers("dilate")) <= {1}
    return node.op == "repeat" and [each % rank for each in node.numbers("axis") if each is not None] == [axis]


def _stride_without_overlap(node: Node, axis: int) -> int:
    """The stride along this axis, if each window keeps within one; otherwise 0."""
    if node.op == "slice" and node.slice_bounds().get(axis) in ((None, None), (0, None)):
        return (*node.numbers("step")[axis:], 0)[0] or 0
    if node.op not in ("Convolution", "Pooling") or axis < 2 or node.flag("global_pool"):
        return 0
    kernel, stride, pad, dilate = ((*node.numbers(name)[axis - 2 :], 0)[0] or 0 for name in _WINDOWS)
    return stride if 0 < kernel <= stride and not pad and dilate < 2 else 0


def doubled(shapes: InputShapes, axes: Collection[InputAxis]) -> InputShapes:
    return resized(shapes, {axis: 2 * axis.size_in(shapes) for axis in axes})


def states_of(loop: Node, index: int) -> list[LoopState]:
    """An RNN operator gives its final states only with `state_outputs`."""
    stem = loop.name.strip("_")
    if loop.op == FOREACH:
        body = body_of(loop)
        slots = enumerate(body.states)
        return [LoopState(f"{stem}_state{at}", index, slot, (index, body.stacked + at)) for at, slot in slots]
    letters = "hc" if loop.attrs["mode"] == "lstm" else "h"
    return [LoopState(f"{stem}_{letter}", index, slot, (index, slot - 1)) for slot, letter in enumerate(letters, 2)]


def read_by_later_pieces(causality: Causality, keeps: Collection[Entry] = ()) -> tuple[list[Entry], set[int]]:
    """What later pieces take from the first, apart from the states of loops; and the nodes that they compute.

    Of what is read once, they take the edges in `keeps`, and compute the others again.
    """
    graph, starts = causality.graph, {(state.node, state.slot) for state in causality.carried()}
    found: dict[Entry, None] = {}
    waiting = [(entry, True) for entry in [*graph.heads, *((index, 0) for index in causality.loops)]]
    seen = set(waiting)
    while waiting:
        entry, by_value = waiting.pop()
        index, span = entry[0], causality.span(entry)
        if (span is Span.FIRST and by_value) or (span is Span.ONCE and entry in keeps):
            found[entry] = None
            continue
        node = graph.nodes[index]
        for slot, (each, role) in enumerate(zip(node.inputs, node.roles)):
            is_in_front = index in causality.joins and slot < len(node.inputs) - 1
            read = each, (by_value or span is Span.STEPS) and role is not Role.SHAPE
            if read not in seen and (index, slot) not in starts and not is_in_front:
                seen.add(read)
                waiting.append(read)
    return sorted(found), {entry[0] for entry, _ in seen if entry not in found}
