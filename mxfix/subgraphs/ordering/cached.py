"""`CachedOp`, through which hybridized blocks run, takes its arrays by position."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any, Callable, Optional, Sequence, Tuple

from mxfix.graph.model import numbers
from mxfix.host import lockstep, mx
from mxfix.host.executors import lend_hook
from mxfix.host.graphs import InputKind
from mxfix.host.types import Method, NDArray, Symbol
from mxfix.subgraphs.ordering import loading, ranks
from mxfix.subgraphs.ordering.notes import Order, as_native

CachedOp = Any
Flags = Sequence[Tuple[str, Any]]
# From the arrays of a call to the operator that runs it instead, if there is one.
Choice = Callable[[Sequence[NDArray]], Optional[CachedOp]]
Hook = Callable[[Any, Any, int], None]


def has_static_shape(flags: Flags) -> bool:
    """With this flag an operator lives from call to call. Without it, each is made anew, fused ones and loops too."""
    return str(dict(flags).get("static_shape")).lower() in ("1", "true")


def without_static_shape(flags: Flags) -> Flags:
    return [(name, value) for name, value in flags if name != "static_shape"]


class _Mapping:
    """What has to happen at each call of one operator. The class has no room for it, so its handle keeps it."""

    def __init__(self, order: Order, undecided: Symbol | None, flags: Flags, choose: Choice | None) -> None:
        self.order, self.undecided, self.flags, self.choose = order, undecided, flags, choose
        self.in_lockstep = False
        self.hook: tuple[Hook, bool] | None = None  # the program's, and whether it is shown inputs too

    def prepare(self, operator: CachedOp, arrays: Sequence[NDArray]) -> Sequence[NDArray]:
        if self.in_lockstep:
            lockstep.wait_for([array.handle for array in arrays])
        if self.undecided is not None:
            symbol = self.undecided
            loading.settle_by_arrays(symbol, dict(zip(symbol.list_inputs(), arrays)))
            with ranks.native_order():
                decided = mx.nd.CachedOp(symbol, self.flags)
            operator.handle, decided.handle = decided.handle, operator.handle
            operator.handle.mxfix, self.undecided = self, None
        return arrays if self.order is None or len(arrays) != len(self.order) else as_native(self.order, arrays)


class _MappedCalls:
    """Wraps `CachedOp.__call__` for as long as any operator has a mapping.

    A subclass reaches that method in the end, however it calls it. It is not a row of the table of patches: an
    operator that was built for the listed order has to stay right when mxfix is disabled.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._mappings = 0
        self._wrapper: Any = None

    def keep_for(self, mapping: _Mapping) -> None:
        with self._lock:
            self._mappings += 1
            if self._wrapper is None:
                self._wrapper = mx.nd.CachedOp.__call__ = _mapped(mx.nd.CachedOp.__call__)
        weakref.finalize(mapping, self._release).atexit = False

    def _release(self) -> None:
        with self._lock:
            self._mappings -= 1
            if not self._mappings and mx.nd.CachedOp.__call__ is self._wrapper:
                mx.nd.CachedOp.__call__, self._wrapper = self._wrapper.__wrapped__, None


def _mapped(original: Method) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(operator: CachedOp, *arrays: NDArray, **options: Any) -> Any:
        mapping = vars(operator.handle).get("mxfix")
        if mapping is None:
            return original(operator, *arrays, **options)
        native = mapping.prepare(operator, arrays)
        chosen = mapping.choose and mapping.choose(native)
        if chosen and mapping.hook:
            lend_hook(chosen, *mapping.hook)
        return original(chosen or operator, *native, **options)

    return call


_calls = _MappedCalls()


def create(
    original: Method,
    operator: CachedOp,
    symbol: Symbol,
    flags: Flags,
    choice: Callable[[Flags], Choice] | None,
    *,
    in_lockstep: bool,
) -> None:
    order = ranks.order(symbol, InputKind.ALL)
    if order is not None:
        flags = [(name, _native_flag(name, value, order)) for name, value in flags]
    original(symbol, flags)
    undecided = symbol if loading.is_undecided(symbol) else None
    if order is not None or undecided is not None or choice is not None or in_lockstep:
        operator.handle.mxfix = _Mapping(order, undecided, flags, choice and choice(flags))
        _calls.keep_for(operator.handle.mxfix)
    if in_lockstep:
        operator.handle.mxfix.in_lockstep = True
        lockstep.start_cached_op(operator)


def register_hook(original: Method, operator: CachedOp, hook: Hook | None, monitor_all: bool) -> None:
    mapping = vars(operator.handle).get("mxfix")
    if mapping is not None and hook:
        mapping.hook = hook, monitor_all
        hook = lockstep.waiting_before(hook) if mapping.in_lockstep else hook
    original(hook, monitor_all)


def _native_flag(name: str, value: Any, order: list[int]) -> Any:
    if name not in ("data_indices", "param_indices"):
        return value
    return sorted(order[position or 0] for position in numbers(str(value)))
