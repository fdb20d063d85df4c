"""One graph for all pieces, whose states are inputs and outputs, as an exported file needs it.

Zeros for all states stand for the beginning, row by row. Where a loop starts from something else, the graph computes
that start in every call, and takes it for the rows that begin.
"""

from __future__ import annotations

from typing import Collection, NamedTuple

from mxfix.graph import roles
from mxfix.graph.builder import Builder, Edge, Term, Value, make, unused_name
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Graph
from mxfix.graph.op_info import Action, Role
from mxfix.graph.sizes import InputAxis
from mxfix.transforms.pieces.causality import Causality, LoopState, Span, read_by_later_pieces, states_of
from mxfix.transforms.pieces.continuing import giving_its_states, row_axes, without_rows

STARTED = "started"
_ANOTHER_COUNT = "has another number of steps in the first piece than in later ones"


class Exposed(NamedTuple):
    graph: Graph
    states: list[str]
    finals: list[str]  # those whose final values it gives, behind its own outputs. The others only start a loop
    like: dict[str, Entry | None]  # for each new state, an old edge of its shape and type. None is one value a row


def expose_states(causality: Causality, batch: Collection[InputAxis], variables: Collection[str]) -> Exposed:
    """`variables` are the graph's own states. Each keeps its name if it only starts a loop. Raises OperatorError."""
    return _Exposure(causality, batch, variables).result()


class _Exposure:
    def __init__(self, causality: Causality, batch: Collection[InputAxis], variables: Collection[str]) -> None:
        self.causality, self.graph, self.shapes = causality, causality.graph, causality.old
        self._rows, self._zeros = row_axes(causality, batch), roles.zero_nodes(self.graph)
        self._read_again, computed = read_by_later_pieces(causality)
        self._needed = computed | self.graph.upstream(index for index, _ in self._read_again)
        self._variables = {self.graph.nodes[at].name for at in set(self.graph.variables(variables)) - self._needed}
        self._order = list(variables)
        self._finals: dict[str, Edge] = {}
        self._like: dict[str, Entry | None] = {}
        self._started: Value | None = None
        self._leads = self._leading_steps()

    def result(self) -> Exposed:
        causality, graph = self.causality, self.graph
        # An encoder that only starts the decoder has states too.
        layers = [at for at, node in enumerate(graph.nodes) if node.op == "RNN" and causality.spans[at] <= Span.ONCE]
        others = [at for at in layers if at not in self._needed]
        loops = {
            index: giving_its_states(Term.like(graph.nodes[index])) for index in sorted({*causality.loops, *others})
        }
        for index, loop in loops.items():
            for state in states_of(graph.nodes[index], index):
                loop.inputs[state.slot] = self._start(state) or loop.inputs[state.slot]
        replaced = causality.for_later_pieces()
        replaced.update({(at, 0): Value(lead) for at, lead in self._leads.items() if causality.spans[at] is Span.FIRST})
        for entry in self._read_again:
            node = graph.nodes[entry[0]]
            own = replaced.get(entry) or Value(Term.like(node), entry[1])
            replaced[entry] = self._chosen(own, self._state(node.name, entry, entry), entry, node.name)
        finals = sorted(self._finals, key=self._order.index)
        builder = Builder(graph, lambda at: Value(loops[at[0]], at[1]) if at[0] in loops else replaced.get(at, at))
        exposed = builder.build([*graph.heads, *map(self._finals.__getitem__, finals)])
        states = [name for name in self._order if name in finals or name in self._variables]
        return Exposed(exposed, states, finals, self._like)

    def _leading_steps(self) -> dict[int, Term]:
        """For each node that has steps in front of the input's, such as an image's, one that computes only those."""
        causality, times = self.causality, self.causality.times
        for entry, time in times.items():
            if time.lead < 0 or (time.lead and entry in self.graph.heads):
                raise OperatorError(causality.users_name(entry[0]), _ANOTHER_COUNT)
        leading = {entry for entry, time in times.items() if time.lead}
        leads: dict[int, Term] = {}
        for index, node in enumerate(self.graph.nodes):
            reads_them = index in causality.loops or causality.spans[index] is Span.FIRST
            if (index, 0) in leading or (reads_them and not leading.isdisjoint(node.inputs)):
                read = [entry for entry in node.inputs if entry in leading or entry not in times]
                if read != node.inputs and index not in causality.joins:
                    raise OperatorError(causality.users_name(index), _ANOTHER_COUNT)
                inputs = [Value(leads[entry[0]], entry[1]) if entry in leading else entry for entry in read]
                leads[index] = giving_its_states(Term.like(node, inputs))
                leads[index].attrs.update({"num_args": str(len(inputs))} if node.is_merge else {})
        return leads

    def _start(self, state: LoopState) -> Value | None:
        """What the loop starts from in place of its own start. None if that is made of states already."""
        loop = self.graph.nodes[state.node]
        start, lead = loop.inputs[state.slot], self._leads.get(state.node)
        if lead is None and self._hand_back(start, state.final):
            return None
        given = self._state(state.name, state.final, start)
        if lead is None and start[0] in self._zeros:
            return self.causality.with_its_shape(given, start)
        own: Edge = Value(lead, state.final[1]) if lead else start
        if loop.op != "RNN" or loop.attrs["mode"] == "rnn_relu":
            return self._chosen(own, given, start, loop.name)
        # The state of these cells is never all zeros by chance, so it shows by itself whether its row begins.
        is_new = make("_equal_scalar", make("max", make("abs", given), axis=2, keepdims=True), scalar=0)
        return make("elemwise_add", given, make("broadcast_mul", own, is_new))

    def _state(self, wish: str, final: Edge, like: Entry | None) -> Value:
        name = unused_name(wish, {*self._order, *(node.name for node in self.graph.nodes)})
        self._order.append(name)
        self._finals[name], self._like[name] = final, like
        return Value(Term("null", name))

    def _chosen(self, own: Edge, given: Value, like: Entry, operator: str) -> Value:
        """For each row, its own start if it begins. One more state says so, by holding 0 or 1."""
        if like not in self._rows:
            raise without_rows(operator)
        if self._started is None:
            self._started = self._state(STARTED, (0, 0), None)
            self._finals[self._started.term.name] = make("ones_like", self._started)
        shape = tuple(-1 if axis == self._rows[like] else 1 for axis in range(len(self.shapes[like])))
        return make("where", make("broadcast_like", make("Reshape", self._started, shape=shape), given), given, own)

    def _hand_back(self, start: Entry, final: Edge) -> bool:
        """Give each variable that `start` is made of its part of `final`, in the variable's own shape."""
        node = self.graph.nodes[start[0]]
        if node.is_variable and node.name in self._variables and node.name not in self._finals:
            self._finals[node.name] = final
            return True
        keeps_the_order = node.action in (Action.COPY, Action.RESHAPE, Action.JOIN) and not node.slots(Role.SHAPE)
        if not (keeps_the_order and node.info.keeps_values):
            return False
        begin, handed = 0, []
        for source in node.inputs:
            part = final
            if len(node.inputs) > 1:
                end = begin + (1 if node.op == "stack" else self.shapes[source][node.axis])
                part, begin = make("slice_axis", final, axis=node.axis, begin=begin, end=end), end
            handed.append(self._hand_back(source, make("reshape_like", part, source)))
        return all(handed)
