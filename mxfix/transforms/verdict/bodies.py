"""Lays the body of each `foreach` out in the graph around it, so that the same rules judge its operators."""

from __future__ import annotations

import copy
from typing import NamedTuple

from mxfix.graph.bodies import body_of
from mxfix.graph.model import Graph, Node
from mxfix.transforms.verdict.resizing import Resizing


class Carried(NamedTuple):
    """A state of a loop whose length varies: the node that a step reads, and the one that it hands on."""

    read: int
    handed_on: int


def with_bodies(outer: Resizing) -> tuple[Resizing, list[Carried]]:
    """Return a copy with the bodies' nodes behind the others. A `foreach` then also reads its body's outputs."""
    if not any(outer.graph.nodes[index].op == "_foreach" for index in outer.judged):
        return outer, []
    flat, carried = copy.copy(outer), []
    flat.graph = Graph(list(outer.graph.nodes), outer.graph.heads, outer.graph.attrs)
    flat.old, flat.new, flat.order, flat.judged = dict(outer.old), dict(outer.new), [*outer.order], [*outer.judged]
    for index in flat.judged:  # the list grows, since loops may be nested
        if flat.graph.nodes[index].op == "_foreach":
            carried += _lay_out(flat, index)
    return flat, carried


def _lay_out(flat: Resizing, index: int) -> list[Carried]:
    nodes, loop = flat.graph.nodes, flat.graph.nodes[index]
    inner, start = body_of(loop), len(nodes)
    body, slots = inner.graph, {at: slot for slot, at in enumerate(inner.variables)}
    changes = flat.inputs(index)
    for side, shapes in enumerate((flat.old, flat.new)):
        found = inner.shapes([change[side] for change in changes])
        shapes.update({(start + at, output): shape for (at, output), shape in found.items()})
    for at, node in enumerate(body.nodes):
        inputs = [(start + source, output) for source, output in node.inputs]
        if at in slots:
            nodes.append(Node("_copy", node.name, [loop.inputs[slots[at]]], {}))
        else:
            nodes.append(Node(node.op, node.name, inputs, node.attrs, node.subgraphs))
    heads = [(start + source, output) for source, output in body.heads]
    nodes[index] = Node(loop.op, loop.name, [*loop.inputs, *heads], loop.attrs, loop.subgraphs)
    position = flat.order.index(index)
    flat.order[position:position] = range(start, len(nodes))
    flat.judged += range(start, len(nodes))
    if 0 not in changes[0].varying_axes():
        return []
    finals = heads[inner.stacked :]
    return [Carried(start + inner.variables[slot], final) for slot, (final, _) in zip(inner.states, finals)]
