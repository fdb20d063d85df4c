"""Every loader passes through here, on its way to C++."""

from __future__ import annotations

import codecs
import threading
from typing import Callable, Mapping

from mxfix import events, host
from mxfix.errors import GraphError
from mxfix.graph.early_pooling import may_round_up
from mxfix.graph.errors import InferenceError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import Document, Graph, Shape, dump_json, parse_json
from mxfix.graph.symbols import symbol_of
from mxfix.host.graphs import referent
from mxfix.host.types import NDArray, Symbol
from mxfix.settings import settings
from mxfix.subgraphs.ordering import body_inputs, ranks
from mxfix.subgraphs.ordering.notes import notes_on, notes_on_handle
from mxfix.undo import Temporarily


class _ChosenOrder(threading.local):
    def __init__(self) -> None:
        self.order: str | None = None


_choice = _ChosenOrder()


class _Seen:
    """Until a graph with such a loop is loaded, nothing has to look for one."""

    subgraphs = False
    undecided_loops = False


def has_loaded_subgraphs() -> bool:
    return _Seen.subgraphs


def subgraph_order(order: str) -> Temporarily:
    """Inside a `with` statement, graphs that are loaded count their loops' inputs in this order.

    "depth_first" is MXNet's own; "arg_nodes" is the order in which each subgraph declares its variables.
    """
    if order not in (body_inputs.DEPTH_FIRST, body_inputs.ARG_NODES):
        raise ValueError(f"The order must be 'depth_first' or 'arg_nodes', not {order!r}.")
    return Temporarily(_choice, order=order)


def _refusal(source: str, problem: str) -> Exception:
    remedy = "Restore it from its origin, or save it again from MXNet."
    return events.refusal(events.Notice(events.REFUSE, "malformed graph", f"{source} {problem}.", remedy, GraphError))


def _parse(text: bytes, source: str) -> Document | None:
    """None for what is not JSON in UTF-8. MXNet's reader accepts some of that, such as text after the end."""
    try:
        return parse_json(text.decode("utf-8"))
    except ValueError:
        return None
    except RecursionError:
        raise _refusal(source, f"is nested too deeply; subgraphs may be nested {body_inputs.DEEPEST} deep") from None


def _say_where_it_is_broken(text: bytes, source: str) -> None:
    try:
        parse_json(text.decode("utf-8"))
    except UnicodeDecodeError as error:
        raise _refusal(source, f"is not UTF-8 text: {error}") from None
    except (ValueError, RecursionError) as error:
        raise _refusal(source, f"is not valid JSON: {error}") from None


def _prepare(document: Document, source: str) -> list[str]:
    """Rewrites the document as the groups that are on would have it. Returns the names of the nodes changed."""
    changed = []
    try:
        if settings.is_on("control_flow"):
            changed += body_inputs.choose_readings(document, _choice.order)
            _Seen.undecided_loops |= bool(body_inputs.undecided(document))
        if settings.is_on("order"):
            changed += body_inputs.restore_partitions(document)
        _Seen.subgraphs |= any(body_inputs.operators_with_subgraphs(document))
        ranks.watch(body_inputs.bearers_of(ranks.RANK, document))
    except body_inputs.Malformed as error:
        raise _refusal(source, f"cannot be loaded: {error}") from None
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise _refusal(source, f"is not laid out as a graph: {error!r}") from None
    return changed


def load(data: bytes, source: str, out: object, as_it_is: Callable[[], int], rewritten: Callable[[bytes], int]) -> int:
    """Returns the status of whichever native call was made. `out` is the reference to the new symbol's handle."""
    text = data[len(codecs.BOM_UTF8) :] if data.startswith(codecs.BOM_UTF8) else data
    concerns_us = b'"subgraphs"' in text or ranks.RANK.encode() in text
    document = _parse(text, source) if concerns_us else None
    changed = [] if document is None else _prepare(document, source)
    if document is not None and changed:
        text = dump_json(document).encode("utf-8")
        events.fixed("subgraph inputs", f"A loaded graph was rewritten for MXNet to read, at operator {changed[0]}.")
    status = as_it_is() if text is data else rewritten(text)
    if status != 0:
        _say_where_it_is_broken(text, source)
    elif concerns_us and document is None:
        events.stood_aside("loading a graph with subgraphs", "MXNet reads it, but it is not JSON in UTF-8")
    handle = referent(out) if may_round_up(text) else None
    if handle is not None:
        notes_on_handle(handle).may_round_up = True
    return status


def is_undecided(symbol: Symbol) -> bool:
    if not _Seen.undecided_loops or not settings.is_on("control_flow"):
        return False
    notes = notes_on(symbol)
    if notes.is_undecided is None:
        notes.is_undecided = body_inputs.OTHER_READING in host.whole_json(symbol)
    return notes.is_undecided


def settle(symbol: Symbol, shapes: Mapping[str, object]) -> None:
    """A loader has no shapes, so a graph that its names left undecided is decided by the first that it meets."""
    text = host.whole_json(symbol)
    with subgraph_order(body_inputs.DEPTH_FIRST):
        readings = [symbol_of(Graph.from_document(body_inputs.settled(text, other))) for other in (False, True)]
    names = set(symbol.list_inputs())
    known = {str(name): shape for name, shape in shapes.items() if str(name) in names and isinstance(shape, tuple)}
    scores = [_how_well_it_fits(reading, known) for reading in readings]
    if min(scores) == max(scores):
        if max(scores) < _COMPLETE:
            return
        operators = ", ".join(body_inputs.undecided(parse_json(text)))
        message = f"The inputs of {operators} can be read in two orders, and neither names nor shapes decide."
        remedy = 'MXNet\'s own order is used. Say which is meant: load under `with mxfix.subgraph_order("depth_first")`'
        remedy += ' or `with mxfix.subgraph_order("arg_nodes")`.'
        events.emit(events.Notice(events.WARN, "ambiguous subgraph", message, remedy, GraphError))
    chosen = readings[scores.index(max(scores))]
    symbol.handle, chosen.handle = chosen.handle, symbol.handle


def settle_by_arrays(symbol: Symbol, arrays: list[NDArray] | dict[str, NDArray]) -> None:
    named = arrays.items() if isinstance(arrays, dict) else zip(symbol.list_arguments(), arrays)
    settle(symbol, {name: getattr(array, "shape", None) for name, array in named})


_REJECTED, _INCOMPLETE, _COMPLETE = range(3)


def _how_well_it_fits(symbol: Symbol, known: dict[str, Shape]) -> int:
    try:
        found = ShapeProbe(symbol).infer(known, strict=False).named
        return _COMPLETE if found.keys() >= set(symbol.list_arguments()) else _INCOMPLETE
    except InferenceError:
        return _REJECTED
