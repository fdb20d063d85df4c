"""Takes the batch size out of a graph that has it written into a reshape or a state of zeros.

For 32 rows, `zeros((32, 8))` becomes `zeros((0, 8))`, `reshape(x, (32, -1))` becomes `reshape(x, (0, -1))`, and
`reshape(x, (32 * 35, 8))` becomes `reshape(x, (-1, 8))`.
"""

from __future__ import annotations

import json

from mxfix.graph.model import Node, Shape
from mxfix.graph.writer import Writer
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.shapes.inference import Analysis, Rejected


def free_of_batch_size(analysis: Analysis, shapes: dict[str, Shape], rows: int) -> Symbol | None:
    """None if nothing changes. At `shapes`, which have `rows` rows, the new graph is the old one."""
    survey = analysis.survey()
    edges = survey.shapes(shapes)
    writer = Writer(survey.graph)
    has_changed = False
    for index, node in enumerate(survey.graph.nodes):
        spec = None
        if node.op == "_zeros":
            spec = _state(node, rows)
        elif node.op == "Reshape" and node.inputs[0] in edges and not node.flag("reverse"):
            spec = _reshape(tuple(code or 0 for code in node.numbers("shape")), edges[node.inputs[0]], rows)
        writer.copy(index, {**node.attrs, "shape": str(spec)} if spec else None)
        has_changed = has_changed or bool(spec)
    if not has_changed:
        return None
    symbol = mx.sym.load_json(json.dumps(writer.document(survey.graph.heads)))
    try:
        return symbol if Analysis(symbol).survey().shapes(shapes) == edges else None
    except Rejected:
        return None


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
