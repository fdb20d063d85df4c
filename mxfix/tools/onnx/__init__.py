"""Export to ONNX. The packages `onnx` and `onnxruntime` are needed only once a model is exported."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Mapping, Sequence

from mxfix import host
from mxfix.conversion import TOLERANCE
from mxfix.tools.onnx.options import Exported, ExportOptions

if TYPE_CHECKING:
    from mxfix.tools.serving.network import Network

__all__ = ["TOLERANCE", "ExportOptions", "Exported", "export", "require_packages"]


def export(
    network: Network, path: str | os.PathLike[str], shapes: Mapping[str, Sequence[int]], options: ExportOptions
) -> Exported:
    require_packages()
    from mxfix.tools.onnx.exporting import export_checked

    return export_checked(network, os.fspath(path), shapes, options)


def require_packages() -> None:
    """Raise an ImportError that says what to install."""
    mxnet = host.load()
    if not hasattr(mxnet, "onnx"):
        raise ImportError(
            f"Exporting needs MXNet 1.9, and this is {mxnet.__version__}. Run "
            "`pip install mxnet==1.9.1 onnx onnxruntime`. It reads older checkpoints, so a new environment will do, "
            "with mxfix installed from its checkout."
        )
    try:
        onnx, _ = map(importlib.import_module, ["onnx", "onnxruntime"])
    except ImportError as error:
        raise ImportError(
            f"Exporting needs onnx and onnxruntime ({error}). Run `pip install onnx onnxruntime`.", name=error.name
        ) from error
    if not hasattr(onnx.helper, "np_dtype_to_tensor_dtype"):
        raise ImportError(
            f"Exporting needs onnx 1.13 or later, and this is {onnx.__version__}. Run `pip install --upgrade onnx`."
        )
