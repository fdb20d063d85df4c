"""Finds shapes at which a recurrent graph runs. A checkpoint does not record what it was bound for.

Only speed and the predictor's description rest on this: if nothing is found, the first request serves as the example.
"""

from __future__ import annotations

import itertools
from typing import Callable, Iterator, Mapping, NamedTuple

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import Graph, InputShapes, Node, Shape, size
from mxfix.graph.op_info import Action
from mxfix.graph.operators import gate_count
from mxfix.graph.sizes import all_axes
from mxfix.host import mx
from mxfix.tools.serving.saved_graph import SavedGraph, objection

ROWS = 2  # fewer than any loop has steps, so that the two axes cannot be mistaken for each other
_ANY_LENGTH = 7
_MOST_TRIES = 400
_MOST_WIDTHS = 5


class _Choice(NamedTuple):
    input: str
    shapes: list[Shape]
    part: Analysis | None  # what can be checked once this input and those before it are chosen


def guess(
    saved: SavedGraph,
    inputs: list[str],
    weights: Mapping[str, Shape],
    with_states: Callable[[InputShapes, int], InputShapes],
) -> InputShapes | None:
    if not saved.cuts:
        return None
    parts = [_part_without(saved, inputs[position + 1 :]) for position in range(len(inputs))]
    for rows in batch_sizes(saved):
        choices = [_Choice(name, _candidates(saved, name, rows, weights), part) for name, part in zip(inputs, parts)]
        for shapes in _combinations(choices, {}, iter(range(_MOST_TRIES))):
            whole = with_states(shapes, rows)
            operators = [cut.shape(whole) for cut in saved.cuts if cut.steps is None]
            if all(shape and shape[1:2] == (rows,) for shape in operators) and _runs(saved, whole, rows):
                return shapes
    return None


def _runs(saved: SavedGraph, shapes: InputShapes, rows: int) -> bool:
    """Whether the graph accepts the shapes, and its unrolled loops take them whole."""
    if not saved.sources:
        return not objection(saved.analysis, shapes)
    batch = [axis for axis in all_axes(shapes) if axis.number < 2 and axis.size_in(shapes) == rows]
    return not saved.misfit(shapes, frozenset(batch))


def _part_without(saved: SavedGraph, inputs: list[str]) -> Analysis | None:
    """All that is computed without these inputs. Inference on the whole would take their unknown sizes for 0."""
    if not inputs:
        return saved.analysis
    graph = saved.graph
    later = graph.downstream(graph.variables(inputs))
    ends = [
        symbol
        for index, symbol in enumerate(saved.analysis.internals().nodes())
        if graph.nodes[index].inputs and index not in later and later.issuperset(graph.readers[index])
    ]
    return Analysis(mx.sym.Group(ends)) if ends else None


def _combinations(choices: list[_Choice], chosen: InputShapes, tries: Iterator[int]) -> Iterator[InputShapes]:
    """One input after another, dropping each shape that inference already rejects."""
    if not choices:
        yield chosen
        return
    name, shapes, part = choices[0]
    for shape, _ in zip(shapes, tries):
        if part is None or not objection(part, {**chosen, name: shape}, partial=True):
            yield from _combinations(choices[1:], {**chosen, name: shape}, tries)


def batch_sizes(saved: SavedGraph) -> list[int]:
    """A graph may have its batch size written into a state or a reshape."""
    written = [
        node.numbers(node.info.sizes[0])[-2 if node.op == "_zeros" else 0]
        for node in saved.graph.nodes
        if (node.op in ("_zeros", "Reshape") and len(node.numbers("shape")) > 1)
        or (node.action in (Action.EXPAND, Action.REPEAT) and node.info.sizes and node.numbers(node.info.sizes[0]))
    ]
    return list(dict.fromkeys([ROWS, *(rows for rows in written if rows and rows > 0)]))[:3]


def _candidates(saved: SavedGraph, name: str, rows: int, weights: Mapping[str, Shape]) -> list[Shape]:
    """The usual layouts first. A step may stand in front of the input, or be dropped from it."""
    steps = list(dict.fromkeys(cut.steps or _ANY_LENGTH for cut in saved.cuts_after(name) or saved.cuts))
    graph = saved.graph
    readers = [graph.nodes[index] for index in sorted(graph.downstream(graph.variables([name])))]
    layers = [(node, _weight(graph, node, weights)) for node in readers if len(node.inputs) > 1]
    fitting = (width for node, weight in layers if weight for width in _widths(node, weight) if width > 0)
    widths = list(dict.fromkeys(fitting))[:_MOST_WIDTHS]
    found: list[Shape] = []
    for length in [length + offset for offset in (0, -1, 1) for length in steps[:2]]:
        found += [(rows, length), (length, rows)]
        for width in widths:
            found += [(rows, length, width), (length, rows, width), (rows, width)]
        found += [(rows,), (rows, length, 1), (length, rows, 1)]
        found += itertools.chain.from_iterable([(rows, width, length), (rows, length * width)] for width in widths[:1])
    return list(dict.fromkeys(found))


def _weight(graph: Graph, layer: Node, weights: Mapping[str, Shape]) -> Shape | None:
    """Where weights are joined in the graph, as in Gluon's recurrent layers, the first of them."""
    node = graph.nodes[layer.inputs[1][0]]
    while node.op in ("_rnn_param_concat", "Concat", "Reshape"):
        node = graph.nodes[node.inputs[0][0]]
    return weights.get(node.name)


def _widths(node: Node, weight: Shape) -> list[int]:
    """How many features this layer may take from a step."""
    if node.op == "FullyConnected":
        # It may take the step joined to a state, for one gate or several.
        return [weight[-1], *(weight[-1] - weight[0] // gates for gates in (1, 4, 2) if weight[0] % gates == 0)]
    if node.op == "RNN" and len(weight) > 1:
        return [weight[-1]]
    if node.op == "RNN":
        state, directions = node.number("state_size", 1), 2 if node.flag("bidirectional") else 1
        later_layers = (node.number("num_layers", 1) - 1) * (directions * state + state + 2)
        return [size(weight) // (gate_count(node.attrs["mode"]) * state * directions) - later_layers - state - 2]
    return {"Convolution": list(weight[1:2]), "dot": [weight[0]]}.get(node.op, [])
