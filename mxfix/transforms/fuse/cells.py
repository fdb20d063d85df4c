"""Which polynomials are a cell that the RNN operator computes.

    plain  h = tanh(a) or relu(a)
    LSTM   c = sigmoid(f) * c + sigmoid(i) * tanh(g);  h = sigmoid(o) * tanh(c)
    GRU    h = sigmoid(z) * h + (1 - sigmoid(z)) * tanh(a + sigmoid(r) * b)

Each letter on the right is a gate: a sum of products of the inputs and the state with weights, and of biases.
In a GRU, `a` may not read the state, and `b` may not read the inputs.
"""

from __future__ import annotations

from typing import Dict, NamedTuple, Union

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry
from mxfix.transforms.fuse.algebra import (
    ONE,
    UNIT,
    Applied,
    Bias,
    Columns,
    Polynomial,
    Product,
    add,
    divide,
    scale,
    single,
)

# In float32 the sigmoid of this is exactly 1, which stands in for a gate that the cell lacks.
ALWAYS_OPEN = 30.0
NO_KNOWN_CELL = "its step is not that of an LSTM, a GRU, or a tanh or ReLU cell"

Term = Union[Columns, Product, Bias, None]  # None is the number 1
Sum = Dict[Term, float]


class Gate(NamedTuple):
    """The operator keeps two sums for each gate. Only a GRU's last gate does more than add them."""

    of_inputs: Sum
    of_state: Sum


class Cell(NamedTuple):
    mode: str  # as the operator calls it
    width: int
    state: Entry  # the previous output, in the step that was expanded
    memory: Entry | None  # an LSTM's previous `c`
    gates: list[Gate]  # in the operator's order


def recognise(output: Polynomial, state: Entry, width: int) -> Cell:
    """Raises OperatorError if the output is no cell's."""
    for function in ("tanh", "relu"):
        argument = _argument(output, function)
        if argument is not None and all(len(monomial) <= 1 for monomial in argument):
            return Cell(f"rnn_{function}", width, state, None, [_gate(argument, state)])
    kept, new = divide(output, Columns(state, 0))
    return _gru(kept, new, state, width) if kept else _lstm(output, state, width)


def _lstm(output: Polynomial, state: Entry, width: int) -> Cell:
    shown, memory = _gated_tanh(output)
    carried = {factor for monomial in memory for factor in monomial if isinstance(factor, Columns)}
    if len(carried) != 1 or any(factor.start or factor.source == state for factor in carried):
        raise OperatorError(reason=NO_KNOWN_CELL)
    previous = carried.pop()
    kept, new = divide(memory, previous)
    admitted, candidate = _gated_tanh(new)
    sums = [_logit(admitted), _logit(kept), candidate, _logit(shown)]
    read = [factor for each in sums for monomial in each for factor in monomial]
    if any(isinstance(factor, (Columns, Product)) and factor.source == previous.source for factor in read):
        raise OperatorError(reason="its gates read its memory (peepholes)")
    return Cell("lstm", width, state, previous.source, [_gate(each, state) for each in sums])


def _gru(kept: Polynomial, new: Polynomial, state: Entry, width: int) -> Cell:
    admitted, candidate = _gated_tanh(new)
    if add(admitted, kept) != ONE:
        raise OperatorError(reason=NO_KNOWN_CELL)
    resets = {factor for monomial in candidate for factor in monomial if isinstance(factor, Applied)}
    if not resets:
        reset, last = ONE, _gate(candidate, state)
    else:
        factor = resets.pop()
        inside, outside = divide(candidate, factor)
        reset, last = single(factor), Gate(_linear(outside), _linear(inside))
        if state in sources_of(last.of_inputs) or sources_of(last.of_state) - {state}:
            raise OperatorError(reason="its reset gate acts on something other than the product of the state")
    return Cell("gru", width, state, None, [_gate(_logit(reset), state), _gate(_logit(kept), state), last])


def sources_of(terms: Sum) -> set[Entry]:
    return {term.source for term in terms if isinstance(term, (Columns, Product))}


def _argument(polynomial: Polynomial, function: str) -> Polynomial | None:
    """`a`, if the polynomial is function(a) and nothing else."""
    for monomial in polynomial:
        for factor in monomial:
            if isinstance(factor, Applied) and factor.function == function and polynomial == single(factor):
                return dict(factor.argument)
    return None


def _gated_tanh(polynomial: Polynomial) -> tuple[Polynomial, Polynomial]:
    """`p` and `a` of p * tanh(a)."""
    factors = {each for monomial in polynomial for each in monomial if isinstance(each, Applied)}
    for factor in factors:
        gate, rest = divide(polynomial, factor)
        if factor.function == "tanh" and not rest:
            return gate, dict(factor.argument)
    raise OperatorError(reason=NO_KNOWN_CELL)


def _logit(gate: Polynomial) -> Polynomial:
    """What the gate is the sigmoid of. 1 - sigmoid(a) is sigmoid(-a)."""
    if gate == ONE:
        return {UNIT: ALWAYS_OPEN}
    for polynomial, sign in ((gate, 1), (add(ONE, scale(gate, -1)), -1)):
        argument = _argument(polynomial, "sigmoid")
        if argument is not None:
            return scale(argument, sign)
    raise OperatorError(reason=NO_KNOWN_CELL)


def _linear(polynomial: Polynomial) -> Sum:
    terms: Sum = {}
    for monomial, coefficient in polynomial.items():
        factor = next(iter(monomial), None)
        if len(monomial) > 1 or isinstance(factor, Applied):
            raise OperatorError(reason=NO_KNOWN_CELL)
        terms[factor] = coefficient
    return {term: terms[term] for term in sorted(terms, key=repr)}  # sets have no order, and the graph needs one


def _gate(polynomial: Polynomial, state: Entry) -> Gate:
    gate = Gate({}, {})
    for term, coefficient in _linear(polynomial).items():
        of_state = term is not None and (term.beside_state if isinstance(term, Bias) else term.source == state)
        (gate.of_state if of_state else gate.of_inputs)[term] = coefficient
    return gate
