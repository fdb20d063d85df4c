"""Listing, inference, binding and `CachedOp`, for a graph that has a stand-in."""

from __future__ import annotations

import copy
from typing import Any, Callable, Collection, Mapping, Sequence

from mxfix import events
from mxfix.errors import GraphError
from mxfix.graph.errors import InferenceError
from mxfix.graph.inference import ShapeProbe, is_known
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.executors import ExecutorParts
from mxfix.host.graphs import InputKind
from mxfix.host.inference import dtype_of_code, infer_types
from mxfix.host.types import Context, Executor, NDArray, Symbol
from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.subgraphs.control_flow import executors
from mxfix.subgraphs.control_flow.stand_ins import Special, StandInUse, may_have_bodies, special
from mxfix.subgraphs.ordering import ranks
from mxfix.subgraphs.ordering.binding import Bind, SimpleBind
from mxfix.subgraphs.ordering.cached import CachedOp, Choice, Flags, has_static_shape, without_static_shape
from mxfix.subgraphs.ordering.notes import bound_symbol, notes_on, order_of

Inferred = Any  # lists for the arguments, the outputs and the auxiliary states; or three times None


def statistics_of(symbol: Symbol) -> frozenset[str]:
    """The names that C++ lists as arguments, though a body uses them as moving statistics."""
    known = special(symbol) if may_have_bodies() and not ranks.is_native() else None
    return frozenset() if known is None else known.statistics


def listed(symbol: Symbol, kind: InputKind, names: list[str]) -> list[str]:
    """The arguments without the statistics, or the auxiliary states with them."""
    statistics = statistics_of(symbol)
    if not statistics:
        return names
    if kind == InputKind.ARGUMENTS:
        return [name for name in names if name not in statistics]
    return [name for name in symbol.list_inputs() if name in statistics or name in names]


def refiled(symbol: Symbol, found: Inferred) -> Inferred:
    """Move the shapes or types of the statistics to the auxiliary states."""
    arguments, outputs, auxiliary = found
    if arguments is None or not statistics_of(symbol):
        return found
    names = [name for kind in (InputKind.ARGUMENTS, InputKind.AUXILIARY) for name in ranks.ranked_names(symbol, kind)]
    return _by_kind(symbol, dict(zip(names, arguments + auxiliary)), outputs)


def _by_kind(symbol: Symbol, named: Mapping[str, Any], outputs: list[Any]) -> Inferred:
    arguments, auxiliary = symbol.list_arguments(), symbol.list_auxiliary_states()
    return [named[name] for name in arguments], outputs, [named[name] for name in auxiliary]


def with_open_shapes(
    symbol: Symbol, natively: Callable[[], Inferred], known: Mapping[str, Any], partial: bool
) -> Inferred:
    """Infer through `cond` and `while_loop`, if MXNet stops there. A `foreach` that meets their results may fail."""
    try:
        found = natively()
    except mx.base.MXNetError:
        through = _through_branches(symbol, known, partial)
        if through is None:
            raise
        return through
    if partial or found[0] is None:
        return _through_branches(symbol, known, partial) or found
    return found


def _through_branches(symbol: Symbol, known: Mapping[str, Any], partial: bool) -> Inferred | None:
    graph = special(symbol)
    through = graph.shapes(known) if graph is not None and graph.has_open_shapes else None
    if through is None or not (partial or all(map(is_known, [*through[0].values(), *through[1]]))):
        return None
    return _by_kind(symbol, *through)


def bind(bind_graph: Callable[[Symbol, Bind], Executor], symbol: Symbol, call: Bind) -> Executor:
    graph = special(symbol)
    if graph is None:
        return bind_graph(symbol, call)
    call = _with_statistics_as_states(symbol, graph, call)
    arrays = {**_named(call.args, symbol.list_arguments()), **_named(call.aux_states, symbol.list_auxiliary_states())}
    if not graph.statistics <= set(arrays):
        message = f"No arrays were given for the moving statistics {sorted(graph.statistics.difference(arrays))}."
        remedy = "They are auxiliary states. Give them in aux_states, or by name among the arguments."
        notice = events.Notice(events.REFUSE, "statistics not set", message, remedy, GraphError, (ValueError,))
        raise events.refusal(notice)
    shapes = {name: arrays[name].shape for name in graph.inputs if isinstance(arrays.get(name), mx.nd.NDArray)}
    return _bound(
        lambda each: bind_graph(each, call), symbol, graph, _use(call.ctx, call.wants_gradients(symbol)), shapes
    )


def _named(values: Any, names: list[str]) -> dict[str, Any]:
    return values if isinstance(values, dict) else dict(zip(names, values or ()))


def _with_statistics_as_states(symbol: Symbol, graph: Special, call: Bind) -> Bind:
    """A program that was written for stock gives them among the arguments."""
    native, arguments = ranks.ranked_names(symbol, InputKind.ARGUMENTS), symbol.list_arguments()
    if not graph.statistics or not (isinstance(call.args, dict) or len(call.args) == len(native) != len(arguments)):
        return call
    given = _named(call.args, native)
    states = _named(call.aux_states, ranks.ranked_names(symbol, InputKind.AUXILIARY))
    if isinstance(call.aux_states, list) and len(call.aux_states) == len(symbol.list_auxiliary_states()):
        return call
    gradients, requests = (
        _named(each, native) if isinstance(each, list) and len(each) == len(native) else each
        for each in (call.args_grad, call.grad_req)
    )
    moved = {name: given[name] for name in graph.statistics if name in given}
    return call._replace(args=given, args_grad=gradients, grad_req=requests, aux_states={**moved, **states})


