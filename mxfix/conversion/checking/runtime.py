"""ONNX Runtime, with its errors turned into ours."""

from __future__ import annotations

import numpy as np
import onnxruntime

from mxfix.conversion.errors import UncheckedError
from mxfix.graph.errors import OperatorError
from mxfix.host.types import Arrays

_ERRORS_ONLY_AS_EXCEPTIONS = 4
_COPYING = ["ConstantFolding", "ConvBNFusion"]


class Session:
    """A loaded model: the file at a path, or a single layer as bytes. `subject` names it in messages."""

    def __init__(self, model: str | bytes, subject: str) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY_AS_EXCEPTIONS
        # The arena, packing, folding and the last level copy weights for speed, which a few runs do not repay.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        levels, is_a_layer = onnxruntime.GraphOptimizationLevel, isinstance(model, bytes)
        options.graph_optimization_level = levels.ORT_DISABLE_ALL if is_a_layer else levels.ORT_ENABLE_EXTENDED
        options.intra_op_num_threads = 1 if is_a_layer else 0
        self._subject = subject
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], disabled_optimizers=_COPYING
            )
        except Exception as error:  # its errors have no other base
            raise UncheckedError(reason=f"ONNX Runtime does not load {subject}: {error}") from error

    def run(self, arrays: Arrays, where: object) -> list[np.ndarray]:
        try:
            return self._session.run(None, arrays)
        except Exception as error:
            raise OperatorError(reason=f"ONNX Runtime fails in {self._subject}, on {where}: {error}") from error
