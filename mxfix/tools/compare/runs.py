"""Starts one run of the program, and yields its observations as they are made."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Iterator

from mxfix.tools.compare.child import SEED, Job
from mxfix.tools.compare.observations import END, FINISHES, FORWARD, OUT_OF_STEPS, UPDATE, Observation, exit_outcome

_ROOT = str(Path(__file__).absolute().parents[3])
_CHILD = f"import sys; sys.path.append({_ROOT!r}); from {__package__}.child import main; sys.path.pop(); main()"
_SECONDS_BETWEEN_CHECKS, _SECONDS_TO_EXIT = 0.2, 10
_BYTES_OF_LAST_WORDS = 300


@contextlib.contextmanager
def started(job: Job, steps: int | None) -> Iterator[Iterator[Observation]]:
    """The last observation is always an END. Leaving the `with` statement stops the program and its children."""
    ours, theirs = multiprocessing.Pipe()
    with ours, theirs, tempfile.TemporaryFile() as errors, _same_input() as source:
        process = subprocess.Popen(
            [sys.executable, "-c", _CHILD, str(theirs.fileno())],
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=_environment(job),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        try:
            theirs.close()
            ours.send(job)
            yield _limited(_received(ours, process, errors), steps)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _environment(job: Job) -> dict[str, str]:
    environment = dict(os.environ)
    if not environment.get("PYTHONHASHSEED", "").isdecimal():
        environment["PYTHONHASHSEED"] = str(SEED)
    if not job.groups:
        environment["MXFIX"] = "off"
    elif environment.get("MXFIX") == "off":
        environment["MXFIX"] = "on"
    return environment


@contextlib.contextmanager
def _same_input() -> Iterator[int | None]:
    """Each run reads a redirected file from the same point. A pipe or a terminal cannot be read twice."""
    if not os.path.isfile("/dev/stdin"):
        yield subprocess.DEVNULL
        return
    start = os.lseek(0, 0, os.SEEK_CUR)
    try:
        yield None
    finally:
        os.lseek(0, start, os.SEEK_SET)


def _received(connection: Connection, process: subprocess.Popen[bytes], errors: IO[bytes]) -> Iterator[Observation]:
    # A child that the program forked holds the connection open, so its end alone does not tell of a crash.
    with contextlib.suppress(EOFError, ConnectionError):
        while process.poll() is None:
            if not connection.poll(_SECONDS_BETWEEN_CHECKS):
                continue
            observation: Observation = connection.recv()
            if observation.kind != END:
                yield observation
                connection.send_bytes(b"")
                continue
            connection.send_bytes(b"")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_EXIT)  # Python still has to flush the program's files
            yield _with_last_words(observation, errors)
            return
    code = process.wait()
    outcome = exit_outcome(code) if code >= 0 else f"is killed by {signal.Signals(-code).name}"
    yield _with_last_words(Observation(END, outcomes=[outcome]), errors)


def _with_last_words(end: Observation, errors: IO[bytes]) -> Observation:
    """What a program that failed without an exception wrote last."""
    if end.detail or end.place or FINISHES in end.outcomes:
        return end
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - _BYTES_OF_LAST_WORDS))
    last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return end._replace(detail=last_line and f"its last message was {last_line!r}")


def _limited(observations: Iterator[Observation], steps: int | None) -> Iterator[Observation]:
    """The last pass that is wanted still has its update and metrics. How the program fares after them is no matter."""
    counts: Counter[str] = Counter()
    has_children = False
    for observation in observations:
        has_children |= observation.has_children  # a program that crashes cannot tell us at its end
        observation = observation._replace(has_children=has_children)
        step = FORWARD if counts[FORWARD] else UPDATE  # Gluon without `hybridize` has only updates
        if counts[step] == steps and (observation.kind in (step, END) or observation.failed == step):
            yield observation._replace(kind=END, place="", arrays=(), outcomes=[OUT_OF_STEPS])
            return
        counts[observation.kind] += 1
        yield observation
