"""An order of the nodes in which all steps of a chain count as one.

A node's level is one more than the highest of its inputs'. Nodes of one level cannot depend on each other, so they
may be computed together.
"""

from __future__ import annotations

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph
from mxfix.transforms.fuse.chains import FEEDBACK, Chain


def levels_of(graph: Graph, chains: list[Chain]) -> dict[int, int]:
    """For the nodes that the outputs still need. Raises OperatorError."""
    # A chain's results all wait for its first output, and that one for all that the chain reads.
    needs: dict[int, list[int]] = {}
    leaders: dict[int, Chain] = {}
    inside: dict[int, Chain] = {}
    for chain in chains:
        first, last = chain.steps[0], chain.steps[-1]
        results = [index for index, _ in filter(None, [*(step.output for step in chain.steps), last.memory])]
        if not needs.keys().isdisjoint(results):
            raise _not_alone(chain, "it shares steps with another loop")
        read = [*chain.weights, *first.previous, *(entry for step in chain.steps for entry in step.inputs)]
        needs.update(dict.fromkeys(results, results[:1]))
        needs[results[0]] = [index for index, _ in read]
        leaders[results[0]] = chain
        inside.update({index: chain for step in chain.steps for index in step.activations})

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


def _not_alone(chain: Chain, reason: str) -> OperatorError:
    """The error for a chain that the rest of the graph keeps from being one operator."""
    error = OperatorError(reason=reason)
    error.node = chain.steps[0].output[0]
    return error
