"""MXNet's own warnings count frames to find their caller, and would find our wrappers."""

from __future__ import annotations

import sys
import warnings
from types import FrameType
from typing import Any

from mxfix.patching import patch

_OURS = ("mxfix", "wrapt")


class _Warnings:
    """Keep the warnings of `Module` and `BucketingModule` pointing at the line that they name on stock."""

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)

    def warn(self, message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
        frame: FrameType | None = sys._getframe(1)
        level = 2
        while frame is not None and (stacklevel > 1 or _is_ours(frame)):
            stacklevel -= not _is_ours(frame)
            frame, level = frame.f_back, level + 1
        warnings.warn(message, category, level, **options)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _OURS


_HOMES = "mxnet.module.module mxnet.module.bucketing_module"
patch(_HOMES, "warnings", "rebind names checkpoints", adds=True)(_Warnings())
