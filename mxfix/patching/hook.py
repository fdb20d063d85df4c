"""Notices MXNet's modules as they are imported."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from mxfix import patching


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "mxnet":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        from mxfix.compat.imports import private_imports

        module.__loader__ = module.__spec__.loader = self._loader
        with private_imports():
            self._loader.exec_module(module)
        _adapt(module)
        if module.__name__ == "mxnet":
            patching.host_loaded()


def _adapt(module: ModuleType) -> None:
    for row in patching.adaptations():
        row.apply_to(module)


def arm() -> None:
    """Patch MXNet now if it is loaded, and otherwise when it is."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "mxnet" and module is not None:
            _adapt(module)
    if sys.modules.get("mxnet") is not None:
        patching.host_loaded()
