"""A private view of NumPy that still has the names MXNet was written for."""

from __future__ import annotations

import functools
import re
from pathlib import Path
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


def uses_the_view(module: ModuleType, alias: str) -> bool:
    """Whether the module, which knows NumPy by this alias, may ask it for something that only the view has."""
    import numpy

    path = getattr(module, "__file__", None) or ""
    if not path.endswith(".py") or not Path(path).is_file():
        return True
    source = Path(path).read_text("utf-8")
    view, real = vars(numpy_view()), vars(numpy)
    asked = set(re.findall(rf"{alias}\.(\w+)", source))
    return f"attr({alias}," in source or any(name in view and view[name] is not real.get(name) for name in asked)


def _moved_out(name: str) -> Callable[..., Any]:
    def moved_out(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"NumPy no longer has {name}. Use numpy_financial.{name}.")

    return moved_out
