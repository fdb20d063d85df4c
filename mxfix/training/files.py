"""Writing files whole, and the small JSON files that go beside MXNet's."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from mxfix import events
from mxfix.errors import CheckpointError

VERSION = 1
LARGEST_COMPANION = 64 * 2**20
_STAGE = ".mxfix-saving-"


def refusal(message: str, remedy: str) -> Exception:
    return events.refusal(events.Notice(events.REFUSE, "checkpoint", message, remedy, CheckpointError, (ValueError,)))


def is_local(path: Any) -> bool:
    return "://" not in str(path)


@contextmanager
def staged(path: Any) -> Iterator[Any]:
    """A stand-in for a file name or prefix. What is written under it takes its place only if all goes well."""
    folder, name = os.path.split(os.fspath(path) if isinstance(path, os.PathLike) else str(path))
    special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    if special or not is_local(path) or _STAGE in folder or not os.access(folder or ".", os.W_OK):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix=_STAGE, dir=folder or ".") as stage:
        new, old = os.path.join(stage, "new"), os.path.join(stage, "old")
        os.mkdir(new)
        os.mkdir(old)

        def show_final_names(record: logging.LogRecord) -> bool:
            if new in record.getMessage():
                record.msg, record.args = record.getMessage().replace(new + os.sep, os.path.join(folder, "")), ()
            return True

        logging.root.addFilter(show_final_names)
        try:
            yield os.path.join(new, name)
        finally:
            logging.root.removeFilter(show_final_names)
        _move_all(new, folder, old)


def _move_all(source: str, folder: str, spare: str) -> None:
    """Each file is replaced in one step; if that is cut short, those already replaced are put back."""
    targets = {name: os.path.realpath(os.path.join(folder, name)) for name in sorted(os.listdir(source))}
    moved = []
    try:
        for name, target in targets.items():
            if os.path.isfile(target):
                shutil.copymode(target, os.path.join(source, name))
                _second_name(target, os.path.join(spare, name))
            moved.append(name)
            shutil.move(os.path.join(source, name), target)
    except BaseException:
        for name in moved:
            if os.path.exists(os.path.join(spare, name)):
                shutil.move(os.path.join(spare, name), targets[name])
            elif os.path.isfile(targets[name]):
                os.remove(targets[name])
        raise


def _second_name(path: str, name: str) -> None:
    try:
        os.link(path, name)
    except OSError:  # not every file system has hard links
        shutil.copy2(path, name)


def _digest(path: Any) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(2**20), b""):
            digest.update(block)
    return digest.hexdigest()


def write_companion(path: Any, kind: str, content: dict[str, Any]) -> None:
    document = {"format": kind, "version": VERSION, "sha256": _digest(path), **content}
    Path(f"{path}.json").write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def read_companion(path: Any, kind: str) -> dict[str, Any] | None:
    """None if there is none, or if the file that it describes has been overwritten since."""
    companion = Path(f"{path}.json")
    if not companion.is_file():
        return None
    remedy = "Restore it, or delete it to load as stock MXNet does."
    if companion.stat().st_size > LARGEST_COMPANION:
        raise refusal(f"{companion} is larger than {LARGEST_COMPANION} bytes.", remedy)
    try:
        document = json.loads(companion.read_bytes())
    except (ValueError, RecursionError) as error:
        raise refusal(f"{companion} is not valid JSON: {error}.", remedy) from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise refusal(f"{companion} is not a file of the format {kind!r}.", remedy)
    if document.get("version") != VERSION:
        raise refusal(
            f"{companion} has version {document.get('version')!r}; this mxfix reads {VERSION}.", "Upgrade mxfix."
        )
    if document.get("sha256") != _digest(path):
        events.fixed("outdated companion", f"{companion} describes an earlier {path}, and was ignored.")
        return None
    return document
