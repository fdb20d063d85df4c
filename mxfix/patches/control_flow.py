"""`mx.sym.contrib`'s loops and branches, and the modules that hold them."""

from __future__ import annotations

from typing import Any

from mxfix import host
from mxfix.host.types import Method, Symbol
from mxfix.patching import patch
from mxfix.subgraphs import control_flow, ordering

HOME = "mxnet.symbol.contrib"


@patch(HOME, "foreach", "control_flow", optional=True)
def foreach(original: Method, body: Any, data: Any, init_states: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep data and states apart that share a name or start from one symbol."""
    loop = ordering.bodies.LoopInConstruction()
    data, init_states = loop.distinct_starts(data), loop.distinct_starts(init_states)
    with ordering.bodies.building(loop):
        return original(body, data, init_states, *args, **kwargs)


@patch(HOME, "while_loop", "control_flow", optional=True)
def while_loop(original: Method, cond: Any, func: Any, loop_vars: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep loop variables apart that share a name or start from one symbol."""
    loop = ordering.bodies.LoopInConstruction()
    loop_vars = loop.distinct_starts(loop_vars)
    with ordering.bodies.building(loop):
        return original(cond, func, loop_vars, *args, **kwargs)


@patch(HOME, "cond", "control_flow", optional=True)
def cond(original: Method, *args: Any, **kwargs: Any) -> Any:
    """Keep results of one name apart that the branches read."""
    with ordering.bodies.building(ordering.bodies.Branches()):
        return original(*args, **kwargs)


@patch(HOME, "_cut_subgraph", "control_flow", optional=True)
def cut_subgraph(original: ordering.bodies.Cut, subg: Symbol) -> list[Symbol]:
    """Keep namesakes apart that a body reads, and make a layer used inside and after it one argument."""
    return ordering.bodies.cut(original, subg)


@patch(
    "mxnet.module.module mxnet.module.bucketing_module",
    "_check_input_names",
    "control_flow",
    needed=host.has_control_flow,
)
def check_input_names(original: Method, symbol: Symbol, names: list[str], typename: str, throw: bool) -> None:
    """Let `fixed_param_names` list a loop's statistics, which stock takes for weights."""
    statistics = control_flow.calls.statistics_of(symbol) if typename == "fixed_param" and names else ()
    return original(
        symbol, [name for name in names if name not in statistics] if statistics else names, typename, throw
    )
