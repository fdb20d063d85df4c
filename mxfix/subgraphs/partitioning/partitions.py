"""Compares a partitioned graph with its original, and keeps operators apart that a backend would join.

A partition is valid if every operator and every output still reads the values that it read before.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Callable, Collection, Hashable, Iterable, NamedTuple

from mxfix.graph.builder import Builder, Edge, Term, Value, graph_from, rebuilt
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph, Node
from mxfix.subgraphs.partitioning import fusion
from mxfix.subgraphs.partitioning.fusion import Hazard
from mxfix.subgraphs.partitioning.quantized import DEQUANTIZE, REQUANTIZE

# The end of the name of each operator that is added.
APART = "_mxfix_apart"
_NOT_COMPARED = re.compile(r"__|(min|max)_calib_range|enable_float_output")


class Inlined(NamedTuple):
    """A graph with the operators of each partition back in its place."""

    graph: Graph
    partitions: dict[int, int]  # for each of those operators, the node that held it


def is_partition(node: Node) -> bool:
    """A quantized operator is more than its subgraph, and stays as it is."""
    return len(node.subgraphs) == 1 and node.op != "_foreach" and not node.flag("quantized")


def inlined(graph: Graph, chosen: Callable[[Node], bool] = is_partition) -> Inlined:
    """Inline the chosen partitions, and drop the barriers of `kept_apart` and the copies between devices."""
    holders: dict[Term, int] = {}

    def copy(part: Graph, given: dict[int, Value], holder: int | None) -> list[Value]:
        terms: dict[int, Term] = {}
        replaced = {(index, 0): value for index, value in given.items()}

        def moved(entries: list[Entry]) -> list[Value]:
            return [replaced[entry] if entry in replaced else Value(terms[entry[0]], entry[1]) for entry in entries]

        for index, node in enumerate(part.nodes):
            inputs = moved(node.inputs)
            if node.op == "_CrossDeviceCopy" or (node.op == "BlockGrad" and node.name.endswith(APART)):
                replaced[index, 0] = inputs[0]
            elif chosen(node):
                (body,) = node.subgraphs
                variables = [at for at, each in enumerate(body.nodes) if each.is_variable]
                if len(inputs) < len(variables):
                    raise OperatorError(node.name, "has fewer inputs than its subgraph")
                results = copy(body, dict(zip(variables, inputs)), index if holder is None else holder)
                replaced.update({(index, output): value for output, value in enumerate(results)})
            elif index not in given:
                terms[index] = Term.like(node, inputs)
                holders.update({} if holder is None else {terms[index]: holder})
        return moved(part.heads)

    builder = Builder(Graph([], [], graph.attrs))
    try:
        whole = builder.build(copy(graph, {}, None))
    except KeyError as error:
        raise OperatorError(reason="A partition has more outputs than its subgraph.") from error
    return Inlined(whole, {builder.written[term]: at for term, at in holders.items() if term in builder.written})


def joined_hazards(whole: Inlined, holder: Graph, inputs: Collection[str]) -> list[Hazard]:
    """Those that MKLDNN has run into. A fused operator does not run its subgraph, so a faithful one is not enough."""

    def is_joined(hazard: Hazard) -> bool:
        partition = whole.partitions.get(hazard.operator)
        if partition is None or not holder.nodes[partition].op.startswith("_sg_mkldnn"):
            return False
        return hazard.source is None or whole.partitions.get(hazard.source) == partition

    return list(filter(is_joined, fusion.hazards(whole.graph, inputs)))


def changed(original: Graph, partitioned: Graph) -> list[str]:
    """The names of the first operators whose values no longer reach the outputs; none if the outputs are the same."""
    known: dict[Hashable, int] = {}
    before, after = _Values(original, known), _Values(partitioned, known)
    heads = list(map(before.of, original.heads))
    if heads == list(map(after.of, partitioned.heads)):
        return []
    kept = set(after.numbers)
    is_kept = [number in kept for number in before.numbers]
    first = [
        node.name
        for node, stays in zip(original.nodes, is_kept)
        if not stays and all(is_kept[source] for source, _ in node.inputs)
    ]
    pairs = zip(original.heads, heads, map(after.of, partitioned.heads))
    return first or [original.nodes[head[0]].name for head, one, other in pairs if one != other] or ["the outputs"]


class _Values:
    """Numbers a graph's values, so that two get one number if they are computed alike from the same variables."""

    def __init__(self, graph: Graph, known: dict[Hashable, int]) -> None:
        self.origin = fusion.origins(graph)
        self.numbers: list[int] = []
        self._unscaled: list[int] = []  # each node's number before any `requantize` or `dequantize`
        for index, node in enumerate(graph.nodes):
            source = self.origin.get(node.inputs[0][0], node.inputs[0])[0] if node.inputs else index
            if index in self.origin:
                self.numbers.append(self.numbers[source])
                self._unscaled.append(self._unscaled[source])
                continue
            # These two become attributes of the operator before them.
            is_scaling = node.op in (REQUANTIZE, DEQUANTIZE)
            self._unscaled.append(
                self._unscaled[source] if is_scaling else known.setdefault(self._key(node), len(known))
            )
            is_float = node.op == DEQUANTIZE or node.flag("enable_float_output")
            is_requantized = node.op == REQUANTIZE or "min_calib_range" in node.attrs
            self.numbers.append(
                known.setdefault((self._unscaled[-1], is_float, is_float or is_requantized), len(known))
            )

    def of(self, entry: Entry) -> Entry:
        source, output = self.origin.get(entry[0], entry)
        return self.numbers[source], output

    def _key(self, node: Node) -> Hashable:
        if node.is_variable:
            return node.name
        attrs = frozenset(item for item in node.attrs.items() if not _NOT_COMPARED.match(item[0]))
        inputs = list(map(self.of, node.inputs))
        return node.op, attrs, tuple(sorted(inputs) if node.op == "elemwise_add" else inputs)


