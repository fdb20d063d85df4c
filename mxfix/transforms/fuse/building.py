"""The few operators from which fusing builds its graphs, each written so as to avoid a fault of MXNet's."""

from __future__ import annotations

from typing import Sequence

from mxfix.graph.builder import Builder, Edge, Term, Value, make
from mxfix.graph.model import Entry
from mxfix.graph.operators import FOREACH


class HoldsLength(Term):
    """A new node whose attributes would differ at another length."""

    needs_unique_name = True


def holding_length(value: Value) -> Value:
    return Value(HoldsLength.like(value.term))


def reshape(value: Edge, *codes: int | None) -> Edge:
    """A reshape of a reshape is one, unless it refers to the axes in between."""
    node = value[0]
    if isinstance(node, Term) and node.op == "Reshape" and all(code and code >= -1 for code in codes):
        value = node.inputs[0]
    return make("Reshape", value, shape=codes)


def concat(values: Sequence[Edge], axis: int) -> Edge:
    return values[0] if len(values) == 1 else make("Concat", *values, dim=axis, num_args=len(values))


def total(values: Sequence[Edge]) -> Edge:
    return values[0] if len(values) == 1 else make("add_n", *values, num_args=len(values))


def reverse_time(value: Edge) -> Edge:
    """`reverse` overwrites a gradient that it should add to, so it gets an input of its own."""
    return _undone(value, "reverse", axis="0") or make("reverse", make("_copy", value), axis=0)


def move_axis(value: Edge, source: int, target: int) -> Edge:
    """By swaps, since in old versions `transpose` cannot add to a gradient."""
    axes = range(source, target) if source < target else reversed(range(target, source))
    for axis in axes:
        swap = {"dim1": str(axis), "dim2": str(axis + 1)}
        value = _undone(value, "SwapAxis", **swap) or make("SwapAxis", value, **swap)
    return value


def _undone(value: Edge, op: str, **attrs: str) -> Edge | None:
    """The input of a new node, if it is this operator."""
    node = value[0]
    return node.inputs[0] if isinstance(node, Term) and (node.op, node.attrs) == (op, attrs) else None


def as_output(builder: Builder, head: Entry) -> Edge:
    """What stands for an output of the old graph, under that output's name."""
    term, output = builder.resolve(head)
    if (term, output) == head:
        return head
    old = builder.old.nodes[head[0]]
    if not isinstance(term, Term):
        term = Term("_copy", old.name, [(term, output)])
    elif term.op in ("RNN", "SliceChannel", FOREACH) or not term.needs_unique_name:
        term = Term("_copy", old.name, [Value(term, output)])
    term.name, term.needs_unique_name = old.name, False
    if "__layout__" in old.attrs:  # by which a Module joins the outputs of its devices
        term.attrs["__layout__"] = old.attrs["__layout__"]
    return Value(term)
