"""The one way in which mxfix asks MXNet for shapes. It leaves no trace: nothing is printed, bound or run.

MXNet's answer alone is no proof that shapes fit, so this checks what it lets through:
- From 1.5, a `Reshape` may change the number of values.
- `BatchNorm`, `InstanceNorm` and PReLU overwrite the shapes of their weights and do not object.
- `where` accepts a condition of any shape, and then reads out of bounds.
- Some operators divide by the size of an empty axis; see `guards`.
"""

from __future__ import annotations

import re
from typing import Any, Mapping, NamedTuple

from mxfix import host
from mxfix.graph import guards, listings
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Node, Shape, size
from mxfix.graph.operators import OPERATORS
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.graphs import apply_operator, has_control_flow, outputs_named
from mxfix.host.inference import infer_shapes
from mxfix.host.types import Symbol

_WATCHED = ("where", *(op for op, info in OPERATORS.items() if info.divisors))
_PRELU_SLOPE = re.compile(r"\nOp:LeakyReLU, .*\nInputs:\n.*\n\targ\[1\]=(.*)\(0\) version")
_GUARD_NUMBER = re.compile(rf"{guards.GUARD}(\d+)")
_RESHAPES_SUSPECTED = 8


class Inferred(NamedTuple):
    named: dict[str, Shape]  # arguments and auxiliary states, where known
    outputs: list[Shape | None]


def is_known(shape: Shape | None) -> bool:
    if host.zero_is_a_size():
        return shape is not None and -1 not in shape
    return shape is not None and min(shape, default=0) > 0


def native_reason(error: Exception) -> str:
    """MXNet's message without its clock time, source position and stack trace."""
    text = str(error).split("Stack trace")[0].split("\n")
    lines = [line for line in text if not line.startswith(("Traceback", "  File ", "  [bt]"))]
    return re.sub(r"^\w*Error: |\[\d+:\d+:\d+\] \S+:\d+: ", "", " ".join(" ".join(lines).split()))


class _Watched(NamedTuple):
    """An operator that needs a check or a guard, with its first input and its output as symbols."""

    node: Node
    data: Symbol
    result: Symbol
    earlier: list[Symbol]  # outputs that inference has to meet first, as it would without guards

    def guarded(self, number: int) -> list[Symbol]:
        """Outputs that put the operator between its guards, in the order in which MXNet meets them."""
        name, attrs = f"{guards.GUARD}{number}", guards.guard_attributes(self.node)
        heads = list(self.earlier)
        if guards.may_divide_by_zero(self.node):
            flat = apply_operator("Reshape", name, self.data, guards.FLAT) if self.node.op == "Reshape" else self.data
            count = self.node.number("num_args", 1) if self.node.text("sample_type") == "nearest" else 1
            others = [self.result.get_children()[slot] for slot in range(1, count)]
            heads += [apply_operator("max", name, each, attrs) for each in (flat, *others)]
            heads += [self.result, apply_operator("max", name, self.data, attrs)]
        return heads + ([apply_operator("max", name, self.result, {})] if guards.may_become_empty(self.node) else [])


def _watched_in(symbol: Symbol, listing: str) -> list[_Watched]:
    """Found in the listing, which is far cheaper than parsing the JSON."""
    nodes = listings.operators(listing, _WATCHED)
    names = {node.name for node in nodes if node.op in ("Reshape", "where") or guards.may_divide_by_zero(node)}
    if not names:
        return []
    nodes = [node for node in nodes if node.name in names]
    internals = symbol.get_internals()
    places = outputs_named(internals, [f"{name}_output{end}" for name in names for end in ("", "0")])
    if len(places) != len(nodes):  # other operators share a name with one of these
        places = [at for at in places if listings.last_operator(internals[at].debug_str()) in _WATCHED]
    watched = []
    for node, start, at in zip(nodes, [0, *places], places):
        earlier = [internals[each] for each in range(start, at)] if host.misreads_unknown_shapes() else []
        watched.append(_Watched(node, internals[at].get_children()[0], internals[at], earlier))
    return watched


class _Query:
    """Some outputs as one symbol, whose variables are listed once."""

    def __init__(self, heads: list[Symbol], has_bodies: bool) -> None:
        self.symbol = heads[0] if len(heads) == 1 else mx.sym.Group(heads)
        if has_bodies:
            graph = graph_of(self.symbol)
            guarded = guards.with_guards_in_bodies(graph)
            self.symbol = self.symbol if guarded is graph else symbol_of(guarded)
        self._names = self._listed()
        self._takes = frozenset(self._names)

    def _listed(self) -> list[str]:
        return self.symbol.list_arguments() + self.symbol.list_auxiliary_states()

    def ask(self, known: Mapping[str, Shape]) -> tuple[dict[str, Any], list[Any]]:
        """MXNet's answer for the variables and the outputs, complete or not."""
        known = {name: shape for name, shape in known.items() if name in self._takes}
        try:
            arguments, outputs, auxiliary = infer_shapes(self.symbol, known, partial=False)
            if arguments is None:
                arguments, outputs, auxiliary = infer_shapes(self.symbol, known, partial=True)
        except mx.base.MXNetError as error:
            parts = re.match(r"(?:Error in operator (.*?): )?(.*)", native_reason(error))
            assert parts is not None
            operator, detail = parts.groups("")
            detail = re.sub(r"^Check failed: .*?\(-?\d+ vs\. -?\d+\)[ :]+(?=\S)", "", detail)
            raise InferenceError(operator, detail) from None
        variables = dict(zip(self._names, arguments + auxiliary))
        if not known.items() <= variables.items():  # a symbol can be composed in place, which moves its variables
            variables = dict(zip(self._listed(), arguments + auxiliary))
        return variables, outputs


