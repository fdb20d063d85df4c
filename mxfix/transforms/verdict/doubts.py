"""The one verdict on a change of size: every operator that a varying axis touches has to allow it.

Reproducing a graph at its own size proves nothing about its numbers. So each is judged by where it acts, and an
operator that the table does not know is refused.
"""

from __future__ import annotations

from typing import Collection, Iterator, Sequence

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Node
from mxfix.graph.numbers import values
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.sizes import ShapeChange
from mxfix.transforms.verdict.bodies import with_bodies
from mxfix.transforms.verdict.growth import Growth
from mxfix.transforms.verdict.repeats import repeats
from mxfix.transforms.verdict.reshapes import judge_reshape
from mxfix.transforms.verdict.resizing import MAY_HOLD, SMALL, Doubt, Evidence, Resizing
from mxfix.transforms.verdict.scalars import Scalars
from mxfix.transforms.verdict.stated_sizes import Stated, stated_axes, unpinned
from mxfix.transforms.verdict.windows import Windows

_MOST_SPELLED_OUT = 3


class DoubtError(OperatorError):
    """A graph may be wrong at the size that was asked for. The message names every operator in doubt."""

    def __init__(self, doubts: Sequence[Doubt]) -> None:
        firsts = {each.operator: each for each in sorted(doubts, key=lambda each: (each.is_certain, each.evidence))}
        self.doubts = sorted(firsts.values(), key=lambda each: (not each.is_certain, -each.evidence))
        first, *others = self.doubts
        more = "".join(f". Operator {each.operator} {each.reason}" for each in others[: _MOST_SPELLED_OUT - 1])
        rest = ", ".join(each.operator for each in others[_MOST_SPELLED_OUT - 1 :])
        super().__init__(first.operator, first.reason + more + (rest and f". Also in doubt: {rest}"))

    @property
    def evidence(self) -> Evidence:
        return max(each.evidence for each in self.doubts)

    def names_to_vouch_for(self, vouched: Collection[str]) -> list[str]:
        """All that `length_free` has to list, with those that it lists already. Empty if that would not help."""
        is_certain = any(each.is_certain for each in self.doubts)
        return [] if is_certain else list(dict.fromkeys([*vouched, *(each.operator for each in self.doubts)]))


def doubts(
    resizing: Resizing, inputs: Collection[str], vouched: Collection[str], settled: Collection[int] | None = None
) -> list[Doubt]:
    """Why the graph may be wrong at the new size.

    `vouched` are names and types of operators. `settled` are the nodes on which graphs for other lengths agree, if
    there are such graphs.
    """
    outer, (resizing, carried) = resizing, with_bodies(resizing)
    graph, how = resizing.graph, resizing.how
    growth = Growth(resizing, carried)
    from_inputs = graph.downstream(graph.variables(inputs))
    layers = [index for index, node in enumerate(graph.nodes) if node.has(Trait.LINEAR) or node.action is Action.EMBED]
    scalars, windows = Scalars(resizing, growth, from_inputs - graph.downstream(layers)), Windows(resizing, growth)
    found: list[Doubt | Stated] = []
    garbled: set[int] = set()
    behind_a_window: set[int] = set()
    for index in resizing.judged:
        node, place = graph.nodes[index], resizing.loops.place((index, 0))
        if node.is_variable or (place and place.series.is_source and place.series.source in how.steps):
            continue
        own = [*_mismatches(resizing, growth, index), *(judge_reshape(resizing, index) if node.op == "Reshape" else ())]
        names = {node.op, *(graph.nodes[each].name for each in resizing.members(index))}
        if index in (settled or ()) or names.intersection(vouched):
            own = [each for each in own if isinstance(each, Doubt) and each.is_certain]
        else:
            own += filter(None, [scalars.doubt(index), _unknown(resizing, index, index in from_inputs)])
            if node.inputs and resizing.inputs(index)[0].is_comparable and resizing.output(index).is_comparable:
                own += windows.doubts(index)
            own += stated_axes(resizing, index, reads_an_input=index in from_inputs)
        raised = [each for each in own if isinstance(each, Doubt)]
        # Behind a reshape that fits only the old size the new shapes are nonsense, and show no other size. Behind a
        # window that does not fit, a reshape may fit by chance.
        if index in garbled or (node.op == "Reshape" and index in behind_a_window):
            own = [each._replace(evidence=Evidence.NONE) if isinstance(each, Doubt) else each for each in own]
        elif node.op == "Reshape" and any(each.evidence is Evidence.FITS for each in raised):
            garbled |= graph.downstream([index])
        elif node.action in (Action.SLIDE, Action.SLICE) and raised:
            behind_a_window |= graph.downstream([index])
        found += own
    result = [each for each in found if isinstance(each, Doubt)]
    for index, axis in sorted(unpinned(graph, resizing.old, {each for each in found if isinstance(each, Stated)})):
        extent = resizing.old[index, 0][axis]
        if not resizing.is_small(extent) or graph.nodes[index].op != "Reshape":
            equal = Evidence.DIVISOR if how.is_batch else Evidence.SAME_NUMBER  # a count of rows is seldom chance
            evidence = equal if extent in how.lengths else Evidence.NONE
            result.append(Doubt(graph.nodes[index].name, f"makes an axis of the size {extent}, {MAY_HOLD}", evidence))
    for repeat in () if settled is not None or how.is_batch else repeats(outer, from_inputs):
        nodes = [graph.nodes[index] for index in repeat.nodes]
        if not any(node.name in vouched or node.op in vouched for node in nodes):
            result.append(Doubt(nodes[-1].name, repeat.reason))
    return result


