"""Whether a loop that keeps its length is right to. The old graph may run new inputs and still be wrong for them."""

from __future__ import annotations

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, InputShapes, Node, Shape
from mxfix.graph.op_info import Action
from mxfix.transforms.loops.emitter import Witness
from mxfix.transforms.loops.measurement import Measurement, Problem
from mxfix.transforms.loops.new_sizes import NewSizes
from mxfix.transforms.loops.original_shapes import TELL_OLD_SHAPES
from mxfix.transforms.loops.sources import FEWEST_STEPS


def check_no_short_loop(problem: Problem, known: InputShapes) -> None:
    """A loop of one or two steps is not recovered, but a slice or an unsqueezed split lets it take longer inputs."""
    graph = problem.loops.graph
    from_inputs = graph.downstream(graph.variables(problem.inputs))
    cuts = [
        index for index in sorted(from_inputs) if _cuts(graph.nodes[index]) and not problem.loops.is_repeated(index)
    ]
    if not cuts or known == problem.inputs:
        return
    new = problem.of_old_graph({**problem.weights, **problem.inputs}) or {}
    old = (problem.of_old_graph({**problem.weights, **known}) if known else None) or {}
    for index in cuts:
        node = graph.nodes[index]
        if node.op == "SliceChannel":
            steps = {node.axis: node.number("num_outputs", 0)}
        else:
            steps = {axis: end for axis, (begin, end) in node.slice_bounds().items() if end == (begin or 0) + 1}
        now, was = new.get(node.inputs[0]), old.get(node.inputs[0])
        for axis, count in steps.items():
            if now is None or not 0 < count < FEWEST_STEPS or now[axis] == count:
                continue
            if was is not None:
                is_loop = was[axis] == count
            else:
                is_loop = _uses_a_weight_twice(problem, index) if count > 1 else node.op == "SliceChannel"
            if is_loop and not {node.name, node.op} & set(problem.vouched):
                raise OperatorError(node.name, f"takes {count} steps of {now[axis]}, too few to show how to take more")


def _cuts(node: Node) -> bool:
    return node.action is Action.SLICE or node.op == "SliceChannel"


def _uses_a_weight_twice(problem: Problem, cut: int) -> bool:
    """Whether two operators of one kind share a weight on the way from what this node cuts."""
    graph = problem.loops.graph
    later = graph.downstream([graph.nodes[cut].inputs[0][0]])
    shared = (graph.readers[index] for index, node in enumerate(graph.nodes) if node.is_variable and index not in later)
    pairs = (readers for readers in shared if len(readers) == 2 and later.issuperset(readers))
    return any(graph.nodes[one].op == graph.nodes[other].op for one, other in pairs)


def check_nothing_restores(problem: Problem, draft: NewSizes, known: InputShapes) -> None:
    """A loop may keep its length only because something in front of it brings back the old one."""
    graph = problem.loops.graph
    from_inputs = graph.downstream(graph.variables(problem.inputs))
    from_changes = graph.downstream(source.index for source in draft.lengths)  # the account covers these
    for source in problem.loops.sources:
        if source.index in from_changes or source.sequence[0] not in from_inputs:
            continue
        before = graph.upstream([source.sequence[0]]) & from_inputs
        names = [graph.nodes[index].name for index in before if graph.nodes[index].is_variable]
        if all(known.get(name) == problem.inputs[name] for name in names):
            continue
        if source.sequence not in draft.old:
            remedy = "Give the shapes of the other inputs and weights that it reads."
            raise OperatorError(source.node.name, "cuts a sequence whose shape cannot be inferred", remedy)
        measured = draft.measure([source.sequence])
        for witness in measured.witnesses:
            node = graph.nodes[witness.old]
            if witness.old in before and not {node.name, node.op} & set(problem.vouched):
                reason = _restores(measured, witness, source.length, before, [problem.inputs[name] for name in names])
                if reason:
                    raise OperatorError(node.name, reason)
                if not known and _folds_into_batch(measured, witness, source.length):
                    reason = f"makes steps of {source.length} from inputs that have no such axis"
                    raise OperatorError(node.name, reason, TELL_OLD_SHAPES)


def _folds_into_batch(measured: Measurement, witness: Witness, length: int) -> bool:
    graph, before, after = measured.loops.graph, measured.inputs(witness), measured.output(witness).new
    node = graph.nodes[witness.old]
    if node.op != "Reshape" or not {length, -1} <= set(node.numbers("shape")) or not after or not before[0].new:
        return False
    earlier = graph.upstream([node.inputs[0][0]])
    shapes = [measured.output(each).new or () for each in measured.witnesses if each.old in earlier]
    return before[0].new[0] not in after and not any(length in shape for shape in shapes)


def _restores(measured: Measurement, witness: Witness, length: int, fed: set[int], inputs: list[Shape]) -> str | None:
    graph, after = measured.loops.graph, measured.output(witness).new or ()
    node = graph.nodes[witness.old]
    if node.op == "Reshape" and witness.old in measured.regrouped:
        found = measured.regrouped[witness.old]
        if (found is None or found.presumed) and any(each and each % length == 0 for each in node.numbers("shape")):
            return f"reshapes to {node.attrs['shape']}, which brings back the old length"
    shapes = [measured.new[new] or () for old, new in witness.inputs if old[0] in fed]
    for axis, extent in enumerate(after):
        was = {shape[axis] for shape in shapes if len(shape) == len(after)}
        if extent != length or not was or extent in was or measured.loops.is_repeated(witness.old):
            continue
        gathers = node.op == "take" and node.inputs[1][0] not in fed
        if gathers or (node.action is Action.SLICE and _crops(graph, node, axis, len(after), max(was))):
            return f"crops axis {axis} to the old length, {extent}"
        one_step = any(1 in shape[1:] or shape[axis : axis + 1] == (1,) for shape in inputs)
        if node.action in (Action.BROADCAST, Action.EXPAND) and was == {1} and one_step:
            return f"broadcasts axis {axis} to the old length, {extent}"
    return None


def _crops(graph: Graph, node: Node, axis: int, rank: int, extent: int) -> bool:
    """Whether the slice takes a fixed count, and no other slice goes on where it stops."""

    def bounds(each: Node) -> tuple[int | None, int | None]:
        return {along % rank: bound for along, bound in each.slice_bounds().items()}.get(axis, (None, None))

    begin, end = bounds(node)
    readers = [graph.nodes[index] for index in graph.readers[node.inputs[0][0]]]
    if (begin or 0) < 0:
        return end is None or end < 0
    if end is None:
        return False
    return 0 < end < extent and not any(bounds(each)[0] == end for each in readers if each.action is Action.SLICE)
