"""Takes the batch size out of a graph that has it written into a reshape or a state of zeros.

For 32 rows, `zeros((32, 8))` becomes `zeros((0, 8))`, `reshape(x, (32, -1))` becomes `reshape(x, (0, -1))`, and
`reshape(x, (32 * 35, 8))` becomes `reshape(x, (-1, 8))`.
"""

from __future__ import annotations

import enum

from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Node, Shape
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Symbol
from mxfix.transforms.length_signs import unfoldings, written_sizes


class Unfolding(enum.Enum):
    """What becomes of a reshape that parts the batch and time again, such as `reshape(x, (32, -1, 8))`."""

    SPELLS_THE_LENGTH = enum.auto()  # (-1, 35, 8), which unrolling again can follow
    COPIES_THE_SIZES = enum.auto()  # from the array that was folded, which frees the length too
    STAYS = enum.auto()


def free_of_batch_size(analysis: Analysis, shapes: dict[str, Shape], rows: int, unfolding: Unfolding) -> Symbol | None:
    """None if nothing changes. At `shapes`, which have `rows` rows, the new graph is the old one."""
    internals = analysis.internals()
    edges = internals.shapes(shapes)
    replaced: dict[int, Term] = {}
    folded = {trace.node: trace.sequence for trace in unfoldings(internals.graph, edges) if trace.holds(edges)}
    for index, node in enumerate(internals.graph.nodes):
        spec: tuple[int | None, ...] | None = None
        if index in folded and unfolding is Unfolding.COPIES_THE_SIZES:
            inputs = [node.inputs[0], folded[index]]
            parted = max(1, len(edges[node.inputs[0]]) - len(edges[index, 0][2:]))  # an axis of size 1 may go with it
            replaced[index] = Term(
                "reshape_like", node.name, inputs, lhs_begin=0, lhs_end=parted, rhs_begin=0, rhs_end=2
            )
        elif (
            index in folded
            and unfolding is Unfolding.SPELLS_THE_LENGTH
            and _holds_the_rows(node, edges[index, 0], rows)
        ):
            after = edges[index, 0]
            spec = (*(-1 if size == rows else size for size in after[:2]), *after[2:])
        elif node.op == "_zeros":
            spec = _state(node, rows)
        elif node.op == "Reshape" and node.inputs[0] in edges and not node.flag("reverse"):
            spec = _reshape(tuple(code or 0 for code in node.numbers("shape")), edges[node.inputs[0]], rows)
        if spec:
            replaced[index] = Term.like(node, shape=spec)
    if not replaced:
        return None
    symbol = symbol_of(rebuilt(internals.graph, replaced))
    try:
        return symbol if Analysis(symbol).internals().shapes(shapes) == edges else None
    except InferenceError:
        return None


def _holds_the_rows(node: Node, after: Shape, rows: int) -> bool:
    return rows in written_sizes(node).values() and after[0] != after[1]


def _state(node: Node, rows: int) -> tuple[int | None, ...] | None:
    """MXNet infers a size of 0 from the operators that read the state."""
    shape = node.numbers("shape")
    return (*shape[:-2], 0, shape[-1]) if shape[-2:-1] == (rows,) and 0 not in shape else None


def _reshape(spec: Shape, before: Shape, rows: int) -> Shape | None:
    if not spec or min(spec) < -1:
        return None
    if spec[0] == before[0] == rows:
        return (0, *spec[1:])
    # With every size written out, the reshape fails at any other batch size. One size may take up the difference.
    multiples = [axis for axis, code in enumerate(spec) if code % rows == 0]
    is_fold = 1 < len(spec) < len(before) and spec[1:] == before[1 - len(spec) :] and multiples[:1] == [0]
    if min(spec) < 1 or not (is_fold or len(multiples) == 1) or all(size % rows for size in before):
        return None
    return (*spec[: multiples[0]], -1, *spec[multiples[0] + 1 :])
