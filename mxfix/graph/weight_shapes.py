"""The sizes of weights that a graph fixes by itself. No input can change these."""

from __future__ import annotations

from typing import Iterator, Mapping, NamedTuple

from mxfix.graph import roles
from mxfix.graph.model import Graph, Node, Shape
from mxfix.graph.op_info import Action, Role
from mxfix.graph.operators import gate_count

_CONVOLUTIONS = ("Convolution", "Convolution_v1", "Deconvolution")
_CHANNELS_FIRST = ("", "None", "NCW", "NCHW", "NCDHW")
_MATRIX = frozenset([1, -1])


class _Width(NamedTuple):
    """The number of channels or features of a value."""

    axes: frozenset[int]  # the numbers by which that axis is known
    size: int


def needed_shapes(graph: Graph, given: Mapping[str, Shape]) -> dict[str, Shape]:
    """The given shapes, with each size that the graph fixes in its place. A 0 is a size that it leaves open."""
    needed = dict(given)
    for node, slot, sizes in _fixed_sizes(graph, given):
        variable = graph.nodes[node.inputs[slot][0]]
        if variable.is_variable and variable.name in given:
            known = needed[variable.name] if len(needed[variable.name]) == len(sizes) else sizes
            needed[variable.name] = tuple(size or other for size, other in zip(sizes, known))
    return needed


def _fixed_sizes(graph: Graph, given: Mapping[str, Shape]) -> Iterator[tuple[Node, int, Shape]]:
    widths: list[_Width | None] = []
    for node in graph.nodes:
        read = [None if output else widths[source] for source, output in node.inputs]
        widths.append(_width_of(node, read))
        for slot in roles.weight_slots(node):
            own = given.get(graph.nodes[node.inputs[slot][0]].name, ())
            sizes = _of_a_weight(node, slot, read[0], own)
            if sizes:
                yield node, slot, sizes


def _has_channels_first(node: Node) -> bool:
    return node.text("layout") in _CHANNELS_FIRST


def _along(width: _Width | None, *axes: int) -> int:
    return width.size if width and width.axes.issuperset(axes) else 0


def _width_of(node: Node, read: list[_Width | None]) -> _Width | None:
    if node.op == "FullyConnected":
        return _Width(_MATRIX if node.flag("flatten") else frozenset([-1]), node.number("num_hidden", 0))
    if roles.is_embedding(node):
        return _Width(frozenset([-1]), node.number("output_dim", 0))
    if node.op in _CONVOLUTIONS and _has_channels_first(node):
        return _Width(frozenset([1]), node.number("num_filter", 0))
    if node.op == "Concat" and all(_along(each, node.axis) for each in read):
        return _Width(frozenset([node.axis]), sum(_along(each, node.axis) for each in read))
    if node.op == "Pooling" and _has_channels_first(node) and _along(read[0], 1):
        return _Width(frozenset([1]), _along(read[0], 1))
    keeps_its_shape = node.action in (Action.COPY, Action.ELEMENTWISE) and Role.CONDITION not in node.info.inputs
    return read[0] if keeps_its_shape and read else None


def _of_a_weight(node: Node, slot: int, data: _Width | None, own: Shape) -> Shape:
    if node.op == "RNN":
        return _of_a_flat_weight(node, data, own)
    if roles.is_embedding(node):
        return node.number("input_dim", 0), node.number("output_dim", 0)
    if node.op == "FullyConnected":
        features = _along(data, *(_MATRIX if node.flag("flatten") else [-1]))
        # Its bias may also be a column, to be stored sparse.
        return (node.number("num_hidden", 0), *([features] if slot == 1 else [0] * (len(own) == 2)))
    if node.op in _CONVOLUTIONS and _has_channels_first(node):
        filters, channels, groups = node.number("num_filter", 0), _along(data, 1), node.number("num_group", 1) or 1
        first = (channels, filters // groups) if node.op == "Deconvolution" else (filters, channels // groups)
        return (*first, *(each or 0 for each in node.numbers("kernel"))) if slot == 1 else (filters,)
    if Role.STATISTIC in node.info.inputs or node.op in ("InstanceNorm", "LayerNorm"):
        return (_along(data, node.axis if node.info.axes else node.number("axis", 1)),)
    return ()


def _of_a_flat_weight(node: Node, data: _Width | None, own: Shape) -> Shape:
    """The RNN operator's weights for the width of its data, or for the width that comes nearest to their number."""
    if len(own) != 1 or node.text("projection_size") not in ("", "None"):
        return ()
    state, directions = node.number("state_size", 1), 1 + node.flag("bidirectional")
    rows = gate_count(node.text("mode")) * state * directions
    others = state + 2 + (node.number("num_layers", 1) - 1) * (directions * state + state + 2)
    return (rows * (others + (_along(data, -1) or max(1, own[0] // max(1, rows) - others))),)
