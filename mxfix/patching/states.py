"""What `mxfix.status` shows."""

from __future__ import annotations

from typing import List, NamedTuple

from mxfix.patching.rows import DISABLED
from mxfix.patching.table import whole_table
from mxfix.settings import settings
from mxfix.tables import table


class PatchStatus(NamedTuple):
    name: str
    groups: tuple[str, ...]
    state: str
    summary: str


class Status(List[PatchStatus]):
    def __str__(self) -> str:
        return table(["patch", "groups", "state"], [(row.name, ", ".join(row.groups), row.state) for row in self])


def status() -> Status:
    """Each patch with its groups and its state here. Prints as a table."""
    return Status(
        PatchStatus(row.name, row.groups, row.state if any(map(settings.is_on, row.groups)) else DISABLED, row.summary)
        for row in whole_table()
    )
