"""`mx.sym.contrib`'s loops and branches."""

from __future__ import annotations

from typing import Any

from mxfix.ordering import bodies
from mxfix.patching import patch

HOME = "mxnet.symbol.contrib"


@patch(HOME, "foreach", "control_flow", optional=True)
def foreach(original: Any, body: Any, data: Any, init_states: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep data and states apart that share a name or start from one symbol."""
    placeholders: set[str] = set()
    data, init_states = (bodies.distinct_starts(symbols, placeholders) for symbols in (data, init_states))
    with bodies.building(placeholders):
        return original(body, data, init_states, *args, **kwargs)


@patch(HOME, "while_loop", "control_flow", optional=True)
def while_loop(original: Any, cond: Any, func: Any, loop_vars: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep loop variables apart that share a name or start from one symbol."""
    placeholders: set[str] = set()
    loop_vars = bodies.distinct_starts(loop_vars, placeholders)
    with bodies.building(placeholders):
        return original(cond, func, loop_vars, *args, **kwargs)


@patch(HOME, "cond", "control_flow", optional=True)
def cond(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep namesakes apart that different branches read."""
    with bodies.building(set()):
        return original(*args, **kwargs)


@patch(HOME, "_cut_subgraph", "control_flow", optional=True)
def cut_subgraph(original: Any, subg: Any) -> Any:
    """Keep namesakes apart that a body reads, and make a layer used inside and outside it one argument."""
    return bodies.cut(original, subg) if bodies.is_building() else original(subg)
