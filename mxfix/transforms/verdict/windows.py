"""Rules for operators whose numbers count positions: reshapes, slices, padding and pooling."""

from __future__ import annotations

from mxfix.graph.model import Node
from mxfix.graph.numbers import values
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import ShapeChange
from mxfix.transforms.loops.emitter import Witness
from mxfix.transforms.loops.measurement import Measurement
from mxfix.transforms.loops.new_sizes import NewSizes
from mxfix.transforms.loops.suspect_constants import Suspects
from mxfix.transforms.verdict.stated_sizes import size_attribute

_REACH = ("kernel", "pad", "dilate")
MAY_HOLD = "which may come from the length"


class Positions:
    def __init__(self, draft: NewSizes, measured: Measurement, suspects: Suspects) -> None:
        self.draft, self.measured, self.suspects, self.graph = draft, measured, suspects, draft.problem.loops.graph
        self._from_variables = self.graph.downstream(i for i, node in enumerate(self.graph.nodes) if node.is_variable)

    def reason(self, node: Node, witness: Witness) -> str | None:
        """Why the node is in doubt, if it is."""
        inputs, output = self.measured.inputs(witness), self.measured.output(witness)
        if node.op == "Reshape":
            return self._reshape(node, witness, output)
        if node.action is Action.JOIN:
            return self._filler(node, witness, inputs, output)
        if node.op.startswith("Convolution"):
            return self._convolution(node, witness, inputs[0], output)
        if not node.info.sizes or size_attribute(node) or node.op == "Deconvolution":
            return None
        if inputs[0].old is None or inputs[0].new is None:
            return "works on an input whose shape was not given"
        time, rank = inputs[0].varying_axes(), len(inputs[0].old)
        if node.action is Action.SLICE:
            return None if witness.old in self.draft.forced else self._slice(node, inputs[0].old, time)
        if node.op == "SliceChannel" and node.axis % rank in time:
            return "splits the time axis into a fixed number of parts"
        if node.op == "topk":
            count, axes = node.number("k", 1), node.numbers("axis") or [-1]
            along_time = time and any(axis is None or axis % rank in time for axis in axes)
            if count in self.suspects.lengths or (along_time and self._is_count(count)):
                return f"keeps the best {count}, {MAY_HOLD}"
        if node.op == "Pad":
            widths = [each or 0 for each in node.numbers("pad_width")]
            pads = [(widths[2 * axis], widths[2 * axis + 1]) for axis in time]
            if not all(self._is_margin(witness.old, *pad) for pad in pads):
                return f"pads the time axis by {pads[0]}, {MAY_HOLD}"
            for axis, (was, now) in enumerate(zip(inputs[0].old, output.old or ())):
                if axis not in time and was == 1 and now in self.suspects.lengths:
                    return f"pads one value to {now}, {MAY_HOLD}"
        if node.op.startswith("Pooling") and not node.flag("global_pool"):
            return self._pooling(node, inputs[0], output)
        return None

    def _is_count(self, count: int) -> bool:
        return self.suspects.is_size(count) or (count > 1 and count + 2 in self.suspects.lengths)

    def _reshape(self, node: Node, witness: Witness, output: ShapeChange) -> str | None:
        spec = [number for number in node.numbers("shape") if number and number > 1]
        reason = f"reshapes to {node.attrs.get('shape')}, which may hold the length"
        if not spec:
            return None
        if witness.old not in self.measured.regrouped:
            return reason if any(map(self.suspects.is_size, spec)) else None
        found = self.measured.regrouped[witness.old]
        if found is None or found.new_shape != output.new:
            return reason
        lengths = {(source.length, length) for source, length in self.draft.lengths.items()}
        return None if lengths.issuperset(found.presumed) else reason

    def _pooling(self, node: Node, before: ShapeChange, after: ShapeChange) -> str | None:
        """A window that is a large share of the sequence may have been made to fit it."""
        last = node.attrs.get("layout", "").endswith("C")
        for axis in before.varying_axes():
            position = axis - (1 if last else 2)
            kernel, stride = node.numbers("kernel"), node.numbers("stride")
            if 0 <= position < len(kernel) and before.old and after.old:
                window = max(kernel[position] or 1, stride[position] or 1 if stride else 1)
                keeps_all = after.old[axis] == before.old[axis] and window <= 3
                if window > 1 and not keeps_all and after.old[axis] <= (2 if window <= 3 else 4):
                    return f"pools over time with the fixed kernel {node.attrs.get('kernel')}, {MAY_HOLD}"
        return None

    def _convolution(self, node: Node, witness: Witness, before: ShapeChange, after: ShapeChange) -> str | None:
        """A window that takes the whole sequence was made to fit it, unless time is reduced afterwards anyway."""
        first = 1 if node.attrs.get("layout", "").endswith("C") else 2
        for axis in before.varying_axes():
            if not 0 <= axis - first < len(node.numbers("kernel")) or not after.old:
                continue
            kernel, pad, dilate = ((*node.numbers(name), 0, 0, 0)[axis - first] or 0 for name in _REACH)
            if pad >= max(kernel, 2) * max(dilate, 1):
                return f"pads the time axis by {pad}, {MAY_HOLD}"
            if after.old[axis] == 1 and self._changes_an_output(witness.old):
                return f"takes all steps in one window, {MAY_HOLD}"
        return None

    def _changes_an_output(self, index: int) -> bool:
        later, measured = self.graph.downstream([index]), self.measured
        outputs = (measured.emitter.witness_of(new) for new, _ in measured.heads)
        return any(each.old in later and measured.output(each).varying_axes()[-1:] not in ([], [0]) for each in outputs)

    def _slice(self, node: Node, shape: tuple[int, ...], time: list[int]) -> str | None:
        steps = node.numbers("step")
        for axis, (begin, end) in node.slice_bounds().items():
            begin = begin or 0
            if axis % len(shape) in time:
                step = abs(steps[axis] or 1) if axis < len(steps) else 1
                # Counted from the nearer end, by no more than a margin.
                margins = [abs(begin), *([] if end is None else [abs(end)])]
                free = (begin, end) == (0, 1) or ((end is None or end < 0) and not any(map(self._is_count, margins)))
                # Like a pooling window, a stride that leaves few steps may have been made to fit.
                free = free and max(margins) <= 2 and (step == 1 or (step <= 3 and shape[axis] > 2 * step))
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
        bounds = [reader.slice_bounds().get(axis) for reader in readers if reader.action is Action.SLICE]
        taken = {each for bound in bounds if bound for each in range(shape[axis])[slice(*bound)]}
        return len(taken) == shape[axis]

    def _filler(self, node: Node, witness: Witness, inputs: list[ShapeChange], output: ShapeChange) -> str | None:
        """Zeros joined to a sequence may fill it up to a fixed length."""
        along = node.axis
        if not output.old or along % len(output.old) not in output.varying_axes():
            return None
        is_filler = [self._is_filler(index) for index, _ in node.inputs]
        if all(is_filler) or not any(is_filler):
            return None
        extents = [self.draft.old[entry][along] if node.op == "Concat" else 1 for entry in node.inputs]
        first = is_filler.index(False)
        step = 1 if any(change.varying_axes().count(along % len(output.old)) for change in inputs) else extents[first]
        before = sum(extents[:first]) / step
        after = sum(extent for extent, filler in zip(extents[first:], is_filler[first:]) if filler) / step
        shifts = before + after == 1 and (before == 1 or self.graph.nodes[node.inputs[first][0]].action is Action.SLICE)
        if shifts or self._is_margin(witness.old, before, after):
            return None
        return f"pads the time axis by {before + after:g}, {MAY_HOLD}"

    def _is_filler(self, index: int) -> bool:
        return index not in self._from_variables or self.graph.nodes[index].info.reads_only_shapes

    def _is_margin(self, index: int, before: float, after: float) -> bool:
        """Padding that a window needs, or one step at each end, rather than what fills up to a fixed length."""
        if before == after <= 1:
            return True
        readers = [self.graph.nodes[reader] for reader in self.graph.readers[index]]
        while len(readers) == 1 and readers[0].action in (Action.RESHAPE, Action.TRANSPOSE):
            index = self.graph.readers[index][0]
            readers = [self.graph.nodes[reader] for reader in self.graph.readers[index]]
        reaches = [
            (max(values(each.attrs.get("kernel", "")), default=1) - 1)
            * max(values(each.attrs.get("dilate", "")), default=1)
            for each in readers
        ]
        return bool(reaches) and before + after <= max(reaches) * (2 if before == after else 1)
