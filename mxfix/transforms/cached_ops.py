"""Makes a graph safe to run as a CachedOp."""

from __future__ import annotations

from mxfix.graph.builder import Term, make, rebuilt
from mxfix.graph.op_info import Action
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.types import Symbol


def for_a_cached_op(symbol: Symbol, listing: str) -> Symbol:
    """The same network, for inference. `listing` is its `debug_str`."""
    symbol = _with_plain_arrays_for_custom_operators(symbol) if "\nOp:Custom," in listing else symbol
    # A CachedOp builds the backward graph too, and fails on an operator that has none.
    return mx.sym.Group([mx.sym.BlockGrad(symbol[at], name=f"served{at}") for at in range(len(symbol.list_outputs()))])


def _with_plain_arrays_for_custom_operators(symbol: Symbol) -> Symbol:
    """A CachedOp converts an array in MKLDNN's layout for a Custom operator, and frees it before that has read it.

    A slice of everything converts it for good.
    """
    graph = graph_of(symbol)
    laid_out = graph.downstream(index for index, node in enumerate(graph.nodes) if node.action is Action.SLIDE)
    copying = {
        index: Term.like(
            node,
            [
                make("slice_axis", each, axis=0, begin=0, end=None) if each[0] in laid_out else each
                for each in node.inputs
            ],
        )
        for index, node in enumerate(graph.nodes)
        if node.op == "Custom"
    }
    return symbol_of(rebuilt(graph, copying))
