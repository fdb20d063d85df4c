"""Cuts the losses off a graph. No symbol is made, so a loss that this build of MXNet lacks is no obstacle."""

from __future__ import annotations

from typing import Collection

from mxfix.graph import roles
from mxfix.graph.builder import Term, Value, replacing
from mxfix.graph.model import Entry, Graph, Node
from mxfix.graph.op_info import Action, Trait
from mxfix.transforms.loops.states import final_states

_HAND_ON = (Action.COPY, Action.RESHAPE, Action.SPLIT, Action.JOIN)


def without_losses(graph: Graph, heads: list[Entry] | None = None, weights: Collection[str] = ()) -> Graph:
    """The graph that computes `heads`, or else the predictions, and reads no label for a loss.

    A loss becomes what it computes in inference, under its own name: `SoftmaxOutput(x, label)` becomes `softmax(x)`.
    An output that is the value of a loss is left out if the graph has others. If it has none, CTC and cross entropy
    give way to the probabilities that they judge. If it has only final states, what the losses read follows those.
    `weights` are variables that are known to be no labels.
    """
    measuring: list[int] = []
    if heads is None:
        labels = graph.variables(hand_written_labels(graph, weights))
        heads = _predictions(graph, labels)
        if len(heads) < len(graph.heads) and _are_final_states(graph, heads):
            measuring = _judges(graph)
            judged = [(index, 0) for index in measuring] or (read_by_losses(graph, labels) if heads else [])
            heads = list(dict.fromkeys([*heads, *judged])) or graph.heads
    needed = _needed(graph, heads, measuring)
    cut = [index for index in needed if _is_cut(graph, index, measuring)]
    builder = replacing(graph, {index: _prediction(graph, graph.nodes[index]) for index in cut})
    builder.write([(index, 0) for index in needed if graph.nodes[index].is_variable])  # so they keep their order
    return builder.build(heads)


def _is_cut(graph: Graph, index: int, measuring: list[int]) -> bool:
    return bool(graph.nodes[index].info.predicts) or index in measuring


def hand_written_labels(graph: Graph, weights: Collection[str] = ()) -> list[str]:
    """The variables that reach a loss, and pass through no layer on the way."""
    losses = [index for index, node in enumerate(graph.nodes) if _is_trained_on(graph, node)]
    layers = [index for index, node in enumerate(graph.nodes) if node.has(Trait.LINEAR) or roles.weight_slots(node)]
    predicting = [node.inputs[0][0] for node in graph.nodes if node.info.is_predicting_loss]
    found = graph.upstream(losses) - graph.upstream([*layers, *predicting]) if layers else ()
    names = (graph.nodes[index].name for index in sorted(found) if graph.nodes[index].is_variable)
    return [name for name in dict.fromkeys(names) if name not in weights]


def _shows(graph: Graph, node: Node) -> bool:
    """Whether it is a `MakeLoss` that sends no gradient back, which is how a value is shown beside the losses."""
    if not (node.has(Trait.GIVES_THE_LOSS) and node.info.predicts):
        return False
    return float(node.attrs.get("grad_scale", 1)) == 0 or graph.nodes[node.inputs[0][0]].op == "BlockGrad"


def _is_trained_on(graph: Graph, node: Node) -> bool:
    return node.action is Action.LOSS and not _shows(graph, node)


def _predictions(graph: Graph, labels: list[int]) -> list[Entry]:
    """The outputs that are neither the value of a loss nor a label that is handed on to a metric."""
    outputs = roles.outputs(graph)
    free = [head for head, output in zip(graph.heads, outputs) if not output.needs_label]
    plain = {head for head in free if not graph.nodes[head[0]].has(Trait.GIVES_THE_LOSS)}
    showing = [head for head in free if _shows(graph, graph.nodes[head[0]])]
    judged = [head for head in showing if _meets_a_label_later(graph, head, labels)]
    # What is only shown must not make an input of a label.
    unwanted = set(labels) - _variables(graph, [*plain, *judged])
    shown = {head for head in showing if not unwanted & _variables(graph, [head])}
    heads = [head for head in free if head in plain or head in shown]
    wired = set(graph.variables(name for output in outputs for name in output.labels))
    echoes = [head for head in heads if _variables(graph, [head]) <= wired and roles.carried(graph, [head])]
    others = [head for head in heads if head not in echoes]
    read = _variables(graph, others)
    return [head for head in heads if head in others or _variables(graph, [head]) <= read]


def _meets_a_label_later(graph: Graph, head: Entry, labels: list[int]) -> bool:
    """Whether a shown result of the layers goes on to a loss that reads a further label. Then it is a prediction."""
    index = head[0]
    while graph.nodes[index].op == "BlockGrad" or _shows(graph, graph.nodes[index]):
        index = graph.nodes[index].inputs[0][0]
    before, after = graph.upstream([index]), graph.downstream([index])
    losses = [each for each in after if _is_trained_on(graph, graph.nodes[each])]
    has_layers = any(graph.nodes[each].has(Trait.LINEAR) for each in before)
    return has_layers and bool(losses) and all(graph.upstream([loss]).intersection(labels) - before for loss in losses)


def _are_final_states(graph: Graph, heads: list[Entry]) -> bool:
    """Whether these outputs only hand states on to the next batch."""
    origins = set()
    for entry in heads:
        while graph.nodes[entry[0]].action in _HAND_ON or _shows(graph, graph.nodes[entry[0]]):
            entry = graph.nodes[entry[0]].inputs[0]
        node = graph.nodes[entry[0]]
        if node.action is not Action.SCAN or entry[1] < node.number("num_out_data", 1):
            origins.add(entry)
    return not origins or origins <= final_states(graph)


def read_by_losses(graph: Graph, labels: list[int]) -> list[Entry]:
    """The last values that a layer gives before they meet a label in a hand-written loss."""
    labelled, losses = graph.downstream(labels), graph.upstream(index for index, _ in graph.heads)
    layers = graph.downstream(index for index, node in enumerate(graph.nodes) if node.has(Trait.LINEAR))
    read = [entry for index in sorted(labelled & losses) for entry in graph.nodes[index].inputs]
    found = [entry for entry in dict.fromkeys(read) if entry[0] in layers and entry[0] not in labelled]
    # `logsumexp(x) - pick(x, label)` reads one prediction in two ways.
    later = graph.downstream(at for index, _ in found for at in graph.readers[index])
    first = [entry for entry in found if entry[0] not in later]
    return found if len({graph.nodes[index].op for index, _ in found}) == 1 else first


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
