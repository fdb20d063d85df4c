"""What a variable is for, judged by the operators that read it and never by its name."""

from __future__ import annotations

from collections import defaultdict
from typing import Callable, Hashable, Iterable, Iterator, NamedTuple

from mxfix.graph.model import Entry, Graph, Node, Operation
from mxfix.graph.op_info import REARRANGING, Action, Role, Trait

# The label passes these on its way to a loss, and a weight on its way to a layer.
_CARRYING = REARRANGING - {Action.CROP, Action.EXPAND, Action.REPEAT}


class Reader(NamedTuple):
    """A node, and which of its inputs."""

    node: int
    slot: int


class Output(NamedTuple):
    labels: tuple[str, ...]  # the variables that its losses take as labels, even if other nodes read them too
    needs_label: bool  # its value changes with a label


def labels(graph: Graph) -> list[str]:
    """The variables that are read only as the label of a loss, in the order of the graph's arguments."""
    return _names(graph, _label_nodes(graph))


def unread_labels(graph: Graph) -> list[str]:
    """The labels whose values no output depends on. A predictor can do without them."""
    read = {name for node in graph.nodes if _computes_with_a_label(node) for name in _wired(graph, node)}
    return [name for name in labels(graph) if name not in read]


def in_gradients(graph: Graph) -> list[str]:
    """The variables on which a gradient may depend: those behind an output whose gradient reaches more than labels."""
    labels, reaching = _label_nodes(graph), set()
    for index, node in enumerate(graph.nodes):
        passes_on = node.op != "BlockGrad" and any(source in reaching for source, _ in node.inputs)
        if passes_on or (node.is_variable and index not in labels):
            reaching.add(index)
    heads = [index for index, _ in graph.heads if index in reaching]
    return _names(graph, [index for index in graph.upstream(heads) if graph.nodes[index].is_variable])


def draws_random_numbers(graph: Graph) -> bool:
    """Whether two passes over one input may differ."""
    bodies = (body for node in graph.nodes for body in node.subgraphs)
    return any(node.may_vary for node in graph.nodes) or any(map(draws_random_numbers, bodies))


def outputs(graph: Graph) -> list[Output]:
    """How each output stands to the labels. Only the losses that are nearest to an output count as its own."""
    wired: list[tuple[str, ...]] = []
    needs_label: list[bool] = []
    for node in graph.nodes:
        if Role.LABEL in node.info.inputs and node.action is Action.LOSS:
            wired.append(tuple(_wired(graph, node)))
        else:
            wired.append(tuple(dict.fromkeys(name for source, _ in node.inputs for name in wired[source])))
        read = node.inputs[:1] if node.info.is_predicting_loss else node.inputs
        needs_label.append(_computes_with_a_label(node) or any(needs_label[source] for source, _ in read))
    return [Output(wired[index], needs_label[index]) for index, _ in graph.heads]


def word_ids(graph: Graph) -> dict[str, int]:
    """The variables that an embedding looks up, with the number of words that it knows. They have no gradient."""
    found: dict[str, int] = {}
    for node in graph.nodes:
        if is_embedding(node):
            words = node.number("input_dim", 0)
            for name in _names(graph, carried(graph, node.inputs[:1])):
                found[name] = min(words, found.get(name, words))
    return found


def weights(graph: Graph) -> list[str]:
    """The variables that a layer takes as its weight, bias or statistics. A weight in plain arithmetic is not seen."""
    return _carried_weights(graph, [node.inputs[slot] for node in graph.nodes for slot in weight_slots(node)])


def sources_of_weights(graph: Graph) -> list[str]:
    """The variables and random operators from which come the weights that a fused operator may copy."""
    fusable = [node for node in graph.nodes if node.has(Trait.COPIES_WEIGHTS)]
    sources = graph.upstream(index for node in fusable for index, _ in node.inputs[1:])
    return _names(graph, [at for at in sources if graph.nodes[at].is_variable or graph.nodes[at].may_vary])


def weight_slots(node: Node) -> list[int]:
    return node.slots(Role.WEIGHT, Role.STATISTIC)


