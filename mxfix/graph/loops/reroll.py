"""From a graph and new input shapes to the graph for those shapes."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Collection, Dict, Iterator, NamedTuple

from mxfix.graph.loops.constants import Inspection
from mxfix.graph.loops.description import Description, stepping
from mxfix.graph.loops.emit import Emitter
from mxfix.graph.loops.sources import Obstacle, Source
from mxfix.graph.model import Shape, Shapes, size

Inputs = Dict[str, Shape]
MOST_GUESSES = 256


class Inference(NamedTuple):
    """Shape inference, handed in. If the inputs are rejected, the first returns None and the second raises."""

    of_old_graph: Callable[[Inputs], Shapes | None]
    of_heads: Callable[[dict[str, Any], Inputs], list[Shape | None]]


class Rerolled(NamedTuple):
    outputs: int  # how many heads of the last document measured are the graph's own
    lengths: dict[Source, int]


def reroll(
    loops: Description, inputs: Inputs, bound: Inputs | None, inference: Inference, vouched: Collection[str], limit: int
) -> Rerolled | None:
    """None if no loop changes its length. `bound` are shapes that the old graph is known to have run."""
    old = inference.of_old_graph(bound) if bound else None
    if old is not None and not _keeps_all_values(loops, old):
        old = None
    lengths = _new_lengths(loops, inputs, old, inference, limit)
    if not lengths:
        return None
    emitter = Emitter(loops, lengths)
    heads = emitter.heads()
    for node in emitter.nodes:
        if node["op"] == "null" and node["name"] in inputs and "__shape__" in node.get("attrs", ()):
            node["attrs"] = {name: value for name, value in node["attrs"].items() if name != "__shape__"}
    witnesses = emitter.witnesses.values()
    watched = [*{(each.new, 0) for each in witnesses} | {new for each in witnesses for _, new in each.inputs}]
    measured = inference.of_heads(emitter.document(heads + watched), inputs)[len(heads) :]
    new = {entry: shape for entry, shape in zip(watched, measured) if shape is not None}
    Inspection(emitter, old or _old_shapes(loops, inputs, lengths, inference), new, inputs, vouched).run()
    return Rerolled(len(heads), lengths)


def _new_lengths(
    loops: Description, inputs: Inputs, old: Shapes | None, inference: Inference, limit: int
) -> dict[Source, int]:
    """A later loop may read what an earlier one merged, so each is measured on the graph so far."""
    lengths: dict[Source, int] = {}
    unmeasured = []
    for source in loops.sources:
        emitter = Emitter(loops, dict(lengths))
        shape = inference.of_heads(emitter.document(emitter.heads([source.sequence])), inputs)[0]
        if shape is None:
            unmeasured.append(source)
            continue
        if not -len(shape) <= source.axis < len(shape):
            raise Obstacle(source.node.name, f"cuts axis {source.axis} of an input of shape {shape}")
        extent = shape[source.axis]
        old_extent = old[source.sequence][source.axis] if old and source.sequence in old else source.length
        if extent == old_extent:
            continue
        if not source.is_split and old_extent != source.length:
            raise Obstacle(source.node.name, f"is one of the slices that read {source.length} steps of {old_extent}")
        length, spare = divmod(extent * source.length, old_extent)
        if spare:
            raise Obstacle(source.node.name, f"takes {old_extent // source.length} values for each step, of {extent}")
        if length > limit:
            reason = f"would need {length} steps; the limit is {limit}, set by mxfix.configure(max_unroll_steps=...)"
            raise Obstacle(source.node.name, reason)
        lengths[source] = length
    for source in unmeasured:
        lengths.update(_length_of_partner(loops, source, lengths))
    return lengths


def _length_of_partner(loops: Description, source: Source, lengths: dict[Source, int]) -> dict[Source, int]:
    """Labels whose shape was not given grow with the loop whose steps they are paired with."""
    for series in loops.series:
        paired = {series.source, *(wire.series.source for wire in stepping(series))}
        for partner in paired & lengths.keys() if source in paired else ():
            return {source: source.length + lengths[partner] - partner.length}
    return {}


def _keeps_all_values(loops: Description, shapes: Shapes) -> bool:
    reshapes = [(node.inputs[0], (index, 0)) for index, node in enumerate(loops.graph.nodes) if node.op == "Reshape"]
    return all(size(shapes[one]) == size(shapes[other]) for one, other in reshapes if one in shapes and other in shapes)


def _old_shapes(loops: Description, inputs: Inputs, lengths: dict[Source, int], inference: Inference) -> Shapes:
    """A checkpoint does not say what it was bound for, so find inputs at which each loop has its own length."""
    for guess in itertools.islice(_guesses(inputs, lengths), MOST_GUESSES):
        shapes = inference.of_old_graph(guess)
        if shapes is not None and _keeps_all_values(loops, shapes):
            cut = [source for source in lengths if source.sequence in shapes]
            if all(shapes[source.sequence][source.axis] == source.length for source in cut):
                return shapes
    raise Obstacle(next(iter(lengths)).node.name, "cuts an axis that is not the length of any input")


def _guesses(inputs: Inputs, lengths: dict[Source, int]) -> Iterator[Inputs]:
    """The fewest changes first. An input's length is usually within two of a loop's, so try those axes first."""
    growths = {(length, length - source.length) for source, length in lengths.items()}
    for reach in (2, None):
        options = {
            name: [
                (*shape[:axis], extent - growth, *shape[axis + 1 :])
                for axis, extent in enumerate(shape)
                for length, growth in sorted(growths)
                if extent > growth and (reach is None or abs(extent - length) <= reach)
            ]
            for name, shape in inputs.items()
        }
        for count in range(1, len(inputs) + 1):
            for names in itertools.combinations([name for name in inputs if options[name]], count):
                for shapes in itertools.product(*(options[name] for name in names)):
                    yield {**inputs, **dict(zip(names, shapes))}
