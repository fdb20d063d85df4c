"""Cuts the losses off a graph. No symbol is made, so a loss that this build of MXNet lacks is no obstacle."""

from __future__ import annotations

from mxfix.graph import roles
from mxfix.graph.builder import Term, Value, replacing
from mxfix.graph.model import Entry, Graph, Node
from mxfix.graph.op_info import Trait


def without_losses(graph: Graph, heads: list[Entry] | None = None) -> Graph:
    """The graph that computes `heads`, or else the predictions, and reads no label for a loss.

    A loss becomes what it computes in inference, under its own name: `SoftmaxOutput(x, label)` becomes `softmax(x)`.
    An output that is the value of a loss is left out if the graph has others. If it has none, CTC and cross entropy
    give way to the probabilities that they judge.
    """
    if heads is None:
        heads = _predictions(graph)
        measuring = _judges(graph) if not heads else []
        heads = heads or [(index, 0) for index in measuring] or graph.heads
    else:
        measuring = []
    needed = _needed(graph, heads, measuring)
    cut = [index for index in needed if _is_cut(graph, index, measuring)]
    builder = replacing(graph, {index: _prediction(graph, graph.nodes[index]) for index in cut})
    builder.write([(index, 0) for index in needed if graph.nodes[index].is_variable])  # so they keep their order
    return builder.build(heads)


def _is_cut(graph: Graph, index: int, measuring: list[int]) -> bool:
    return bool(graph.nodes[index].info.predicts) or index in measuring


def _predictions(graph: Graph) -> list[Entry]:
    """The outputs that are neither the value of a loss nor a label that is handed on to a metric."""
    outputs = roles.outputs(graph)
    heads = [
        head
        for head, output in zip(graph.heads, outputs)
        if not output.needs_label and not graph.nodes[head[0]].has(Trait.GIVES_THE_LOSS)
    ]
    wired = set(graph.variables(name for output in outputs for name in output.labels))
    echoes = [head for head in heads if _variables(graph, [head]) <= wired and roles.carried(graph, [head])]
    others = [head for head in heads if head not in echoes]
    read = _variables(graph, others)
    return [head for head in heads if head in others or _variables(graph, [head]) <= read]


def _judges(graph: Graph) -> list[int]:
    return [index for index, node in enumerate(graph.nodes) if roles.measures_loss(node)]


def _variables(graph: Graph, heads: list[Entry]) -> set[int]:
    return {index for index in _needed(graph, heads, []) if graph.nodes[index].is_variable}


def _needed(graph: Graph, heads: list[Entry], measuring: list[int]) -> list[int]:
    needed = {index for index, _ in heads}
    waiting = list(needed)
    while waiting:
        index = waiting.pop()
        node = graph.nodes[index]
        is_cut = _is_cut(graph, index, measuring)
        sources = {source for source, _ in (node.inputs[:1] if is_cut else node.inputs)} - needed
        needed |= sources
        waiting.extend(sources)
    return sorted(needed)


def _prediction(graph: Graph, loss: Node) -> Term:
    data, scores = loss.inputs[0], graph.nodes[loss.inputs[0][0]]
    if loss.info.predicts not in ("softmax", ""):
        return Term(loss.info.predicts, loss.name, [data])
    if loss.flag("multi_output"):
        return Term("softmax", loss.name, [data], axis="1")
    if loss.op not in ("SoftmaxOutput", "Softmax") or loss.flag("preserve_shape") or _is_matrix(scores):
        return Term("softmax", loss.name, [data], axis="-1")
    # By default each row is one distribution, however many axes it has.
    rows = Value(Term("Flatten", f"{loss.name}_rows", [data]))
    shares = Value(Term("softmax", f"{loss.name}_shares", [rows], axis="-1"))
    return Term("reshape_like", loss.name, [shares, data])


def _is_matrix(node: Node) -> bool:
    if node.op == "Reshape":
        spec = node.numbers("shape")
        return len(spec) == 2 and not {-2, -4} & set(spec)
    return node.op == "Flatten" or (node.op == "FullyConnected" and node.flag("flatten"))
