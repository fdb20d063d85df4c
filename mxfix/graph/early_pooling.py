"""Until 2016, MXNet's pooling rounded its number of windows up. Graphs of that time do not say which way they round."""

from __future__ import annotations

from mxfix import events
from mxfix.errors import GraphError
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.model import Graph, Node

ROUNDED_UP = events.Notice(
    events.REPAIR,
    "pooling rounded up",
    "This graph is from MXNet 0.x, and fits these shapes only if its pooling rounds up, as it did until 2016."
    "\nIt runs so.",
    'Write "pooling_convention": "full" into each Pooling of the file.',
    GraphError,
)


def may_round_up(json: bytes) -> bool:
    """Whether a file has a key that only MXNet 0.8 and earlier wrote, and none for the way that pooling rounds."""
    return b'"backward_source_id"' in json and b'"Pooling"' in json and b'"pooling_convention"' not in json


def rounding_up(graph: Graph) -> Graph:
    return rebuilt(graph, {index: _rounding_up(node) for index, node in enumerate(graph.nodes) if _rounds(node)})


def _rounds(node: Node) -> bool:
    """A stride beyond the kernel followed a rule of its own, which no later operator has."""
    strides = [(stride or 1, kernel or 1) for stride, kernel in zip(node.numbers("stride"), node.numbers("kernel"))]
    is_strided = any(stride > 1 for stride, _ in strides) and all(stride <= kernel for stride, kernel in strides)
    return node.op == "Pooling" and is_strided and not node.flag("global_pool")


def _rounding_up(node: Node) -> Term:
    if node.text("pool_type") != "avg":
        return Term.like(node, None, pooling_convention="full")
    # Only the old operator still divides a window that hangs over the edge by the whole kernel.
    return Term("Pooling_v1", node.name, node.inputs, **node.attrs, pooling_convention="full")
