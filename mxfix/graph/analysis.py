"""Asks a symbol about shapes, and leaves no trace: nothing is printed, bound or run."""

from __future__ import annotations

import re
from typing import Any, Container, NamedTuple

from mxfix import host
from mxfix.graph import roles
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Shape, Shapes, size
from mxfix.graph.operators import may_have_dynamic_shape
from mxfix.graph.symbols import graph_of
from mxfix.host import mx
from mxfix.host.graphs import listing_of, outputs_named
from mxfix.host.inference import infer_shapes

_PRELU_SLOPE = re.compile(r"\nOp:LeakyReLU, .*\nInputs:\n.*\n\targ\[1\]=(.*)\(0\) version")
_RESHAPES_SUSPECTED = 8


class Inferred(NamedTuple):
    named: dict[str, Shape]  # arguments and auxiliary states, where known
    outputs: list[Shape | None]


class Roles(NamedTuple):
    """What the graph shows of its variables."""

    labels: frozenset[str]
    unread_labels: frozenset[str]  # no output depends on these
    weights: frozenset[str]
    in_gradients: frozenset[str]
    sources_of_weights: frozenset[str]
    draws_random_numbers: bool


def native_reason(error: Exception) -> str:
    """MXNet's message without its clock time, source position and stack trace."""
    text = str(error).split("Stack trace")[0].split("\n")
    lines = [line for line in text if not line.startswith(("Traceback", "  File ", "  [bt]"))]
    return re.sub(r"^\w*Error: |\[\d+:\d+:\d+\] \S+:\d+: ", "", " ".join(" ".join(lines).split()))


def infer(symbol: Any, known: dict[str, Shape]) -> tuple[list[Shape | None], ...]:
    """The shapes of arguments, outputs and auxiliary states, with None for those that stay unknown."""
    found = _inferred(symbol, known)
    _check_kept(known, _by_name(symbol.list_arguments() + symbol.list_auxiliary_states(), found))
    return found


def _inferred(symbol: Any, known: dict[str, Shape]) -> tuple[list[Shape | None], ...]:
    try:
        found = infer_shapes(symbol, known, partial=False)
        if found[0] is not None:
            return found
        found = infer_shapes(symbol, known, partial=True)
    except mx.base.MXNetError as error:
        parts = re.match(r"(?:Error in operator (.*?): )?(.*)", native_reason(error))
        assert parts is not None
        operator, reason = parts.groups("")
        raise InferenceError(
            operator, re.sub(r"^Check failed: .*?\(-?\d+ vs\. -?\d+\)[ :]+(?=\S)", "", reason)
        ) from None
    return tuple([shape if is_known(shape) else None for shape in shapes] for shapes in found)


def _by_name(names: list[str], found: tuple[list[Shape | None], ...]) -> dict[str, Shape]:
    return {name: shape for name, shape in zip(names, found[0] + found[2]) if shape is not None}


def _check_kept(given: dict[str, Shape], found: dict[str, Shape]) -> None:
    """BatchNorm and InstanceNorm overwrite the shapes of their weights instead of objecting."""
    for name, shape in given.items():
        if found.get(name, shape) != shape and is_known(shape) and found[name] != tuple(shape):
            raise InferenceError("", f"{name!r} is {shape} and would have to be {found[name]}")


def is_known(shape: Shape | None) -> bool:
    if host.zero_is_a_size():
        return shape is not None and -1 not in shape
    return shape is not None and min(shape, default=0) > 0


