"""Recognises a learning-rate schedule as the one that was saved.

Stock MXNet counts updates from zero after it loads states, and programs make up for that by moving their schedule.
Restoring the count under such a schedule would move it twice.
"""

from __future__ import annotations

import copy
import dis
import hashlib
import itertools
import json
import logging
import numbers
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Iterator

from mxfix.host.optimizers import Optimizer, Updater

_AT_START = "_mxfix_schedule"
_DEEPEST, _MOST_VALUES = 20, 200_000
_LIBRARIES = ("builtins", "abc", "argparse", "types", "math", "bisect", "_bisect", "logging", "numpy", "mxnet")
_REACH_OUTSIDE = ("globals", "open", "eval", "exec", "input", "__import__")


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
    if _is_known(value):
        return getattr(value, "__name__", "")
    if isinstance(value, FunctionType):
        return _plain(_description(value), depth - 1, seen)
    if type(value).__module__ in ("builtins", "functools"):
        raise TypeError("its attributes do not say what it does")
    members = list(_members(type(value)))
    return [type(value).__name__, *(_plain(each, depth - 1, seen) for each in [vars(value), *filter(None, [members])])]


def _members(kind: type) -> Iterator[tuple[str, object]]:
    """The methods and attributes that a class of the program's own gives its objects."""
    for name, member in (item for each in kind.__mro__ if not _is_known(each) for item in vars(each).items()):
        function = getattr(member, "fget", getattr(member, "__func__", member))
        is_a_method = isinstance(function, FunctionType)
        if name != "__init__" and (is_a_method or not name.startswith(("__", "_abc_"))):
            yield name, function


def _description(function: FunctionType) -> list[object]:
    """Its code, and all that this can read. The class that `super` needs is described already."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    enclosed = [cell.cell_contents for name, cell in cells if name != "__class__"]
    own = [function.__defaults__, function.__kwdefaults__, vars(function)]
    return [*own, *enclosed, *_steps(function.__code__, function.__globals__)]


def _steps(code: CodeType, variables: dict[str, object]) -> Iterator[object]:
    """The instructions, with the value of each global variable. A module or class of the program's own is opaque."""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" or (step.opname == "LOAD_GLOBAL" and step.argval in _REACH_OUTSIDE):
            raise TypeError("it may read anything")
        if isinstance(step.argval, CodeType):
            yield from _steps(step.argval, variables)
        else:
            yield f"{step.opname} {step.argval!r}"
        if step.opname == "LOAD_GLOBAL":
            yield variables.get(step.argval)


def _is_known(value: object) -> bool:
    """Whether it is a module, class or function of a library that holds no setting of the program's."""
    if not isinstance(value, (ModuleType, type, FunctionType, BuiltinFunctionType)):
        return False
    module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    return module.partition(".")[0] in _LIBRARIES
