"""What is changed inside MXNet's modules for today's NumPy and Python."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from mxfix.compat.imports import distutils_removed, private_imports
from mxfix.compat.registry import adaptation
from mxfix.compat.substitution import is_exported, substitute
from mxfix.compat.view import aliases_removed, is_numpy_2, numpy_view, uses_the_view

# Each of these turns arguments into the text that C++ parses.
_WRITERS = ("mxnet._ctypes.ndarray", "mxnet._ctypes.symbol", "mxnet.symbol.symbol", "mxnet.io.io")


@adaptation("removed NumPy names", aliases_removed)
def lend_removed_names(module: ModuleType) -> None:
    """MXNet sees `np.bool`, `np.NaN`, `np.product` and the rest; your `numpy` is unchanged."""
    import numpy

    for name, value in list(vars(module).items()):
        if value is numpy or value is numpy_view():
            if is_exported(module, name) and not uses_the_view(module, name):
                setattr(module, name, numpy)
            else:
                substitute(module, name, numpy_view(), numpy)


@adaptation("distutils", distutils_removed)
def do_without_distutils(module: ModuleType) -> None:
    """MXNet's version checks work without `distutils`."""
    if module.__name__ == "mxnet.numpy_dispatch_protocol":
        # These two import it each time they are called.
        for name in ("with_array_function_protocol", "with_array_ufunc_protocol"):
            setattr(module, name, private_imports()(getattr(module, name)))


class _LikeStr(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, str)


class _PlainText(metaclass=_LikeStr):
    """Stands in for `str`, and prints NumPy scalars inside containers as bare numbers."""

    def __new__(cls, value: Any = "", *encoding: Any) -> Any:
        text = str(value, *encoding)
        if "np." not in text:
            return text
        with numpy_view().printoptions(legacy="1.25"):
            return str(value, *encoding)


@adaptation("NumPy scalars in attributes", is_numpy_2)
def print_scalars_plainly(module: ModuleType) -> None:
    """A shape or attribute may hold NumPy scalars, which NumPy 2 prints as `np.int64(6)`."""
    if module.__name__ in _WRITERS:
        substitute(module, "str", _PlainText, str)


@adaptation("metric precision", is_numpy_2)
def sum_metrics_in_double(module: Any) -> None:
    """Metrics keep their sums and counts in double precision, as on NumPy 1."""
    if module.__name__ != "mxnet.metric":
        return
    import numpy

    def store(metric: Any, name: str, value: Any) -> None:
        narrow = isinstance(value, (numpy.float32, numpy.float16))
        object.__setattr__(metric, name, numpy.float64(value) if narrow else value)

    module.EvalMetric.__setattr__ = store


def _tostring_removed() -> bool:
    import numpy

    return not hasattr(numpy.ndarray, "tostring")


class _Overlay:
    def __init__(self, module: ModuleType, **replaced: Any) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


@adaptation("ndarray.tostring", _tostring_removed)
def pack_records(module: Any) -> None:
    """`recordio.pack` and `pack_img` work without `ndarray.tostring`."""
    if module.__name__ != "mxnet.recordio":
        return
    import numpy

    packable = type("ndarray", (numpy.ndarray,), {"tostring": numpy.ndarray.tobytes})
    opencv = module.cv2

    @functools.wraps(numpy.asarray)
    def asarray(*args: Any, **kwargs: Any) -> Any:
        return numpy.asarray(*args, **kwargs).view(packable)

    def imencode(*args: Any) -> Any:
        encoded, buffer = opencv.imencode(*args)
        return encoded, asarray(buffer)

    substitute(module, "np", _Overlay(numpy, asarray=asarray), numpy)
    if opencv is not None:
        substitute(module, "cv2", _Overlay(opencv, imencode=imencode), opencv)
