"""Partitioning never changes a value."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.subgraphs.partitioning import calls, copies, lanes, prefused, unfused
else:
    __getattr__ = modules_on_first_use(__name__)
