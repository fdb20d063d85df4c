"""Accounts for every number and every repetition in a graph that is unrolled again.

Reproducing a graph at its own length proves nothing about its constants. So each number in each attribute has to
be explained: it is an axis or a mode, a weight pins it, it follows the length, or nothing simple makes it from the
length. Comparing shapes at the old and the new length shows which axes are time, even where a width equals it.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

from mxfix.graph.loops import factors
from mxfix.graph.loops.constants import Suspects, values
from mxfix.graph.loops.description import Run
from mxfix.graph.loops.draft import Change, Draft, Measured
from mxfix.graph.loops.emit import Witness
from mxfix.graph.loops.repeats import repeats
from mxfix.graph.loops.sources import Obstacle
from mxfix.graph.loops.widths import Stated, size_attribute, unpinned
from mxfix.graph.model import SLICES, Node, size

# Axes, modes, widths that a weight pins down, and the settings of layers.
_FREE_ATTRIBUTES = frozenset(
    """
    axes axis dim dim1 dim2 keepdims exclude num_args ord reverse squeeze_axis ctx lhs_axes rhs_axes lhs_begin lhs_end
    rhs_begin rhs_end num_hidden num_filter num_group input_dim output_dim state_size num_layers projection_size
    workspace eps momentum p slope lower_bound upper_bound ignore_label smooth_alpha nsize knorm p_value
    lr_mult wd_mult ctx_group mirror_stage force_mirroring
    """.split()  # noqa: SIM905
)
_WINDOWS = frozenset(["kernel", "stride", "pad", "dilate", "adj"])
_WINDOWED = frozenset(["Convolution", "Convolution_v1", "Deconvolution", "Pooling", "Pooling_v1"])
_OWN_RULE = {
    **{"Reshape": {"shape"}, "SliceChannel": {"num_outputs"}, "topk": {"k"}, "Pad": {"pad_width"}},
    **{op: {"begin", "end", "step"} for op in SLICES},
    **{op: set(_WINDOWS) for op in _WINDOWED},
}
_MAY_HOLD = "which may come from the length"


class Doubt(NamedTuple):
    """Something that is not accounted for. The user may vouch for it."""

    operator: str
    reason: str


class Account:
    """`alike` are further sizes that the old inputs may have had."""

    def __init__(self, draft: Draft, measured: Measured, alike: frozenset[int]) -> None:
        self.draft, self.measured, self.problem = draft, measured, draft.problem
        self.loops, self.graph = draft.problem.loops, draft.problem.loops.graph
        self.vouched = frozenset(self.problem.vouched)
        self.from_inputs = self.graph.downstream(self.graph.variables(self.problem.inputs))
        self.from_variables = self.graph.downstream(i for i, node in enumerate(self.graph.nodes) if node.is_variable)
        self.suspects = Suspects({*self._old_lengths(), *alike}, draft.old.values())
        cells = [
            index
            for loop in self.loops.loops
            for recurrence in loop.recurrences()
            for series in recurrence.body
            if series.node.op in ("FullyConnected", "dot", "Convolution")
            for index in series.members.values()
        ]
        self.feeds_a_cell = self.graph.upstream(cells)

    def _old_lengths(self) -> Iterator[int]:
        yield from (each.old for each in self.draft.changes())
        yield from (each.old for axes in self.measured.axes.values() for axis in axes for each in axis if each.varies)
        for witness in self.measured.witnesses:
            if self.graph.nodes[witness.old].is_merge and not self.loops.is_repeated(witness.old):
                runs = [read for read in self.loops.reads(witness.old) if isinstance(read, Run)]
                yield from (len(run.entries()) for run in runs if run.series.source in self.draft.lengths)

    def doubts(self) -> Iterator[Doubt]:
        """Raises an Obstacle for what no one can vouch for."""
        evidence, lengths = self.problem.evidence, self.draft.lengths
        compared = evidence.covers(lengths)
        stated: dict[Stated, Node] = {}
        for witness in self.measured.witnesses:
            node = self.graph.nodes[witness.old]
            place = self.loops.place((witness.old, 0))
            if node.is_variable or (place and place.series.is_source):
                continue
            self._check_shapes(node, witness)
            if compared and evidence.predict(witness.old, lengths) is not None:
                continue
            if evidence.differs(witness.old) and witness.old not in {**self.draft.reshapes, **self.draft.forced}:
                raise Obstacle(node.name, "differs between the graphs for other lengths, by no rule that they show")
            if not self.vouched & {node.op, *witness.names}:
                reason = self._numbers(node, witness) or self._along_time(node, witness)
                if reason:
                    yield Doubt(node.name, reason)
                stated.update(dict.fromkeys(self._stated(node, witness), node))
        for each in sorted(unpinned(self.graph, self.draft.old, set(stated))):
            node = stated[each]
            yield Doubt(node.name, f"makes an axis of the fixed size {node.attrs[size_attribute(node)]}, {_MAY_HOLD}")
        for repeat in () if compared else repeats(self.loops, self.from_inputs, self.suspects):
            nodes = [self.graph.nodes[index] for index in repeat.nodes]
            if not any(self.vouched & {node.name, node.op} for node in nodes):
                yield Doubt(nodes[-1].name, repeat.reason)

    def _check_shapes(self, node: Node, witness: Witness) -> None:
        inputs, output = self.measured.inputs(witness), self.measured.output(witness)
        if node.op == "Reshape" and output.new and inputs[0].new and size(output.new) != size(inputs[0].new):
            raise Obstacle(node.name, f"reshapes to {node.attrs.get('shape')}, which holds the old length")
        if node.op == "Embedding" and inputs[0].new and self._numbers_the_steps(node.inputs[0][0]):
            longest = max((inputs[0].new[axis] for axis in inputs[0].time_axes()), default=0)
            if longest > node.number("input_dim", 0):
                raise Obstacle(node.name, f"has a table of {node.attrs['input_dim']} positions, too few for {longest}")
        if node.op.startswith("broadcast_") and len(inputs) == 2:
            # At length 1, broadcasting would hide that the other operand has kept the old length.
            shapes = [(shape or ())[::-1] for change in inputs for shape in change]
            for old_left, new_left, old_right, new_right in zip(*shapes):
                if old_left == old_right > 1 and new_left != new_right:
                    raise Obstacle(node.name, f"has an operand that keeps the old length, {old_left}")

    def _numbers_the_steps(self, index: int) -> bool:
        node = self.graph.nodes[index]
        while len(node.inputs) == 1 and "arange" not in node.op and node.op != "clip":
            node = self.graph.nodes[node.inputs[0][0]]
        return "arange" in node.op

    def _numbers(self, node: Node, witness: Witness) -> str | None:
        if node.op == "Custom" or "subgraphs" in node.raw:
            return f"is a {node.op}, which is not known to be free of the length"
        for name, text in node.attrs.items():
            if (
                name in _FREE_ATTRIBUTES
                or name.startswith("__")
                or name in _OWN_RULE.get(node.op, [size_attribute(node)])
            ):
                continue
            for value in values(text):
                if node.op == "_power_scalar":
                    suspect = self.suspects.is_exponent(value)
                else:
                    suspect = self.suspects.is_scalar(value, feeds_a_cell=witness.old in self.feeds_a_cell)
                if suspect:
                    return f"holds the constant {text}, {_MAY_HOLD}"
        return None

    def _stated(self, node: Node, witness: Witness) -> Iterator[Stated]:
        """The axes whose size the node states, where that may be the length and does not follow it."""
        attribute = size_attribute(node)
        if not attribute:
            return
        now = values(self.draft.rewrites().get(witness.old, node.attrs).get(attribute, ""))
        kept = [was for was, new in zip(values(node.attrs.get(attribute, "")), now) if was == new]
        output, inputs = self.measured.output(witness), self.measured.inputs(witness)
        suspect = [int(value) for value in kept if self.suspects.is_size(value)]
        if not suspect:
            return
        shape = output.old or ()
        before = (inputs[0].old or ()) if inputs and node.op != "one_hot" else ()
        made = [axis for axis in range(-len(shape), 0) if before[axis:][:1] != (shape[axis],) or len(before) < -axis]
        if node.op == "one_hot":
            made = made[-1:]
        axes = [axis for axis in made if axis + len(shape) not in output.time_axes()]
        axes = [axis for axis in axes if any(shape[axis] % value == 0 for value in suspect)]
        if node.op in ("_zeros", "_ones", "_full") and shape:
            axes = [axis for axis in axes if node.numbers("shape")[axis]]
        yield from (Stated(witness.old, axis) for axis in axes or ([] if node.op == "broadcast_to" and shape else [0]))

    def _along_time(self, node: Node, witness: Witness) -> str | None:
        """The rules for operators whose numbers count positions."""
        inputs, output = self.measured.inputs(witness), self.measured.output(witness)
        if node.op == "Reshape":
            return self._reshape(node, witness, output)
        if node.op in ("Concat", "stack"):
            return self._filler(node, witness, inputs, output)
        if node.op not in _OWN_RULE or "onvolution" in node.op:
            return None
        if inputs[0].old is None or inputs[0].new is None:
            return "works on an input whose shape was not given"
        time, rank = inputs[0].time_axes(), len(inputs[0].old)
        if node.op in SLICES:
            return None if witness.old in self.draft.forced else self._slice(node, inputs[0].old, time)
        if node.op == "SliceChannel" and node.number("axis", 1) % rank in time:
            return "splits the time axis into a fixed number of parts"
        if node.op == "topk" and any(axis is None or axis % rank in time for axis in node.numbers("axis") or [-1]):
            count = node.number("k", 1)
            return f"keeps the best {count} along time, {_MAY_HOLD}" if time and self._is_count(count) else None
        if node.op == "Pad":
            widths = [each or 0 for each in node.numbers("pad_width")]
            pads = [(widths[2 * axis], widths[2 * axis + 1]) for axis in time]
            if not all(self._is_margin(witness.old, *pad) for pad in pads):
                return f"pads the time axis by {pads[0]}, {_MAY_HOLD}"
        if node.op.startswith("Pooling") and not node.flag("global_pool"):
            return self._pooling(node, inputs[0], output)
        return None

    def _is_count(self, count: int) -> bool:
        return self.suspects.is_size(count) or (count > 1 and count + 2 in self.suspects.lengths)

    def _reshape(self, node: Node, witness: Witness, output: Change) -> str | None:
        spec = [number for number in node.numbers("shape") if number and number > 1]
        reason = f"reshapes to {node.attrs.get('shape')}, which may hold the length"
        if not spec:
            return None
        if witness.old not in self.measured.regrouped:
            return reason if any(map(self.suspects.is_size, spec)) else None
        found = self.measured.regrouped[witness.old]
        if found is None or tuple(factors.whole(axis).new for axis in found.axes) != output.new:
            return reason
        lengths = {(source.length, length) for source, length in self.draft.lengths.items()}
        return None if lengths.issuperset(found.presumed) else reason

    def _pooling(self, node: Node, before: Change, after: Change) -> str | None:
        """A window that is a large share of the sequence may have been made to fit it."""
        last = node.attrs.get("layout", "").endswith("C")
        for axis in before.time_axes():
            position = axis - (1 if last else 2)
            kernel, stride = node.numbers("kernel"), node.numbers("stride")
            if 0 <= position < len(kernel) and before.old and after.old:
                window = max(kernel[position] or 1, stride[position] or 1 if stride else 1)
                keeps_all = after.old[axis] == before.old[axis] and window <= 3
                if window > 1 and not keeps_all and after.old[axis] <= (2 if window <= 3 else 4):
                    return f"pools over time with the fixed kernel {node.attrs.get('kernel')}, {_MAY_HOLD}"
        return None

    def _slice(self, node: Node, shape: tuple[int, ...], time: list[int]) -> str | None:
        steps = node.numbers("step")
        for axis, (begin, end) in node.slice_bounds().items():
            begin = begin or 0
            if axis % len(shape) in time:
                step = abs(steps[axis] or 1) if axis < len(steps) else 1
                # Counted from the nearer end, by no more than a margin.
                margins = [abs(begin), step, *([] if end is None else [abs(end)])]
                free = (begin, end) == (0, 1) or ((end is None or end < 0) and not any(map(self._is_count, margins)))
                free = free and max(margins) <= 2
            else:
                # A table of positions cut to the length. Gates, though, are cut from one tensor by several slices.
                bounds = [each for each in (begin, end) if each is not None and each != shape[axis]]
                bounds += [shape[axis] - begin] if begin > 0 and end in (None, shape[axis]) else []
                free = not any(abs(each) in self.suspects.nearby for each in bounds) or self._is_a_share(
                    node, shape, axis
                )
            if not free:
                return f"slices {begin}:{end} along an axis that may be time"
        return None

    def _is_a_share(self, node: Node, shape: tuple[int, ...], axis: int) -> bool:
        """Whether the slices of this tensor together take the whole axis."""
        readers = [self.graph.nodes[index] for index in self.graph.readers[node.inputs[0][0]]]
        bounds = [reader.slice_bounds().get(axis) for reader in readers if reader.op in SLICES]
        taken = {each for bound in bounds if bound for each in range(shape[axis])[slice(*bound)]}
        return len(taken) == shape[axis]

    def _filler(self, node: Node, witness: Witness, inputs: list[Change], output: Change) -> str | None:
        """Zeros joined to a sequence may fill it up to a fixed length."""
        along = node.number("dim", 1) if node.op == "Concat" else node.number("axis", 0)
        if not output.old or along % len(output.old) not in output.time_axes():
            return None
        is_filler = [self._is_filler(index) for index, _ in node.inputs]
        if all(is_filler) or not any(is_filler):
            return None
        extents = [self.draft.old[entry][along] if node.op == "Concat" else 1 for entry in node.inputs]
        first = is_filler.index(False)
        step = 1 if any(change.time_axes().count(along % len(output.old)) for change in inputs) else extents[first]
        before = sum(extents[:first]) / step
        after = sum(extent for extent, filler in zip(extents[first:], is_filler[first:]) if filler) / step
        shifts = before + after == 1 and (before == 1 or self.graph.nodes[node.inputs[first][0]].op in SLICES)
        if shifts or self._is_margin(witness.old, before, after):
            return None
        return f"pads the time axis by {before + after:g}, {_MAY_HOLD}"

    def _is_filler(self, index: int) -> bool:
        return index not in self.from_variables or self.graph.nodes[index].op in ("zeros_like", "ones_like")

    def _is_margin(self, index: int, before: float, after: float) -> bool:
        """Padding that a window needs, or one step at each end, rather than what fills up to a fixed length."""
        if before == after <= 1:
            return True
        readers = [self.graph.nodes[reader] for reader in self.graph.readers[index]]
        while len(readers) == 1 and readers[0].op in ("Reshape", "SwapAxis", "transpose", "expand_dims"):
            index = self.graph.readers[index][0]
            readers = [self.graph.nodes[reader] for reader in self.graph.readers[index]]
        reaches = [
            (max(values(each.attrs.get("kernel", "")), default=1) - 1)
            * max(values(each.attrs.get("dilate", "")), default=1)
            for each in readers
        ]
        return bool(reaches) and before + after <= max(reaches) * (2 if before == after else 1)
