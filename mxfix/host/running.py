"""Runs an executor with as little Python around it as MXNet allows."""

from __future__ import annotations

from mxfix.host import mx
from mxfix.host.types import Executor


def run_forward(executor: Executor, is_train: bool) -> None:
    """Unlike `forward`, it does not list the outputs anew, so their shapes must have been known at the bind."""
    mx.base.check_call(mx.base._LIB.MXExecutorForward(executor.handle, int(is_train)))
