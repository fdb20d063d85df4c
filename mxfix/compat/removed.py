"""The names that NumPy has removed, each with what it meant."""

from __future__ import annotations

import math
import warnings
from typing import Any, Callable

BUILTIN_ALIASES = {"bool": bool, "int": int, "float": float, "object": object, "str": str, "complex": complex}
# `from numpy import *` never gave these.
UNEXPORTED = {**BUILTIN_ALIASES, "long": int, "unicode": str, "math": math, "warnings": warnings}

_RENAMED_VALUES = {
    **dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], "inf"),
    **dict.fromkeys(["NaN", "NAN"], "nan"),
    **dict.fromkeys(["complex_", "cfloat"], "complex128"),
    **dict.fromkeys(["clongfloat", "longcomplex"], "clongdouble"),
    **dict.fromkeys(["string_", "bytes0"], "bytes_"),
    **dict.fromkeys(["unicode_", "str0"], "str_"),
    "float_": "float64",
    "longfloat": "longdouble",
    "singlecomplex": "complex64",
    "bool8": "bool_",
    "int0": "intp",
    "uint0": "uintp",
    "object0": "object_",
    "void0": "void",
    "typeDict": "sctypeDict",
}
_RENAMED_FUNCTIONS = {
    "alltrue": "all",
    "sometrue": "any",
    "product": "prod",
    "cumproduct": "cumprod",
    "round_": "round",
    "trapz": "trapezoid",
    "row_stack": "vstack",
    "mat": "asmatrix",
}
_MOVED_TO_EXCEPTIONS = ("AxisError", "ComplexWarning", "RankWarning", "TooHardError", "VisibleDeprecationWarning")


def removed_names() -> dict[str, Any]:
    """Those that the installed NumPy lacks."""
    import numpy

    def in1d(first: Any, second: Any, *args: Any, **kwargs: Any) -> Any:
        return numpy.isin(first, second, *args, **kwargs).reshape(-1)

    def msort(array: Any) -> Any:
        return numpy.sort(array, axis=0)

    def asscalar(array: Any) -> Any:
        return array.item()

    def asfarray(a: Any, dtype: Any = float) -> Any:
        return numpy.asarray(a, dtype if numpy.issubdtype(dtype, numpy.inexact) else float)

    exceptions = getattr(numpy, "exceptions", None)
    names = {
        **UNEXPORTED,
        **{old: getattr(numpy, new) for old, new in _RENAMED_VALUES.items()},
        **{old: _alias(numpy, old, new) for old, new in _RENAMED_FUNCTIONS.items()},
        **{name: getattr(exceptions, name) for name in _MOVED_TO_EXCEPTIONS if hasattr(exceptions, name)},
        **{function.__name__: function for function in (in1d, msort, asscalar, asfarray)},
        "NINF": -math.inf,
        "PZERO": 0.0,
        "NZERO": -0.0,
    }
    return {name: value for name, value in names.items() if name not in vars(numpy)}


def _alias(numpy: Any, old: str, new: str) -> Callable[..., Any]:
    """A function of its own: MXNet keys its dispatch table by function, so the new one would lose its entry."""

    def alias(*args: Any, **kwargs: Any) -> Any:
        return getattr(numpy, new)(*args, **kwargs)

    alias.__name__ = alias.__qualname__ = old
    alias.__module__ = "numpy"  # where pickle finds it after `legacy()`
    return alias
