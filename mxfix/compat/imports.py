"""Answers MXNet's own `import` statements while its modules run. Other importers get what they ask for."""

from __future__ import annotations

import builtins
import re
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Iterator

from mxfix.compat.view import aliases_removed, numpy_view


def _release_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


# MXNet only compares NumPy's version with fixed ones.
_DISTUTILS_VERSION = SimpleNamespace(LooseVersion=_release_numbers, StrictVersion=_release_numbers)


def distutils_removed() -> bool:
    return sys.version_info >= (3, 12)


@contextmanager
def private_imports() -> Iterator[None]:
    earlier = builtins.__import__
    if getattr(earlier, "__module__", None) == __name__ or not (aliases_removed() or distutils_removed()):
        yield
        return

    def private_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level == 0 and name in ("numpy", "distutils.version") and _is_mxnet(globals):
            if name != "numpy":
                return _DISTUTILS_VERSION
            if aliases_removed():
                return numpy_view()
        return earlier(name, globals, locals, fromlist, level)

    builtins.__import__ = private_import
    try:
        yield
    finally:
        if builtins.__import__ is private_import:
            builtins.__import__ = earlier


def _is_mxnet(namespace: Any) -> bool:
    return isinstance(namespace, dict) and str(namespace.get("__name__")).partition(".")[0] == "mxnet"
