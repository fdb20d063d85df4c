"""Answers MXNet's own `import` statements while its code runs. Other importers get what they ask for."""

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
    """MXNet gets its view of NumPy, and a stand-in for `distutils`."""
    earlier = builtins.__import__
    if not (aliases_removed() or distutils_removed()) or hasattr(earlier, "answers_mxnet"):
        yield
        return

    def private_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        private = _stand_in(name) if level == 0 and _is_mxnet(globals) else None
        return earlier(name, globals, locals, fromlist, level) if private is None else private

    vars(private_import)["answers_mxnet"] = True
    builtins.__import__ = private_import
    try:
        yield
    finally:
        if builtins.__import__ is private_import:
            builtins.__import__ = earlier


def _stand_in(name: str) -> Any:
    """What MXNet gets in place of this module, or None for the real one."""
    if name == "numpy" and aliases_removed():
        return numpy_view()
    return _DISTUTILS_VERSION if name == "distutils.version" else None


def _is_mxnet(namespace: Any) -> bool:
    return isinstance(namespace, dict) and str(namespace.get("__name__")).partition(".")[0] == "mxnet"
