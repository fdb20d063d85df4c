"""Progress displays on standard error."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Iterable, TypeVar

Item = TypeVar("Item")


@functools.lru_cache(maxsize=None)
def bar_class() -> Any:
    """tqdm, without the thread and the process lock with which it would change a program that forks."""
    from tqdm import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar


def is_on_a_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def with_progress(items: Iterable[Item], unit: str, total: int | None = None) -> Iterable[Item]:
    """The items, counted on a terminal as they are taken."""
    return bar_class()(items, total=total, unit=f" {unit}", leave=False) if is_on_a_terminal() else items
