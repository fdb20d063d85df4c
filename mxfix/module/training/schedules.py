"""Recognises a learning-rate schedule as the one that was saved.

Stock MXNet counts updates from zero after it loads states, and programs make up for that by moving their schedule.
Restoring the count under such a schedule would move it twice.
"""

from __future__ import annotations

import copy
import hashlib
import itertools
import json
import logging
import numbers
from types import FunctionType, ModuleType
from typing import Iterator, Sequence

from mxfix.host.optimizers import Optimizer, Updater

_AT_START = "_mxfix_schedule"
_DEEPEST, _MOST_VALUES = 12, 200_000


def note_start(updater: Updater, optimizer: Optimizer) -> None:
    """A scheduler changes its own attributes as it runs, and a resumed program will bring a new one."""
    setattr(updater, _AT_START, (optimizer.lr_scheduler, fingerprint(optimizer)))


def fingerprints(updater: Updater, optimizer: Optimizer) -> list[str]:
    """Of the schedule as it started, and as it is now, for a program that saves its scheduler too."""
    scheduler, at_start = vars(updater).get(_AT_START, (None, None))
    found = [at_start if scheduler is optimizer.lr_scheduler else None, fingerprint(optimizer)]
    return [each for each in dict.fromkeys(found) if each is not None]


def once_read(optimizer: Optimizer) -> list[str]:
    """The fingerprint after the program has read the learning rate, which changes some of MXNet's schedulers."""
    if type(optimizer.lr_scheduler).__module__ != "mxnet.lr_scheduler":
        return []
    scheduler = copy.copy(optimizer.lr_scheduler)
    if hasattr(scheduler, "base_lr_orig"):  # these set `base_lr` anew at each call
        scheduler(optimizer.num_update)
    return list(filter(None, [_digest(scheduler)]))


def fingerprint(optimizer: Optimizer) -> str | None:
    """A digest of the scheduler's class and of all that it reads. None if some of that is opaque."""
    return _digest(optimizer.lr_scheduler)


def _digest(scheduler: object) -> str | None:
    try:
        description = json.dumps(_plain(scheduler, _DEEPEST, itertools.count()), sort_keys=True)
    except (TypeError, ValueError, OverflowError):
        return None
    return hashlib.sha256(description.encode()).hexdigest()


def _plain(value: object, depth: int, seen: Iterator[int]) -> object:
    """`seen` counts the values, since a scheduler may hold anything, such as the training data."""
    import numpy

    if depth == 0 or next(seen) + (value.size if isinstance(value, numpy.ndarray) else 0) > _MOST_VALUES:
        raise TypeError("too large to compare")
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, logging.Logger):
        return "logger"
    if isinstance(value, (numpy.ndarray, numpy.generic)):
        return _plain(value.tolist(), depth - 1, seen)
    if isinstance(value, (list, tuple, range)):
        return [_plain(each, depth - 1, seen) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(each, depth - 1, seen) for key, each in value.items()}
    if type(value).__module__ in ("builtins", "functools"):
        raise TypeError("its attributes do not say what it does")
    outside = list(_read_from_outside(type(value)))
    return [type(value).__name__, *(_plain(each, depth - 1, seen) for each in [vars(value), *filter(None, [outside])])]


def _read_from_outside(kind: type) -> Iterator[tuple[str, object]]:
    """What a call reads beside the object's own attributes: those of its class, global variables and closures."""
    own = [each for each in kind.__mro__[:-1] if not each.__module__.startswith("mxnet.")]
    waiting, visited = list(_named(["__call__"], own)), set()
    for name, found in waiting:
        value = getattr(found, "fget", getattr(found, "__func__", found))
        if (
            isinstance(value, FunctionType)
            and value not in visited
            and any(value.__module__ == each.__module__ for each in own)
        ):
            visited.add(value)
            names, cells = value.__code__.co_names, [cell.cell_contents for cell in value.__closure__ or ()]
            read = {**value.__globals__, **dict(zip(value.__code__.co_freevars, cells))}
            variables = [(each, read[each]) for each in (*names, *value.__code__.co_freevars) if each in read]
            holders = [each for _, each in variables if isinstance(each, (ModuleType, type))]
            waiting += [*variables, *_named(names, [*own, *holders])]
        elif not callable(value) and not isinstance(value, ModuleType):
            yield name, value


def _named(names: Sequence[str], holders: Sequence[object]) -> Iterator[tuple[str, object]]:
    """The members of these classes and modules that have one of these names."""
    return ((name, vars(each)[name]) for each in holders for name in names if name in vars(each))
