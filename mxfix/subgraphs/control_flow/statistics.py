"""The moving statistics of a `BatchNorm` inside a loop or branch.

MXNet takes them for weights, since the operator does not say that its body changes them. Nor can it differentiate a
body that changes an input. So the body reads copies, and hands the new values to a `BatchNorm` outside.
"""

from __future__ import annotations

from typing import Dict, Tuple

from mxfix.graph.builder import Term, Value
from mxfix.graph.op_info import Role
from mxfix.graph.operators import COND
from mxfix.subgraphs.control_flow.terms import Body, Flow, walk

Pair = Tuple[Value, Value]  # a mean and a variance
Running = Dict[Value, Value]  # for each statistic, its value after the layers so far


def _pairs(term: Term) -> list[Pair]:
    """The inputs of a term that are moving statistics."""
    if not isinstance(term, Flow):
        return [(term.inputs[3], term.inputs[4])] if term.slots(Role.STATISTIC) else []
    return [
        (term.inputs[body.slots[mean.term]], term.inputs[body.slots[variance.term]])
        for body in term.bodies
        for inner in walk(body.heads)
        for mean, variance in _pairs(inner)
        if mean.term.is_variable and variance.term.is_variable
    ]


def in_bodies(graph: Body) -> list[Pair]:
    """The variables of the graph that a body uses as statistics."""
    pairs = [pair for term in walk(graph.heads) if isinstance(term, Flow) for pair in _pairs(term)]
    return list(dict.fromkeys(pair for pair in pairs if all(each.term.is_variable for each in pair)))


def declare(graph: Body, pairs: list[Pair]) -> None:
    """Make C++ list them as auxiliary states: each passes a `BatchNorm` that has it as one, and never changes it."""
    declared = {}
    for value in (each for pair in pairs for each in pair):
        value.term.attrs.setdefault("__storage_type__", "0")  # `simple_bind` assumes that only of arguments
        norm = value.then("expand_dims", axis=0).then("BatchNorm", *[value] * 4, use_global_stats=True, fix_gamma=False)
        declared[value] = value.shaped_like(norm.then("sum", axis=0))
    for term in walk(graph.heads):
        if isinstance(term, Flow):
            term.inputs = [declared.get(value, value) for value in term.inputs]


def keep_moving(graph: Body, pairs: list[Pair]) -> None:
    """Move the statistics once for each time that their layer runs, in the order in which it does."""
    running = {value: value.then("BlockGrad") for pair in pairs for value in pair}
    _follow(graph, running, is_outermost=True)
    stores = []
    for mean, variance in pairs:
        # Two rows that have just this mean and variance.
        new, spread = running[mean], running[variance].then("relu").then("sqrt")
        rows = new.then("elemwise_sub", spread).then("stack", new.then("elemwise_add", spread), num_args=2)
        inputs = new.then("ones_like"), new.then("zeros_like"), mean, variance
        stored = rows.then("BatchNorm", *inputs, momentum=0, eps=1e-5, cudnn_off=True)
        stores.append(stored.then("_copy").term)  # before 1.7, it fails if nothing reads its result
    graph.heads[-1] = graph.heads[-1].after(stores)


def _follow(body: Body, running: Running, *, is_outermost: bool) -> None:
    for term in walk(body.heads):
        if isinstance(term, Flow):
            _follow_into(term, running)
        elif term.op == "BatchNorm" and all(value in running for value in term.inputs[3:]):
            _move(term, running)
            if is_outermost:
                term.attrs["momentum"] = "1"
            else:
                term.inputs[3:] = [value.then("BlockGrad") for value in term.inputs[3:]]


def _move(norm: Term, running: Running) -> None:
    if norm.flag("use_global_stats"):
        return
    norm.attrs["output_mean_var"] = "True"
    momentum, epsilon = float(norm.text("momentum")), float(norm.text("eps"))
    mean, inverse_deviation = (Value(norm, output).then("BlockGrad") for output in (1, 2))
    variance = inverse_deviation.then("_power_scalar", scalar=-2).then("_minus_scalar", scalar=epsilon)
    for statistic, of_batch in zip(norm.inputs[3:], (mean, variance)):
        share = of_batch.then("_mul_scalar", scalar=1 - momentum).then("BlockGrad")
        running[statistic] = running[statistic].then("_mul_scalar", scalar=momentum).then("elemwise_add", share)


def _follow_into(flow: Flow, running: Running) -> None:
    """Each statistic gets a further input and a further output. In a loop those are a state."""
    given = list(flow.inputs)
    statistics = list(dict.fromkeys(value for pair in _pairs(flow) for value in pair if value in running))
    slots = [(flow.add_input if flow.op == COND else flow.add_state)(running[value]) for value in statistics]
    for body in flow.computing:
        starts = dict(zip(statistics, map(body.variable, slots)))
        own = {flow.inputs[slot]: Value(term) for term, slot in body.slots.items() if flow.inputs[slot] in starts}
        inner = {variable: starts[statistic] for statistic, variable in own.items()}
        _follow(body, inner, is_outermost=False)
        body.heads += [(inner[own[each]] if each in own else starts[each]).then("_copy") for each in statistics]
    if statistics:
        running.update(zip(statistics, flow.outputs[-len(statistics) :]))
        if flow.scanned:  # the new states come before its other inputs, which have to keep their order in the graph
            flow.inputs[0] = flow.inputs[0].after(value.term for value in given)
