"""Keeps Python's garbage collector from slowing the work on a graph."""

from __future__ import annotations

import contextlib
import gc
from typing import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A parsed graph is thousands of short-lived objects, enough to set off a search of the program's whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
