"""The graph that runs in place of one with control flow or sequence lengths. The user's own is never changed."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from mxfix import events, host
from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.errors import InferenceError
from mxfix.graph.inference import ShapeProbe, is_known
from mxfix.graph.model import Shape
from mxfix.graph.operators import COND, FOREACH, WHILE
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.graphs import InputKind, contents_of, has_built_control_flow, native_names
from mxfix.host.types import Symbol
from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.subgraphs.control_flow import gradients, scans, statistics, terms, wrapping
from mxfix.subgraphs.control_flow.flattening import flattened
from mxfix.subgraphs.control_flow.lengths import OverLengths, listed_last, only_in_float32
from mxfix.subgraphs.control_flow.terms import Body, Flow
from mxfix.subgraphs.ordering import loading

_NOTES = "mxfix_control_flow"


class StandInUse(NamedTuple):
    """What a graph is to run as."""

    in_executor: bool  # otherwise in a CachedOp
    wants_gradients: bool
    on_cpu: bool


class StandIn(NamedTuple):
    symbol: Symbol | None  # None if the user's will do
    is_for_these_shapes: bool = False  # MXNet cannot reshape it


class Special:
    """What is known of one such graph."""

    def __init__(self, symbol: Symbol) -> None:
        self.inputs, self._parsed, self._model = native_names(symbol), graph_of(symbol), type(symbol)
        graph = self.graph()
        # A graph that was loaded without mxfix has been listed as on stock.
        self._pairs = statistics.in_bodies if may_have_bodies() else lambda _: []
        in_bodies = frozenset(value.term.name for pair in self._pairs(graph) for value in pair)
        self.statistics = in_bodies.difference(native_names(symbol, InputKind.AUXILIARY))
        self.has_open_shapes = not host.infers_through_branches() and any(
            map(wrapping.has_open_shapes, terms.walk_all(graph.heads))
        )
        self._is_open_in_a_scan = self.has_open_shapes and bool(scans.with_open_shapes(graph))
        self.has_bodies = any(isinstance(term, Flow) for term in terms.walk(graph.heads))
        self._stand_ins: Recent[StandIn] = Recent(16)

    def graph(self) -> Body:
        return terms.read(self._parsed)

    def _symbol(self, heads: list[Value]) -> Symbol:
        symbol = symbol_of(graph_from(heads, self._parsed.attrs), self._model)
        vars(symbol.handle)[_NOTES] = None
        return symbol

    def flat_symbol(self) -> Symbol:
        flat = flattened(self.graph())
        return self._symbol([*flat.heads, *flat.results.values(), *flat.others])

    def shapes(self, known: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]] | None:
        """Of the variables and the outputs, as far as they can be inferred; None if the shapes vary or do not fit."""
        graph = self.graph()
        found = self._inferred(graph, known)
        if found is None:
            return None
        return {term.name: found[Value(term)] for term in graph.slots}, [found[head] for head in graph.heads]

    def _inferred(self, graph: Body, known: Mapping[str, Any]) -> dict[Value, Any] | None:
        flat = flattened(graph)
        asked = {**dict(zip(graph.heads, flat.heads)), **flat.results, **{each: each for each in flat.others}}
        try:
            return dict(zip(asked, ShapeProbe(self._symbol(list(asked.values()))).outputs_as_given(known)))
        except InferenceError:
            return None

    def _known_shapes(self, graph: Body, known: Mapping[str, Shape]) -> dict[Value, Shape]:
        return {value: tuple(shape) for value, shape in (self._inferred(graph, known) or {}).items() if is_known(shape)}

    def depends_on_shapes(self, use: StandInUse) -> bool:
        """A CachedOp finds shapes as it runs, and needs them beforehand only inside a `foreach`."""
        return self.has_open_shapes if use.in_executor else self._is_open_in_a_scan

    def stand_in(self, use: StandInUse, shapes: Mapping[str, Shape]) -> StandIn:
        key = use, frozenset(shapes.items() if self.depends_on_shapes(use) else ())
        return self._stand_ins[key] if key in self._stand_ins else self._stand_ins.add(key, self._build(use, shapes))

    def _build(self, use: StandInUse, shapes: Mapping[str, Shape]) -> StandIn:
        graph = self.graph()
        before = graph_from(graph.heads, {}).to_json()
        has_lengths = use.on_cpu and _heed_lengths(graph)
        if self._is_open_in_a_scan:
            found = self._known_shapes(graph, shapes)
            for scan in scans.with_open_shapes(graph):
                if scan.inputs[0] in found:
                    scans.count_steps(scan, found[scan.inputs[0]][0])
        pairs = self._pairs(graph)
        if use.wants_gradients and pairs:
            statistics.keep_moving(graph, pairs)
        if use.in_executor or use.wants_gradients:
            statistics.declare(graph, pairs)
        gradients.give_constants_an_input(graph)
        if use.wants_gradients:
            gradients.give_every_gradient(graph, gates_scans=host.infers_through_branches())
        known = self._known_shapes(graph, shapes) if use.in_executor and self.has_open_shapes else {}
        anyway = _with_own_shapes() if use.in_executor and use.wants_gradients else ()
        if known or anyway:
            wrapping.wrap(graph, known, self._parsed.attrs, anyway)
        if graph_from(graph.heads, {}).to_json() == before:
            return StandIn(None)
        # Arrays go by position, so this may never fail in silence.
        assert [term for term in terms.walk(graph.heads) if term.is_variable] == list(graph.slots)
        events.fixed("control flow", "A graph with a loop, a branch or sequence lengths was rewritten to run rightly.")
        return StandIn(self._symbol(graph.heads), has_lengths or bool(known) or bool(pairs))


def _with_own_shapes() -> tuple[str, ...]:
    """The operators that an executor can run inside a `_CachedOp` without being told their shapes."""
    if not host.binds_cached_ops():
        return ()
    return (FOREACH, WHILE, COND) if host.infers_through_branches() else (FOREACH,)


def _heed_lengths(body: Body) -> bool:
    """Replace each `RNN` that is given lengths. Returns whether there is one."""
    found: list[Body] = []

    def replaced(term: Term) -> list[Value] | None:
        found.extend(filter(_heed_lengths, term.bodies if isinstance(term, Flow) else ()))
        if term.op != "RNN" or not term.flag("use_sequence_length"):
            return None
        found.append(body)
        with mx.name.NameManager(), mx.name.Prefix(f"{term.name}_"):
            inputs = [mx.sym.var(str(slot)) for slot in range(len(term.inputs))]
            inputs[-1] = listed_last(inputs[-1], inputs[1:-1])
            inputs[2] = only_in_float32(inputs[2])
            outputs = mx.sym.Group(OverLengths(mx.sym, term.attrs, f"Operator {term.name}").outputs(*inputs))
        written = terms.read(graph_of(outputs))
        written.slots = {variable: int(variable.name) for variable in written.slots}
        return terms.called(written, term.inputs)

    terms.rewrite(body, replaced)
    return bool(found)


def may_have_bodies() -> bool:
    """Until a loop or branch is built or loaded, listing a symbol's inputs need not look for one."""
    return has_built_control_flow() or loading.has_loaded_subgraphs()


def special(symbol: Symbol) -> Special | None:
    """None for a graph that needs nothing."""
    if not (settings.is_on("control_flow") and contents_of(symbol).is_special):
        return None
    notes = vars(symbol.handle)
    if _NOTES not in notes or (notes[_NOTES] and notes[_NOTES].inputs != native_names(symbol)):  # composed in place
        notes[_NOTES] = Special(symbol)
    return notes[_NOTES]


def flat_symbol(symbol: Symbol) -> Symbol:
    """A graph without control flow in which the same variables have the same roles."""
    known = special(symbol) if not host.infers_through_branches() else None
    return symbol if known is None else known.flat_symbol()
