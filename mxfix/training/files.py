"""What may be done with the files of a checkpoint, and the error that names one."""

from __future__ import annotations

import os
import stat
import uuid
from typing import Union

from mxfix import events
from mxfix.errors import CheckpointError
from mxfix.host import mx

FileName = Union[str, "os.PathLike[str]"]
_COMPANION = ".mxfix.json"
_LONGEST_NAME = 255


def refusal(message: str, remedy: str, *also: type) -> Exception:
    """`also` are the classes that stock raises here."""
    classes = [kind for kind in (*also, ValueError) if not issubclass(kind, (RuntimeError, mx.base.MXNetError))]
    notice = events.Notice(events.REFUSE, "checkpoint", message, remedy, CheckpointError, tuple(dict.fromkeys(classes)))
    return events.refusal(notice)


def companion_name(path: str) -> str:
    """The JSON file in which mxfix keeps what MXNet's file lacks. A name that would be too long ends in a hash."""
    folder, name = os.path.split(path)
    if len(os.fsencode(name + _COMPANION)) > _LONGEST_NAME:
        name = f"{name[:40]}-{uuid.uuid5(uuid.NAMESPACE_URL, ascii(name)).hex}"
    return os.path.join(folder, name + _COMPANION)


def may(path: str, mode: int) -> bool:
    return os.access(path, mode, effective_ids=os.access in os.supports_effective_ids)


def can_be_read(path: str) -> bool:
    """Whether `path` is an ordinary file, which can be read without taking anything from another reader."""
    return os.path.isfile(path) and may(path, os.R_OK)


def can_be_written(path: str) -> bool:
    """Whether `path` is an ordinary file that may be written, or a free name in a folder that takes new files."""
    try:
        return stat.S_ISREG(os.stat(path).st_mode) and may(path, os.W_OK)
    except FileNotFoundError:
        folder = os.path.dirname(os.path.realpath(path))
        return bool(os.path.basename(path)) and may(folder, os.W_OK | os.X_OK)
    except (OSError, ValueError):
        return False
