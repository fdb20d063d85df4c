"""The process in which the program runs once: seeded, watched, and with only the groups that this run allows."""

from __future__ import annotations

import atexit
import os
import random
import sys
import threading
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, Callable, NamedTuple

import wrapt

from mxfix import events, patching
from mxfix.compat.failures import missed_by
from mxfix.settings import SWITCHABLE, Settings, settings
from mxfix.tools.compare.observations import END, FINISHES, Observation, exit_outcome
from mxfix.tools.compare.recorder import Recorder, failure
from mxfix.tools.launching import Program, Switches

SEED = 0


class Job(NamedTuple):
    program: Program
    switches: Switches
    groups: frozenset[str]


class _Channel:
    """Waits for an answer to each observation, so the parent never stops the program in the middle of a write."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._process, self._lock = connection, os.getpid(), threading.Lock()
        self._events: dict[str, events.Event] = {}
        events.log.listeners.append(lambda event: self._events.setdefault(event.cause, event))
        self._has_children = False
        os.register_at_fork(after_in_parent=self._note_child)
        wrapt.wrap_function_wrapper("multiprocessing.process", "BaseProcess.start", self._start_child)

    def _note_child(self) -> None:
        self._has_children = True

    def _start_child(self, start: Callable[..., None], _process: object, args: Any, kwargs: Any) -> None:
        self._note_child()
        start(*args, **kwargs)

    def send(self, observation: Observation) -> None:
        if os.getpid() != self._process:  # the program has forked
            return
        with self._lock:
            happened, self._events = self._events, {}
            try:
                self._connection.send(
                    observation._replace(events=[*happened.values()], has_children=self._has_children)
                )
                self._connection.recv_bytes()
            except (EOFError, OSError):  # the parent is gone, and the program must not take that for its own error
                os._exit(1)


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    job: Job = connection.recv()
    channel = _Channel(connection)
    _allow_only(job.groups)
    # The program itself imports these two, since it may first set their variables or its path.
    random.seed(SEED)
    wrapt.register_post_import_hook(lambda numpy: numpy.random.seed(SEED), "numpy")
    wrapt.register_post_import_hook(lambda mxnet: _watch(mxnet, channel), "mxnet")

    end = Observation(END, outcomes=[FINISHES])
    atexit.register(lambda: channel.send(end))  # runs after the program's own handlers and threads
    try:
        job.switches.apply()
        job.program.run()
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
        end = Observation(
            END, outcomes=[exit_outcome(code)], detail=request.code if isinstance(request.code, str) else ""
        )
        raise
    except BaseException as error:
        end, missed = failure(END, error), missed_by(error)
        if missed:
            end = end._replace(detail=f"{missed} has been removed. `mxfix compare --legacy` puts it back.")
        raise


def _watch(mxnet: ModuleType, channel: _Channel) -> None:
    mxnet.random.seed(SEED)
    Recorder(channel.send).install()


def _allow_only(groups: frozenset[str]) -> None:
    """The other groups stay off even in a program that calls `mxfix.enable()`, or its run on stock would be none."""
    barred = SWITCHABLE - groups
    off = property(lambda self: vars(self)["off"] | barred, lambda self, value: vars(self).update(off=value))
    settings.__class__ = type("Settings", (Settings,), {"off": off})
    patching.enable()
