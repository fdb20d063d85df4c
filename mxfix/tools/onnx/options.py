"""What an export is asked for, and what it answers."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from mxfix.conversion import TOLERANCE


class ExportOptions(NamedTuple):
    states: bool = False
    fixed_length: bool = False
    tolerance: float = TOLERANCE
    continued: tuple[str, ...] = ()  # with `states`, the sequences that come in pieces
    check_on: Mapping[str, Any] | None = None  # the user's own data, by the name of each input


class Port(NamedTuple):
    name: str
    dtype: str
    axes: list[int | str]  # a free axis has a name


class Exported(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    checked_at: dict[str, list[int]]  # the sizes of each free axis
    difference: float
    sensitive: list[str]  # the outputs that differ by more than the tolerance, through rounding or the order of ties
