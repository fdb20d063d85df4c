"""Finds the JSON files in which format version 1 kept what a trailer now holds. They are read, and never written."""

from __future__ import annotations

import hashlib
import os
import uuid
from typing import Any

from mxfix.checkpoint import files

VERSION = 1
_SUFFIX = ".mxfix.json"
_LONGEST_NAME = 255
_HOLDS_THE_FORMAT = 2**20  # the bytes at the start of a file in which its format is looked for


def beside(path: str, kind: str) -> list[str]:
    """The companions of `path`, and of the file that it links to.

    The older name, `<path>.json`, may also be the program's own file, so it counts only if it names our format.
    """
    places = [path, os.path.realpath(path)] if os.path.islink(path) else [path]
    names = [name for name in map(_name_for, places) if files.can_be_read(name)]
    older = [f"{place}.json" for place in places if files.can_be_read(f"{place}.json")]
    return names + [name for name in older if f'"{kind}"'.encode() in _start_of(name, _HOLDS_THE_FORMAT)]


def _name_for(path: str) -> str:
    """A name that would be too long ends in a hash."""
    folder, name = os.path.split(path)
    if len(os.fsencode(name + _SUFFIX)) > _LONGEST_NAME:
        name = f"{name[:40]}-{uuid.uuid5(uuid.NAMESPACE_URL, ascii(name)).hex}"
    return os.path.join(folder, name + _SUFFIX)


def content(name: str, largest: int) -> bytes:
    if os.path.getsize(name) > largest:
        raise ValueError(f"it is larger than {largest} bytes")
    return _start_of(name, largest)


def _start_of(name: str, length: int) -> bytes:
    with open(name, "rb") as stream:
        return stream.read(length)


def describes(fields: dict[str, Any], path: str) -> bool:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(2**20), b""):
            digest.update(block)
    return fields.get("sha256") == digest.hexdigest()