def simple_bind(
    bind_graph: Callable[[Symbol, SimpleBind, dict[str, Any]], Executor],
    symbol: Symbol,
    call: SimpleBind,
    shapes: dict[str, Any],
) -> Executor:
    graph = special(symbol)
    if graph is None:
        return bind_graph(symbol, call, shapes)
    known = {name: shape for name, shape in shapes.items() if isinstance(shape, tuple) and name in graph.inputs}
    # A stand-in need not be able to infer the shapes of its weights.
    known = {**all_shapes(symbol, known), **known}
    use = _use(call.ctx, call.wants_gradients(symbol))
    if graph.statistics:
        call = call._replace(type_dict=_with_types_of_statistics(symbol, graph, call.type_dict))
    weights = [name for name in symbol.list_arguments() if name not in shapes]
    return _bound(lambda each: bind_graph(each, call, {**shapes, **known}), symbol, graph, use, known, weights)


def _with_types_of_statistics(symbol: Symbol, graph: Special, types: dict[str, Any] | None) -> dict[str, Any]:
    """Before 1.7, a `BatchNorm` fails at once on data of unknown type."""
    if types is None:  # as MXNet reads that
        declared = symbol.attr_dict()
        codes = {name: declared.get(name, {}).get("__dtype__", 0) for name in symbol.list_arguments()}
        types = {name: dtype_of_code(int(code)) for name, code in codes.items()}
    found = dict(zip(symbol.list_auxiliary_states(), infer_types(symbol, types)[2] or ()))
    return {**{name: found[name] for name in graph.statistics if found.get(name) is not None}, **types}


def all_shapes(symbol: Symbol, known: dict[str, Shape]) -> dict[str, Shape]:
    """Those of the variables that can be inferred; none if the given ones do not fit."""
    try:
        return ShapeProbe(symbol).infer(known, strict=False).named
    except InferenceError:
        return {}


def _use(context: Context, wants_gradients: bool) -> StandInUse:
    return StandInUse(in_executor=True, wants_gradients=wants_gradients, on_cpu=context.device_type != "gpu")


def _bound(
    bind_graph: Callable[[Symbol], Executor],
    symbol: Symbol,
    graph: Special,
    use: StandInUse,
    shapes: Mapping[str, Shape],
    new_weights: Collection[str] = (),
) -> Executor:
    stand_in = graph.stand_in(use, shapes)
    executor = bind_graph(symbol if stand_in.symbol is None else stand_in.symbol)
    if stand_in.symbol is not None:
        parts, notes = ExecutorParts(executor), order_of(executor)
        notes.bound_symbol, notes.is_for_its_shapes = bound_symbol(executor), stand_in.is_for_these_shapes
        inputs, parts.symbol = notes_on(parts.symbol).inputs, copy.copy(symbol)
        notes_on(parts.symbol).inputs = inputs
    if graph.has_bodies:
        has_namesakes = len(set(graph.inputs)) < len(graph.inputs)  # MXNet then has no dicts
        executors.adopt(executor, () if has_namesakes else graph.statistics, new_weights)
    return executor


class Operators:
    """The `CachedOp`s that run in place of a symbol's own. Only a call shows its shapes, and whether it is recorded."""

    def __init__(self, symbol: Symbol, flags: Flags) -> None:
        self._symbol, self._flags = symbol, flags
        self._graph: Special | None = None  # found at the first call, when the order of a loop's inputs is decided
        self._made: Recent[CachedOp | None] = Recent(16)

    def choose(self, arrays: Sequence[NDArray]) -> CachedOp | None:
        """The arrays are in the order of C++."""
        graph = self._graph = self._graph or special(self._symbol)
        if graph is None or len(arrays) != len(graph.inputs) or not arrays or not settings.is_on("control_flow"):
            return None
        use = StandInUse(False, bool(mx.autograd.is_recording()), arrays[0].context.device_type != "gpu")
        shapes = [array.shape for array in arrays] if graph.depends_on_shapes(use) else []
        key = use, tuple(shapes)
        if key not in self._made:
            symbol, flags = graph.stand_in(use, dict(zip(graph.inputs, shapes))).symbol, self._flags
            # A loop that lives from call to call differentiates the oldest call that it has recorded.
            if use.wants_gradients and graph.has_bodies and has_static_shape(flags):
                symbol, flags = self._symbol if symbol is None else symbol, without_static_shape(flags)
            with ranks.native_order():
                self._made.add(key, None if symbol is None else mx.nd.CachedOp(symbol, flags))
        return self._made[key]


def operators_for(symbol: Symbol) -> Callable[[Flags], Choice] | None:
    return None if special(symbol) is None else lambda flags: Operators(symbol, flags).choose
