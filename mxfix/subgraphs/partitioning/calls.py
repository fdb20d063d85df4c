"""The two ways in which MXNet partitions: as part of a bind, and on request."""

from __future__ import annotations

import copy
from typing import Callable, Collection

from mxfix import events
from mxfix.graph.model import Graph
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.executors import ExecutorParts
from mxfix.host.graphs import backend_at_bind, stock_partition
from mxfix.host.types import Context, Executor, Symbol
from mxfix.settings import settings
from mxfix.subgraphs.ordering.notes import notes_on, order_of
from mxfix.subgraphs.partitioning import partitions, prefused, quantized, unfused
from mxfix.subgraphs.partitioning.checking import Checked, Partitioning


def at_bind(
    bind: Callable[[Symbol], Executor],
    symbol: Symbol,
    context: Context,
    wants_gradients: Callable[[], bool],
    inputs: Collection[str] | None = None,
) -> Executor:
    """`inputs` are the variables that are no weights, where the caller says so."""
    backend = backend_at_bind() if settings.is_on("partitioning") else ""
    notes = notes_on(symbol)
    notes.inputs = notes.inputs if inputs is None else frozenset(inputs)
    runnable = prefused.runnable(symbol, notes.inputs, keeps_weights=True)
    how = Partitioning(backend, notes.inputs, bool(backend) and wants_gradients())
    shows_its_graph = hasattr(mx.executor.Executor, "get_optimized_symbol")
    is_checked = (
        (not how.wants_gradients and context == mx.cpu()) if how.is_mkldnn else bool(backend) and shows_its_graph
    )

    def graph_in(executor: Executor) -> Graph:
        if not shows_its_graph:  # before 1.6, the same passes on request have to do
            return graph_of(stock_partition(ExecutorParts(executor).symbol, backend))
        graph, renamed = graph_of(executor.get_optimized_symbol()), order_of(executor).renamed
        for index in graph.variables(renamed):
            graph.nodes[index].name = renamed[graph.nodes[index].name]
        return graph

    checked = Checked(how, bind, graph_in)
    executor = checked.run(runnable) if is_checked else bind(runnable)
    parts = ExecutorParts(executor)
    if checked.kept_apart or runnable is not symbol:
        parts.symbol = copy.copy(symbol)
    # The executor has a copy of the symbol, which is bound again for other shapes.
    notes_on(parts.symbol).inputs = notes.inputs
    if shows_its_graph and ((is_checked and how.is_mkldnn) or (prefused.is_prefused(symbol) and not wants_gradients())):
        unfused.watch(executor)
    return executor


def after_quantizing(result: Symbol) -> Symbol:
    mended = quantized.without_repeats(graph_of(result))
    if mended is None:
        return result
    events.fixed("quantized operator repeated", "Quantization repeated an operator, and wrongly; it was taken out.")
    return symbol_of(mended, type(result))


def on_request(partition: Callable[[Symbol], Symbol], symbol: Symbol, backend: str) -> Symbol:
    if not settings.is_on("partitioning"):
        return partition(symbol)
    checked = Checked(Partitioning(backend), partition, graph_of)
    result = checked.run(symbol)
    return symbol_of(partitions.without_additions(graph_of(result)), type(result)) if checked.kept_apart else result