class ShapeProbe:
    """Infers the shapes of one symbol, as often as it is asked. `listing` is its `debug_str`, if that is at hand."""

    def __init__(self, symbol: Symbol, listing: str | None = None) -> None:
        listing = listing or symbol.debug_str()
        self._symbol, self._has_bodies = symbol, has_control_flow(listing)
        self._slopes: list[str] = _PRELU_SLOPE.findall(listing)
        self._watched = _watched_in(symbol, listing)
        self._checked = [each for each in self._watched if each.node.op in ("Reshape", "where")]
        self._queries: dict[frozenset[int], tuple[_Query, int]] = {}

    @property
    def has_reshapes(self) -> bool:
        return any(each.node.op == "Reshape" for each in self._checked)

    def infer(self, known: Mapping[str, Shape], *, strict: bool = True, exact: bool = False) -> Inferred:
        """Return the shapes that follow from the known ones, or raise an InferenceError. Other names are ignored.

        Without `strict`, a Reshape may lose values and a PReLU keeps any slope. That is for callers who measure how
        an axis follows the inputs, at shapes that the graph need not run. With `exact`, a `where` may not stretch a
        short condition along an axis, which stock does without a word.
        """
        asked = dict(known)
        for name in self._slopes if strict else ():  # PReLU accepts any shape, so it is asked which one it needs
            if len(asked.get(name, ())) == 1 and asked[name][0] > 1:
                del asked[name]
        try:
            variables, outputs = self._ask(asked)
        except InferenceError:
            if strict:
                self._blame_a_reshape(known)
            raise
        shapes = [shape if is_known(shape) else None for shape in outputs]
        count = len(shapes) - 2 * len(self._checked)
        for each, data, result in zip(self._checked, shapes[count::2], shapes[count + 1 :: 2]):
            if strict or each.node.op == "where":
                _check_sizes(each.node, data, result, exact=exact)
        named = {name: shape for name, shape in variables.items() if is_known(shape)}
        for name, shape in known.items():
            if named.get(name, shape) != shape and is_known(shape) and named[name] != tuple(shape):
                raise InferenceError("", f"{name!r} is {shape} and would have to be {named[name]}")
        return Inferred(named, shapes[:count])

    def outputs_as_given(self, known: Mapping[str, Shape]) -> list[Any]:
        """The shapes of the outputs as `infer_shape_partial` would give them, with nothing checked."""
        outputs = self._ask(known)[1]
        return outputs[: len(outputs) - 2 * len(self._checked)]

    def _ask(
        self, known: Mapping[str, Shape], unguarded: frozenset[int] = frozenset()
    ) -> tuple[dict[str, Any], list[Any]]:
        """The variables; and the outputs, followed by the input and the result of each checked operator."""
        query, first = self._query(unguarded)
        try:
            variables, outputs = query.ask(known)
            return variables, outputs[first:]
        except InferenceError as error:
            if not first:
                raise
            guard = _GUARD_NUMBER.fullmatch(error.operator)
        if guard is None:
            # Guards change the order of the nodes, and so which of them objects first. None of them is needed up to it.
            return self._ask(known, frozenset(range(len(self._watched))))
        node, data, *_ = self._watched[int(guard[1])]
        shape = tuple(ShapeProbe(data).outputs_as_given(known)[0] or ())
        if guards.is_harmless(node, shape):
            return self._ask(known, unguarded | {int(guard[1])})
        if node.op == "Reshape" and is_known(shape) and size(shape):
            spec = node.attrs.get("shape") or node.attrs.get("target_shape")
            raise InferenceError(node.name, f"cannot reshape {shape}, {size(shape)} values, into {spec}")
        raise InferenceError(node.name, f"it cannot take an input of shape {shape}")

    def _query(self, unguarded: frozenset[int]) -> tuple[_Query, int]:
        """What to ask, and how many of its first outputs serve only the guards."""
        if unguarded not in self._queries:
            first = [head for at, each in enumerate(self._watched) if at not in unguarded for head in each.guarded(at)]
            last = [side for each in self._checked for side in (each.data, each.result)]
            self._queries[unguarded] = _Query([*first, self._symbol, *last], self._has_bodies), len(first)
        return self._queries[unguarded]

    def _blame_a_reshape(self, known: Mapping[str, Shape]) -> None:
        """The operator that objects may only be meeting what an earlier Reshape let through."""
        for node, data, result, _ in [each for each in self._checked if each.node.op == "Reshape"][
            :_RESHAPES_SUSPECTED
        ]:
            try:
                shapes = ShapeProbe(mx.sym.Group([data, result])).infer(known, strict=False).outputs
            except InferenceError:
                return
            _check_sizes(node, *shapes)


def _check_sizes(node: Node, data: Shape | None, result: Shape | None, *, exact: bool = False) -> None:
    if data is None or result is None or size(data) == size(result):
        return
    if node.op == "Reshape":
        raise InferenceError(node.name, f"cannot reshape {data}, {size(data)} values, into {result}, {size(result)}")
    # Each value of a smaller condition stands for a run of values, so a column chooses whole rows.
    is_a_column = any(size(result[:axis]) == size(data[:axis]) == size(data) for axis in range(len(result)))
    if size(result) and (not size(data) or size(result) % size(data) or (exact and not is_a_column)):
        raise InferenceError(node.name, f"a condition of shape {data} cannot choose among values of shape {result}")
