"""Accounts for every number and every repetition in a graph that is unrolled again.

Reproducing a graph at its own length proves nothing about its constants. So each number in each attribute has to
be explained: it is an axis or a mode, a weight pins it, it follows the length, or nothing simple makes it from the
length. Comparing shapes at the old and the new length shows which axes are time, even where a width equals it.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

from mxfix.graph import roles
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Node
from mxfix.graph.numbers import values
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.operators import SETTINGS
from mxfix.graph.sizes import loses_values
from mxfix.transforms.loops.description import StepRange
from mxfix.transforms.loops.emitter import Witness
from mxfix.transforms.loops.measurement import Measurement
from mxfix.transforms.loops.new_sizes import NewSizes
from mxfix.transforms.loops.suspect_constants import Suspects
from mxfix.transforms.verdict.repeats import repeats
from mxfix.transforms.verdict.stated_sizes import Stated, size_attribute, unpinned
from mxfix.transforms.verdict.windows import MAY_HOLD, Positions


class Doubt(NamedTuple):
    """Something that is not accounted for. The user may vouch for it."""

    operator: str
    reason: str


class LengthDoubts:
    """`alike` are further sizes that the old inputs may have had."""

    def __init__(self, draft: NewSizes, measured: Measurement, alike: frozenset[int]) -> None:
        self.draft, self.measured, self.problem = draft, measured, draft.problem
        self.loops, self.graph = draft.problem.loops, draft.problem.loops.graph
        self.vouched = frozenset(self.problem.vouched)
        self.from_inputs = self.graph.downstream(self.graph.variables(self.problem.inputs))
        self.suspects = Suspects({*self._old_lengths(), *alike}, draft.old.values())
        self.positions = Positions(draft, measured, self.suspects)
        cells = [
            index
            for loop in self.loops.loops
            for recurrence in loop.recurrences()
            for series in recurrence.body
            if series.node.has(Trait.LINEAR)
            for index in series.members.values()
        ]
        self.feeds_a_cell = self.graph.upstream(cells)

    def _old_lengths(self) -> Iterator[int]:
        yield from (each.old for each in self.draft.changes())
        yield from (each.old for dims in self.measured.dims.values() for dim in dims for each in dim if each.varies)
        for witness in self.measured.witnesses:
            if self.graph.nodes[witness.old].is_merge and not self.loops.is_repeated(witness.old):
                runs = [read for read in self.loops.reads(witness.old) if isinstance(read, StepRange)]
                yield from (len(run.entries()) for run in runs if run.series.source in self.draft.lengths)

    def doubts(self) -> Iterator[Doubt]:
        """Raises an OperatorError for what no one can vouch for."""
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
                raise OperatorError(
                    node.name, "differs between the graphs for other lengths, by no rule that they show"
                )
            if not self.vouched & {node.op, *witness.names}:
                reason = self._numbers(node, witness) or self.positions.reason(node, witness)
                if reason:
                    yield Doubt(node.name, reason)
                stated.update(dict.fromkeys(self._stated(node, witness), node))
        for each in sorted(unpinned(self.graph, self.draft.old, set(stated))):
            node = stated[each]
            yield Doubt(node.name, f"makes an axis of the fixed size {node.attrs[size_attribute(node)]}, {MAY_HOLD}")
        for repeat in () if compared else repeats(self.loops, self.from_inputs, self.suspects):
            nodes = [self.graph.nodes[index] for index in repeat.nodes]
            if not any(self.vouched & {node.name, node.op} for node in nodes):
                yield Doubt(nodes[-1].name, repeat.reason)

    def _check_shapes(self, node: Node, witness: Witness) -> None:
        inputs, output = self.measured.inputs(witness), self.measured.output(witness)
        if inputs and loses_values(node, inputs[0].new, output.new):
            raise OperatorError(node.name, f"reshapes to {node.attrs.get('shape')}, which holds the old length")
        if node.op == "Embedding" and inputs[0].new and self._numbers_the_steps(node.inputs[0][0]):
            longest = max((inputs[0].new[axis] for axis in inputs[0].varying_axes()), default=0)
            if longest > node.number("input_dim", 0):
                raise OperatorError(
                    node.name, f"has a table of {node.attrs['input_dim']} positions, too few for {longest}"
                )
        if node.action in (Action.BROADCAST, Action.EXPAND) and len(inputs) == 2:
            # At length 1, broadcasting would hide that the other operand has kept the old length.
            shapes = [(shape or ())[::-1] for change in inputs for shape in change]
            for old_left, new_left, old_right, new_right in zip(*shapes):
                if old_left == old_right > 1 and new_left != new_right:
                    raise OperatorError(node.name, f"has an operand that keeps the old length, {old_left}")

    def _numbers_the_steps(self, index: int) -> bool:
        node = self.graph.nodes[index]
        while len(node.inputs) == 1 and "arange" not in node.op and node.op != "clip":
            node = self.graph.nodes[node.inputs[0][0]]
        return "arange" in node.op

    def _numbers(self, node: Node, witness: Witness) -> str | None:
        if node.op == "Custom" or node.subgraphs:
            return f"is a {node.op}, which is not known to be free of the length"
        counted = [size_attribute(node)] if size_attribute(node) else node.info.sizes  # judged by their own rules
        for name, text in node.attrs.items():
            if name in SETTINGS or name.startswith("__") or name in counted:
                continue
            for value in values(text):
                if node.op == "_power_scalar":
                    suspect = self.suspects.is_exponent(value)
                else:
                    suspect = self.suspects.is_scalar(value, feeds_a_cell=witness.old in self.feeds_a_cell)
                if suspect:
                    return f"holds the constant {text}, {MAY_HOLD}"
        return None

    def _stated(self, node: Node, witness: Witness) -> Iterator[Stated]:
        """The axes whose size the node states, where that may be the length and does not follow it."""
        attribute = size_attribute(node)
        if not attribute:
            return
        now = values(self.draft.rewrites().get(witness.old, node.attrs).get(attribute, ""))
        kept = [was for was, new in zip(values(node.attrs.get(attribute, "")), now) if was == new]
        output, inputs = self.measured.output(witness), self.measured.inputs(witness)
        # A pointer may have two places more than there are steps, for a start and an end.
        suspect = [int(value) for value in kept if self.suspects.is_size(value) or value - 2 in self.suspects.lengths]
        if not suspect:
            return
        shape = output.old or ()
        before = (inputs[0].old or ()) if inputs and node.op != "one_hot" else ()
        made = [axis for axis in range(-len(shape), 0) if before[axis:][:1] != (shape[axis],) or len(before) < -axis]
        if node.op == "one_hot":
            made = made[-1:]
        axes = [axis for axis in made if axis + len(shape) not in output.varying_axes()]
        axes = [axis for axis in axes if any(shape[axis] % value == 0 for value in suspect)]
        if roles.is_constant_fill(node) and shape:
            axes = [axis for axis in axes if node.numbers("shape")[axis]]
        yield from (Stated(witness.old, axis) for axis in axes or ([] if node.op == "broadcast_to" and shape else [0]))
