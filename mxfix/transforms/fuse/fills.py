"""Gives the zeros and ones that a step reads a size of their own.

MXNet infers the 0 of `zeros((0, 8))` from the operators that read it, and no longer can once those act on all steps.
"""

from __future__ import annotations

from typing import Sequence

from mxfix.graph import roles
from mxfix.graph.analysis import Internals
from mxfix.graph.builder import Edge, make
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Entry, InputShapes
from mxfix.graph.sizes import InputAxis, ShapeChange, resized
from mxfix.transforms.dynamic_length import ones_along
from mxfix.transforms.fuse.loop_graph import LoopGraph


def sized_fills(
    facts: LoopGraph, internals: Internals, inputs: InputShapes, batch: Sequence[InputAxis]
) -> dict[Entry, Edge]:
    """What takes the place of each: the same values, for as many rows as an input has."""
    graph = facts.graph
    found: dict[Entry, Edge] = {}
    fills = [
        index
        for index, node in enumerate(graph.nodes)
        if roles.is_constant_fill(node)
        and 0 in node.numbers("shape")
        and any(map(facts.loops.is_repeated, [index, *graph.readers[index]]))
    ]
    if not fills or not batch:
        return {}
    rows = max(batch, key=lambda axis: axis.size_in(inputs))
    count = rows.size_in(inputs)
    try:
        more = internals.shapes(resized(inputs, {axis: 2 * count for axis in batch if axis.size_in(inputs) == count}))
    except InferenceError:
        return {}
    for index in fills:
        node, change = graph.nodes[index], ShapeChange.at((index, 0), facts.shapes, more)
        axes = change.varying_axes()
        if change.old and len(axes) == 1 and change.old[axes[0]] % count == 0:
            source = graph.variables([rows.name])[0], 0
            ones = ones_along(source, rows.number, len(inputs[rows.name]), node.attrs.get("dtype", "float32"))
            ones = make("tile", ones, reps=(change.old[axes[0]] // count,)) if change.old[axes[0]] > count else ones
            ones = make("Reshape", ones, shape=tuple(-1 if at in axes else 1 for at in range(len(change.old))))
            ones = make(
                "broadcast_to", ones, shape=tuple(0 if at in axes else each for at, each in enumerate(change.old))
            )
            value = node.attrs.get("value", int(node.op == "_ones"))
            found[index, 0] = (
                make("zeros_like", ones) if node.op == "_zeros" else make("_mul_scalar", ones, scalar=value)
            )
    return found
