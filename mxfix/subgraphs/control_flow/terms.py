"""A graph as linked objects, in which operators can be added and bodies given inputs without counting anything.

In JSON a body's variables are matched to its operator's inputs by their depth-first numbers, which every edit moves.
Here each variable knows its input, and the numbers are worked out when the graph is written.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

from mxfix.graph.builder import Edge, Term, Value, graph_from
from mxfix.graph.model import Entry, Graph, Node
from mxfix.graph.operators import COND, FOREACH, FOREACH_LOCS, WHILE
from mxfix.subgraphs.ordering import body_inputs


class Body:
    def __init__(self, heads: Iterable[Value] = ()) -> None:
        self.heads = list(heads)
        self.slots: dict[Term, int] = {}  # for each variable, which input of the operator it stands for

    def variable(self, slot: int) -> Value:
        """The one that stands for this input. It is made if there is none."""
        found = next((term for term, at in self.slots.items() if at == slot), None) or Term("null", f"input{slot}")
        self.slots[found] = slot
        return Value(found)

    def slots_read(self) -> set[int]:
        return {self.slots[term] for term in walk(self.heads) if term.is_variable}


class Flow(Term):
    """A `cond`, `foreach` or `while_loop`. Its outputs are the stacked results of its steps, and then its states."""

    def __init__(self, op: str, name: str, inputs: Iterable[Edge], bodies: Iterable[Body]) -> None:
        super().__init__(op, name, inputs)
        self.bodies = list(bodies)  # the condition first, if there is one
        self.scanned = 0  # how many of the first inputs are read row by row
        self.states: list[int] = []  # the inputs from which the states start

    @property
    def computing(self) -> list[Body]:
        """The bodies that give its outputs."""
        return self.bodies if self.op == FOREACH else self.bodies[1:]

    @property
    def outputs(self) -> list[Value]:
        return [Value(self, output) for output in range(len(self.bodies[-1].heads))]

    @property
    def stacked(self) -> int:
        return 0 if self.op == COND else len(self.outputs) - len(self.states)

    def add_input(self, value: Value) -> int:
        self.inputs.append(value)
        return len(self.inputs) - 1

    def add_state(self, start: Value) -> int:
        """Returns its slot. The body has to be given one more head."""
        slot = self.scanned + len(self.states) if self.op == FOREACH else len(self.inputs)
        self.inputs.insert(slot, start)
        for body in self.bodies:
            body.slots = {term: at + (at >= slot) for term, at in body.slots.items()}
        self.states.append(slot)
        return slot

    def as_node(self, inputs: list[Entry], after: list[int], graph_attrs: Mapping[str, Any]) -> Node:
        attrs = {**self.attrs, **{key: str(value) for key, value in _counts(self).items()}}
        bodies = [graph_from(body.heads, graph_attrs) for body in self.bodies]
        return Node(self.op, self.name, inputs, attrs, bodies, after)


def walk(heads: Iterable[Value]) -> list[Term]:
    """Every term once, after those that it needs, in MXNet's order. Bodies are not entered."""
    found: list[Term] = []
    seen: set[Term] = set()
    stack = [(head.term, False) for head in reversed(list(heads))]
    while stack:
        term, is_done = stack.pop()
        if is_done:
            found.append(term)
        elif term not in seen:
            seen.add(term)
            needed = [*(value.term for value in term.inputs), *term.after]
            stack += [(term, True), *((each, False) for each in reversed(needed))]
    return found


def walk_all(heads: Iterable[Value]) -> Iterator[Term]:
    """The terms of the bodies too."""
    for term in walk(heads):
        yield term
        for body in term.bodies if isinstance(term, Flow) else ():
            yield from walk_all(body.heads)


def rewrite(body: Body, replace: Callable[[Term], Sequence[Value] | None]) -> None:
    """Visit each term after its inputs. What `replace` returns takes the place of the term's outputs."""
    replaced: dict[Term, Sequence[Value]] = {}

    def moved(value: Value) -> Value:
        return replaced[value.term][value.output] if value.term in replaced else value

    for term in walk(body.heads):
        term.inputs, term.after = list(map(moved, term.inputs)), [moved(Value(each)).term for each in term.after]
        outputs = replace(term)
        if outputs is not None:
            replaced[term] = outputs
    body.heads = list(map(moved, body.heads))


def called(body: Body, inputs: Sequence[Value]) -> list[Value]:
    """The heads of a copy of the body that reads these inputs. The bodies of its own operators are copied too."""
    copy = read(graph_from(body.heads, {}))
    slots = [body.slots[term] for term in walk(body.heads) if term.is_variable]
    given = dict(zip([term for term in walk(copy.heads) if term.is_variable], slots))
    rewrite(copy, lambda term: [inputs[given[term]]] if term.is_variable else None)
    return copy.heads


def read(graph: Graph) -> Body:
    """Link a graph's nodes. Each variable's slot is its number in the depth-first order."""
    terms: dict[int, Term] = {}
    for index, node in enumerate(graph.nodes):
        terms[index] = _flow(node) if node.op in (COND, FOREACH, WHILE) else Term(node.op, node.name)
        terms[index].attrs = dict(node.attrs)
    for index, node in enumerate(graph.nodes):
        term = terms[index]
        term.inputs = [Value(terms[source], output) for source, output in node.inputs]
        term.after = [terms[each] for each in node.control_deps]
        term.subgraphs = () if isinstance(term, Flow) else node.subgraphs
    body = Body(Value(terms[source], output) for source, output in graph.heads)
    body.slots = {term: at for at, term in enumerate(term for term in walk(body.heads) if term.is_variable)}
    return body


def _flow(node: Node) -> Flow:
    def locs(name: str) -> list[int]:
        return [loc or 0 for loc in node.numbers(name)]

    flow = Flow(node.op, node.name, (), map(read, node.subgraphs))
    if node.op == FOREACH:
        data, states, rest = map(locs, FOREACH_LOCS)
        slots = [{loc: slot for slot, loc in enumerate(data + states + rest)}]
        flow.scanned, flow.states = len(data), list(range(len(data), len(data) + len(states)))
    else:
        slots = [dict(enumerate(locs(name))) for name in body_inputs.INPUT_LOCS[node.op]]
        flow.states = [slots[1][loc] for loc in locs("func_var_locs")]
    for body, slot_of in zip(flow.bodies, slots):
        body.slots = {term: slot_of[number] for term, number in body.slots.items()}
    return flow


def _counts(flow: Flow) -> dict[str, object]:
    slots = [[body.slots[term] for term in walk(body.heads) if term.is_variable] for body in flow.bodies]
    counts: dict[str, object] = {"num_args": len(flow.inputs) + len(flow.bodies), "num_outputs": len(flow.outputs)}
    if flow.op == FOREACH:
        locs = sorted(range(len(slots[0])), key=slots[0].__getitem__)
        rest = flow.scanned + len(flow.states)
        counts.update(zip(FOREACH_LOCS, (locs[: flow.scanned], locs[flow.scanned : rest], locs[rest:])))
    else:
        counts.update(zip(body_inputs.INPUT_LOCS[flow.op], slots))
    if flow.op == WHILE:
        counts["func_var_locs"] = list(map(slots[1].index, flow.states))
    return counts if flow.op == COND else {**counts, "num_out_data": flow.stacked}
