"""Makes loops and branches give every gradient.

MXNet differentiates only the body that ran. It writes nothing for an input that this body does not read, and it fails
unless the body uses the gradient of each of its results. So here every body reads every input, and every result
depends on one; neither changes a value. A `while_loop` may run no body at all, and gets a branch in front of it.
"""

from __future__ import annotations

from collections import Counter

from mxfix.graph.builder import Term, Value
from mxfix.graph.op_info import Role, Trait
from mxfix.graph.operators import COND, FOREACH, WHILE
from mxfix.subgraphs.control_flow.terms import Body, Flow, called, rewrite, walk, walk_all


def give_constants_an_input(graph: Body) -> None:
    """MXNet cannot even run a body that reads nothing."""
    for flow in [term for term in walk_all(graph.heads) if isinstance(term, Flow)]:
        for body in flow.bodies:
            if not body.slots_read():
                _anchor(flow, body, 0)


def give_every_gradient(graph: Body, *, gates_scans: bool) -> None:
    """Up to MXNet 1.4, a `foreach` needs the gate too."""
    for flow in [term for term in walk(graph.heads) if isinstance(term, Flow)]:
        _join_equal_inputs(flow)
        for body in flow.computing:
            give_every_gradient(body, gates_scans=gates_scans)
            _block_indices(body)
            _own_gradients(flow, body)
            # MKLDNN's RNN goes back to the address of its output, and a loop may free that of a result.
            body.heads = [head.then("_copy") if head.term.op == "RNN" else head for head in body.heads]
            live = _with_gradients(body)
            for position in [at for at, head in enumerate(body.heads) if head.term not in live or _is_index(head)]:
                _anchor(flow, body, position)
        if flow.op == WHILE or (flow.op == FOREACH and gates_scans):
            _gate(flow, ties_shapes=gates_scans)
        _read_every_input(flow)


def _anchor(flow: Flow, body: Body, position: int) -> None:
    """Make a result depend on a new input, whose gradient goes nowhere.

    The result is masked as a sequence of one step, with that input as its length. This suits values of any type.
    """
    length = body.variable(flow.add_input(Value(Term("_ones", f"{flow.name}_length", shape=(1,)))))
    head = body.heads[position]
    masked = head.then("Reshape", shape=(1, 1, -1)).then("SequenceMask", length, use_sequence_length=True)
    body.heads[position] = masked.then("reshape_like", head)


def _gate(loop: Flow, ties_shapes: bool) -> None:
    """Hand the inputs to the loop through a branch, which drops their gradients if the loop runs no step.

    It also asks for all of those. A loop carries no gradient from step to step for a state whose start needs none.
    """
    if loop.op == WHILE:
        (runs,) = called(loop.bodies[0], [each.then("BlockGrad") for each in loop.inputs])
        runs = _as_flag(runs).then("BlockGrad")
    else:
        runs = Value(Term("_ones", f"{loop.name}_runs", shape=(1,)))
    slots = range(len(loop.inputs))
    gate = Flow(COND, f"{loop.name}_gate", [*loop.inputs, runs], [Body(), Body(), Body()])
    condition, passing, dropping = gate.bodies
    condition.heads = [condition.variable(len(slots)).then("_copy")]
    passing.heads = [passing.variable(slot).then("_copy") for slot in slots]
    dropping.heads = [
        dropping.variable(slot).then("_copy") if slot in loop.states else _without_gradient(dropping.variable(slot))
        for slot in slots
    ]
    _read_every_input(gate)
    # Up to 1.4, a branch does not hand back the shapes that the loop finds for its weights and states.
    pairs = zip(gate.outputs, loop.inputs)
    loop.inputs = [new.shaped_like(old.then("BlockGrad")) for new, old in pairs] if ties_shapes else gate.outputs
    if loop.op == WHILE and any(term.may_vary for term in walk_all(loop.bodies[0].heads)):
        _start_with(loop, runs)


def _block_indices(body: Body) -> None:
    for term in walk(body.heads):
        for slot in term.slots(Role.INDEX, Role.LABEL) if term.has(Trait.REJECTS_INDEX_GRADIENT) else ():
            term.inputs[slot] = term.inputs[slot].then("BlockGrad")


