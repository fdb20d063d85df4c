"""The private parts of MXNet's executors, and of the groups that hold one for each device."""

from __future__ import annotations

import copy
import ctypes
from typing import Any, Callable

from mxfix.host import mx
from mxfix.host.private import Private, View
from mxfix.host.types import Context, Executor, ExecutorGroup, Symbol


class ExecutorParts(View):
    symbol: Private[Symbol] = Private("_symbol")
    context: Private[Context] = Private("_ctx")
    grad_req: Private[Any] = Private("_grad_req")
    group2ctx: Private[Any] = Private("_group2ctx")


class GroupParts(View):
    # The executors that stock reshapes from. None until the first reshape.
    bases: Private[list[Executor] | None] = Private("_default_execs")
    # Lists the executors' arrays anew.
    collect_arrays: Private[Callable[[], None]] = Private("_collect_arrays")


def group_with(group: ExecutorGroup, executors: list[Executor]) -> ExecutorGroup:
    """A copy of the group, on other executors of the same shapes."""
    twin = copy.copy(group)
    twin.execs = executors
    if group._default_execs == group.execs:
        twin._default_execs = list(executors)
    twin._collect_arrays()
    return twin


def divide_rows(rows: int, workload: list[float]) -> list[int]:
    """How many rows each device gets. Raises ValueError if one gets none."""
    return [part.stop - part.start for part in mx.module.executor_group._split_input_slice(rows, workload)]


def carry_monitor(old: Executor, new: Executor) -> None:
    if old._monitor_callback is None:
        return
    new._monitor_callback = old._monitor_callback
    new._monitor_all = getattr(old, "_monitor_all", None)
    library = mx.base._LIB
    if new._monitor_all:
        status = library.MXExecutorSetMonitorCallbackEX(new.handle, new._monitor_callback, None, ctypes.c_int(1))
    else:
        status = library.MXExecutorSetMonitorCallback(new.handle, new._monitor_callback, None)
    mx.base.check_call(status)
