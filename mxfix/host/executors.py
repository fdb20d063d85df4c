"""The private parts of MXNet's executors, and of the groups that hold one for each device."""

from __future__ import annotations

import ctypes
import operator
from typing import Any, Callable, NamedTuple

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


class Binding(NamedTuple):
    """All that a reshape changes in a group. Programs hold on to the group and its list, so those stay the same."""

    executors: list[Executor]
    fields: tuple[Any, ...]


_FOLLOW_THE_SHAPES = (
    *("batch_size", "slices", "symbol", "output_names", "output_layouts"),
    *(f"{side}_{part}" for side in ("data", "label") for part in ("shapes", "names", "layouts")),
    *(f"{kind}_arrays" for kind in ("data", "label", "param", "state", "grad", "aux", "input_grad")),
)
_read_fields = operator.attrgetter(*_FOLLOW_THE_SHAPES)


def binding_of(group: ExecutorGroup) -> Binding:
    return Binding(list(group.execs), _read_fields(group))


def restore_binding(group: ExecutorGroup, binding: Binding) -> None:
    group.__dict__.update(zip(_FOLLOW_THE_SHAPES, binding.fields))
    group.execs[:], group.num_outputs = binding.executors, len(group.output_names)


def use_executors(group: ExecutorGroup, executors: list[Executor]) -> None:
    """Put the group on other executors of the same shapes."""
    if group._default_execs == group.execs:
        group._default_execs = list(executors)
    group.execs[:] = executors
    group._collect_arrays()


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