def _as_flag(condition: Value) -> Value:
    """A branch can be differentiated only if its condition is a float32."""
    return condition.then("_not_equal_scalar", scalar=0).then("Cast", dtype="float32")


def _without_gradient(value: Value) -> Value:
    """Unlike `BlockGrad`, this reads the gradient that it drops."""
    return value.then("ones_like").then("where", value.then("BlockGrad"), value)


def _start_with(loop: Flow, runs: Value) -> None:
    """A random condition is not drawn again for the first step: a new state says whether that is the one."""
    (condition, step), count = loop.bodies, len(loop.inputs)
    first = loop.add_state(Value(Term("_ones", f"{loop.name}_first", shape=(1,))))
    drawn = loop.add_input(runs)
    step.heads.append(step.variable(first).then("_mul_scalar", scalar=0))
    condition.heads = [_as_flag(condition.heads[0])]
    outer, is_first, as_drawn = Body(), Body(), Body()
    is_first.heads, as_drawn.heads = [is_first.variable(first).then("_copy")], [as_drawn.variable(drawn).then("_copy")]
    inputs = [outer.variable(slot) for slot in range(count + 2)]
    choice = Flow(COND, f"{loop.name}_condition", inputs, [is_first, as_drawn, condition])
    outer.heads, loop.bodies[0] = choice.outputs, outer


def _join_equal_inputs(flow: Flow) -> None:
    """A value that is given twice becomes one input, and one variable of each body."""
    kept: list[Value] = []
    slots, first = [], {}
    for slot, value in enumerate(flow.inputs):
        key = slot if slot < flow.scanned or slot in flow.states else value
        if key not in first:
            first[key] = len(kept)
            kept.append(value)
        slots.append(first[key])
    flow.inputs, flow.states = kept, [slots[slot] for slot in flow.states]
    for body in flow.bodies:
        body.slots = {term: slots[slot] for term, slot in body.slots.items()}
        _one_variable_for_each_slot(body)


def _one_variable_for_each_slot(body: Body) -> None:
    rewrite(body, lambda term: [body.variable(body.slots[term])] if term.is_variable else None)


def _own_gradients(flow: Flow, body: Body) -> None:
    """A loop adds up its steps in the array that holds a variable's gradient. Copy the variables for which that fails.

    A sum hands one array to all its inputs as their gradient. And up to 1.6, adding more than four gradients to an
    array multiplies what it held.
    """
    readings = [(term, value.term) for term in walk(body.heads) for value in term.inputs if value.term.is_variable]
    copied = {variable for variable, count in Counter(variable for _, variable in readings).items() if count > 4}
    for reader, variable in readings:
        is_summed_up = body.slots[variable] >= flow.scanned and body.slots[variable] not in flow.states
        can_add = reader.has(Trait.ADDS_TO_GRADIENT) or isinstance(reader, Flow)
        if reader.has(Trait.SHARES_GRADIENT) or (is_summed_up and not can_add):
            copied.add(variable)
    # A layer that changes its input has to read the variable itself.
    copied -= {term.inputs[slot].term for term in walk(body.heads) for slot in term.slots(Role.STATISTIC)}
    rewrite(body, lambda term: [Value(term).then("_copy")] if term in copied else None)


def _with_gradients(body: Body) -> set[Term]:
    """The terms whose gradient reaches a variable."""
    found = set()
    for term in walk(body.heads):
        stops = (term.has(Trait.NO_GRADIENT) or term.info.is_predicting_loss) and not term.flag("out_grad")
        blocked = term.slots(Role.INDEX, Role.CONDITION, Role.SHAPE)
        passed = [value for slot, value in enumerate(term.inputs) if not stops and slot not in blocked]
        if term.is_variable or any(value.term in found and not _is_index(value) for value in passed):
            found.add(term)
    return found


def _is_index(value: Value) -> bool:
    gives_values = value.term.attrs.get("ret_typ") in ("value", "both")
    return value.term.op == "topk" and not (gives_values and value.output == 0)


def _read_every_input(flow: Flow) -> None:
    """A `BlockGrad` whose result nothing reads costs no copy, and has a gradient of zero."""
    for body in flow.computing:
        unread = sorted(set(range(len(flow.inputs))) - body.slots_read())
        if unread:
            body.heads[-1] = body.heads[-1].after(body.variable(slot).then("BlockGrad").term for slot in unread)
