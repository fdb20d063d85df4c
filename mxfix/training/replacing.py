"""Puts one new file in the place of an old one, and can take that back."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import Callable

from mxfix.training.files import can_be_read


def open_files() -> list[os.stat_result]:
    """The files that this process holds open. Windows lists none, and refuses to rename over them."""
    found = []
    for number in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with contextlib.suppress(OSError):
            found.append(os.fstat(int(number)))
    return found


class Replacement:
    """Puts a new file in place, and keeps the old content under the name `spare` until all are done."""

    def __init__(self, new: str, name: str, spare: str) -> None:
        # A link is written through. One to /dev/fd may lead to a file that has no name.
        real = os.path.realpath(name)
        is_nameless = os.path.exists(name) and not os.path.exists(real)
        self.new, self.target, self.spare = new, name if is_nameless else real, spare
        self.take_back: Callable[[], object] = lambda: None

    def make(self, held_open: list[os.stat_result]) -> None:
        if not os.path.exists(self.target):
            self.take_back = self.remove
            shutil.move(self.new, self.target)
        elif self.has_to_stay(held_open) or not self.swap():
            self.keep_a_copy()
            shutil.copyfile(self.new, self.target)

    def has_to_stay(self, held_open: list[os.stat_result]) -> bool:
        """Whether it has to remain the same file: for its other names, its owner, or a handle on it."""
        old, new = os.stat(self.target), os.stat(self.new)
        if old.st_nlink != 1 or (old.st_uid, old.st_gid, old.st_dev) != (new.st_uid, new.st_gid, new.st_dev):
            return True
        # An empty file has nothing to lose, and another process may have made it to read the result from.
        return old.st_size == 0 or any(os.path.samestat(old, each) for each in held_open)

    def swap(self) -> bool:
        """One atomic step, which leaves a whole file even if the process is killed. False if it is not to be had."""
        try:
            shutil.copystat(self.target, self.new)
            os.utime(self.new)
            _second_name(self.target, self.spare)
            self.take_back = lambda: os.replace(self.spare, self.target)
            os.replace(self.new, self.target)
        except OSError:  # a file that is a mount point, or that is open on Windows
            self.take_back = lambda: None
            return False
        return True

    def keep_a_copy(self) -> None:
        """For a file that is about to be written in place."""
        copy = self.spare + "-copy"
        if not os.path.exists(self.target):
            self.take_back = self.remove
        elif can_be_read(self.target):
            shutil.copyfile(self.target, copy)
            self.take_back = lambda: shutil.copyfile(copy, self.target)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(self.target)


def _second_name(path: str, name: str) -> None:
    try:
        os.link(path, name)
    except OSError:  # not every file system has hard links
        shutil.copy2(path, name)
