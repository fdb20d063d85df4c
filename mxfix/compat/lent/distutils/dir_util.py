"""Whole folders."""

from __future__ import annotations

import os
import shutil


def mkpath(name: str, mode: int = 0o777, verbose: int = 1) -> None:
    os.makedirs(name or os.curdir, mode, exist_ok=True)


def copy_tree(src: str, dst: str, *, verbose: int = 1) -> list[str]:
    """Copies into a folder that may exist, and returns the new files."""
    copied: list[str] = []

    def copy(source: str, target: str) -> None:
        copied.append(shutil.copy2(source, target))

    shutil.copytree(src, dst, copy_function=copy, dirs_exist_ok=True)
    return copied


def remove_tree(directory: str, verbose: int = 1) -> None:
    shutil.rmtree(directory)
