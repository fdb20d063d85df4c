"""Lets a package import each of its modules when that is first used."""

from __future__ import annotations

import importlib
import importlib.util
from types import ModuleType
from typing import Callable


def modules_on_first_use(package: str) -> Callable[[str], ModuleType]:
    """Return a `__getattr__` for the package. Python sets a module as an attribute, so each name comes here once."""

    def load(name: str) -> ModuleType:
        if name.startswith("__") or importlib.util.find_spec(f"{package}.{name}") is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return load
