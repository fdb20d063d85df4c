"""The one stream of events, of which warnings, errors, the report and the fixtures are views."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from types import FrameType
from typing import Any, Callable, NamedTuple

from mxfix import errors
from mxfix.settings import settings

FIX, REPAIR, WARN, REFUSE = "fix", "repair", "warn", "refuse"
# Two causes by which `mxfix compare` tells why a metric differs.
PADDING_LEFT_OUT, LABELS_PAIRED = "padding left out", "labels paired"
MOST_EVENTS = 500
# After a repair the result is right, so one warning will do. Each doubt may be a wrong result of its own.
MOST_WARNINGS_PER_CAUSE = {REPAIR: 1, WARN: 10}
_NOT_THE_USER = frozenset(["mxfix", "mxnet", "wrapt", "contextlib", "copy"])
_tidy_path = functools.lru_cache(maxsize=64)(os.path.normpath)


class Event(NamedTuple):
    """One thing that mxfix did. `outcome` is "fix", "repair", "warn" or "refuse"."""

    outcome: str
    cause: str
    message: str
    remedy: str
    filename: str
    lineno: int


class Notice(NamedTuple):
    """An event that has not happened yet. Cached plans hold these, to emit for each batch."""

    outcome: str
    cause: str
    message: str
    remedy: str = ""
    error: type[errors.MxfixError] = errors.MxfixError
    also: tuple[type, ...] = ()

    def text(self) -> str:
        return "\n  ".join(filter(None, [*self.message.splitlines(), self.remedy]))


class Log:
    """How often each event happened, in bounded memory."""

    def __init__(self) -> None:
        self.counts: dict[Event, int] = {}
        self.stood_aside: dict[tuple[str, str], int] = {}
        self.listeners: list[Callable[[Event], Any]] = []

    def add(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)
        if event not in self.counts and len(self.counts) >= MOST_EVENTS:
            event = event._replace(message="further events of this cause", remedy="", filename="", lineno=0)
        self.counts[event] = self.counts.get(event, 0) + 1


log = Log()


def emit(notice: Notice, warned: dict[str, set[str]] | None = None) -> None:
    """Record the event, and warn or raise as its outcome demands.

    `warned` holds the messages already shown to this caller, by cause.
    """
    if notice.outcome == REFUSE or (settings.strict and notice.outcome != FIX):
        raise refusal(notice)
    level = _record(notice, notice.outcome)
    if notice.outcome == FIX:
        return
    shown = set() if warned is None else warned.setdefault(notice.cause, set())
    if notice.message not in shown and len(shown) < MOST_WARNINGS_PER_CAUSE[notice.outcome]:
        silence = f'To silence this: warnings.filterwarnings("ignore", "{notice.cause}", mxfix.MxfixWarning)'
        warnings.warn(f"{notice.cause}: {notice.text()}\n  {silence}", errors.MxfixWarning, stacklevel=level)
        shown.add(notice.message)


def fixed(cause: str, message: str) -> None:
    emit(Notice(FIX, cause, message))


def noted(notice: Notice) -> None:
    """Count a doubt in the report only. It is too common for a warning, or for an error in strict mode."""
    _record(notice, WARN)


def stood_aside(what: str, why: str) -> None:
    """Count a call that was left to MXNet, since we could not tell what it would do. Both texts are constants."""
    log.stood_aside[what, why] = log.stood_aside.get((what, why), 0) + 1


def refusal(notice: Notice) -> errors.MxfixError:
    """Record a refusal, and return the error to raise."""
    _record(notice, REFUSE)
    strictness = "" if notice.outcome == REFUSE else "\n  Strict mode makes this an error."
    return errors.make(notice.error, notice.text() + strictness, notice.also)


def _record(notice: Notice, outcome: str) -> int:
    """Log the event at the user's line, and return that line's stack level as the caller sees it."""
    frame: FrameType = sys._getframe(1)
    level = 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_USER:
        frame, level = frame.f_back, level + 1
    filename = _tidy_path(frame.f_code.co_filename)
    log.add(Event(outcome, notice.cause, notice.message, notice.remedy, filename, frame.f_lineno))
    return level
