"""The private parts of MXNet's executors, and of the groups that hold one for each device."""

from __future__ import annotations

import ctypes
import operator
import re
from typing import Any, Callable, Mapping

from mxfix.host import mx
from mxfix.host.modules import ModuleParts
from mxfix.host.private import Private, PrivateView
from mxfix.host.types import Context, DataDesc, Executor, ExecutorGroup, Module, Symbol


class ExecutorParts(PrivateView):
    symbol: Private[Symbol] = Private("_symbol")
    context: Private[Context] = Private("_ctx")
    grad_req: Private[Any] = Private("_grad_req")
    group2ctx: Private[Any] = Private("_group2ctx")


class GroupParts(PrivateView):
    # The executors that stock reshapes from. None until the first reshape.
    bases: Private[list[Executor] | None] = Private("_default_execs")
    # Lists the executors' arrays anew.
    collect_arrays: Private[Callable[[], None]] = Private("_collect_arrays")


class Binding:
    """All that a reshape changes in a group. Programs hold on to the group and its list, so those stay the same."""

    __slots__ = ("executors", "fields", "input_names")

    def __init__(self, group: ExecutorGroup) -> None:
        self.executors: list[Executor] = group.execs[:]
        self.fields = _read_fields(group)
        self.input_names = group.data_names, group.label_names

    def restore(self, module: Module, data: list[DataDesc], labels: list[DataDesc] | None) -> None:
        """Put the module back on these executors. Doing so twice does no harm."""
        group = module._exec_group
        group.__dict__.update(zip(_FOLLOW_THE_SHAPES, self.fields))
        group.execs[:], group.num_outputs = self.executors, len(group.output_names)
        group.data_shapes, group.label_shapes = data, labels
        ModuleParts(module).follow_group()


_FOLLOW_THE_SHAPES = (
    *("batch_size", "slices", "symbol", "output_names", "output_layouts"),
    *(f"{side}_{part}" for side in ("data", "label") for part in ("names", "layouts")),
    *(f"{kind}_arrays" for kind in ("data", "label", "param", "state", "grad", "aux", "input_grad")),
)
_read_fields = operator.attrgetter(*_FOLLOW_THE_SHAPES)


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


def lend_monitor(executor: Executor, operator: Any) -> None:
    """Have a `CachedOp` report to the executor's monitor."""
    report = executor._monitor_callback
    if report is not None:
        lend_hook(operator, lambda name, _, array: report(name, array, None), executor._monitor_all)


def lend_hook(operator: Any, hook: Any, monitor_all: bool) -> None:
    operator._register_op_hook(hook, monitor_all)


def write_inputs(executor: Executor, values: Mapping[str, Any]) -> bool:
    """Write what `forward` was given. If MXNet would reject any of it, write nothing and return False."""
    import numpy

    arrays = executor.arg_dict if values else {}
    for name, value in values.items():
        if not (
            name in arrays and isinstance(value, (mx.nd.NDArray, numpy.ndarray)) and value.shape == arrays[name].shape
        ):
            return False
    for name, value in values.items():
        arrays[name][:] = value
    return True


def planned_bytes(executor: Executor) -> int:
    """The memory that MXNet planned for an executor's inner values. It gives that in whole megabytes."""
    return sum(map(int, re.findall(r"Total (\d+) MB allocated", executor.debug_str()[-200:]))) * 2**20
