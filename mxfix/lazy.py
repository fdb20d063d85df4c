"""Lets a package import each of its modules when that is first used."""

from __future__ import annotations

import importlib
import importlib.util
import os
import threading
import time
from types import ModuleType
from typing import Callable

_LONGEST_WAIT = 5  # seconds; the forking thread may itself hold what a loading one waits for
_gate = threading.RLock()
_loading: list[int] = []  # the threads that are importing


def modules_on_first_use(package: str) -> Callable[[str], ModuleType]:
    """Return a `__getattr__` for the package. Python sets a module as an attribute, so each name comes here once."""

    def load(name: str) -> ModuleType:
        with _gate:
            _loading.append(threading.get_ident())
        try:
            if name.startswith("__") or importlib.util.find_spec(f"{package}.{name}") is None:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            return importlib.import_module(f"{package}.{name}")
        finally:
            _loading.remove(threading.get_ident())

    return load


def _finish_loading() -> None:
    """Hold a fork until other threads have imported. The child would wait for their import locks forever."""
    deadline = time.monotonic() + _LONGEST_WAIT
    _gate.acquire()
    while set(_loading) - {threading.get_ident()} and time.monotonic() < deadline:
        _gate.release()
        time.sleep(0.001)
        _gate.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_loading, after_in_parent=_gate.release, after_in_child=_gate.release)
