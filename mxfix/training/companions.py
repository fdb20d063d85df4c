"""The small JSON files that go beside MXNet's, and hold what those lack."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from mxfix import events
from mxfix.training import files

VERSION = 1
LARGEST = 64 * 2**20
_REMEDY = "Restore it, or delete it to load as stock MXNet does."


class Companion(NamedTuple):
    path: str
    fields: dict[str, Any]

    def damaged(self, problem: str) -> Exception:
        return files.refusal(f"{self.path} is incomplete or damaged: {problem}.", _REMEDY)


def write(path: str, kind: str, fields: dict[str, Any]) -> None:
    name = files.companion_name(os.path.realpath(path))
    if not (files.can_be_read(path) and files.can_be_written(name)):
        events.stood_aside("writing a companion file", "the folder takes no new file, or MXNet's file is special")
        return
    document = {"format": kind, "version": VERSION, "sha256": _digest(path), **fields}
    Path(name).write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def read(path: str, kind: str) -> Companion | None:
    """None if there is none, or if the file that it describes has been overwritten since."""
    names = beside(path, kind) if files.can_be_read(path) else []
    digest = _digest(path) if names else None
    for name in names:
        fields = _parse(name, kind)
        if fields.get("sha256") == digest:
            return Companion(name, fields)
    if names:
        events.fixed("outdated companion", f"{names[0]} describes an earlier {path}, and was ignored.")
    return None


def beside(path: str, kind: str) -> list[str]:
    """The companions of `path`, and of the file that it links to.

    The older name, `<path>.json`, may also be the program's own file, so it counts only if it names our format.
    """
    places = [path, os.path.realpath(path)] if os.path.islink(path) else [path]
    names = [name for name in map(files.companion_name, places) if files.can_be_read(name)]
    older = [f"{place}.json" for place in places if files.can_be_read(f"{place}.json")]
    return names + [name for name in older if f'"{kind}"'.encode() in _start_of(name)]


def _start_of(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(LARGEST)


def _parse(path: str, kind: str) -> dict[str, Any]:
    if os.path.getsize(path) > LARGEST:
        raise files.refusal(f"{path} is larger than {LARGEST} bytes.", _REMEDY)
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise files.refusal(f"{path} is not valid JSON: {error}.", _REMEDY) from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise files.refusal(f"{path} is not a file of the format {kind!r}.", _REMEDY)
    if document.get("version") != VERSION:
        message = f"{path} has version {document.get('version')!r}; this mxfix reads {VERSION}."
        raise files.refusal(message, "Upgrade mxfix.")
    return document


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(2**20), b""):
            digest.update(block)
    return digest.hexdigest()
