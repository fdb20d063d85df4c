"""A line of JSON behind the end of one of MXNet's files, where stock ignores it. It holds what the file lacks."""

from __future__ import annotations

import json
import os
from typing import Any, Callable, TypeVar

from mxfix import events
from mxfix.checkpoint import companions, files
from mxfix.errors import CheckpointError

Content = TypeVar("Content")
VERSION = 2
LARGEST = 64 * 2**20


def append(path: str, kind: str, fields: dict[str, Any]) -> None:
    if not (files.can_be_read(path) and files.can_be_written(path)):
        return events.stood_aside("writing a trailer", "MXNet's file is special, or cannot be read")
    document = {"format": kind, "version": VERSION, "offset": os.path.getsize(path), **fields}
    with open(path, "ab") as stream:
        stream.write(f"\n{json.dumps(document)}\n".encode())
    return None


def read(path: str, kind: str, interpret: Callable[[dict[str, Any]], Content]) -> Content | None:
    """What `interpret` makes of the file's trailer, or else of its companion. None if it has neither.

    Stock loads the file whatever follows its end, so one that cannot be used only warns.
    """
    if not files.can_be_read(path):
        return None
    source = f"The trailer of {path}"
    try:
        fields = _trailer(path, kind)
        for name in companions.beside(path, kind) if fields is None else ():
            source = name
            fields = _document(companions.content(name, LARGEST), kind, companions.VERSION)
            if companions.describes(fields, path):
                break
            fields = None  # the file has been overwritten since
        return None if fields is None else interpret(fields)
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        problem = f"it has no field {error}" if isinstance(error, KeyError) else str(error)
    message = f"{source} cannot be used: {problem}.\n{path} is loaded without it, as on stock."
    remedy = "Restore the file, or upgrade mxfix if a later version wrote it."
    events.emit(events.Notice(events.WARN, "trailer ignored", message, remedy, CheckpointError))
    return None


def _trailer(path: str, kind: str) -> dict[str, Any] | None:
    with open(path, "rb") as stream:
        start = stream.seek(max(0, os.fstat(stream.fileno()).st_size - LARGEST))
        tail = stream.read()
    at = tail.rfind(f'\n{{"format": "{kind}"'.encode())
    if at < 0:
        return None
    fields = _document(tail[at + 1 :].partition(b"\n")[0], kind, VERSION)
    if fields["offset"] != start + at:
        raise ValueError("it was written behind other content")
    return fields


def _document(content: bytes, kind: str, version: int) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise ValueError(f"it is not of the format {kind!r}")
    if document.get("version") != version:
        raise ValueError(f"it has version {document.get('version')!r}, and this mxfix reads {version}")
    return document
