"""A symbol together with what has been worked out about it, so that nothing is worked out twice."""

from __future__ import annotations

import re
from typing import Any, Mapping, NamedTuple

from mxfix.graph import roles
from mxfix.graph.inference import Inferred, ShapeProbe
from mxfix.graph.model import Graph, Shape, Shapes, numbers
from mxfix.graph.operators import FOREACH, may_have_dynamic_shape
from mxfix.graph.symbols import graph_of
from mxfix.host import mx
from mxfix.host.graphs import listing_of
from mxfix.host.types import Symbol


class Roles(NamedTuple):
    """What the graph shows of its variables."""

    labels: frozenset[str]
    unread_labels: frozenset[str]  # no output depends on these
    weights: frozenset[str]
    in_gradients: frozenset[str]
    sources_of_weights: frozenset[str]
    draws_random_numbers: bool


class Analysis:
    """A symbol with its shape inference. The graph is parsed only when a question needs that."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol
        self.arguments: list[str] = symbol.list_arguments()
        self.auxiliary: list[str] = symbol.list_auxiliary_states()
        self.names = frozenset(self.arguments + self.auxiliary)
        self.loops: Any = None  # kept here by `transforms`, which this layer does not know
        self._internals: Internals | None = None
        self._roles: Roles | None = None
        # Far cheaper than parsing the JSON, and this is paid for every new bucket.
        listing = listing_of(symbol)
        self.slices = "\nOp:slice" in listing
        self.may_slice_past_the_end = "\nOp:slice," in listing
        self.regroups = "\nOp:Reshape," in listing or "\nOp:SliceChannel," in listing
        self.has_custom_operators = "\nOp:Custom," in listing
        self.has_loops = f"\nOp:{FOREACH}," in listing
        self.embeds = "\nOp:Embedding," in listing or "SparseEmbedding," in listing
        self._may_resize_weights = "Norm" in listing or "\nOp:LeakyReLU," in listing
        self._declared: dict[str, Shape] | None = None
        self.probe = ShapeProbe(symbol, listing)

    def shapes(self, known: Mapping[str, Shape]) -> Inferred:
        """The shapes of the variables and the outputs. Raises InferenceError unless the graph runs the known ones."""
        return self.probe.infer(known)

    def exact_shapes(self, known: Mapping[str, Shape]) -> Inferred:
        """The same for a size that stock was never asked to run: no weight is resized, and no mask stretched."""
        if self._declared is None:  # inference overwrites these, for BatchNorm and its like
            declared = {name: numbers(attrs.get("__shape__", "")) for name, attrs in self.symbol.attr_dict().items()}
            vectors = {name: shape[0] or 0 for name, shape in declared.items() if len(shape) == 1}
            weights = self.roles.weights if vectors and self._may_resize_weights else ()
            self._declared = {name: (length,) for name, length in vectors.items() if length > 0 and name in weights}
        return self.probe.infer({**self._declared, **known}, exact=True)

    @property
    def roles(self) -> Roles:
        """Worked out on first use, which most programs never reach."""
        if self._roles is None:
            graph = self.internals(keep=False).graph
            finders = roles.labels, roles.unread_labels, roles.weights, roles.in_gradients, roles.sources_of_weights
            self._roles = Roles._make(
                [*(frozenset(find(graph)) for find in finders), roles.draws_random_numbers(graph)]
            )
        return self._roles

    def is_dynamic(self) -> bool:
        """Whether some shape may be known only when the graph runs."""
        return any(map(may_have_dynamic_shape, re.findall(r"\nOp:(\w+),", self.symbol.debug_str())))

    def internals(self, keep: bool = True) -> Internals:
        """Parse the graph. It is large, so buckets do not keep theirs."""
        internals = self._internals or Internals(self.symbol)
        if keep:
            self._internals = internals
        return internals

    @property
    def graph(self) -> Graph:
        return self.internals().graph


class Internals:
    """A symbol's parsed graph, and the shape of every edge in it."""

    def __init__(self, symbol: Symbol) -> None:
        self._symbol = symbol.get_internals()
        graph, count = graph_of(mx.sym.Group([symbol, self._symbol])), len(symbol.list_outputs())
        self.graph, self._entries = graph.with_heads(graph.heads[:count]), graph.heads[count:]
        self._probe: ShapeProbe | None = None

    def shapes(self, known: Mapping[str, Shape]) -> Shapes:
        """Those that can be inferred. A Reshape may lose values here, so ask `Analysis.shapes` whether inputs fit."""
        self._probe = self._probe or ShapeProbe(self._symbol)
        found = self._probe.infer(known, strict=False).outputs
        return {entry: shape for entry, shape in zip(self._entries, found) if shape is not None}

    def nodes(self) -> list[Symbol]:
        """Each node of the graph as a symbol. Changing one changes the graph."""
        position = {index: at for at, (index, _) in enumerate(self._entries)}
        return [self._symbol[position[index]] for index in range(len(self.graph.nodes))]

    def first_reader(self, name: str) -> str:
        readers = [reader for index in self.graph.variables([name]) for reader in self.graph.readers[index]]
        return self.graph.nodes[readers[0]].name if readers else name

    def variables_of(self, operator: str) -> list[str]:
        nodes = self.graph.nodes
        read = [nodes[index] for node in nodes if node.name == operator for index, _ in node.inputs]
        return [node.name for node in read if node.is_variable]
