"""Puts one new file in the place of an old one, and can take that back."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
from typing import Callable, Iterable

from mxfix.checkpoint.files import can_be_read


def open_files() -> list[os.stat_result]:
    """The files that this process holds open, and on Linux its parent. Windows refuses to rename over them."""
    return _found([*glob.glob("/dev/fd/*"), *glob.glob(f"/proc/{os.getppid()}/fd/*")])


def _found(paths: Iterable[str]) -> list[os.stat_result]:
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            found.append(os.stat(path))
    return found


def is_among(file: os.stat_result, others: list[os.stat_result]) -> bool:
    return any(os.path.samestat(file, each) for each in others)


def _has_other_names(path: str, spares: Callable[[], list[str]]) -> bool:
    """Whether it has hard links, other than those that a save makes to keep the old content."""
    while True:  # another save may add or remove one while they are counted
        before = os.stat(path)
        if before.st_nlink <= 1:
            return False
        ours = sum(os.path.samestat(before, each) for each in _found(spares()))
        after = os.stat(path)
        if os.path.samestat(before, after) and before.st_nlink == after.st_nlink:
            return before.st_nlink > 1 + ours


class Replacement:
    """Puts a new file in place, and keeps the old content under the name `spare` until all are done."""

    def __init__(self, new: str, name: str, spare: str) -> None:
        # A link is written through. One to /dev/fd may lead to a file that has no name.
        real = os.path.realpath(name)
        is_nameless = os.path.exists(name) and not os.path.exists(real)
        self.new, self.target, self.spare = new, name if is_nameless else real, spare
        self.take_back: Callable[[], object] = lambda: None

    def make(self, held_open: list[os.stat_result], spares: Callable[[], list[str]]) -> None:
        if not os.path.exists(self.target):
            self.take_back = self.remove
            shutil.move(self.new, self.target)
        elif _has_other_names(self.target, spares) or self.has_to_stay(held_open) or not self.swap():
            self.keep_a_copy()
            shutil.copyfile(self.new, self.target)

    def has_to_stay(self, held_open: list[os.stat_result]) -> bool:
        """Whether it has to remain the same file: for its owner, or for a handle on it."""
        old, new = os.stat(self.target), os.stat(self.new)
        if (old.st_uid, old.st_gid, old.st_dev) != (new.st_uid, new.st_gid, new.st_dev):
            return True
        # An empty file has nothing to lose, and another process may have made it to read the result from.
        return old.st_size == 0 or is_among(old, held_open)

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
