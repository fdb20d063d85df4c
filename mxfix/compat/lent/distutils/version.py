"""Version numbers that compare with each other and with text."""

from __future__ import annotations

import functools
import re
from typing import Any


@functools.total_ordering
class Version:
    def __init__(self, vstring: str | None = None) -> None:
        if vstring:
            self.parse(vstring)

    def parse(self, vstring: str) -> None:
        raise NotImplementedError

    def sort_key(self) -> Any:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        other = type(self)(other) if isinstance(other, str) else other
        return self.sort_key() == other.sort_key() if isinstance(other, type(self)) else NotImplemented

    def __lt__(self, other: object) -> bool:
        other = type(self)(other) if isinstance(other, str) else other
        return self.sort_key() < other.sort_key() if isinstance(other, type(self)) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__name__} ('{self}')"


class LooseVersion(Version):
    """Any text. Runs of digits compare as numbers, and the rest as text."""

    def parse(self, vstring: str) -> None:
        self.vstring = vstring
        parts = re.findall(r"\d+|[a-z]+|[^\da-z.]+", vstring)
        self.version = [int(part) if part.isdecimal() else part for part in parts]

    def sort_key(self) -> list[int | str]:
        return self.version

    def __str__(self) -> str:
        return self.vstring


class StrictVersion(Version):
    """Two or three numbers, and for an early release `a` or `b` with a number: 1.9 or 1.9.1b2."""

    def parse(self, vstring: str) -> None:
        found = re.fullmatch(r"(\d+)\.(\d+)(?:\.(\d+))?(?:([ab])(\d+))?\n?", vstring, re.ASCII)
        if not found:
            raise ValueError(f"invalid version number '{vstring}'")
        *numbers, stage, serial = found.groups()
        self.version = tuple(int(number or 0) for number in numbers)
        self.prerelease = (stage, int(serial)) if stage else None

    def sort_key(self) -> tuple[tuple[int, ...], tuple[str, int]]:
        return self.version, self.prerelease or ("final", 0)

    def __str__(self) -> str:
        numbers = self.version if self.version[-1] else self.version[:-1]
        return ".".join(map(str, numbers)) + "".join(map(str, self.prerelease or ()))
