"""A private view of NumPy that still has the names MXNet was written for."""

from __future__ import annotations

import functools
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

_FINANCIAL = ("mirr", "npv", "pmt", "ppmt", "pv", "rate")
_BUILTIN_ALIASES = {"bool": bool, "int": int, "float": float, "object": object, "str": str, "complex": complex}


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
    vars(view).update({**_removed_names(numpy), **vars(numpy), **_BUILTIN_ALIASES})
    vars(view)["__getattr__"] = functools.partial(getattr, numpy)  # submodules that load late
    if is_numpy_2():
        from numpy.lib.array_utils import normalize_axis_tuple

        vars(view).update(
            core=SimpleNamespace(numeric=SimpleNamespace(normalize_axis_tuple=normalize_axis_tuple)),
            compat=SimpleNamespace(basestring=str),
        )
    return view


def _removed_names(numpy: Any) -> dict[str, Any]:
    def in1d(first: Any, second: Any, *args: Any, **kwargs: Any) -> Any:
        return numpy.isin(first, second, *args, **kwargs).reshape(-1)

    def msort(array: Any) -> Any:
        return numpy.sort(array, axis=0)

    renamed = {"alltrue": "all", "sometrue": "any", "product": "prod", "round_": "round", "trapz": "trapezoid"}
    return {
        **dict.fromkeys(["Inf", "PINF"], numpy.inf),
        **dict.fromkeys(["NaN", "NAN"], numpy.nan),
        "NINF": -numpy.inf,
        "PZERO": 0.0,
        "NZERO": -0.0,
        "in1d": in1d,
        "msort": msort,
        "asscalar": lambda array: array.item(),
        **{old: _alias(numpy, old, new) for old, new in renamed.items()},
        **{name: _moved_out(name) for name in _FINANCIAL},
    }


def _alias(numpy: Any, old: str, new: str) -> Callable[..., Any]:
    """A function of its own: MXNet keys its dispatch table by function, so the new one would lose its entry."""

    def alias(*args: Any, **kwargs: Any) -> Any:
        return getattr(numpy, new)(*args, **kwargs)

    alias.__name__ = alias.__qualname__ = old
    return alias


def _moved_out(name: str) -> Callable[..., Any]:
    def moved_out(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"NumPy no longer has {name}. Use numpy_financial.{name}.")

    return moved_out
