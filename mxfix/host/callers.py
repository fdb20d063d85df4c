"""Which of MXNet's own methods a call comes from."""

from __future__ import annotations

import itertools
import sys
from types import FrameType
from typing import Iterator

from mxfix.host.types import Module


def calling_chains() -> list[Module]:
    """The SequentialModules that are running a method."""
    return [frame.f_locals["self"] for frame in _frames() if _home(frame) == "mxnet.module.sequential_module"]


def is_called_by_fit() -> bool:
    caller = next((frame for frame in _frames() if not _home(frame).startswith("mxfix.")), None)
    return caller is not None and (_home(caller), caller.f_code.co_name) == ("mxnet.module.base_module", "fit")


def is_in_forward_backward() -> bool:
    """Whether MXNet's `forward_backward` has made this call, with no code of the user's in between."""
    library = itertools.takewhile(lambda frame: _home(frame).startswith(("mxfix.", "mxnet.")), _frames())
    return any(frame.f_code.co_name == "forward_backward" for frame in library)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _home(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
