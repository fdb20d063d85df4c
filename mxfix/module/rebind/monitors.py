"""Monitors follow a Module from executor to executor."""

from __future__ import annotations

from mxfix.host.types import Executor
from mxfix.module.rebind.record import Record


def move_monitors(record: Record, old: list[Executor], new: list[Executor]) -> None:
    for monitor in record.monitors:
        watched = getattr(monitor, "exes", None)  # stock asks no more of a monitor than `install`
        if isinstance(watched, list):
            watched[:] = [executor for executor in watched if executor not in old]
        for executor in new:
            monitor.install(executor)
