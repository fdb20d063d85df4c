"""An order of the nodes in which all steps of a loop count as one.

A node's level is one more than the highest of its inputs'. Nodes of one level cannot depend on each other, so they
may be computed together.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph

FEEDBACK = "its input depends on its own earlier output (feedback)"


class Block(NamedTuple):
    """The nodes for which one operator is to stand."""

    results: list[int]
    reads: list[int]
    hidden: list[int]  # those whose values the operator does not give


def levels_of(graph: Graph, blocks: Sequence[Block]) -> dict[int, int]:
    """For the nodes that the outputs still need. An OperatorError has the position of a block as its `node`."""
    # A block's results all wait for its first one, and that one for all that the block reads.
    needs: dict[int, list[int]] = {}
    leaders: dict[int, int] = {}
    inside: dict[int, int] = {}
    for position, (results, reads, hidden) in enumerate(blocks):
        if not needs.keys().isdisjoint(results):
            raise _not_alone(position, "it shares steps with another loop")
        needs.update(dict.fromkeys(results, results[:1]))
        needs[results[0]] = reads
        leaders[results[0]] = position
        inside.update(dict.fromkeys(hidden, position))

    levels: dict[int, int] = {}
    path: dict[int, None] = {}
    stack = [index for index, _ in graph.heads]
    while stack:
        index = stack[-1]
        if index in levels:
            stack.pop()
            continue
        if index in inside and index not in needs:
            raise _not_alone(inside[index], "its gates, or the memory of every step, are also read elsewhere")
        inputs = needs[index] if index in needs else [source for source, _ in graph.nodes[index].inputs]
        missing = [source for source in inputs if source not in levels]
        if missing:
            path[index] = None
            if not path.keys().isdisjoint(missing):
                raise _not_alone(leaders[[each for each in path if each in leaders][-1]], FEEDBACK)
            stack += missing
        else:
            follows = index in needs and index not in leaders
            levels[index] = max((levels[source] for source in inputs), default=0) + (not follows)
            path.pop(index, None)
    return levels


def _not_alone(position: int, reason: str) -> OperatorError:
    """The error for a block that the rest of the graph keeps from being one operator."""
    error = OperatorError(reason=reason)
    error.node = position
    return error
