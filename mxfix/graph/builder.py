"""Builds graphs: from new nodes, from the nodes of an old graph, or from both.

New nodes are linked Terms, so nobody has to count positions. To turn `x / 35` at node 7 into `x / n`:

    rebuilt(graph, {7: make("broadcast_div", graph.nodes[7].inputs[0], n).term})
"""

from __future__ import annotations

from typing import Any, Callable, Container, Hashable, Iterable, Mapping, NamedTuple, Tuple, Union

from mxfix.graph.model import Entry, Graph, Node, Operation


class Term(Operation):
    """A variable or an operator that is still to be written."""

    needs_unique_name = False  # if so, a name that is taken gets a number

    def __init__(self, op: str, name: str, inputs: Iterable[Edge] = (), **attrs: object) -> None:
        super().__init__(op, name, {key: str(value) for key, value in attrs.items()}, ())
        self.inputs: list[Value] = [
            each if isinstance(each, Value) else Value(OldNode(each[0]), each[1]) for each in inputs
        ]
        self.after: list[Term] = []  # these are computed too, though it reads nothing of them

    @classmethod
    def like(cls, model: Operation, inputs: Iterable[Edge] | None = None, **changed: object) -> Term:
        """A copy of a node, with other inputs or attributes."""
        term = cls(model.op, model.name, model.inputs if inputs is None else inputs, **changed)
        term.attrs, term.subgraphs = {**model.attrs, **term.attrs}, model.subgraphs
        return term

    def as_node(self, inputs: list[Entry], after: list[int], graph_attrs: Mapping[str, Any]) -> Node:
        return Node(self.op, self.name, inputs, self.attrs, self.subgraphs, after)


class OldNode(Term):
    """Stands for a node of the old graph among the inputs of a new one."""

    def __init__(self, index: int) -> None:
        super().__init__("", "")
        self.position = index


class Value(NamedTuple):
    """One output of a Term."""

    term: Term
    output: int = 0

    def then(self, op: str, *others: Value, **attrs: object) -> Value:
        """The result of a new operator on this value and the others."""
        return Value(Term(op, f"{self.term.name}_{op.strip('_')}", [self, *others], **attrs))

    def shaped_like(self, model: Value) -> Value:
        """The same value. Inference gives both one shape, in whichever direction it is known."""
        return self.then("_identity_with_attr_like_rhs", model)

    def after(self, terms: Iterable[Term]) -> Value:
        """The same value, for which the terms are computed too."""
        copy = self.then("_copy")
        copy.term.after = list(terms)
        return copy


# A new value, or an edge of the old graph, which stands for whatever replaces it.
Edge = Union[Value, Entry]
# An output of what a Builder writes: of an old node by its index, of a Term, or of a subclass's own kind of key.
Wanted = Tuple[Any, int]


def make(op: str, *inputs: Edge, name: str = "", **attrs: object) -> Value:
    """A new node, whose name will differ from all others."""
    term = Term(op, name or f"mxfix_{op.strip('_').lower()}", inputs, **attrs)
    term.needs_unique_name = True
    return Value(term)


class Builder:
    """Writes what some outputs need and nothing else, depth first, as MXNet orders nodes.

    `replace` gives the edge that stands for an edge of the old graph.
    """

    def __init__(self, old: Graph, replace: Callable[[Entry], Edge] = lambda entry: entry) -> None:
        self.old, self._replace = old, replace
        self.nodes: list[Node] = []
        self.written: dict[Hashable, int] = {}  # the position of each Term and each old node
        self._taken = {node.name for node in old.nodes}
        self._last_numbers: dict[str, int] = {}

    def build(self, outputs: Iterable[Edge]) -> Graph:
        return Graph(self.nodes, self.write(list(map(self.resolve, outputs))), self.old.attrs)

    def resolve(self, edge: Edge) -> Wanted:
        """Follow the replacements of an edge to their end."""
        node, output = edge
        if isinstance(node, Term) and not isinstance(node, OldNode):
            return node, output
        entry = node.position if isinstance(node, OldNode) else node, output
        replaced = self._replace(entry)
        return entry if replaced == entry else self.resolve(replaced)

    def write(self, outputs: list[Wanted]) -> list[Entry]:
        """Write these outputs with all that they need, and return their edges in the new graph."""
        written = self.written
        # An explicit stack, since an unrolled loop may be thousands of nodes deep.
        stack: list[tuple[Hashable, list[Wanted] | None]] = [(key, None) for key, _ in reversed(outputs)]
        while stack:
            key, needs = stack.pop()
            if key in written:
                continue
            if needs is None:
                needs = self._needs(key)
                missing = [(each, None) for each, _ in reversed(needs) if each not in written]
                if missing:
                    stack += [(key, needs), *missing]
                    continue
            node = self._node(key, [(written[each], output) for each, output in needs])
            written[key] = len(self.nodes)
            self.nodes.append(node)
        return [(written[key], output) for key, output in outputs]

    def name_of(self, key: Hashable) -> str:
        return self.nodes[self.written[key]].name

    def _needs(self, key: Any) -> list[Wanted]:
        """A node's inputs, and then its control dependencies."""
        if isinstance(key, Term):
            return list(map(self.resolve, [*key.inputs, *map(Value, key.after)]))
        node = self.old.nodes[key]
        return list(map(self.resolve, [*node.inputs, *((each, 0) for each in node.control_deps)]))

    def _node(self, key: Any, needs: list[Entry]) -> Node:
        model = key if isinstance(key, Term) else self.old.nodes[key]
        inputs, after = needs[: len(model.inputs)], [index for index, _ in needs[len(model.inputs) :]]
        if isinstance(model, Node):
            return Node(model.op, model.name, inputs, model.attrs, model.subgraphs, after)
        node = model.as_node(inputs, after, self.old.attrs)
        if model.needs_unique_name:
            node.name = self._unused(node.name)
        return node

    def _unused(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._last_numbers[wish] = self._last_numbers.get(wish, 0) + 1
            name = f"{wish}_{self._last_numbers[wish]}"
        self._taken.add(name)
        return name


def replacing(graph: Graph, nodes: Mapping[int, Term | int]) -> Builder:
    """A Builder in which some nodes, with all their outputs, give way to new nodes or to other old ones."""

    def replace(entry: Entry) -> Edge:
        node = nodes.get(entry[0], entry[0])
        return Value(node, entry[1]) if isinstance(node, Term) else (node, entry[1])

    return Builder(graph, replace)


def rebuilt(graph: Graph, nodes: Mapping[int, Term | int], heads: Iterable[Edge] | None = None) -> Graph:
    """A copy of the graph with those nodes replaced, and with other outputs if `heads` are given."""
    return replacing(graph, nodes).build(graph.heads if heads is None else heads)


def graph_from(heads: Iterable[Value], attrs: Mapping[str, Any]) -> Graph:
    """The graph of new nodes alone. `attrs` name the version of MXNet whose operators they are."""
    return Builder(Graph([], [], attrs)).build(heads)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
