"""Lets `mx.onnx` work with today's `onnx` package."""

from __future__ import annotations

import functools
import importlib.util
import sys
import threading
from types import FunctionType, ModuleType
from typing import Any, Callable

from mxfix.compat.imports import answering
from mxfix.compat.onnx_view import onnx_view, private_onnx
from mxfix.compat.registry import adaptation

_EXPORTER = "mxnet.onnx.mx2onnx"
_METHODS = ("create_onnx_graph_proto", "get_outputs", "convert_layer")
# The answer to imports is process-wide, so an export that ends must not take it from one that goes on.
_exporting = threading.RLock()


def _onnx_is_installed() -> bool:
    """A folder or a script of the user's may have that name too."""
    if "onnx" in sys.modules:
        return hasattr(sys.modules["onnx"], "helper")
    spec = importlib.util.find_spec("onnx")
    return spec is not None and spec.has_location and spec.submodule_search_locations is not None


@adaptation("onnx", _onnx_is_installed)
def lend_onnx(module: Any) -> None:
    """`mx.onnx.export_model` works with today's `onnx`, and its files name the opset that they use."""
    if not module.__name__.startswith(("mxnet.onnx", "mxnet.contrib.onnx")):
        return
    for name, value in list(vars(module).items()):
        if name == "onnx" and module.__name__.startswith(_EXPORTER) and isinstance(value, ModuleType):
            module.onnx = onnx_view()
        elif _is_export_model(value):
            setattr(module, name, _with_private_onnx(value))
    if module.__name__ == f"{_EXPORTER}._export_onnx":
        for name in _METHODS:
            method = _with_private_onnx(getattr(module.MXNetGraph, name))
            is_static = isinstance(vars(module.MXNetGraph)[name], staticmethod)
            setattr(module.MXNetGraph, name, staticmethod(method) if is_static else method)


def _is_export_model(value: Any) -> bool:
    """Several modules hold the function, and may have taken it before or after it was adapted."""
    return (
        isinstance(value, FunctionType)
        and value.__globals__.get("__name__") == f"{_EXPORTER}._export_model"
        and value.__name__ == "export_model"
    )


@functools.lru_cache(maxsize=None)
def _with_private_onnx(function: Callable[..., Any]) -> Callable[..., Any]:
    """The exporter imports from `onnx` inside its functions, each time they are called."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _exporting, answering(private_onnx):
            return function(*args, **kwargs)

    return call
