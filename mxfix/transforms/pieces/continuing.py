"""The two graphs with which a predictor runs pieces.

The first piece runs on the network itself, which also gives its final states and what later pieces read again. Those
run on a graph that starts from both, and lacks all that happens only once.
"""

from __future__ import annotations

from typing import Collection, NamedTuple

from mxfix.graph.builder import Builder, Edge, Term, Value, rebuilt, unused_name
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.model import Entry, Graph
from mxfix.graph.sizes import InputAxis, ShapeChange, resized
from mxfix.transforms.pieces.causality import Causality, Span, read_by_later_pieces

_ROWS = (2, 4)


class StateSlot(NamedTuple):
    name: str  # as the caller sees it
    variable: str  # in the graph for later pieces
    rows: int  # the axis that holds them


class PieceGraphs(NamedTuple):
    first: Graph  # gives the outputs, the `carried` states and then the `kept` ones
    later: Graph  # gives the outputs and the `carried` states
    carried: list[StateSlot]
    kept: list[StateSlot]
    sources: list[str]  # the inputs from which the kept values come


def row_axes(causality: Causality, batch: Collection[InputAxis]) -> dict[Entry, int]:
    """The axis that holds the rows, for each edge that has one for them alone."""
    try:
        old, new = (
            causality.analysis.internals().shapes(resized(causality.shapes, dict.fromkeys(batch, rows)))
            for rows in _ROWS
        )
    except InferenceError:
        return {}
    varying = {entry: ShapeChange.at(entry, old, new).varying_axes() for entry in old}
    return {
        entry: axes[0]
        for entry, axes in varying.items()
        if len(axes) == 1 and (old[entry][axes[0]], new[entry][axes[0]]) == _ROWS
    }


def without_rows(operator: str) -> OperatorError:
    return OperatorError(operator, "hands on a state that has no axis for the rows alone, such as a count of the steps")


def piece_graphs(causality: Causality, batch: Collection[InputAxis]) -> PieceGraphs:
    graph, rows, carried = causality.graph, row_axes(causality, batch), causality.carried()
    kept, _ = read_by_later_pieces(causality, rows)
    taken = {node.name for node in graph.nodes}
    names: list[str] = []

    def slot_for(name: str, entry: Entry, operator: int) -> StateSlot:
        if entry not in rows:
            raise without_rows(graph.nodes[operator].name)
        names.append(unused_name(name, names))
        return StateSlot(names[-1], unused_name(f"mxfix_state{len(names)}", taken), rows[entry])

    of_loops = [slot_for(each.name, graph.nodes[each.node].inputs[each.slot], each.node) for each in carried]
    of_values = [slot_for(graph.nodes[entry[0]].name, entry, entry[0]) for entry in kept]
    finals = [*graph.heads, *(each.final for each in carried)]
    loops = {index: giving_its_states(Term.like(graph.nodes[index])) for index in causality.loops}
    first = rebuilt(graph, loops, [*finals, *kept])

    for state, slot in zip(carried, of_loops):
        start = graph.nodes[state.node].inputs[state.slot]
        loops[state.node].inputs[state.slot] = causality.with_its_shape(Value(Term("null", slot.variable)), start)
    replaced: dict[Entry, Edge] = {entry: Value(Term("null", slot.variable)) for entry, slot in zip(kept, of_values)}
    replaced.update(causality.for_later_pieces())
    later = Builder(graph, lambda at: Value(loops[at[0]], at[1]) if at[0] in loops else replaced.get(at, at)).build(
        finals
    )
    behind = graph.upstream(index for index, _ in kept)
    sources = [
        graph.nodes[at].name
        for at in sorted(behind)
        if graph.nodes[at].is_variable and causality.spans[at] is Span.ONCE
    ]
    return PieceGraphs(first, later, of_loops, of_values, sources)


def giving_its_states(loop: Term) -> Term:
    loop.attrs.update({"state_outputs": "True"} if loop.op == "RNN" else {})
    return loop
