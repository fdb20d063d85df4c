"""One lasting thread for the calls that would cost memory on a thread that ends.

MXNet sets up about 5 MB of random generators for each thread that calls a `CachedOp`, and never frees them.
"""

from __future__ import annotations

import os
import queue
import threading
from concurrent.futures import Future
from typing import Any, Callable, TypeVar

Result = TypeVar("Result")


class _LastingThread:
    """A ThreadPoolExecutor would refuse work once the main thread has ended, and a server may outlive that."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    def run(self, job: Callable[[], Result]) -> Result:
        """Run the job here if this is the main thread, and otherwise wait for the lasting one to run it."""
        if threading.current_thread() in (threading.main_thread(), self._thread):
            return job()
        with self._starting:
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="mxfix", daemon=True)
                thread.start()
                self._thread = thread
        outcome: Future[Result] = Future()
        self._jobs.put((job, outcome))
        return outcome.result()

    def _work(self) -> None:
        while True:
            _settle(*self._jobs.get())


def _settle(job: Callable[[], Result], outcome: Future[Result]) -> None:
    try:
        outcome.set_result(job())
    except BaseException as error:
        outcome.set_exception(error)


_lasting = _LastingThread()
on_a_lasting_thread = _lasting.run
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lasting.reset)
