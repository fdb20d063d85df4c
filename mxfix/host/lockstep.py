"""Makes an executor or a `CachedOp` finish each operator before it starts the next.

An operator with a subgraph runs on the calling thread, ahead of the engine. There it converts any input that is in
MKLDNN's layout, and resets the layout of its outputs, while earlier operators may still be writing that memory. The
result is an old value or a crash. MXNet's hook for monitors is the one place in which to wait for them.
"""

from __future__ import annotations

import ctypes
import re
import threading
from typing import Any, Callable, Sequence

from mxfix import host
from mxfix.host import mx
from mxfix.host.executors import write_inputs
from mxfix.host.graphs import contents_of
from mxfix.host.types import Executor, Method, NDArray, Symbol

IN_LOCKSTEP = "_mxfix_in_lockstep"
# The graph inside a `_CachedOp` is a string, in which the quotes are escaped.
_MAKES_LAYOUTS = re.compile(r'"op\\*": \\*"\w*([cC]onvolution|_conv)\\*"')
_interrupted: list[threading.Lock] = []


def is_needed(symbol: Symbol) -> bool:
    """Convolutions are what brings that layout into a graph."""
    return contents_of(symbol).runs_subgraphs and is_possible() and bool(_MAKES_LAYOUTS.search(symbol.tojson()))


def is_possible() -> bool:
    return host.fuses_by_default() and host.has_entry_point("MXEnginePushSyncND")


_POINTER = ctypes.c_void_p
_RELEASE = ctypes.CFUNCTYPE(None, _POINTER, ctypes.py_object)(lambda _, lock: lock.release())
_CPU, _EVEN_AFTER_AN_ERROR = (ctypes.c_int * 2)(1, 0), ctypes.c_int(7)  # a `Context`, and `FnProperty::kNoSkip`


def wait_for(handles: Sequence[Any]) -> None:
    """Wait until the arrays are written. Unlike `wait_to_read`, this leaves an error for the program to meet."""
    lock = threading.Lock()
    lock.acquire()
    task = _RELEASE, ctypes.py_object(lock), None, _CPU
    reads, writes = ((_POINTER * len(handles))(*handles), len(handles)), (None, 0)
    mx.base.check_call(
        mx.base._LIB.MXEnginePushSyncND(*task, *reads, *writes, ctypes.byref(_EVEN_AFTER_AN_ERROR), 0, b"wait")
    )
    try:
        lock.acquire()
    except BaseException:  # the engine holds no reference to the lock, so it has to outlive Ctrl-C
        _interrupted.append(lock)
        raise


def _wait_and_free(handle: int) -> None:
    wait_for([handle])
    mx.base._LIB.MXNDArrayFree(_POINTER(handle))


_FOR_EXECUTORS = ctypes.CFUNCTYPE(None, *[_POINTER] * 3)(lambda name, array, _: _wait_and_free(array))
_FOR_CACHED_OPS = ctypes.CFUNCTYPE(None, *[_POINTER] * 3)(lambda name, op, array: _wait_and_free(array))


def start(executor: Executor) -> None:
    setattr(executor, IN_LOCKSTEP, True)
    mx.base.check_call(mx.base._LIB.MXExecutorSetMonitorCallbackEX(executor.handle, _FOR_EXECUTORS, None, 0))


def forward(original: Method, executor: Executor, is_train: bool, arrays: dict[str, Any]) -> list[NDArray]:
    """The hook comes after each operator, so the first one's inputs are waited for here."""
    unwritten = {} if write_inputs(executor, arrays) else arrays
    wait_for([array.handle for array in executor.arg_arrays + executor.aux_arrays])
    return original(is_train, **unwritten)


def follow_reshape(old: Executor, new: Executor) -> None:
    if IN_LOCKSTEP in vars(old):
        start(new)


def waiting_before(monitor: Callable[..., None]) -> Callable[..., None]:
    """MXNet has room for one hook, so a program's own has to do the waiting too. Its last argument is the array."""

    def wait_and_report(*reported: Any) -> None:
        wait_for([reported[-1]])
        monitor(*reported)

    return wait_and_report


def before_monitor(executor: Executor, monitor: Callable[[Any, int], None]) -> Callable[[Any, int], None]:
    return waiting_before(monitor) if IN_LOCKSTEP in vars(executor) else monitor


def start_cached_op(operator: Any) -> None:
    mx.base.check_call(mx.base._LIB.MXCachedOpRegisterOpHook(operator.handle, _FOR_CACHED_OPS, 0))
