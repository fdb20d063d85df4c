"""Puts one new file in the place of an old one, and can take that back."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import Callable

from mxfix.training.files import can_be_read


class Replacement:
    """Puts a new file in place, and keeps the old content under the name `spare` until all are done."""

    def __init__(self, new: str, target: str, spare: str) -> None:
        self.new, self.target, self.spare = new, target, spare
        self.take_back: Callable[[], object] = lambda: None

    def make(self) -> None:
        if not os.path.exists(self.target):
            self.take_back = self.remove
            shutil.move(self.new, self.target)
        elif not self.swap():
            self.overwrite()

    def swap(self) -> bool:
        """One atomic step, which leaves a whole file even if the process is killed. False if it is not to be had."""
        old, new = os.stat(self.target), os.stat(self.new)
        if old.st_nlink > 1 or (old.st_uid, old.st_gid, old.st_dev) != (new.st_uid, new.st_gid, new.st_dev):
            return False  # the file has to stay the same file, with its other names and its owner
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

    def overwrite(self) -> None:
        copy = self.spare + "-copy"
        if can_be_read(self.target):
            shutil.copyfile(self.target, copy)
            self.take_back = lambda: shutil.copyfile(copy, self.target)
        shutil.copyfile(self.new, self.target)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(self.target)


def _second_name(path: str, name: str) -> None:
    try:
        os.link(path, name)
    except OSError:  # not every file system has hard links
        shutil.copy2(path, name)