class Analysis:
    """A symbol, with what has been worked out about it."""

    def __init__(self, symbol: Any) -> None:
        self.symbol = symbol
        self.arguments: list[str] = symbol.list_arguments()
        self.auxiliary: list[str] = symbol.list_auxiliary_states()
        self.names = frozenset(self.arguments + self.auxiliary)
        self.loops: Any = None
        self._survey: Survey | None = None
        self._roles: Roles | None = None
        # Far cheaper than parsing the JSON, and this is paid for every new bucket.
        listing = listing_of(symbol)
        self.slices = "\nOp:slice" in listing
        self.regroups = "\nOp:Reshape," in listing or "\nOp:SliceChannel," in listing
        self.has_custom_operators = "\nOp:Custom," in listing
        self.embeds = "\nOp:Embedding," in listing or "SparseEmbedding," in listing
        self._slopes: list[str] = _PRELU_SLOPE.findall(listing)
        self._reshapes, self._probe = self._watch_reshapes(listing)

    def _watch_reshapes(self, listing: str) -> tuple[list[list[Any]], Any]:
        """From 1.5, inference lets a Reshape change the number of values, so we ask for both of its shapes."""
        names = {f"{name}_output" for name in re.findall(r"\nOp:Reshape, Name=(.*)", listing)}
        if not names:
            return [], self.symbol
        results = outputs_named(self.symbol.get_internals(), names)
        # Other operators may share a Reshape's name.
        results = [result for result in results if len(results) == len(names) or _is_reshape(result)]
        pairs = [[result.get_children()[0], result] for result in results]
        return pairs, mx.sym.Group([self.symbol, *(side for pair in pairs for side in pair)])

    def shapes(self, known: dict[str, Shape]) -> Inferred:
        known = _among(known, self.names)
        asked = dict(known)
        for name in self._slopes:  # PReLU accepts any shape, so it is asked which one it needs
            if len(asked.get(name, ())) == 1 and asked[name][0] > 1:
                del asked[name]
        try:
            found = _inferred(self._probe, asked)
        except InferenceError:
            self._blame_a_reshape(known)
            raise
        outputs = found[1]
        count = len(outputs) - 2 * len(self._reshapes)
        for pair, before, after in zip(self._reshapes, outputs[count::2], outputs[count + 1 :: 2]):
            _check_reshape(pair, before, after)
        named = _by_name(self.arguments + self.auxiliary, found)
        if not known.items() <= named.items():
            # The names are listed again, since a symbol can be composed in place.
            named = _by_name(self._probe.list_arguments() + self._probe.list_auxiliary_states(), found)
            _check_kept(known, named)
        return Inferred(named, outputs[:count])

    def _blame_a_reshape(self, known: dict[str, Shape]) -> None:
        """The operator that objects may only be meeting what an earlier Reshape let through."""
        for pair in self._reshapes[:_RESHAPES_SUSPECTED]:
            part = mx.sym.Group(pair)
            try:
                shapes = infer(part, _among(known, part.list_inputs()))[1]
            except InferenceError:
                return
            _check_reshape(pair, *shapes)

    @property
    def has_reshapes(self) -> bool:
        return bool(self._reshapes)

    @property
    def roles(self) -> Roles:
        """Worked out on first use, which most programs never reach."""
        if self._roles is None:
            graph = self.survey(keep=False).graph
            finders = roles.labels, roles.unread_labels, roles.weights, roles.in_gradients, roles.sources_of_weights
            self._roles = Roles._make(
                [*(frozenset(find(graph)) for find in finders), roles.draws_random_numbers(graph)]
            )
        return self._roles

    def is_dynamic(self) -> bool:
        return any(may_have_dynamic_shape(op) for op in re.findall(r"\nOp:(\w+),", self.symbol.debug_str()))

    def survey(self, keep: bool = True) -> Survey:
        """A parsed graph is large, so buckets do not keep theirs."""
        survey = self._survey or Survey(self.symbol)
        if keep:
            self._survey = survey
        return survey


def _among(shapes: dict[str, Shape], names: Container[str]) -> dict[str, Shape]:
    return {name: shape for name, shape in shapes.items() if name in names}


def _check_reshape(pair: list[Any], before: Shape | None, after: Shape | None) -> None:
    if before is not None and after is not None and size(before) != size(after):
        raise InferenceError(
            pair[1].name, f"cannot reshape {before}, {size(before)} values, into {after}, {size(after)}"
        )


def _is_reshape(output: Any) -> bool:
    return output.debug_str().rpartition("\nOp:")[2].startswith("Reshape,")


class Survey:
    """A symbol's graph as plain data, and the shape of every edge in it."""

    def __init__(self, symbol: Any) -> None:
        self._internals = symbol.get_internals()
        self.graph = graph_of(mx.sym.Group([symbol, self._internals]))
        count = len(symbol.list_outputs())
        self.graph.heads, self._entries = self.graph.heads[:count], self.graph.heads[count:]
        self._names = frozenset(node.name for node in self.graph.nodes if node.is_variable)

    def shapes(self, known: dict[str, Shape]) -> Shapes:
        found = infer(self._internals, _among(known, self._names))[1]
        return {entry: shape for entry, shape in zip(self._entries, found) if shape is not None}

    def nodes(self) -> list[Any]:
        """Each node of the graph as a symbol. Changing one changes the graph."""
        position = {index: at for at, (index, _) in enumerate(self._entries)}
        return [self._internals[position[index]] for index in range(len(self.graph.nodes))]

    def first_reader(self, name: str) -> str:
        readers = [reader for index in self.graph.variables([name]) for reader in self.graph.readers[index]]
        return self.graph.nodes[readers[0]].name if readers else name

    def variables_of(self, operator: str) -> list[str]:
        nodes = self.graph.nodes
        read = [nodes[index] for node in nodes if node.name == operator for index, _ in node.inputs]
        return [node.name for node in read if node.is_variable]
