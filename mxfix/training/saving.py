"""Replaces the files of a checkpoint together, or none of them.

MXNet writes them into a hidden folder, the stage. They are checked there, and only then put in their places.
"""

from __future__ import annotations

import errno
import logging
import os
import shutil
import uuid
from typing import Callable, NamedTuple

from mxfix import events
from mxfix.training.files import can_be_read, can_be_written, companion_name, may, refusal
from mxfix.training.replacing import Replacement

_STAGE = ".mxfix-saving-"


class Part(NamedTuple):
    """One file of a checkpoint: what follows the prefix in its name, and how to see that its end is missing."""

    suffix: str = ""
    is_cut_short: Callable[[str], bool] | None = None


def save(write: Callable[[str], object], prefix: str, parts: list[Part]) -> None:
    """Call `write` with a stand-in for `prefix`, and then put the files that it wrote in their places."""
    if "://" in prefix or _STAGE in prefix:  # the stage of an outer call will be checked by that call
        write(prefix)
        return
    stage = _Stage(prefix, parts)
    if not stage.can_stand_in():
        events.stood_aside("saving whole files", "a file or its folder is special, or cannot be written")
        write(prefix)
        _check(prefix, prefix, parts, "Free some space, and save again.")
        return
    # Not a `finally`: an interrupt can also arrive during the first attempt to clear up.
    try:
        stage.save(write)
        stage.clear()
    except BaseException:
        stage.clear()
        raise
    for record in stage.held_records:
        logging.root.handle(record)


def _check(written: str, prefix: str, parts: list[Part], remedy: str) -> None:
    """MXNet does not look at the result of closing a file, which is when the last block is written."""
    for suffix, is_cut_short in parts:
        path = written + suffix
        if is_cut_short and can_be_read(path) and is_cut_short(path):
            raise refusal(f"{prefix}{suffix} could not be written to its end; is the disk full?", remedy, OSError)


class _Stage:
    def __init__(self, prefix: str, parts: list[Part]) -> None:
        self.prefix, self.parts = prefix, parts
        self.folder, name = os.path.split(prefix)
        self.root = os.path.join(self.folder, _STAGE + uuid.uuid4().hex[:8])
        self.stand_in = os.path.join(self.root, "new", name)
        self.held_records: list[logging.LogRecord] = []

    def can_stand_in(self) -> bool:
        """Otherwise MXNet gets the real names, and succeeds or fails as it does on stock."""
        return (
            all(can_be_written(self.prefix + part.suffix) for part in self.parts)
            and may(self.folder or os.curdir, os.W_OK | os.X_OK)
            and not any(_is_too_long(companion_name(self.stand_in + part.suffix)) for part in self.parts)
        )

    def save(self, write: Callable[[str], object]) -> None:
        remedy = "The earlier files are unchanged. Free some space, and save again."
        try:
            os.makedirs(os.path.dirname(self.stand_in))
        except OSError as error:
            raise refusal(f"{self.prefix} cannot be saved: {error.strerror}.", remedy, OSError) from None
        logging.root.addFilter(self.hold_back)
        write(self.stand_in)
        _check(self.stand_in, self.prefix, self.parts, remedy)
        replacements = self.replacements()
        try:
            for replacement in replacements:
                replacement.make()
        except BaseException:
            for replacement in replacements:
                replacement.take_back()
            raise

    def replacements(self) -> list[Replacement]:
        """A link is written through, and a companion goes beside the file that the link leads to."""
        targets = {}
        for part in self.parts:
            new, target = self.stand_in + part.suffix, os.path.realpath(self.prefix + part.suffix)
            targets[new] = target
            if can_be_written(companion_name(target)):
                targets[companion_name(new)] = companion_name(target)
        # A program that has wrapped one of MXNet's writers may have put more files beside these.
        ours = {*targets, *map(companion_name, targets)}
        for entry in os.scandir(os.path.dirname(self.stand_in)):
            if entry.path not in ours and entry.is_file():
                targets[entry.path] = os.path.realpath(os.path.join(self.folder, entry.name))
        return [
            Replacement(new, target, spare=os.path.join(self.root, str(number)))
            for number, (new, target) in enumerate(targets.items())
            if os.path.exists(new)
        ]

    def hold_back(self, record: logging.LogRecord) -> bool:
        """MXNet logs that a file is saved. That is to be said with its real name, and only once it is true."""
        given = record.args if isinstance(record.args, tuple) else ()
        if not any(type(each) is str and self.stand_in in each for each in given):
            return True
        record.args = tuple(each.replace(self.stand_in, self.prefix) if type(each) is str else each for each in given)
        self.held_records.append(record)
        return False

    def clear(self) -> None:
        logging.root.removeFilter(self.hold_back)
        shutil.rmtree(self.root, ignore_errors=True)


def _is_too_long(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return error.errno == errno.ENAMETOOLONG
    return False
