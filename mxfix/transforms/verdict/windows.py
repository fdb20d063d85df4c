"""Judges the bounds, windows, margins and factors that operators apply along a varying axis."""

from __future__ import annotations

from typing import Iterator

from mxfix.graph.model import Node, Shape
from mxfix.graph.numbers import values
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.transforms.verdict.growth import Growth
from mxfix.transforms.verdict.resizing import MAY_HOLD, SMALL, Doubt, Evidence, Resizing

_WINDOW = ("kernel", "stride", "pad", "dilate")
_WORK_IN_PLACE = (Action.SLIDE, Action.PAD, Action.SLICE, Action.SORT)


class Windows:
    def __init__(self, resizing: Resizing, growth: Growth) -> None:
        self.resizing, self.growth, self.graph, self.how = resizing, growth, resizing.graph, resizing.how

    def doubts(self, index: int) -> Iterator[Doubt]:
        """The node has to have inputs, with known shapes."""
        node = self.graph.nodes[index]
        data = self.resizing.inputs(index)[0]
        if node.action is Action.SLICE and index not in self.how.rewritten:
            yield from self._slice(index, node)
        elif node.action is Action.SLIDE and not node.flag("global_pool"):
            yield from self._convolution(index, node) if node.has(Trait.LINEAR) else self._pooling(index, node)
        elif node.action is Action.SPLIT:
            yield from self._split(index, node)
        elif node.action is Action.PAD:
            yield from self._padding(index, node)
        elif node.action is Action.JOIN and not self.how.is_batch:
            yield from self._filler(index, node)
        elif node.action in (Action.REPEAT, Action.RESIZE) and (self.how.is_own or not self.how.is_batch):
            yield from self._factor(index, node)
        elif node.action is Action.UNKNOWN and data.varies and not self.how.is_batch:
            for name in node.info.sizes:
                if any(value > 0 and (value % 1 or value > SMALL) for value in values(node.text(name))):
                    yield Doubt(node.name, f"has {name}={node.text(name)}, {MAY_HOLD}")
        yield from self._fixed_positions(index, node)
        if (node.action in _WORK_IN_PLACE and not node.flag("global_pool")) or node.op == "Crop":
            yield from self._across_a_step(node)

    def _across_a_step(self, node: Node) -> Iterator[Doubt]:
        """On any other axis, a count is like a scalar on one step's values: in doubt if it is the length."""
        is_pinned = {"kernel"} if node.has(Trait.LINEAR) else {"begin", "end"}  # by weights, or judged with the slice
        for name in [] if self.how.is_batch else [name for name in node.info.sizes if name not in is_pinned]:
            counts = [abs(count or 0) for count in node.numbers(name)]
            if any(count > SMALL and self.resizing.is_near_a_length(count) for count in counts):
                yield Doubt(node.name, f"has {name}={node.text(name)}, {MAY_HOLD}")

    def _slice(self, index: int, node: Node) -> Iterator[Doubt]:
        data, steps = self.resizing.inputs(index)[0], node.numbers("step")
        shape, place = data.old or (), self.resizing.loops.place((index, 0))
        for along, (begin, end) in node.slice_bounds().items():
            axis, begin = along % len(shape), begin or 0
            doubt = Doubt(node.name, f"slices {begin}:{end} along an axis of {shape[axis]}, {MAY_HOLD}")
            if axis in data.varying_axes():
                step = abs(steps[axis] or 1) if axis < len(steps) else 1
                is_a_step = place and place.series.is_source and place.series.source.axis % len(shape) == axis
                # Like a pooling window, a stride that leaves few steps may have been made to fit.
                thins_out = step == 1 or (step <= SMALL and (shape[axis] > 2 * step or not self.how.is_own))
                if is_a_step or not (thins_out and self._takes_a_margin(node, axis, shape[axis], begin, end)):
                    yield self._with_reach(doubt, node, shape, axis)
            elif not self.how.is_batch:
                # A table of positions cut to the length. Gates, though, are cut from one tensor by several slices.
                bounds = [each for each in (begin, end) if each is not None and each != shape[axis]]
                bounds += [shape[axis] - begin] if begin > 0 and end in (None, shape[axis]) else []
                is_near = any(self.resizing.is_near_a_length(abs(each)) for each in bounds)
                if is_near and not slices_take_all(self.resizing, node, shape, axis):
                    yield doubt

    def _takes_a_margin(self, node: Node, axis: int, extent: int, begin: int, end: int | None) -> bool:
        """Whether the slice means the same at every length, as the first step and all but the last do."""
        source = self.graph.nodes[node.inputs[0][0]]
        if begin == 0 and source.has(Trait.RANKS) and axis == 1:
            return True  # the best so many detections
        if (begin, end) == (0, 1):
            # The only row may be the only step of a time-major loop, unless the other rows reach an output too.
            keeps_rows = self.how.is_batch and any(self.resizing.change(head).varies for head in self.graph.heads)
            return extent > 1 or not self.how.is_own or keeps_rows
        if end is not None and end >= 0:
            return False
        padded = dict(enumerate(source.numbers("pad"), _first_window_axis(source))).get(axis) or 0
        return all(each <= max(1, padded) or self._is_margin(each, extent) for each in (abs(begin), abs(end or 0)))

    def _is_margin(self, count: int, extent: int) -> bool:
        is_from_the_other_end = self.how.is_own and extent - count <= SMALL
        return self.resizing.is_small(count) and not is_from_the_other_end

    def _with_reach(self, doubt: Doubt, node: Node, shape: Shape, axis: int) -> Doubt:
        """The last step, or slices that share out an axis, show where it ends. A lone crop does not."""
        readers = [self.graph.nodes[index] for index in self.graph.readers[node.inputs[0][0]]]
        bounds = {
            (begin or 0, end or 0)
            for each in readers
            if each.action is Action.SLICE and each.inputs[0] == node.inputs[0]
            for along, (begin, end) in each.slice_bounds().items()
            if along % len(shape) == axis and (end or 0) > 0
        }
        begin, end = max(bounds, key=lambda each: each[1], default=(0, 0))
        if end - begin != 1 and len(bounds) < 2:
            return doubt
        gap = end - shape[axis]
        return doubt._replace(evidence=Evidence.FITS_ANOTHER if gap else Evidence.FITS, gap=gap)

    def _split(self, index: int, node: Node) -> Iterator[Doubt]:
        data, count = self.resizing.inputs(index)[0], node.number("num_outputs", 0) or node.number("sections", 0)
        axis = node.axis % len(data.old or ())
        if axis not in data.varying_axes():
            return
        outermost = self.resizing.dims(node.inputs[0])[axis][0]
        # Parts of one row each may be the steps of a short time-major loop, whose axis passes for the batch.
        may_be_steps = self.how.is_own and count == (data.old or ())[axis]
        divides_rows = self.how.is_batch and count <= SMALL and not may_be_steps
        if count and ((not outermost.varies and outermost.old % count == 0) or divides_rows):
            return
        # Pieces of one value are steps, unless the graph goes on to reduce each piece, as it would a chunk.
        readers = [self.graph.nodes[at].action for at in self.graph.readers[index]]
        are_steps = (data.old or ())[axis] == count and not {Action.REDUCE, Action.SLIDE} & set(readers)
        reason = f"splits an axis of {(data.old or ())[axis]} into a fixed number of parts"
        yield Doubt(node.name, reason, Evidence.FITS if are_steps else Evidence.NONE)

    def _window(self, index: int, node: Node) -> Iterator[tuple[int, int, int, int, int]]:
        """Each axis that the window slides along, with its kernel, stride, padding and dilation."""
        first = _first_window_axis(node)
        for at in range(len(node.numbers("kernel"))):
            kernel, stride, pad, dilate = ((*node.numbers(name), 0, 0, 0)[at] or 0 for name in _WINDOW)
            yield first + at, kernel, stride or 1, pad, dilate or 1

    def _pooling(self, index: int, node: Node) -> Iterator[Doubt]:
        data, output = self.resizing.inputs(index)[0], self.resizing.output(index)
        doubt = Doubt(node.name, f"pools with the fixed kernel {node.text('kernel')}, {MAY_HOLD}")
        is_flattened = {self.graph.nodes[at].op for at in self.graph.readers[index]} == {"Flatten"}
        for axis, kernel, stride, pad, _ in self._window(index, node):
            extent, windows = (data.old or ())[axis], (output.old or ())[axis]
            is_large, is_single = max(kernel, stride) > SMALL, windows == 1 and not pad
            fit = Evidence.FITS if kernel == extent else Evidence.FITS_ANOTHER
            if axis not in data.varying_axes():
                # Behind strides, the few sizes that weights allow may all leave this axis the same.
                if self.how.is_near and is_large and is_single and 1 < kernel < extent:
                    yield doubt._replace(evidence=fit)
            elif is_large:
                yield doubt._replace(evidence=fit if is_single else Evidence.NONE, gap=kernel - extent)
            elif self.how.is_own:
                halves = windows == 2 and extent in self.how.lengths
                if kernel > 1 and windows != extent and (halves or (windows == 1 and self._changes_an_output(index))):
                    yield doubt
            elif kernel > 1 and is_flattened and not self.how.is_near:
                yield doubt._replace(evidence=Evidence.DIVISOR if kernel == extent else Evidence.NONE)

    def _convolution(self, index: int, node: Node) -> Iterator[Doubt]:
        """The weights hold the kernel, so only what surrounds it can come from the length."""
        data, output = self.resizing.inputs(index)[0], self.resizing.output(index)
        for axis, kernel, stride, pad, dilate in self._window(index, node):
            if axis not in data.varying_axes():
                continue
            if any(node.numbers("target_shape")):
                yield Doubt(node.name, f"has the fixed target {node.text('target_shape')}, {MAY_HOLD}")
            elif pad >= max(kernel, 2) * dilate and not self._is_cropped_later(index):
                yield Doubt(node.name, f"pads by {pad}, {MAY_HOLD}")
            elif stride > max(kernel, SMALL):
                yield Doubt(node.name, f"has the stride {stride}, {MAY_HOLD}")
            elif dilate > SMALL + 1 and not any(dilate / 2 in each.numbers("dilate") for each in self.graph.nodes):
                yield Doubt(node.name, f"has the dilation {dilate}, {MAY_HOLD}")  # unlike a stack that doubles it
            elif self.how.is_own and (output.old or ())[axis] == 1 and self._changes_an_output(index):
                yield Doubt(node.name, f"takes the whole axis in one window, {MAY_HOLD}")

    def _is_cropped_later(self, index: int) -> bool:
        later = (self.graph.nodes[at] for at in self.graph.downstream([index]))
        return any(node.action is Action.CROP or (node.op == "Crop" and len(node.inputs) > 1) for node in later)

    def _changes_an_output(self, index: int) -> bool:
        later = self.graph.downstream([index])
        return any(head[0] in later and any(self.resizing.change(head).varying_axes()) for head in self.graph.heads)

    def _padding(self, index: int, node: Node) -> Iterator[Doubt]:
        data, widths = self.resizing.inputs(index)[0], [each or 0 for each in node.numbers("pad_width")]
        for axis, (extent, before, after) in enumerate(zip(data.old or (), widths[::2], widths[1::2])):
            if axis in data.varying_axes():
                if not self._is_needed(index, before, after):
                    yield Doubt(node.name, f"pads an axis of {extent} by {(before, after)}, {MAY_HOLD}")
            elif extent == 1 and not self.how.is_batch and not self.resizing.is_small(1 + before + after):
                yield Doubt(node.name, f"pads one value to {1 + before + after}, {MAY_HOLD}")

    def _filler(self, index: int, node: Node) -> Iterator[Doubt]:
        """Zeros that are joined to a sequence may fill it up to a fixed length."""
        output = self.resizing.output(index)
        is_filler = [source in self.growth.constants for source, _ in node.inputs]
        axis = node.axis % len(output.old or (1,))
        if axis not in output.varying_axes() or all(is_filler) or not any(is_filler):
            return
        extents = [self.resizing.old[entry][axis] if node.op == "Concat" else 1 for entry in node.inputs]
        first = is_filler.index(False)
        step = 1 if any(axis in each.varying_axes() for each in self.resizing.inputs(index)) else extents[first]
        before = sum(extents[:first]) / step
        after = sum(extent for extent, filler in zip(extents[first:], is_filler[first:]) if filler) / step
        shifts = before + after == 1 and (before == 1 or self.graph.nodes[node.inputs[first][0]].action is Action.SLICE)
        if not shifts and not self._is_needed(index, before, after):
            yield Doubt(node.name, f"pads the sequence by {before + after:g}, {MAY_HOLD}")

    def _is_needed(self, index: int, before: float, after: float) -> bool:
        """Whether padding is what the next window needs, or one step at each end, and fills up to no fixed length."""
        if before == after <= 1:
            return True
        readers = self.graph.readers[index]
        while len(readers) == 1 and self.graph.nodes[readers[0]].action in (Action.RESHAPE, Action.TRANSPOSE):
            readers = self.graph.readers[readers[0]]
        windows = [window for at in readers for window in self._window(at, self.graph.nodes[at])]
        reach = max(((kernel - 1) * dilate for _, kernel, _, _, dilate in windows), default=0)
        return before + after <= reach * (2 if before == after else 1)

    def _factor(self, index: int, node: Node) -> Iterator[Doubt]:
        """A varying axis may be stretched a little, or back to the size of another."""
        data, output = self.resizing.inputs(index)[0], self.resizing.output(index)
        has_offset = data.varies and max(values(node.text("offset")), default=0) > SMALL
        if has_offset and not any(self.graph.nodes[at].op == "Deconvolution" for at in self.graph.upstream([index])):
            yield Doubt(node.name, f"crops at the offset {node.text('offset')}, {MAY_HOLD}")
        if is_sized_like_an_input(node):
            return
        was = (1,) * len(output.old or ()) + (data.old or ())
        for axis in output.varying_axes():
            old, new = was[axis - len(output.old or ())], (output.old or ())[axis]
            factor = round(max(new / old, old / new))
            restores = old > 1 and new in self.how.lengths
            copies_rows = self.how.is_batch and factor not in self.how.lengths  # as for heads or samples
            if not (self.resizing.is_small(factor) or copies_rows or restores or index in self.how.rewritten):
                yield Doubt(node.name, f"stretches an axis of {old} to {new}, {MAY_HOLD}")

    def _fixed_positions(self, index: int, node: Node) -> Iterator[Doubt]:
        """Constant indices choose the same steps at every length, and so may miss the new ones."""
        inputs = self.resizing.inputs(index)
        for slot in node.slots(Role.INDEX) if node.action is Action.GATHER else ():
            source, varying = node.inputs[slot][0], inputs[0].varying_axes()
            is_along = node.axis % len(inputs[0].old or ()) in varying if node.axes() else bool(varying)
            steps = [(inputs[0].old or ())[axis] for axis in varying]
            is_fixed = source in self.growth.constants and not self.growth.degrees[source]
            if is_along and is_fixed and self.graph.nodes[source].op not in ("_zeros", "zeros_like"):
                is_last = values(self.graph.nodes[source].text("value")) == [max(steps) - 1]
                yield Doubt(
                    node.name, f"takes fixed positions, {MAY_HOLD}", Evidence.FITS if is_last else Evidence.NONE
                )


def is_sized_like_an_input(node: Node) -> bool:
    return node.op in ("Crop", "_contrib_BilinearResize2D") and len(node.inputs) > 1


def slices_take_all(resizing: Resizing, node: Node, shape: Shape, axis: int) -> bool:
    """Whether the slices of this node's input together take the whole axis."""
    readers = [resizing.graph.nodes[index] for index in resizing.graph.readers[node.inputs[0][0]]]
    bounds = [
        bound
        for reader in readers
        if reader.action is Action.SLICE
        for along, bound in reader.slice_bounds().items()
        if along % len(shape) == axis
    ]
    reach = 0
    for taken in sorted((range(shape[axis])[slice(*bound)] for bound in bounds), key=lambda each: each.start):
        reach = max(reach, taken.stop) if taken.start <= reach else reach
    return reach == shape[axis]


def _first_window_axis(node: Node) -> int:
    return 1 if node.text("layout").endswith("C") else 2
