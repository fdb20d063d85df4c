"""What an export is asked for, and what it answers."""

from __future__ import annotations

from typing import NamedTuple

# As a share of an output's largest magnitude. Rounding in float32 stays far below it, and a wrong operator far above.
TOLERANCE = 1e-3


class ExportOptions(NamedTuple):
    states: bool = False
    fixed_length: bool = False
    tolerance: float = TOLERANCE
    continued: tuple[str, ...] = ()  # with `states`, the sequences that come in pieces


class Port(NamedTuple):
    name: str
    dtype: str
    axes: list[int | str]  # a free axis has a name


class Exported(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    checked_at: dict[str, list[int]]  # the sizes of each free axis
    difference: float
