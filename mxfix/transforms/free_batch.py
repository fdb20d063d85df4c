"""Takes the batch size out of a graph that has it written into a reshape or a state.

For 32 rows, `zeros((32, 8))` becomes `zeros((0, 8))`, `reshape(x, (32, -1))` becomes `reshape(x, (0, -1))`, and
`reshape(x, (32 * 35, 8))` becomes `reshape(x, (-1, 8))`. A learned state that is tiled to 32 rows is tiled to those
of the input.
"""

from __future__ import annotations

import enum
from typing import Iterator

from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, Value, make, rebuilt
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Entry, Graph, InputShapes, Node, Shape, Shapes
from mxfix.graph.op_info import Action
from mxfix.graph.operators import SPLIT
from mxfix.graph.sizes import InputAxis
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Symbol
from mxfix.transforms.dynamic_length import ones_along


class Unfolding(enum.Enum):
    """What becomes of a reshape that parts the batch and time again, such as `reshape(x, (32, -1, 8))`."""

    SPELLS_THE_LENGTH = enum.auto()  # (-1, 35, 8), which unrolling again can follow
    COPIES_THE_SIZES = enum.auto()  # from the array that was folded, which frees the length too
    STAYS = enum.auto()


def free_of_batch_size(
    analysis: Analysis, shapes: InputShapes, batch: InputAxis, unfolding: Unfolding, dtype: str
) -> Symbol | None:
    """None if nothing changes. At `shapes`, whose rows lie along `batch`, the new graph is the old one."""
    internals = analysis.internals()
    edges = internals.shapes(shapes)
    replaced: dict[int, Term] = {}
    rows, folded = batch.size_in(shapes), dict(_unfoldings(internals.graph, edges))
    ones = ones_along((internals.graph.variables([batch.name])[0], 0), batch.number, len(shapes[batch.name]), dtype)
    from_inputs = internals.graph.downstream(internals.graph.variables(shapes))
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
        elif node.action in (Action.EXPAND, Action.REPEAT) and index not in from_inputs and (index, 0) in edges:
            replaced.update(_learned_state(internals.graph, index, edges, ones, rows))
        if spec:
            replaced[index] = Term.like(node, shape=spec)
    if not replaced:
        return None
    symbol = symbol_of(rebuilt(internals.graph, replaced))
    try:
        return symbol if Analysis(symbol).shapes(shapes).outputs == analysis.shapes(shapes).outputs else None
    except InferenceError:
        return None


def _written_sizes(node: Node) -> dict[int, int]:
    """The sizes above 1 that a reshape spells out for its first two axes."""
    spec = node.numbers("shape") if node.op == "Reshape" and not node.flag("reverse") else ()
    sizes = spec[1:3] if spec[:1] == (SPLIT,) else spec[:2] if len(spec) > 1 else ()
    return {axis: size for axis, size in enumerate(sizes) if size and size > 1}


def _unfoldings(graph: Graph, edges: Shapes) -> Iterator[tuple[int, Entry]]:
    """The reshapes that part the batch and time again, each with the array in which an earlier one folded them."""
    for index, node in enumerate(graph.nodes):
        after = edges.get((index, 0), ())
        if _written_sizes(node) and len(after) > 1 and edges.get(node.inputs[0], ())[:1] == (after[0] * after[1],):
            sequence = _before_folding(graph, edges, node.inputs[0])
            if sequence and edges[sequence][:2] == after[:2]:
                yield index, sequence


def _before_folding(graph: Graph, edges: Shapes, entry: Entry) -> Entry | None:
    rows = edges[entry][0]
    while graph.nodes[entry[0]].inputs:
        node = graph.nodes[entry[0]]
        before = edges.get(node.inputs[0], ())
        if node.op == "Reshape" and len(edges[entry]) < len(before) > 2 and before[0] * before[1] == rows:
            return node.inputs[0] if node.numbers("shape")[:1] != (0,) else None
        if before[:1] != (rows,):
            break
        entry = node.inputs[0]
    return None


def _learned_state(graph: Graph, index: int, edges: Shapes, ones: Value, rows: int) -> dict[int, Term]:
    """If the node only stretches one row to the batch size, a node that stretches it to the rows of the input."""
    node, after = graph.nodes[index], edges[index, 0]
    before = ((1,) * len(after) + edges.get(node.inputs[0], ()))[-len(after) :]
    stretched = [axis for axis, (was, now) in enumerate(zip(before, after)) if was != now]
    if len(stretched) != 1 or (before[stretched[0]], after[stretched[0]]) != (1, rows):
        return {}
    # The rows come first, or behind the layers. Elsewhere that size is likelier to be a length.
    if stretched[0] != (len(after) == 3 and any(graph.nodes[at].op == "RNN" for at in graph.readers[index])):
        return {}
    column = make("Reshape", ones, shape=tuple(-1 if axis in stretched else 1 for axis in range(len(after))))
    row = make("Reshape", node.inputs[0], shape=before)
    return {index: Term("broadcast_mul", node.name, [row, column])}


def _holds_the_rows(node: Node, after: Shape, rows: int) -> bool:
    return rows in _written_sizes(node).values() and after[0] != after[1]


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
