"""Variables that were made in a loop or branch, and may be read outside it too."""

from __future__ import annotations

import copy
import json
from typing import Iterable

from mxfix import events, host
from mxfix.graph import subgraphs
from mxfix.graph.gradients import write_every_gradient
from mxfix.host import mx
from mxfix.host.graphs import Inputs, native_names
from mxfix.host.types import Symbol
from mxfix.ordering.notes import notes_on
from mxfix.settings import settings

# Every node that is made in a body bears the body's name under this key.
SCOPE = "__subgraph_name__"

_made_in_bodies: set[str] = set()


def watch(names: Iterable[str]) -> None:
    _made_in_bodies.update(names)


def safe_to_differentiate(symbol: Symbol) -> Symbol:
    """The symbol; or, where MXNet could add a stale gradient, a copy with the same inputs and outputs to bind."""
    if not _made_in_bodies or not settings.is_on("control_flow"):
        return symbol
    notes = notes_on(symbol)
    if notes.shares_nothing:
        return symbol
    names = _made_in_bodies.intersection(native_names(symbol, Inputs.ARGUMENTS))
    document = json.loads(host.whole_json(symbol), strict=False) if names else None
    if document is None or not write_every_gradient(document, names):
        notes.shares_nothing = True
        return symbol
    events.fixed("stale gradient", "A layer is used both in a loop or branch and outside; its gradient was kept whole.")
    safe = copy.copy(symbol)  # for its class, which says whether the results are NumPy-style arrays
    loaded = mx.sym.load_json(subgraphs.dumps(document))
    safe.handle, loaded.handle = loaded.handle, safe.handle
    return safe
