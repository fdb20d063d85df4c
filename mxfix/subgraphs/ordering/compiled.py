"""Partitioning at bind time: the order in which C++ hands back an executor's arrays."""

from __future__ import annotations

from mxfix import events, host
from mxfix.host.executors import ExecutorParts
from mxfix.host.graphs import ExecutorDicts, InputKind, compiled_names, native_names
from mxfix.host.types import Executor, Symbol
from mxfix.subgraphs.ordering import ranks
from mxfix.subgraphs.ordering.notes import (
    Order,
    Orders,
    Reshaped,
    as_listed,
    as_order,
    bound_symbol,
    order_of,
    share_notes,
)


def compiled_orders(executor: Executor, symbol: Symbol) -> Orders:
    """For each input of the symbol as C++ lists it, its position in the graph that the executor runs."""
    compiled = compiled_names(executor) if host.partitions_at_bind() else None
    if compiled is None or compiled == native_names(symbol):
        return Orders()
    return Orders(
        *(_positions(native_names(symbol, kind), compiled) for kind in (InputKind.ARGUMENTS, InputKind.AUXILIARY))
    )


def _positions(names: list[str], compiled: list[str]) -> Order:
    wanted = set(names)
    found = [name for name in compiled if name in wanted]
    if not len(names) == len(wanted) == len(found):
        events.stood_aside("the order of an executor's arrays", "partitioning left their names in doubt")
        return None
    position = {name: at for at, name in enumerate(found)}
    return as_order([position[name] for name in names])


def file_arrays(executor: Executor, orders: Orders) -> None:
    executor.arg_arrays = as_listed(orders.arguments, executor.arg_arrays)
    executor.aux_arrays = as_listed(orders.auxiliary, executor.aux_arrays)
    if executor.grad_arrays is not None:
        executor.grad_arrays = as_listed(orders.arguments, executor.grad_arrays)


def file_compiled_arrays(executor: Executor, orders: Orders) -> None:
    if any(orders):
        file_arrays(executor, orders)
        events.fixed("inputs reordered", "Partitioning reordered an executor's arrays; each was filed under its name.")


def file_ranked_arrays(executor: Executor, orders: Orders) -> None:
    """Its dicts are made now, so that they stay right if mxfix is disabled."""
    if not any(orders):
        return
    file_arrays(executor, orders)
    symbol, dicts = ExecutorParts(executor).symbol, ExecutorDicts(executor)
    arguments, auxiliary = symbol.list_arguments(), symbol.list_auxiliary_states()
    if len({*arguments, *auxiliary}) == len(arguments) + len(auxiliary):  # MXNet refuses a dict of namesakes
        dicts.arg_dict = dict(zip(arguments, executor.arg_arrays))
        dicts.aux_dict = dict(zip(auxiliary, executor.aux_arrays))
        if executor.grad_arrays is not None:
            dicts.grad_dict = dict(zip(arguments, executor.grad_arrays))


def after_reshape(old: Executor, new: Executor) -> None:
    """Only the first reshape of a bind has to look at the graph."""
    if not host.has_entry_point("MXExecutorReshape"):  # 1.1 reshapes in Python, by name
        return
    notes = order_of(old)
    if notes.reshaped is None:
        symbol = bound_symbol(old)
        notes.reshaped = Reshaped(compiled_orders(old, symbol), ranks.orders(symbol))
    share_notes(old, new)
    file_compiled_arrays(new, notes.reshaped.compiled)
    file_ranked_arrays(new, notes.reshaped.ranked)
