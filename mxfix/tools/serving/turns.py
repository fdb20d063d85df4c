"""Lets threads take turns on a predictor, and holds a fork until no request is under way."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, Callable, TypeVar

from mxfix.host.arrays import shape_semantics
from mxfix.host.threads import on_a_lasting_thread

Result = TypeVar("Result")
_LONGEST_WAIT = 60  # seconds; a custom operator may fork in the middle of its own request


class Turns:
    """`has_numpy_shapes` says under which of MXNet's shape semantics the predictor's graph was written."""

    def __init__(self, *, has_numpy_shapes: bool) -> None:
        self.lock, self._has_numpy_shapes = threading.RLock(), has_numpy_shapes
        with _forks.lock:
            _forks.turns.add(self)

    def take(self, job: Callable[..., Result], *arguments: Any) -> Result:
        """Wait for a turn, and do the job in it."""

        def work() -> Result:
            with shape_semantics(of_numpy=self._has_numpy_shapes):
                return job(*arguments)

        with self.lock:
            return on_a_lasting_thread(work)


class _Forks:
    """A child that was forked in the middle of a request would inherit half-filled caches, and MXNet's held locks."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.turns: weakref.WeakSet[Turns] = weakref.WeakSet()
        self._held: list[Turns] = []

    def before(self) -> None:
        self.lock.acquire()
        for each in list(self.turns):
            if each.lock.acquire(timeout=_LONGEST_WAIT):
                self._held.append(each)

    def in_parent(self) -> None:
        while self._held:
            self._held.pop().lock.release()
        self.lock.release()

    def in_child(self) -> None:
        self.lock, self._held = threading.RLock(), []
        for each in self.turns:
            each.lock = threading.RLock()


_forks = _Forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forks.before, after_in_parent=_forks.in_parent, after_in_child=_forks.in_child)
