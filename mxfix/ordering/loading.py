"""Every loader passes through here, on its way to C++."""

from __future__ import annotations

import codecs
import json
import threading
from typing import Any, Callable

from mxfix import events, host
from mxfix.errors import GraphError
from mxfix.graph import subgraphs
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.ordering.ranks import RANK, Seen
from mxfix.settings import settings
from mxfix.shapes.inference import Rejected, infer
from mxfix.undo import Temporarily


class _Choice(threading.local):
    def __init__(self) -> None:
        self.order: str | None = None


_choice = _Choice()


def subgraph_order(order: str) -> Temporarily:
    """Inside a `with` statement, graphs that are loaded count their loops' inputs in this order.

    "depth_first" is MXNet's own; "arg_nodes" is the order in which each subgraph declares its variables.
    """
    if order not in (subgraphs.DEPTH_FIRST, subgraphs.ARG_NODES):
        raise ValueError(f"The order must be 'depth_first' or 'arg_nodes', not {order!r}.")
    return Temporarily(_choice, order=order)


def _refusal(source: str, problem: str) -> Exception:
    remedy = "Restore it from its origin, or save it again from MXNet."
    return events.refusal(events.Notice(events.REFUSE, "malformed graph", f"{source} {problem}.", remedy, GraphError))


def _parse(data: bytes, source: str) -> Any:
    try:
        return json.loads(data.decode("utf-8"), strict=False)
    except UnicodeDecodeError as error:
        raise _refusal(source, f"is not UTF-8 text: {error}") from None
    except ValueError as error:
        raise _refusal(source, f"is not valid JSON: {error}") from None
    except RecursionError:
        raise _refusal(source, f"is nested too deeply; subgraphs may be nested {subgraphs.DEEPEST} deep") from None


def load(data: bytes, source: str, as_it_is: Callable[[], int], rewritten: Callable[[bytes], int]) -> int:
    """Returns the status of whichever native call was made."""
    text = data[len(codecs.BOM_UTF8) :] if data.startswith(codecs.BOM_UTF8) else data
    if b'"subgraphs"' in text:
        document = _parse(text, source)
        try:
            changed = subgraphs.prepare(document, _choice.order)
        except subgraphs.Malformed as error:
            raise _refusal(source, f"cannot be loaded: {error}") from None
        except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
            raise _refusal(source, f"is not laid out as a graph: {error!r}") from None
        if changed:
            text = subgraphs.dumps(document).encode("utf-8")
            events.fixed(
                "subgraph inputs", f"A loaded graph was rewritten for MXNet to read, at operator {changed[0]}."
            )
        Seen.undecided_loops |= subgraphs.OTHER_READING.encode() in text
    Seen.ranks |= RANK.encode() in text
    status = as_it_is() if text is data else rewritten(text)
    if status != 0:
        _parse(text, source)  # for a message that says where
    return status


def is_undecided(symbol: Any) -> bool:
    return (
        Seen.undecided_loops and settings.is_on("control_flow") and subgraphs.OTHER_READING in host.whole_json(symbol)
    )


def settle(symbol: Any, shapes: dict[str, Shape]) -> None:
    """A loader has no shapes, so a graph that its names left undecided is decided by the first that it meets."""
    text = host.whole_json(symbol)
    with subgraph_order(subgraphs.DEPTH_FIRST):
        readings = [mx.sym.load_json(subgraphs.dumps(subgraphs.settled(text, other))) for other in (False, True)]
    names = set(symbol.list_inputs())
    known = {name: tuple(shape) for name, shape in shapes.items() if name in names and shape is not None}
    scores = [_how_well_it_fits(reading, known) for reading in readings]
    if scores[0] == scores[1]:
        if scores[0] < _COMPLETE:
            return
        operators = ", ".join(subgraphs.undecided(json.loads(text, strict=False)))
        message = f"The inputs of {operators} can be read in two orders, and neither names nor shapes decide."
        remedy = 'MXNet\'s own order is used. Say which is meant: load under `with mxfix.subgraph_order("depth_first")`'
        remedy += ' or `with mxfix.subgraph_order("arg_nodes")`.'
        events.emit(events.Notice(events.WARN, "ambiguous subgraph", message, remedy, GraphError))
    chosen = readings[scores.index(max(scores))]
    symbol.handle, chosen.handle = chosen.handle, symbol.handle


_REJECTED, _INCOMPLETE, _COMPLETE = range(3)


def _how_well_it_fits(symbol: Any, known: dict[str, Shape]) -> int:
    try:
        return _INCOMPLETE if None in infer(symbol, known)[0] else _COMPLETE
    except Rejected:
        return _REJECTED
