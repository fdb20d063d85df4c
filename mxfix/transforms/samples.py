"""Random inputs that a graph can take, for checking it against another form of itself."""

from __future__ import annotations

import enum
from typing import FrozenSet, Iterable, Iterator, NamedTuple, Sequence, Tuple

import numpy as np

from mxfix.graph.bodies import body_of, operators_within
from mxfix.graph.model import Entry, Graph, Node, Shape, Shapes, size
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.operators import FOREACH
from mxfix.transforms.index_checks import unsafe_slots

# A part of an input, as the outputs of the slices and splits that cut it out. The more of those, the smaller it is.
Cuts = FrozenSet[Tuple[Node, int]]
OUTPUT = Node("null", "output", [], {})  # stands for the reader of what a graph gives out


class Use(NamedTuple):
    """An operator that reads an input's values once they are rearranged."""

    node: Node
    slot: int
    data_shape: Shape | None  # of the operator's first input
    cuts: Cuts


def uses(graph: Graph, shapes: Shapes, variables: Iterable[int], within: Cuts = frozenset()) -> Iterator[Use]:
    held = dict.fromkeys(variables, within)
    for index, node in enumerate(graph.nodes):
        for slot in [slot for slot, (source, _) in enumerate(node.inputs) if source in held]:
            cuts = _cuts_of(graph, node.inputs[slot], held)
            if _passes_ids_on(node) and (slot == 0 or node.is_merge):
                # Different parts that are joined make a new one.
                held[index] = cuts if held.get(index, cuts) == cuts else held[index] & cuts | {(node, 0)}
            elif node.op == FOREACH:
                body = body_of(node)
                inner = body.shapes(list(map(shapes.get, node.inputs)))
                yield from uses(body.graph, inner, [body.variables[slot]], cuts)
            else:
                yield Use(node, slot, shapes.get(node.inputs[0]), cuts)
    yield from (Use(OUTPUT, 0, None, _cuts_of(graph, head, held)) for head in graph.heads if head[0] in held)


def _cuts_of(graph: Graph, entry: Entry, held: dict[int, Cuts]) -> Cuts:
    node = graph.nodes[entry[0]]
    is_cut = node.action in (Action.SLICE, Action.CROP, Action.SPLIT)
    return held[entry[0]] | {(node, entry[1])} if is_cut else held[entry[0]]


def _passes_ids_on(node: Node) -> bool:
    is_shift = node.info.scalar == "right" and node.info.arithmetic in ("add", "sub")
    is_shift = is_shift and float(node.text("scalar")).is_integer()
    only_moves = node.info.keeps_values and not node.slots(Role.SHAPE)
    return only_moves or is_shift or node.op in ("SequenceMask", "SequenceReverse", "Pad")


class Spread(enum.Enum):
    """How real numbers are drawn."""

    UNIT = "values from 0 to 1"
    SIGNED = "values from -1 to 1, with zeros"
    NORMAL = "values around 0"
    PIXELS = "values from 0 to 255"
    LARGE = "large values of both signs, with zeros"

    def draw(self, shape: Shape, random: np.random.RandomState) -> np.ndarray:
        if self is Spread.NORMAL:
            return random.standard_normal(shape)
        values = random.uniform(0, {Spread.PIXELS: 255, Spread.LARGE: 40}.get(self, 1), shape)
        return values * random.randint(-1, 2, shape) if self in (Spread.SIGNED, Spread.LARGE) else values


def sample(
    graph: Graph, shapes: Shapes, name: str, dtype: np.dtype, random: np.random.RandomState, spread: Spread
) -> np.ndarray:
    """Values that the input can hold: ids within their table, lengths within the data, or real numbers."""
    variables = graph.variables([name])
    shape, reached = shapes[variables[0], 0], graph.downstream(variables)
    narrowest = min(filter(None, map(_whole_numbers, uses(graph, shapes, variables))), key=len, default=None)
    # MXNet reads and writes out of bounds for a length that is out of range. So keep clear of padding and of the ends.
    is_delicate, is_safe = _gives_lengths(graph, reached.difference(variables)), not _gives_lengths(graph, reached)
    if dtype.kind != "f" or (narrowest and not (is_safe and spread is Spread.LARGE)):
        is_a_pixel = spread is Spread.PIXELS and dtype != np.int8
        narrowest = narrowest or (range(256 if is_a_pixel else 100) if is_safe else range(is_delicate, 2))
        narrowest = (is_delicate and narrowest[1:-1]) or narrowest
        return random.randint(narrowest.start, narrowest.stop, shape).astype(dtype)
    return np.asarray(spread.draw(shape, random) if is_safe else random.uniform(is_delicate / 2, 1, shape), dtype)


def _gives_lengths(graph: Graph, sources: set[int]) -> bool:
    """Whether one of these nodes is read as lengths or as unchecked indices, or has a body that reads such."""
    for node in map(graph.nodes.__getitem__, sources):
        inner = [each for body in node.subgraphs for each in operators_within(body)]
        if any(map(unsafe_slots, inner)) or any(node.inputs[slot][0] in sources for slot in unsafe_slots(node)):
            return True
    return False


def _whole_numbers(use: Use) -> range | None:
    node, slot, data_shape, _ = use
    if slot == 0:
        return range(node.number("input_dim", 0) or node.number("depth", 0)) or None
    if data_shape and node.op == "gather_nd":
        return range(min(data_shape))
    if data_shape and node.info.axes and node.roles[slot] in (Role.LENGTHS, Role.INDEX):
        steps = data_shape[node.axis] if node.axes() else size(data_shape)
        return range(1, steps + 1) if node.roles[slot] is Role.LENGTHS else range(steps)
    return None


def draws(node: Node) -> bool:
    """Whether it draws random numbers in inference."""
    return node.has(Trait.RANDOM) and (node.op != "Dropout" or node.text("mode") == "always")


def first_to_draw(graph: Graph) -> str | None:
    return next((node.name for node in operators_within(graph) if draws(node)), None)


def agree(ones: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> bool:
    """Whether two lists of results differ by rounding at most."""
    return len(ones) == len(others) and all(map(_agree, ones, others))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Measured by how much the values vary, so that a large offset hides nothing."""
    finite = one[np.isfinite(one)].astype("float64")
    share = 1e-2 if one.dtype == np.float16 else 1e-3
    allowed = share * (np.ptp(finite) + 10 * share * np.abs(finite).max()) if finite.size else 0
    return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=allowed, equal_nan=True)
