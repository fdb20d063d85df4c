"""A graph needs an array for a label that nobody gave. Any shape that fits will do."""

from __future__ import annotations

from typing import Iterator

from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Shape, size
from mxfix.graph.op_info import Role
from mxfix.host import mx
from mxfix.host.types import DataDesc
from mxfix.module.inputs.descriptions import Described, batch_axis, changed, rows_of, with_rows


def like_the_bound(bound: Described, data: list[DataDesc], absent: list[str]) -> Iterator[list[DataDesc]]:
    """The labels as they were bound, with the data's rows; then with each other size that changed in the data."""
    labels = [bound[name] for name in absent if name in bound]
    if not labels:
        return
    rows = rows_of(data)
    yield [with_rows(each, rows) for each in labels]
    for each in data:
        old = (bound.get(each.name) or each).shape
        sizes = {was: now for axis, (was, now) in enumerate(zip(old, each.shape)) if axis != batch_axis(each)}
        if any(was != now for was, now in sizes.items()):
            scaled = [changed(label, shape=tuple(sizes.get(was, was) for was in label.shape)) for label in labels]
            yield [with_rows(label, rows) for label in scaled]


def from_the_losses(analysis: Analysis, known: list[DataDesc], absent: list[str]) -> Iterator[list[DataDesc]]:
    """Shapes with as many values as the losses take. Inference cannot see back through a reshape or a split."""
    rows = rows_of(known)
    internals = analysis.internals(keep=False)
    try:
        shapes = internals.shapes(dict(known))
    except InferenceError:  # Concat and CTC reject a label of unknown shape
        shapes = {}
    graph = internals.graph
    unknown = [index for index in graph.variables(absent) if (index, 0) not in shapes]
    values = dict.fromkeys(unknown, 0)
    for entry in {node.inputs[slot] for node in graph.nodes for slot in node.slots(Role.LABEL)}:
        for index in roles.carried(graph, [entry]) & values.keys():
            values[index] += size(shapes.get(entry, (rows,)))
    if not rows or not unknown or not all(values.values()):
        return
    for index in unknown:  # a split takes a value for each of its parts, whatever joins them again
        parts = [graph.nodes[reader].number("num_outputs", 1) for reader in graph.readers[index]]
        values[index] = max(values[index], rows * max(parts))
    options = [_shapes_of(graph.nodes[index].name, values[index], known) for index in unknown]
    for position in range(max(map(len, options))):
        yield [each[min(position, len(each) - 1)] for each in options]


def _shapes_of(name: str, values: int, known: list[DataDesc]) -> list[DataDesc]:
    rows = rows_of(known)
    steps = max(1, values // rows)
    forms: list[tuple[Shape, str]] = [((rows, steps), "NT"), ((steps, rows), "TN")]
    if batch_axis(known[0]) > 0:
        forms.reverse()
    forms.append(((rows,), "N"))
    # A label often has the first axes of an input, also when only a slice of it is used.
    forms += [(each.shape[:axes], each.layout) for each in known for axes in range(2, len(each.shape) + 1)]
    forms += [((rows, each.shape[1], max(1, steps // each.shape[1])), "NTC") for each in known if len(each.shape) > 1]
    if values == steps * rows:
        forms.append(((values,), "C"))
    return [mx.io.DataDesc(name, shape, layout=layout) for shape, layout in forms]