def is_embedding(node: Operation) -> bool:
    return node.action is Action.EMBED and Role.WEIGHT in node.info.inputs


def is_projection(node: Node) -> bool:
    """Whether it multiplies its data by a matrix."""
    return node.action is Action.PRODUCT and node.has(Trait.LINEAR)


def is_constant_fill(node: Node) -> bool:
    """Whether it makes an array of one value, in which a size of 0 is left to inference."""
    return node.action is Action.FILL and node.info.sizes == ("shape",) and not node.may_vary


def zero_nodes(graph: Graph, zeros: Iterable[str] = ()) -> set[int]:
    """The nodes that hold only zeros, if the variables `zeros` do."""
    found = set(graph.variables(zeros))
    for index, node in enumerate(graph.nodes):
        moves_zeros = (node.info.keeps_values or node.op == "sum") and all(source in found for source, _ in node.inputs)
        if moves_zeros or node.op in ("_zeros", "zeros_like"):
            found.add(index)
    return found


def measures_loss(node: Node) -> bool:
    """Whether its output is a loss that it computes from a label."""
    return node.has(Trait.GIVES_THE_LOSS) and Role.LABEL in node.info.inputs


def _computes_with_a_label(node: Node) -> bool:
    return Role.LABEL in node.info.inputs and not node.info.is_predicting_loss


def data_of_layers(graph: Graph) -> list[str]:
    """The variables from which a layer's data comes, other than as weights."""
    seen = set()
    waiting = [node.inputs[0][0] for node in graph.nodes if node.has(Trait.LINEAR) and weight_slots(node)]
    while waiting:
        index = waiting.pop()
        if index not in seen:
            seen.add(index)
            node = graph.nodes[index]
            waiting += [source for source, _ in (node.inputs[:1] if _has_weights(node) else node.inputs)]
    return _names(graph, [index for index in seen if graph.nodes[index].is_variable])


def _has_weights(node: Node) -> bool:
    """The second operand of `dot` counts too."""
    return node.has(Trait.LINEAR) or Role.WEIGHT in node.info.inputs


def _carried_weights(graph: Graph, entries: list[Entry]) -> list[str]:
    return _names(graph, carried(graph, entries, lambda node: _carries(node) or node.op == "Dropout"))


def states(graph: Graph) -> list[str]:
    """The variables that a recurrence starts from. One that was learned is among them: leave out what has a value."""
    of_operators = [node.inputs[slot] for node in graph.nodes for slot in node.slots(Role.STATE)]
    found = carried(graph, of_operators) | set(_Recurrences(graph).starts())
    # A cell's `begin_state` marks its variables so, which shows them in a graph of a single step too.
    found.update(
        index
        for index, node in enumerate(graph.nodes)
        if node.is_variable and node.attrs.get("__layout__") == "NC" and node.numbers("__shape__")[:1] == (0,)
    )
    inputs = carried(graph, [node.inputs[0] for node in graph.nodes if node.op == "RNN" or is_embedding(node)])
    return _names(graph, found - inputs)


def successors(graph: Graph) -> dict[str, Entry]:
    """For each state of an unrolled loop, what the second step reads in its place."""
    return {graph.nodes[index].name: entry for index, entry in _Recurrences(graph).starts().items()}


def _carries(node: Node) -> bool:
    """Whether it only rearranges or recodes its inputs, which so keep their role."""
    info = node.info
    if info.action in _CARRYING or info.action is Action.COPY:
        return info.keeps_values and Role.SHAPE not in info.inputs
    return info.is_affine or node.op == "one_hot"


def carried(graph: Graph, entries: Iterable[Entry], carries: Callable[[Node], bool] = _carries) -> set[int]:
    """The variables that arrive at `entries` as they are, or merely rearranged."""
    seen = {index for index, _ in entries}
    waiting = list(seen)
    while waiting:
        node = graph.nodes[waiting.pop()]
        if carries(node):
            sources = {source for source, _ in node.inputs} - seen
            seen |= sources
            waiting.extend(sources)
    return {index for index in seen if graph.nodes[index].is_variable}


def _names(graph: Graph, variables: Iterable[int]) -> list[str]:
    return list(dict.fromkeys(graph.nodes[index].name for index in sorted(variables)))