def kept_apart(graph: Graph, hazards: Iterable[Hazard]) -> Graph:
    """The graph with a `BlockGrad` between each operator and its source, since no backend looks through that.

    An operator that must not be replaced at all is hidden in a `_CachedOp`. The inputs keep their order.
    """
    sources = defaultdict(set)
    for hazard in hazards:
        sources[hazard.operator].add(hazard.source)
    origin, replaced = fusion.origins(graph), {}
    for index, kept_from in sources.items():
        node = graph.nodes[index]
        inputs: list[Edge] = list(node.inputs)
        for slot, entry in enumerate(node.inputs):
            if {entry[0], origin.get(entry[0], entry)[0]} & kept_from:
                inputs[slot] = Value(Term("BlockGrad", f"{node.name}_input{slot}{APART}", [entry]))
        replaced[index] = _cached(node, inputs, _alone(node, graph)) if None in kept_from else Term.like(node, inputs)
    return rebuilt(graph, replaced)


def unfused(graph: Graph, fused: Collection[int]) -> Graph:
    """The graph in which each of those operators runs its subgraph. The inputs keep their order."""
    nodes = {index: graph.nodes[index] for index in fused}
    return rebuilt(graph, {index: _cached(node, node.inputs, node.subgraphs[0]) for index, node in nodes.items()})


def _alone(node: Node, graph: Graph) -> Graph:
    """A graph of just this operator."""
    variables = [Value(Term("null", f"input{slot}")) for slot in range(len(node.inputs))]
    return graph_from([Value(Term.like(node, variables))], graph.attrs)


def _cached(node: Node, inputs: Iterable[Edge], body: Graph) -> Term:
    """A `_CachedOp` that runs `body` in the node's place."""
    placement = {key: value for key, value in node.attrs.items() if key == "__ctx_group__"}
    term = Term("_CachedOp", node.name + APART, inputs, subgraph=body.to_json(), **placement)
    term.subgraphs = [body]
    return term


def without_additions(graph: Graph) -> Graph:
    """Take out what `kept_apart` added, once the backend has run."""
    return inlined(graph, lambda node: node.op == "_CachedOp" and node.name.endswith(APART)).graph
