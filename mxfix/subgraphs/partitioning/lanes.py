"""Lets a pass that no fused operator could get wrong go straight to MXNet."""

from __future__ import annotations

from typing import Any

from mxfix.host.lockstep import IN_LOCKSTEP
from mxfix.host.types import Executor, Method, NDArray
from mxfix.subgraphs import partitioning


def quick_forward(original: Method, checked: Method) -> Method:
    """Most passes need nothing, and a small network answers so fast that each Python call shows."""

    def forward(self: Executor, is_train: bool = False, **arrays: Any) -> list[NDArray]:
        fused = self.__dict__.get(partitioning.unfused.FUSED)
        if fused is None:
            needs_a_look = partitioning.copies.ledger.first_runs and (is_train or arrays)
        else:
            needs_a_look = is_train or arrays or not fused.has_run or (fused.copies and fused.copies.is_touched)
        return (checked if needs_a_look or IN_LOCKSTEP in self.__dict__ else original)(self, is_train, **arrays)

    return forward
