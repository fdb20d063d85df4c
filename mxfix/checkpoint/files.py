"""What may be done with the files of a checkpoint, and the error that names one."""

from __future__ import annotations

import os
import stat
from typing import Union

from mxfix import events
from mxfix.errors import CheckpointError
from mxfix.host import mx

FileName = Union[str, "os.PathLike[str]"]


def refusal(message: str, remedy: str, *also: type) -> Exception:
    """`also` are the classes that stock raises here."""
    classes = [kind for kind in (*also, ValueError) if not issubclass(kind, (RuntimeError, mx.base.MXNetError))]
    notice = events.Notice(events.REFUSE, "checkpoint", message, remedy, CheckpointError, tuple(dict.fromkeys(classes)))
    return events.refusal(notice)


def _may(path: str, mode: int) -> bool:
    return os.access(path, mode, effective_ids=os.access in os.supports_effective_ids)


def can_be_read(path: str) -> bool:
    """Whether `path` is an ordinary file, which can be read without taking anything from another reader."""
    return os.path.isfile(path) and _may(path, os.R_OK)


def can_be_written(path: str) -> bool:
    """Whether `path` is an ordinary file that may be written, or a free name in a folder that takes new files."""
    try:
        return stat.S_ISREG(os.stat(path).st_mode) and _may(path, os.W_OK)
    except FileNotFoundError:
        folder = os.path.dirname(os.path.realpath(path))
        return bool(os.path.basename(path)) and _may(folder, os.W_OK | os.X_OK)
    except (OSError, ValueError):
        return False


def identity(path: str) -> tuple[int, ...] | None:
    """What changes when an ordinary file is replaced or rewritten. None for any other."""
    found = os.stat(path) if can_be_read(path) else None
    return None if found is None else (found.st_ino, found.st_size, found.st_mtime_ns)
