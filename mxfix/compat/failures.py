"""Recognises the errors of which old code dies on today's NumPy and Python."""

from __future__ import annotations

import re
import traceback
from typing import Iterator

from mxfix.compat.removed import removed_names

# NumPy 1's words, NumPy 2's, and Python's for `from numpy import name`.
_MISSING_NAME = re.compile(
    r"module 'numpy' has no attribute '(\w+)'|`np\.(\w+)` was removed|cannot import name '(\w+)' from 'numpy'"
)


def missed_by(error: BaseException) -> str | None:
    """What `legacy()` would have supplied, if this error or one that led to it is about such a thing."""
    for link in _chain(error):
        if isinstance(link, ModuleNotFoundError) and link.name == "distutils":
            return "distutils"
        found = _MISSING_NAME.match(str(link)) if isinstance(link, (AttributeError, ImportError)) else None
        name = "".join(found.groups("")) if found else None
        if name and name in removed_names():
            return f"np.{name}"
    return None


def advice_on_pickles(error: BaseException) -> str | None:
    """The cause and the line to change, if `np.load` refused a pickle. mxfix leaves that safe default alone."""
    for link in _chain(error):
        frames = list(traceback.walk_tb(link.__traceback__))
        outside = [
            (frame, line)
            for frame, line in frames
            if not str(frame.f_globals.get("__name__")).startswith(("numpy.", "collections.abc", "_collections_abc"))
        ]
        if isinstance(link, ValueError) and "allow_pickle" in str(link) and 0 < len(outside) < len(frames):
            frame, line = outside[-1]
            # An archive is opened by `load`, and refuses an array only when that is read.
            is_the_call = any(each.f_code.co_name == "load" for each, _ in frames[frames.index((frame, line)) + 1 :])
            call = "the np.load" if is_the_call else "the np.load that opened the archive which is read"
            return (
                "From NumPy 1.16.3, np.load refuses pickled objects, since they can run code. "
                f"If you trust the file, add allow_pickle=True to {call} at {frame.f_code.co_filename}:{line}."
            )
    return None


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__
