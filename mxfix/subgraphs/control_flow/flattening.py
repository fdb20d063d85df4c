"""A graph without control flow that has the same shapes. From 1.5, MXNet infers none through `cond` or `while_loop`."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from mxfix.graph.builder import Term, Value
from mxfix.graph.operators import COND, FOREACH
from mxfix.subgraphs.control_flow.terms import Body, Flow, walk


class Flattened(NamedTuple):
    heads: list[Value]  # what stands for the graph's outputs
    results: dict[Value, Value]  # and for each input and output of a loop or branch, at any depth
    others: list[Value]  # what else has to be computed for every variable to get its shape


def flattened(graph: Body) -> Flattened:
    """Each body runs once. Both branches have to give the same shapes, and a state has to keep its own."""
    found = Flattened([], {}, [])
    variables = {term: Value(term) for term in walk(graph.heads) if term.is_variable}
    found.heads.extend(_copied(graph, variables, found))
    found.others.extend(variables.values())
    return found


def _copied(body: Body, variables: dict[Term, Value], found: Flattened) -> list[Value]:
    values = {Value(term): value for term, value in variables.items()}
    copies: dict[Term, Term] = {}

    def moved(value: Value) -> Value:
        return values[value] if value in values else Value(copies[value.term], value.output)

    for term in walk(body.heads):
        inputs = list(map(moved, term.inputs))
        if isinstance(term, Flow):
            results = dict(zip(term.outputs, _run_once(term, inputs, found)))
            values.update(results)
            found.results.update({**dict(zip(term.inputs, inputs)), **results})
        elif not term.is_variable:
            copies[term] = Term.like(term, inputs)
    return list(map(moved, body.heads))


def _run_once(flow: Flow, inputs: Sequence[Value], found: Flattened) -> list[Value]:
    given = [value.then("sum", axis=0) if slot < flow.scanned else value for slot, value in enumerate(inputs)]
    results = [_copied(body, {term: given[at] for term, at in body.slots.items()}, found) for body in flow.bodies]
    if flow.op != FOREACH:
        found.others.extend(results[0])
    if flow.op == COND:
        return [then.shaped_like(otherwise) for then, otherwise in zip(*results[1:])]
    steps = [each.then("expand_dims", axis=0) for each in results[-1][: flow.stacked]]
    if flow.op == FOREACH:
        stacks = [each.then("broadcast_like", inputs[0], lhs_axes=(0,), rhs_axes=(0,)) for each in steps]
    else:
        stacks = [each.then("broadcast_axis", axis=0, size=flow.attrs["max_iterations"]) for each in steps]
    return stacks + [new.shaped_like(inputs[slot]) for new, slot in zip(results[-1][flow.stacked :], flow.states)]
