"""Signs that a graph accepts its input without using all of it as meant. Shapes alone cannot show this."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from mxfix.graph.model import Entry, Graph, Shape, Shapes
from mxfix.graph.op_info import Action

_FEWEST_STEPS = 3


class ShapedGraph(NamedTuple):
    """A graph at particular shapes."""

    graph: Graph
    shapes: Shapes
    inputs: dict[str, Shape]
    rows: int


class Tail(NamedTuple):
    """The end of an axis that no slice reaches."""

    operator: str
    axis: int
    stop: int
    size: int
    steps: int


def doubt(run: ShapedGraph, reference: ShapedGraph | None) -> str | None:
    """What `run` does to its input that the trusted `reference` does not."""
    usual = list(unread_tails(reference)) if reference else []
    for tail in unread_tails(run):
        if reference is None and not _is_loop(run.graph, tail):
            continue
        gap = tail.size - tail.stop
        alike = [old for old in usual if old.axis == tail.axis and (old.steps > 1) == (tail.steps > 1)]
        if not any(old.stop == tail.stop or old.size - old.stop == gap for old in alike):
            return f"reads only the first {tail.stop} of {tail.size} along axis {tail.axis} (operator {tail.operator})"
    return next(_regroupings(run, reference), None) if reference else None


def unread_tails(run: ShapedGraph) -> Iterator[Tail]:
    graph = run.graph
    from_data = graph.downstream(graph.variables(run.inputs))
    sliced: set[Entry] = {node.inputs[0] for node in graph.nodes if node.action is Action.SLICE}
    for entry in sorted(sliced - set(graph.heads)):
        shape = run.shapes.get(entry)
        readers = [graph.nodes[index] for index in graph.readers[entry[0]]]
        readers = [node for node in readers if entry in node.inputs and not node.info.reads_only_shapes]
        if not shape or entry[0] not in from_data or any(node.action is not Action.SLICE for node in readers):
            continue
        ends = [{axis % len(shape): end for axis, (_, end) in node.slice_bounds().items()} for node in readers]
        for axis, extent in enumerate(shape):
            stops = [slice(None, end.get(axis)).indices(extent)[1] for end in ends]
            if max(stops) < extent:
                yield Tail(readers[stops.index(max(stops))].name, axis, max(stops), extent, len(set(stops)))


def _is_loop(graph: Graph, tail: Tail) -> bool:
    """With nothing to compare against, only one slice for each step and a weight that steps share will do."""
    if not _FEWEST_STEPS <= tail.steps == tail.stop:
        return False
    return any(
        node.is_variable and sum(graph.nodes[reader].action is not Action.SLICE for reader in readers) >= tail.steps - 1
        for node, readers in zip(graph.nodes, graph.readers)
    )


def _regroupings(run: ShapedGraph, reference: ShapedGraph) -> Iterator[str]:
    old_lengths: set[int] = set()
    for name, shape in run.inputs.items():
        changes = [(old, new) for old, new in zip(reference.inputs.get(name, ()), shape) if old != new]
        if (reference.rows, run.rows) in changes:  # once only: the length may have changed just as the rows have
            changes.remove((reference.rows, run.rows))
        old_lengths.update(old for old, _ in changes if old > 1)
    if not old_lengths:
        return
    twins = {(node.op, node.name): index for index, node in enumerate(reference.graph.nodes)}
    for index, node in enumerate(run.graph.nodes):
        twin = twins.get((node.op, node.name))
        if twin is None or node.op not in ("Reshape", "SliceChannel"):
            continue
        old, new = reference.shapes.get((twin, 0)), run.shapes.get((index, 0))
        if not old or not new or len(old) != len(new):
            continue
        if node.op == "SliceChannel":
            axis = node.axis
            if not node.flag("squeeze_axis") and old[axis] == 1 < new[axis]:
                yield f"takes {new[axis]} positions of axis {axis} as one step (operator {node.name})"
            continue
        spec = reference.graph.nodes[twin].numbers("shape")
        holds_length = any(number and number > 0 and number % length == 0 for number in spec for length in old_lengths)
        if holds_length and -1 in spec and len(spec) == len(old):
            free = spec.index(-1)
            if old[free] == reference.rows and new[free] != run.rows:
                yield f"folds time into the batch, making {new[free]} rows of {run.rows} (operator {node.name})"