def _unknown(resizing: Resizing, index: int, reads_an_input: bool) -> Doubt | None:
    """Whether the operator is one of which the table cannot say that it takes any size."""
    node, inputs = resizing.graph.nodes[index], resizing.inputs(index)
    if resizing.how.is_batch:
        return None  # MXNet itself runs any operator at any batch size
    if node.info.sizes and node.op != "Reshape" and inputs and reads_an_input and not inputs[0].is_comparable:
        return Doubt(node.name, "works on an input whose shape is not known")
    is_known = node.action is not Action.UNKNOWN or node.has(Trait.ANY_SIZE) or node.has(Trait.RANDOM)
    hides_code = node.op == "Custom" or bool(node.subgraphs)
    holds_counts = any(value > SMALL for name, text in node.attrs.items() if name[:2] != "__" for value in values(text))
    if not is_known and (hides_code or holds_counts or any(each.varies for each in inputs)):
        return Doubt(node.name, f"is a {node.op}, which is not known to take any size")
    return None


def _mismatches(resizing: Resizing, growth: Growth, index: int) -> Iterator[Doubt]:
    """What shape inference lets through although it cannot be right."""
    node, inputs = resizing.graph.nodes[index], resizing.inputs(index)
    if node.action in (Action.BROADCAST, Action.EXPAND) and len(inputs) == 2:
        yield from _broadcast(resizing, node, inputs)
    if node.op == "_foreach":
        scanned = inputs[: len(node.numbers("in_data_locs"))]
        if len({0 in each.varying_axes() for each in scanned}) > 1:
            fits = len({(each.old or ())[:1] for each in scanned}) == 1
            reason = "scans a sequence that keeps the old length"
            yield Doubt(node.name, reason, Evidence.FITS if fits else Evidence.FITS_ANOTHER, is_certain=True)
    for slot in node.slots(Role.INDEX) if node.op in ("Embedding", "take") else ():
        table, positions = inputs[1 - slot], inputs[slot]
        shape = positions.new if resizing.how.is_own else positions.old
        if node.inputs[slot][0] in growth.positions and shape and table.old and not table.varies:
            rows = table.old[node.axis if node.axes() else 0]
            reason = f"has a table of {rows} positions"
            longest = max((shape[axis] for axis in positions.varying_axes()), default=0)
            if longest > rows and not resizing.how.is_batch:
                yield Doubt(node.name, f"{reason}, too few for {longest}", Evidence.FITS_ANOTHER, is_certain=True)


def _broadcast(resizing: Resizing, node: Node, inputs: list[ShapeChange]) -> Iterator[Doubt]:
    """A single step is broadcast against an operand that has kept the old length."""
    sides = [list(zip(each.old or (), each.new or ()))[::-1] for each in inputs]
    for axis, pair in enumerate(zip(*sides)):
        for slot, ((old, new), (fixed, kept)) in enumerate([pair, pair[::-1]]):
            if old != new and fixed == kept > 1:
                doubt = Doubt(node.name, f"has an operand that keeps the size {fixed}", gap=fixed - old)
                if old == fixed:
                    yield doubt._replace(evidence=Evidence.FITS, is_certain=True)
                # A column, such as that of the rows' lengths, is meant to be broadcast along the last axis.
                elif axis or _follows_a_layer(resizing, node.inputs[slot][0]):
                    yield doubt._replace(evidence=Evidence.FITS_ANOTHER)


def _follows_a_layer(resizing: Resizing, index: int) -> bool:
    return any(Role.WEIGHT in resizing.graph.nodes[at].roles for at in resizing.graph.upstream([index]))
