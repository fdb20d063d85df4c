"""What one step computes, as a polynomial, so that all ways of writing one cell come out the same.

Sums and products are multiplied out, and slices are pushed down to the weights. With gates that are 8 wide,

    split(FullyConnected(concat(x, h), W, b), num_outputs=4)[1] + 1

becomes Product(x, W, row 8) + Product(h, W, row 8, after x's columns) + Bias(b, from 8) + 1.
"""

from __future__ import annotations

from typing import Callable, Collection, Dict, FrozenSet, NamedTuple, Tuple, Union

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Node, size
from mxfix.graph.op_info import Action
from mxfix.transforms.fuse.loop_graph import LoopGraph

MOST_TERMS, MOST_NODES = 64, 200


class Columns(NamedTuple):
    """A state, or an input that is added as it is, from column `start` on."""

    source: Entry
    start: int


class Product(NamedTuple):
    """`source` times a block of a weight. The block starts at row `start`, counted as FullyConnected does."""

    source: Entry
    start: int
    weight: Entry
    column: int
    transposed: bool


class Bias(NamedTuple):
    weight: Entry
    start: int
    beside_state: bool  # whether it came with the product of the state


class Applied(NamedTuple):
    function: str
    argument: FrozenSet[Tuple[Monomial, float]]  # noqa: UP006


Factor = Union[Columns, Product, Bias, Applied]
Monomial = FrozenSet[Factor]
Polynomial = Dict[Monomial, float]

UNIT: Monomial = frozenset()
ONE: Polynomial = {UNIT: 1.0}

FUNCTIONS = frozenset(["sigmoid", "tanh", "relu"])
_FILLED_WITH = {"_zeros": 0.0, "zeros_like": 0.0, "_ones": 1.0, "ones_like": 1.0}


def single(factor: Factor) -> Polynomial:
    return {frozenset([factor]): 1.0}


