"""A private view of NumPy that still has the names MXNet was written for."""

from __future__ import annotations

import functools
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

from mxfix.compat.removed import BUILTIN_ALIASES, removed_names

_FINANCIAL = ("mirr", "npv", "pmt", "ppmt", "pv", "rate")


@functools.lru_cache(maxsize=None)
def numpy_version() -> tuple[int, int]:
    import numpy

    major, minor = numpy.__version__.split(".")[:2]
    return int(major), int(minor)


def aliases_removed() -> bool:
    return numpy_version() >= (1, 24)


def is_numpy_2() -> bool:
    return numpy_version() >= (2, 0)


@functools.lru_cache(maxsize=None)
def numpy_view() -> ModuleType:
    import numpy

    view = ModuleType("numpy")
    financial = {name: _moved_out(name) for name in _FINANCIAL}
    vars(view).update({**financial, **removed_names(), **vars(numpy), **BUILTIN_ALIASES})
    vars(view)["__getattr__"] = functools.partial(getattr, numpy)  # submodules that load late
    if is_numpy_2():
        from numpy.lib.array_utils import normalize_axis_tuple

        vars(view).update(
            core=SimpleNamespace(numeric=SimpleNamespace(normalize_axis_tuple=normalize_axis_tuple)),
            compat=SimpleNamespace(basestring=str),
        )
    return view


def _moved_out(name: str) -> Callable[..., Any]:
    def moved_out(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"NumPy no longer has {name}. Use numpy_financial.{name}.")

    return moved_out
