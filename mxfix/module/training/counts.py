"""Update counts, which stock's file of states lacks. They drive the schedule and Adam's bias correction.

Stock counts on from wherever the optimizer stands, and many programs rely on that. Only at the first update is it
known whether a run goes on from the saved one, so counts that were loaded wait until then.
"""

from __future__ import annotations

from typing import Hashable, NamedTuple

from mxfix.host.optimizers import Optimizer, update_count_tables
from mxfix.host.types import Context
from mxfix.module.training import schedules


class Counts(NamedTuple):
    by_key: dict[Hashable, int]
    num_update: int
    begin_num_update: int
    m_schedule: float | None  # Nadam's running product
    schedules: list[str] | None  # None in the oldest companions

    @staticmethod
    def of(optimizer: Optimizer, contexts: list[Context], known_schedules: list[str]) -> Counts:
        tables = update_count_tables(optimizer, contexts)
        by_key = {key: int(max(each.get(key, 0) for each in tables)) for table in tables for key in table}
        m_schedule = float(optimizer.m_schedule) if hasattr(optimizer, "m_schedule") else None
        return Counts(by_key, int(optimizer.num_update), int(optimizer.begin_num_update), m_schedule, known_schedules)

    def are_continued_by(self, optimizer: Optimizer, contexts: list[Context]) -> bool:
        """Whether the program left the counting to us. One that moves its schedule or its count has seen to it."""
        if has_run(optimizer, contexts):
            return False
        if self.schedules is None:
            return True
        starts_alike = optimizer.begin_num_update in (self.begin_num_update, self.num_update)
        is_unmoved = optimizer.num_update in (optimizer.begin_num_update, self.num_update)
        return starts_alike and is_unmoved and schedules.fingerprint(optimizer) in self.schedules

    def restore(self, optimizer: Optimizer, contexts: list[Context]) -> None:
        counts = {key: count for key, count in self.by_key.items() if count}
        for table in update_count_tables(optimizer, contexts):
            table.update(counts)
        optimizer.num_update = max(self.num_update, *counts.values(), optimizer.num_update)
        if self.m_schedule is not None and hasattr(optimizer, "m_schedule"):
            optimizer.m_schedule = self.m_schedule
        if hasattr(optimizer, "cumgrads"):  # LBSGD warms up by a count of its own
            start = optimizer.init_updates - optimizer.begin_num_update
            optimizer.cumgrads = {key: {"cum_grad": 0, "num_cums": start + count} for key, count in counts.items()}


def has_run(optimizer: Optimizer, contexts: list[Context]) -> bool:
    return any(update_count_tables(optimizer, contexts))