def _wired(graph: Graph, loss: Node) -> list[str]:
    return [name for slot in loss.slots(Role.LABEL) for name in _names(graph, carried(graph, [loss.inputs[slot]]))]


def _label_nodes(graph: Graph) -> set[int]:
    as_label: list[Entry] = []
    otherwise = list(graph.heads)
    recoding = _recodings(graph)

    def passes(node: Node) -> bool:
        return _carries(node) or node in recoding

    for node in graph.nodes:
        if not passes(node):
            slots = node.slots(Role.LABEL)
            for slot, entry in enumerate(node.inputs):
                (as_label if slot in slots else otherwise).append(entry)
    # Variables of one name are one argument.
    other_names = set(_names(graph, carried(graph, otherwise, passes)))
    return {index for index in carried(graph, as_label, passes) if graph.nodes[index].name not in other_names}


def _recodings(graph: Graph) -> set[Node]:
    """The operators that compute from one variable alone, as `label > 0` and `argmax(label)` do."""
    behind: list[frozenset[int]] = []  # two variables stand for any more
    for index, node in enumerate(graph.nodes):
        found = frozenset([index] if node.is_variable else (at for source, _ in node.inputs for at in behind[source]))
        behind.append(found if len(found) < 3 else frozenset(sorted(found)[:2]))
    return {node for node, found in zip(graph.nodes, behind) if len(found) == 1 and node.action is not Action.LOSS}


class _Recurrences:
    """Finds the states of unrolled loops: where the first step reads a variable, a later one reads its result.

    Two nodes are the same part of two steps if they apply one operator to the same weights, or to gates that are
    made from the same weights.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        factors = [node.inputs[1] for node in graph.nodes if node.op == "dot"]
        self.weights = set(graph.variables([*weights(graph), *_carried_weights(graph, factors)]))
        self.kinds: list[int] = []
        known: dict[Hashable, int] = {}
        for node in graph.nodes:
            kind = node.name if node.is_variable else self._part(node, without=0 if node.has(Trait.LINEAR) else None)
            self.kinds.append(known.setdefault(kind, len(known)))

    def starts(self) -> dict[int, Entry]:
        places: dict[Hashable, list[Reader]] = defaultdict(list)
        for place, use in self._places():
            places[place].append(use)
        fed_back: dict[int, Entry] = {}
        for first, *later in places.values():
            variables = carried(self.graph, [self._entry(first)]) - self.weights if later else set()
            after = self.graph.downstream([first.node]) if variables else set()
            if later and self._entry(later[0])[0] in after:
                fed_back.update(dict.fromkeys(variables, self._entry(later[0])))
        # A layer that is merely applied twice takes in nothing new on the way.
        others = [index for index, node in enumerate(self.graph.nodes) if node.is_variable and index not in fed_back]
        with_input = self.graph.downstream(set(others) - self.weights)
        return {variable: entry for variable, entry in fed_back.items() if entry[0] in with_input}

    def _places(self) -> Iterator[tuple[Hashable, Reader]]:
        for index, node in enumerate(self.graph.nodes):
            if node.has(Trait.LINEAR):
                source = node.inputs[0][0]
                joined = self.graph.nodes[source]
                if joined.op == "Concat":
                    yield from (((self.kinds[index], slot), Reader(source, slot)) for slot in range(len(joined.inputs)))
                else:
                    yield self.kinds[index], Reader(index, 0)
            elif node.info.arithmetic == "mul" and not node.info.scalar:
                for slot in (0, 1):
                    if self.graph.nodes[node.inputs[1 - slot][0]].op in ("Activation", "sigmoid", "hard_sigmoid"):
                        yield self._part(node, without=slot), Reader(index, slot)

    def _part(self, node: Node, without: int | None) -> Hashable:
        read = [
            None if slot == without else (self.kinds[source], output)
            for slot, (source, output) in enumerate(node.inputs)
        ]
        return node.op, tuple(read)

    def _entry(self, use: Reader) -> Entry:
        return self.graph.nodes[use.node].inputs[use.slot]
