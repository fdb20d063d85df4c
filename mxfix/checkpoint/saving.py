"""Replaces the files of a checkpoint together, or none of them.

MXNet writes them into a hidden folder, the stage. They are checked there, and only then put in their places.
"""

from __future__ import annotations

import errno
import logging
import os
from typing import Callable, NamedTuple

from mxfix import events
from mxfix.checkpoint import stages
from mxfix.checkpoint.files import can_be_read, can_be_written, refusal
from mxfix.checkpoint.replacing import Replacement, is_among, open_files
from mxfix.errors import CheckpointError
from mxfix.host import mx
from mxfix.host.overrides import arrays_are_saved_by_users_code

Write = Callable[[str], object]
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNCHANGED = "The earlier files are unchanged. Free some space, and save again."


class Part(NamedTuple):
    """One file of a checkpoint: what follows the prefix in its name, and how to see that its end is missing."""

    suffix: str = ""
    is_cut_short: Callable[[str], bool] | None = None


def save(write: Write, prefix: str, parts: list[Part], *, needs_real_names: bool = False) -> None:
    """Call `write` with a stand-in for `prefix`, and then put the files that it wrote in their places.

    If it `needs_real_names`, it writes in place, and the stage holds copies with which a failure is undone.
    """
    if "://" in prefix or stages.MARK in prefix:  # the stage of an outer call will be checked by that call
        write(prefix)
        return
    saving = _Saving(prefix, parts)
    # Not a `finally`: an interrupt can also arrive during the first attempt to clear up.
    try:
        if not saving.begin():
            events.stood_aside("saving whole files", "a file or its folder is special, or cannot be written")
            _write_whole(write, prefix, prefix, parts, "Free some space, and save again.")
        elif needs_real_names:
            saving.write_in_place(write)
        else:
            saving.write_and_replace(write)
        saving.clear()
    except BaseException:
        saving.clear()
        raise
    saving.stage.remove_abandoned()
    for record in saving.held_records:
        logging.root.handle(record)


def _write_whole(write: Write, name: str, prefix: str, parts: list[Part], remedy: str) -> None:
    """Write under `name`, which stands for `prefix`. An error for want of room names its file."""
    try:
        write(name)
    except (OSError, mx.base.MXNetError) as error:
        if not _is_for_want_of_room(error):
            raise
        raise _no_room(prefix + (_cut_short(name, parts) or parts[-1]).suffix, remedy) from error
    # MXNet does not look at the result of closing a file, which is when the last block is written.
    part = _cut_short(name, parts)
    if part is not None:
        raise _no_room(prefix + part.suffix, remedy)


def _cut_short(name: str, parts: list[Part]) -> Part | None:
    written = [part for part in parts if can_be_read(name + part.suffix)]
    if arrays_are_saved_by_users_code():  # it may still be writing a file that is open
        held = open_files()
        written = [part for part in written if not is_among(os.stat(name + part.suffix), held)]
    return next((part for part in written if part.is_cut_short and part.is_cut_short(name + part.suffix)), None)


def _is_for_want_of_room(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in _NO_ROOM and not isinstance(error, CheckpointError)
    return any(words in str(error) for words in ("Write incomplete", *map(os.strerror, _NO_ROOM)))


def _no_room(path: str, remedy: str) -> Exception:
    return refusal(f"{path} could not be written to its end; is the disk full?", remedy, OSError)


class _Saving:
    def __init__(self, prefix: str, parts: list[Part]) -> None:
        self.prefix, self.parts, self.stage = prefix, parts, stages.Stage(prefix)
        self.held_records: list[logging.LogRecord] = []

    def begin(self) -> bool:
        """False if there can be no stage. MXNet then gets the real names, and succeeds or fails as on stock."""
        if not all(can_be_written(self.prefix + part.suffix) for part in self.parts):
            return False
        try:
            self.stage.make()
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise _no_room(self.prefix + self.parts[0].suffix, _UNCHANGED) from error
            return False
        return all(can_be_written(self.stage.stand_in + part.suffix) for part in self.parts)

    def write_and_replace(self, write: Write) -> None:
        logging.root.addFilter(self.hold_back)
        _write_whole(write, self.stage.stand_in, self.prefix, self.parts, _UNCHANGED)
        held = open_files()
        self.change(lambda replacement: replacement.make(held, self.stage.spares_nearby), then=lambda: None)

    def write_in_place(self, write: Write) -> None:
        self.change(
            Replacement.keep_a_copy, then=lambda: _write_whole(write, self.prefix, self.prefix, self.parts, _UNCHANGED)
        )

    def change(self, step: Callable[[Replacement], None], then: Callable[[], None]) -> None:
        """Take the step for each file, and take all of them back if anything fails."""
        # States go first: if a kill follows, the new ones notice the old weights, which stock's would not.
        parts = sorted(self.parts, key=lambda part: part.suffix.endswith(".params"))
        replacements = [
            Replacement(self.stage.stand_in + suffix, self.prefix + suffix, self.stage.spare(number))
            for number, (suffix, _) in enumerate(parts)
        ]
        name = self.prefix
        try:
            for part, replacement in zip(parts, replacements):
                name = self.prefix + part.suffix
                step(replacement)
            then()
        except BaseException as error:
            for replacement in reversed(replacements):
                replacement.take_back()
            if isinstance(error, OSError) and _is_for_want_of_room(error):
                raise _no_room(name, _UNCHANGED) from error
            raise

    def hold_back(self, record: logging.LogRecord) -> bool:
        """MXNet logs that a file is saved. That is to be said with its real name, and only once it is true."""
        given, stand_in = record.args if isinstance(record.args, tuple) else (), self.stage.stand_in
        if not any(type(each) is str and stand_in in each for each in given):
            return True
        record.args = tuple(each.replace(stand_in, self.prefix) if type(each) is str else each for each in given)
        self.held_records.append(record)
        return False

    def clear(self) -> None:
        logging.root.removeFilter(self.hold_back)
        self.stage.remove()
