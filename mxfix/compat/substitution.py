"""Gives one of MXNet's modules a stand-in for a global, without handing that on to those who import from it."""

from __future__ import annotations

import importlib
from types import ModuleType


def is_exported(module: ModuleType, name: str) -> bool:
    """Whether `from module import *` gives this name."""
    listed = vars(module).get("__all__")
    return not name.startswith("_") if listed is None else name in listed


def substitute(module: ModuleType, name: str, inside: object, outside: object) -> None:
    """Give the module's own code one value, and `from module import *` another.

    Only a class of its own lets a module do that, so it gets one only where the name is exported.
    """

    def assign(module: ModuleType, value: object) -> None:
        vars(module)[name] = value

    def read(module: ModuleType) -> object:
        return outside if vars(module)[name] is inside else vars(module)[name]

    assign(module, inside)
    if is_exported(module, name):
        module.__class__ = type("module", (type(module),), {name: property(read, assign), "__reduce__": _by_name})


def _by_name(module: ModuleType) -> tuple[object, tuple[str]]:
    """cloudpickle sends modules by name, but knows them only by their exact class."""
    return importlib.import_module, (module.__name__,)