def add(*polynomials: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for polynomial in polynomials:
        for monomial, coefficient in polynomial.items():
            total[monomial] = total.get(monomial, 0.0) + coefficient
    if len(total) > MOST_TERMS:
        raise OperatorError(reason="its step is too large to be a cell")
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def scale(polynomial: Polynomial, factor: float) -> Polynomial:
    return add({monomial: factor * coefficient for monomial, coefficient in polynomial.items()})


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    if any(one & other for one in left for other in right):
        raise OperatorError(reason="its step squares a value")
    return add(*({one | other: left[one] * right[other]} for one in left for other in right))


def divide(polynomial: Polynomial, factor: Factor) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder."""
    quotient = {monomial - {factor}: value for monomial, value in polynomial.items() if factor in monomial}
    return quotient, {monomial: value for monomial, value in polynomial.items() if factor not in monomial}


def substitute(polynomial: Polynomial, sources: dict[Entry, Entry | None]) -> Polynomial:
    """The same of other states and inputs. None stands for zeros."""

    def replaced(factor: Factor) -> Factor | None:
        if isinstance(factor, Applied):
            return Applied(factor.function, frozenset(substitute(dict(factor.argument), sources).items()))
        if isinstance(factor, Bias):
            return factor
        source = sources[factor.source]
        return source and factor._replace(source=source)

    terms = [([replaced(factor) for factor in monomial], value) for monomial, value in polynomial.items()]
    return add(*({frozenset(filter(None, factors)): value} for factors, value in terms if None not in factors))


def function_of(node: Node) -> str:
    return node.attrs["act_type"] if node.op == "Activation" else node.op


def _affine(node: Node) -> tuple[float, float] | None:
    """The factor and the offset of an operator that only scales or shifts."""
    if node.op == "negative":
        return -1, 0
    if not node.info.is_affine or node.info.arithmetic == "div":
        return None
    scalar, sign = float(node.attrs["scalar"]), -1 if node.info.scalar == "left" else 1
    return {"add": (1, scalar), "sub": (sign, -sign * scalar), "mul": (scalar, 0)}[node.info.arithmetic]


class Expansion:
    """Expands edges of shape (rows, some width) back to the states, and records what it met on the way."""

    def __init__(self, facts: LoopGraph, rows: int, states: Collection[Entry]) -> None:
        self.facts, self.rows, self.states = facts, rows, states
        self.inputs: dict[Entry, None] = {}
        self.weights: set[Entry] = set()
        self.opened: set[int] = set()
        self.fills: set[int] = set()
        self._known: dict[tuple[Entry, int, int], Polynomial] = {}

    def of(self, entry: Entry, start: int, width: int) -> Polynomial:
        """The polynomial for `width` columns of the edge."""
        key = self.facts.bare(entry), start, width
        if key not in self._known:
            self._known[key] = self._expand(*key)
        return self._known[key]

    def _expand(self, entry: Entry, start: int, width: int) -> Polynomial:
        node, shape = self.facts.node(entry), self.facts.shape(entry)
        if entry in self.states:
            return single(Columns(entry, start))
        if node.op in _FILLED_WITH or node.op == "_full":
            self.fills.add(entry[0])
            return scale(ONE, float(node.attrs["value"]) if node.op == "_full" else _FILLED_WITH[node.op])
        if self._is_bias(entry):
            return single(Bias(self._weight(entry), start, beside_state=False))
        if shape[:-1] != (self.rows,):
            raise OperatorError(reason=f"{node.name} has the shape {shape}, which no part of a cell has")
        rule = self._rule(node, shape[1])
        if rule is None:
            return single(Columns(self._input(entry), start))
        self.opened.add(entry[0])
        if len(self.opened) > MOST_NODES:
            raise OperatorError(reason="its step is too large to be a cell")
        return rule(entry, start, width)

    def _is_bias(self, entry: Entry) -> bool:
        """With one row, only its origin tells a bias from an input."""
        shape = self.facts.shape(entry)
        is_row = len(shape) == 2 and shape[0] == 1 and (self.rows > 1 or not self.facts.is_fed(entry))
        return len(shape) == 1 or is_row

    def _rule(self, node: Node, width: int) -> Callable[[Entry, int, int], Polynomial] | None:
        shapes = [self.facts.shape(entry) for entry in node.inputs]
        if function_of(node) in FUNCTIONS or _affine(node):
            return self._unary
        if node.info.arithmetic in ("add", "sub", "mul"):
            return self._combined if all(shape[-1] == width for shape in shapes) else None
        if node.op == "SliceChannel" or node.action is Action.SLICE:
            cuts_columns = shapes[0][:-1] == (self.rows,) and set(node.numbers("step")) <= {None, 1}
            is_a_step = self.facts.loops.place(node.inputs[0]) is None
            return self._cut if cuts_columns and not is_a_step else None
        if node.op == "dot":
            return self._dot if not node.flag("transpose_a") and len(shapes[0]) == len(shapes[1]) == 2 else None
        return self._fully_connected if node.op == "FullyConnected" else None

    def _unary(self, entry: Entry, start: int, width: int) -> Polynomial:
        node = self.facts.node(entry)
        argument = self.of(node.inputs[0], start, width)
        affine = _affine(node)
        if affine is None:
            return single(Applied(function_of(node), frozenset(argument.items())))
        factor, offset = affine
        return add(scale(argument, factor), scale(ONE, offset))

    def _combined(self, entry: Entry, start: int, width: int) -> Polynomial:
        node = self.facts.node(entry)
        operands = [self.of(each, start, width) for each in node.inputs]
        if node.info.arithmetic == "add":
            return add(*operands)
        left, right = operands
        return multiply(left, right) if node.info.arithmetic == "mul" else add(left, scale(right, -1))

    def _cut(self, entry: Entry, start: int, width: int) -> Polynomial:
        node = self.facts.node(entry)
        if node.op == "SliceChannel":
            offset = entry[1] * self.facts.shape(entry)[1]
        else:
            bounds = {axis % 2: bound for axis, bound in node.slice_bounds().items()}
            offset = range(self.facts.shape(node.inputs[0])[1])[slice(*bounds.get(1, (None, None)))].start
        return self.of(node.inputs[0], offset + start, width)

    def _fully_connected(self, entry: Entry, start: int, width: int) -> Polynomial:
        data, weight, *bias = self.facts.node(entry).inputs
        beside_state = self.facts.bare(data) in self.states
        biases = [single(Bias(self._weight(each), start, beside_state)) for each in bias]
        return add(self._product(Product(data, start, self._weight(weight), 0, transposed=False)), *biases)

    def _dot(self, entry: Entry, start: int, width: int) -> Polynomial:
        node = self.facts.node(entry)
        data, weight = node.inputs
        return self._product(Product(data, start, self._weight(weight), 0, transposed=not node.flag("transpose_b")))

    def _product(self, product: Product) -> Polynomial:
        """One product over the joined input and state is a sum of two."""
        source = self.facts.bare(product.source)
        if not self._joins_a_state(source):
            return single(product._replace(source=source if source in self.states else self._input(source)))
        self.opened.add(source[0])
        parts, column = [], product.column
        for part in self.facts.node(source).inputs:
            parts.append(self._product(product._replace(source=part, column=column)))
            column += size(self.facts.shape(part)[1:])
        return add(*parts)

    def _joins_a_state(self, entry: Entry) -> bool:
        node = self.facts.node(entry)
        if node.op != "Concat" or node.axis not in (1, -1):
            return False
        return any(part in self.states or self._joins_a_state(part) for part in map(self.facts.bare, node.inputs))

    def _input(self, entry: Entry) -> Entry:
        self.inputs[entry] = None
        return entry

    def _weight(self, entry: Entry) -> Entry:
        entry = self.facts.twin(self.facts.bare(entry))
        self.weights.add(entry)
        return entry
