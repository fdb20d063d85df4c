"""Lasting threads, for work that would cost memory on a thread that ends.

MXNet never frees what it sets up for a thread: 5 MB of random generators if it calls a `CachedOp`, and the buffers of
its last answers. A ThreadPoolExecutor would refuse work once the main thread has ended, and a server may outlive that.
"""

from __future__ import annotations

import os
import queue
import threading
from concurrent.futures import Future
from typing import Any, Callable, TypeVar

Result = TypeVar("Result")
_idle: list[_LastingThread] = []


def on_a_lasting_thread(job: Callable[[], Result]) -> Result:
    """Run the job here if this thread lasts, and otherwise wait for one that does. There are as many as run at once."""
    current = threading.current_thread()
    if current is threading.main_thread() or isinstance(current, _LastingThread):
        return job()
    try:
        thread = _idle.pop()
    except IndexError:
        thread = _LastingThread()
        thread.start()
    outcome: Future[Result] = Future()
    thread.jobs.put((job, outcome))
    try:
        return outcome.result()
    finally:
        _idle.append(thread)


class _LastingThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="mxfix", daemon=True)
        self.jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()

    def run(self) -> None:
        while True:
            _settle(*self.jobs.get())


def _settle(job: Callable[[], Result], outcome: Future[Result]) -> None:
    try:
        outcome.set_result(job())
    except BaseException as error:
        outcome.set_exception(error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
