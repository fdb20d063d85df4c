"""Puts a converted model in its place, once it has passed the check."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from typing import Iterator

from mxfix.checkpoint import saving
from mxfix.conversion.errors import refusal
from mxfix.conversion.model import OnnxModel

# Protocol buffers end at 2 GiB.
_LARGEST_FILE = 2**31 - 1


def check_destination(path: str) -> None:
    """Raise what writing there would, before the work, which can take a while."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "No such directory", folder)


@contextlib.contextmanager
def on_approval(model: OnnxModel, path: str) -> Iterator[str]:
    """Give the model as a temporary file, and copy that to `path` unless the block raises."""
    if model.bytes_of_constants > _LARGEST_FILE:
        raise refusal("The weights take more than 2 GiB, which is the most that one ONNX file holds.")
    with tempfile.TemporaryDirectory() as folder:
        draft = os.path.join(folder, "model.onnx")
        with open(draft, "wb") as file:
            model.write(file)
        yield draft
        saving.save(lambda stand_in: _copy(draft, stand_in), path, [saving.Part()])


def _copy(source: str, target: str) -> None:
    # `shutil.copyfile` would refuse a pipe.
    with open(source, "rb") as read, open(target, "wb") as written:
        shutil.copyfileobj(read, written)
