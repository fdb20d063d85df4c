"""The hidden folder in which a checkpoint's files are written before they are put in their places.

Its process holds a lock on it, which ends with the process. So a later save can tell what a killed one left behind.
"""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re
import shutil
import sys
import time
import uuid
import zlib
from typing import IO

if sys.platform != "win32":
    import fcntl

MARK = ".mxfix-saving-"
# Some shared file systems do not show one machine the locks of another.
_LONGEST_SAVE_SECONDS = 3600


class Stage:
    def __init__(self, prefix: str) -> None:
        self._folder, name = os.path.split(prefix)
        # All the epochs and kinds of file under one prefix count as one checkpoint.
        self._of_checkpoint = MARK + _short(re.sub(r"(-\d+)?\.(params|states)$", "", name))
        self._of_machine = self._of_checkpoint + _short(platform.node())
        self.root = os.path.join(self._folder, self._of_machine + uuid.uuid4().hex[:8])
        self.stand_in = os.path.join(self.root, "new", name)
        self._lock: IO[bytes] | None = None

    def make(self) -> None:
        os.mkdir(self.root)
        self._lock = open(os.path.join(self.root, "lock"), "wb")  # noqa: SIM115 (`remove` closes it)
        _take(self._lock)
        os.mkdir(os.path.dirname(self.stand_in))

    def spare(self, number: int) -> str:
        """A name under which the old content of a file is kept."""
        return os.path.join(self.root, "new", f"{MARK}{number}")

    def spares_nearby(self) -> list[str]:
        """Those of all the saves in this folder, running or killed."""
        return glob.glob(os.path.join(glob.escape(self._folder), MARK + "*", "new", MARK + "*"))

    def remove(self) -> None:
        shutil.rmtree(os.path.dirname(self.stand_in), ignore_errors=True)  # first, so that a kill leaves nothing large
        if self._lock is not None:
            self._lock.close()
        shutil.rmtree(self.root, ignore_errors=True)

    def remove_abandoned(self) -> None:
        """Remove the stages of this checkpoint whose processes have died."""
        try:
            names = [name for name in os.listdir(self._folder or os.curdir) if name.startswith(self._of_checkpoint)]
        except OSError:
            return
        for name in names:
            root = os.path.join(self._folder, name)
            with contextlib.suppress(OSError):
                # A stage that has no folder of new files yet may be just about to take its lock.
                is_known = name.startswith(self._of_machine) and os.path.isdir(os.path.join(root, "new"))
                if is_known or time.time() - os.path.getmtime(root) > _LONGEST_SAVE_SECONDS:
                    with open(os.path.join(root, "lock"), "ab") as lock:
                        if _take(lock):
                            shutil.rmtree(root, ignore_errors=True)


def _short(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}-"


def _take(lock: IO[bytes]) -> bool:
    """Returns whether the lock was free. Where there are no locks, none is."""
    if sys.platform == "win32":
        return False
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
