"""Finds the values that grow or shrink with the size: sums over a varying axis, counts, positions and shares.

Each node gets a degree, the power of the size that its values go with. A sum has 1, a softmax -1, and a sum that is
weighted by a softmax 0 again. NaN stands for a dependence that is no plain power.
"""

from __future__ import annotations

import math
from typing import Callable, Iterable, Iterator, NamedTuple

from mxfix.graph import roles
from mxfix.graph.model import Node, size
from mxfix.graph.op_info import REARRANGING, Action, Role, Trait
from mxfix.transforms.loops.description import StepRange
from mxfix.transforms.verdict.bodies import Carried
from mxfix.transforms.verdict.resizing import Resizing, value_inputs

_POWERS = {"sqrt": 0.5, "square": 2, "rsqrt": -0.5, "reciprocal": -1}
_SATURATING_ACTIVATIONS = ("sigmoid", "tanh", "softsign")


class Count(NamedTuple):
    """How many values one sum adds up at the old size, and how many of them a varying axis accounts for."""

    total: int
    varying: int


class Growth:
    def __init__(self, resizing: Resizing, carried: list[Carried]) -> None:
        self.resizing, self.graph = resizing, resizing.graph
        self.counts: set[Count] = set()
        self.averaged: set[Count] = set()
        self._means: list[int] = []
        self.degrees: dict[int, float] = {}
        self.positions: set[int] = set()  # the nodes that number the steps, whatever the length
        self.constants: set[int] = set()  # those that read no value of any variable
        self._data = [
            [source for (source, _), role in zip(node.inputs, node.roles) if role in (Role.DATA, Role.WEIGHT)]
            for node in self.graph.nodes
        ]
        self._zeros = roles.zero_nodes(self.graph)
        self._running_sums = self._find_running_sums(carried)
        lengths = [node.inputs[slot] for node in self.graph.nodes for slot in node.slots(Role.LENGTHS)]
        self._lengths = set() if resizing.how.is_batch else roles.carried(self.graph, lengths)
        self._summed: list[int] = []  # the values that are added up, or that choose a position
        for index in resizing.order:
            self._visit(index)
        self.behind_a_mean = self.graph.downstream(self._means)
        self.before_a_sum = self._upstream(self._summed, through_saturation=False)
        met = [
            source
            for index in resizing.order
            if any(self.degrees[each] for each in self._data[index]) or index in self.before_a_sum
            for source in self._data[index]
        ]
        self.constants_that_meet_it = self._upstream(self.constants.intersection(met), through_saturation=True)

    def grows(self, index: int) -> bool:
        """Whether one of the node's inputs depends on the size."""
        return any(self.degrees[source] for source in self._data[index])

    def _visit(self, index: int) -> None:
        node, read = self.graph.nodes[index], value_inputs(self.graph, index)
        if not node.is_variable and self.constants.issuperset(read):
            self.constants.add(index)
            numbers = node.has(Trait.GIVES_POSITIONS) or self.positions.issuperset(read or [index])
            if numbers and node.op != "clip":
                self.positions.add(index)
        degree = self._combined(node, [self.degrees[source] for source in self._data[index]])
        count = None if index in self._zeros else self._count(index)
        if count is not None:
            degree = 1 if index in self._running_sums else degree + 1
            self.counts.add(count)
            self._summed += self._data[index] if degree else []
        elif index in self._lengths or self._gives_positions(index):
            degree = 1
        elif node.has(Trait.GIVES_SHARES) and self.resizing.works_along_a_varying_axis(index):
            degree = -1 if node.op.lower().startswith("softm") else math.nan
        self.degrees[index] = degree
        averages = node.op in ("mean", "moments", "_npi_mean") or (
            node.flag("global_pool") and node.text("pool_type") == "avg"
        )
        for count in filter(None, [self._reduced(index)] if averages else []):
            self.averaged.add(count)
            self._means.append(index)
        if degree and _adds(node) and not node.info.scalar:
            self._summed += self._data[index]  # what is added to a sum may stand for a sum of its own
        if node.has(Trait.GIVES_THE_LOSS) and self.resizing.inputs(index)[0].varies:
            self._summed += self._data[index]  # its gradient is a sum over all its values
        chosen = [node.inputs[slot][0] for slot in node.slots(Role.INDEX, Role.LENGTHS) if slot]
        if chosen and self.resizing.works_along_a_varying_axis(index):
            self._summed += chosen

    def _combined(self, node: Node, degrees: list[float]) -> float:
        """The degree of an output, from those of the inputs."""
        info = node.info
        if not any(degrees) or _saturates(node):
            return 0
        if node.op in _POWERS or (info.arithmetic, info.scalar) == ("power", "right"):
            return degrees[0] * (_POWERS.get(node.op) or float(node.attrs["scalar"]))
        if info.arithmetic == "div" and info.scalar != "right":
            return -degrees[0] if info.scalar else degrees[0] - degrees[1]
        if info.arithmetic == "mul" or node.action is Action.PRODUCT:
            return sum(degrees)
        growing = set(filter(None, degrees))
        is_plain = len(growing) == 1 and node.action is not Action.UNKNOWN and not _is_exponential(node)
        return growing.pop() if is_plain else math.nan

    def _count(self, index: int) -> Count | None:
        """How many values the node adds up, if that number varies."""
        node, resizing = self.graph.nodes[index], self.resizing
        if index in self._running_sums or (node.op == "add_n" and self._adds_steps(index)):
            length = max(resizing.how.lengths)
            return Count(length, length)
        if node.action is Action.PRODUCT:
            data = resizing.inputs(index)[node.op == "FullyConnected"]
            axis = (0 if node.op == "dot" else -2) if node.flag("transpose_a") else -1
            varies = data.old and data.new and data.old[axis] != data.new[axis]
            return Count(data.old[axis], data.old[axis]) if data.old and varies else None
        if node.op == "_np_cumsum":
            return Count(0, 0) if self.resizing.works_along_a_varying_axis(index) else None
        adds = node.has(Trait.SUMS) or (node.flag("global_pool") and node.text("pool_type") in ("sum", "lp"))
        return self._reduced(index) if adds else None

    def _reduced(self, index: int) -> Count | None:
        """How many values go into each result of a reduction, if that number varies. Zero if it is not known."""
        node, data, output = self.graph.nodes[index], self.resizing.inputs(index)[0], self.resizing.output(index)
        if not (data.old and data.new and output.old is not None and output.new is not None):
            return None if index in self.constants else Count(0, 0)
        old, new = size(data.old) // size(output.old), size(data.new) // size(output.new)
        varying = size(factor.old for dim in self.resizing.dims(node.inputs[0]) for factor in dim if factor.varies)
        return None if old == new else Count(old, math.gcd(old, varying))

    def _adds_steps(self, index: int) -> bool:
        loops = self.resizing.loops
        reads = loops.reads(index) if index < len(loops.graph.nodes) else []
        return any(isinstance(read, StepRange) and read.series.source in self.resizing.how.steps for read in reads)

    def _gives_positions(self, index: int) -> bool:
        node = self.graph.nodes[index]
        is_cropped = node.action in (Action.CROP, Action.SLICE) and index in self.positions
        if not (node.has(Trait.GIVES_POSITIONS) or is_cropped) or node.text("ret_typ") in ("value", "mask"):
            return False
        if node.info.axes:
            return self.resizing.works_along_a_varying_axis(index) or (
                is_cropped and self.resizing.output(index).varies
            )
        output = self.resizing.output(index)
        self.counts.update(Count(output.old[axis], output.old[axis]) for axis in output.varying_axes() if output.old)
        return output.varies or (not node.op.endswith("_like") and any(e.varies for e in self.resizing.inputs(index)))

    def _find_running_sums(self, carried: list[Carried]) -> set[int]:
        """The additions by which a state takes in each step, as in `total = total + step`."""
        found = {index for state in carried for index in self._additions_between(state.read, state.handed_on)}
        for loop in self.resizing.loops.loops:
            is_resized = any(source in self.resizing.how.steps for source in loop.sources)
            for wire in (wire for each in loop.recurrences() for wire in each.carried) if is_resized else ():
                steps = sorted(wire.series.members.values())
                for index in self._additions_between(*steps[-2:]) if len(steps) > 1 else ():
                    found.update(self.resizing.members(index))
        return found

    def _additions_between(self, start: int, end: int) -> Iterator[int]:
        """The operators that add a step to the whole state, or multiply it by one, on its way to the next state.

        A state that is mixed with a step, as in a GRU, stays within bounds. A later mask changes nothing.
        """
        nodes = self.graph.nodes
        unscaled = self._reached(start, end, _keeps_scale)
        # It also grows if it is gated, and takes in a step that is not.
        gated = {at for index in unscaled for at in self.graph.readers[index] if _multiplies(nodes[at])}
        leaky = {
            at
            for index in gated
            for at in self.graph.readers[index]
            if at <= end and all(nodes[each].info.arithmetic != "mul" for each in self._data[at] if each != index)
        }
        for index in sorted((unscaled | leaky) - {start}):
            if _adds(nodes[index]) and end in self._reached(index, end, _is_unbounded):
                yield index
        if _multiplies(nodes[end]) and end in self._reached(start, end, _multiplies):
            yield end

    def _reached(self, start: int, end: int, passes: Callable[[Node], bool]) -> set[int]:
        """The nodes up to `end` that follow from this one through operators of one kind."""
        reached, waiting = {start}, [start]
        while waiting:
            fresh = {at for at in self.graph.readers[waiting.pop()] if at <= end and passes(self.graph.nodes[at])}
            waiting += fresh - reached
            reached |= fresh
        return reached

    def _upstream(self, starts: Iterable[int], *, through_saturation: bool) -> set[int]:
        """The nodes whose scale reaches one of these."""
        reached, waiting = set(starts), list(starts)
        while waiting:
            index = waiting.pop()
            node = self.graph.nodes[index]
            if through_saturation or not (_saturates(node) or _is_exponential(node)):
                fresh = set(self._data[index]) - reached
                reached |= fresh
                waiting += fresh
            elif node.op == "exp":  # a shift in front of it is a scale behind it
                reached.update(each for each in self._data[index] if _adds(self.graph.nodes[each]))
        return reached


def _saturates(node: Node) -> bool:
    """Whether its results keep within bounds, however large its inputs are."""
    return (
        node.has(Trait.SATURATES)
        or node.has(Trait.GIVES_POSITIONS)
        or node.has(Trait.MAKES_MASKS)
        or node.action is Action.NORMALISE
        or node.text("act_type") in _SATURATING_ACTIVATIONS
    )


def _is_exponential(node: Node) -> bool:
    return node.op.startswith(("exp", "log")) and node.action is Action.ELEMENTWISE


def _keeps_scale(node: Node) -> bool:
    is_additive = node.info.arithmetic in ("add", "sub", "maximum", "minimum") or node.op in ("where", "max")
    return is_additive or node.action in (Action.COPY, *REARRANGING)


def _adds(node: Node) -> bool:
    return node.info.arithmetic in ("add", "sub")


def _multiplies(node: Node) -> bool:
    return node.info.arithmetic == "mul" and not node.info.scalar


def _is_unbounded(node: Node) -> bool:
    return not _saturates(node) and node.action is not Action.PRODUCT
