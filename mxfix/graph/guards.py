"""Keeps MXNet's shape inference from dividing by zero, which ends the process.

`reshape(x, (-1, 20, 8))` of too few values has an empty axis, and a later `reshape(y, (0, -1))` divides by its size.
A guard is a `max` beside such an operator. It computes nothing here, but its own inference raises an ordinary error
for an empty input. Inference sweeps a graph forward and backward in turn, so a guard stands on either side.

Before MXNet 1.5 no axis can be empty, and 0 stands for an unknown size. Guards cannot see that one.
"""

from __future__ import annotations

from typing import Iterator

from mxfix.graph.builder import Term, Value, rebuilt
from mxfix.graph.model import Graph, Node, Shape
from mxfix.graph.operators import COPY, INFER, MERGE, REST, SPLIT

GUARD = "mxfix_guard"
# A reshape multiplies sizes in 32 bits, where 2 ** 32 is zero too. Flattening its input shows that.
FLAT = {"shape": "(-1,)"}


def may_divide_by_zero(node: Node) -> bool:
    """Whether the operator's inference divides by sizes of its first input."""
    if node.op == "Reshape":
        codes = node.numbers("shape")
        return (INFER in codes and not {COPY, REST, MERGE, SPLIT}.isdisjoint(codes)) or node.flag("keep_highest")
    return bool(node.info.divisors) and (node.flag("multi_output") or not node.info.predicts)


def may_become_empty(node: Node) -> bool:
    """Whether the operator rounds a size down to zero if its input has too few values."""
    codes = node.numbers("shape")
    return node.op == "Reshape" and ((INFER in codes and len(codes) > 1) or not codes)


def guard_attributes(node: Node) -> dict[str, str]:
    """Before MXNet 1.5, a loss also divides by an axis that its input may lack."""
    return {"axis": "1"} if node.info.predicts else {}


def is_harmless(node: Node, shape: Shape) -> bool:
    """Whether the operator's input is empty only along axes by which it does not divide, so that stock runs it."""
    empty = {axis for axis, extent in enumerate(shape) if extent == 0}
    divisors = {axis % len(shape) for axis in _divisors(node, len(shape))} if empty else set()
    return bool(empty) and not (may_divide_by_zero(node) and empty & divisors)


def _divisors(node: Node, rank: int) -> Iterator[int]:
    if not isinstance(node.info.divisors, str):
        yield from node.info.divisors
    elif node.op != "Reshape":
        yield from node.axes()
    else:  # the axes whose sizes it copies
        order = -1 if node.flag("reverse") else 1
        codes, axes = iter(node.numbers("shape")[::order] or [COPY]), list(range(rank))[::order]
        for code in codes:
            count = len(axes) if code == REST else 2 if code == MERGE else 1
            taken, axes = axes[:count], axes[count:]
            yield from taken if code in (COPY, REST, MERGE, SPLIT) else ()
            if code == SPLIT:
                next(codes, None), next(codes, None)


def with_guards_in_bodies(graph: Graph, *, is_a_body: bool = False) -> Graph:
    """The graph with a guard before each such operator in its loops and branches; itself if there is none."""
    replaced = {}
    for index, node in enumerate(graph.nodes):
        bodies = [with_guards_in_bodies(body, is_a_body=True) for body in node.subgraphs]
        needs_guard = is_a_body and may_divide_by_zero(node)
        if needs_guard or bodies != list(node.subgraphs):
            term = replaced[index] = Term.like(node)
            term.subgraphs = bodies
            if needs_guard:
                name, data = f"{node.name}_input", term.inputs[0]
                flat = Value(Term("Reshape", name, [data], **FLAT)) if node.op == "Reshape" else data
                term.after.append(Term("max", name, [flat], **guard_attributes(node)))
    return rebuilt(graph, replaced) if replaced else graph
