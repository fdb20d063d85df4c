"""Makes a graph safe to run as a CachedOp."""

from __future__ import annotations

from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.op_info import Action
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.graphs import has_control_flow
from mxfix.host.types import Symbol
from mxfix.subgraphs.control_flow.terms import Flow, read, walk, walk_all


def for_a_cached_op(symbol: Symbol, listing: str) -> Symbol:
    """The same network, for inference. `listing` is its `debug_str`."""
    if "\nOp:Custom," in listing or has_control_flow(listing):
        symbol = _with_plain_arrays_for_custom_operators(symbol)
    # A CachedOp builds the backward graph too, and fails on an operator that has none.
    return mx.sym.Group([mx.sym.BlockGrad(symbol[at], name=f"served{at}") for at in range(len(symbol.list_outputs()))])


def _with_plain_arrays_for_custom_operators(symbol: Symbol) -> Symbol:
    """A CachedOp converts an array in MKLDNN's layout for a Custom operator, and frees it before that has read it.

    A slice of everything converts it for good.
    """
    graph = graph_of(symbol)
    whole = read(graph)
    terms = list(walk_all(whole.heads))
    if not (any(term.op == "Custom" for term in terms) and any(map(_lays_out, terms))):
        return symbol
    # MKLDNN rearranges weights in place. Other variables stay as they are, since they may be sparse.
    weights = {value.term for term in terms if _lays_out(term) or isinstance(term, Flow) for value in term.inputs}
    for body in [whole, *(body for term in terms if isinstance(term, Flow) for body in term.bodies)]:
        written_to = symbol_of(graph_from(body.heads, graph.attrs)).list_auxiliary_states()
        plain = {term for term in body.slots if term.name in written_to or (body is whole and term not in weights)}
        for term in walk(body.heads):
            if term.op == "Custom":
                term.inputs = [each if each.term in plain else _copied(each) for each in term.inputs]
    return symbol_of(graph_from(whole.heads, graph.attrs))


def _lays_out(term: Term) -> bool:
    return term.action is Action.SLIDE or term.op.startswith("_sg_mkldnn")


def _copied(value: Value) -> Value:
    return value.then("slice_axis", axis=0, begin=0, end=None)
