"""Executors that a Module no longer uses, and may want again."""

from __future__ import annotations

import re
from typing import Hashable

from mxfix.graph.model import size
from mxfix.host.executors import Binding, GroupParts
from mxfix.host.types import Executor, ExecutorGroup
from mxfix.rebind.notes import holds_weights, notes_of
from mxfix.recent import Recent
from mxfix.settings import settings

# Traffic is crowded once this many more executors were dropped than were used again.
_CROWDED = 16
_SHAPES_REMEMBERED = 512


class Kept(Binding):
    __slots__ = ("bytes", "since")
    bytes: int
    since: int  # the number of the change of shape that left it


class KeptExecutors:
    """The most recent executors, within the limits on their number and their memory.

    If more shapes take turns than fit, each would be dropped just before it returns. So in crowded traffic, a shape
    that took long to return does not displace one that has waited less.
    """

    def __init__(self) -> None:
        self.bindings: dict[Hashable, Kept] = {}
        self._last_left: Recent[int] = Recent(_SHAPES_REMEMBERED)
        self._changes = self._crowding = 0
        self._weight_bytes: int | None = None

    def reset(self) -> None:
        self.bindings.clear()
        self._last_left.clear()
        self._crowding, self._weight_bytes = 0, None

    def drop_all(self) -> None:
        self.bindings.clear()

    def take(self, key: Hashable) -> Binding | None:
        kept = self.bindings.pop(key, None)
        if kept is not None and self._crowding:
            self._crowding -= 1
        return kept

    def keep(self, key: Hashable, group: ExecutorGroup) -> None:
        notes = notes_of(group.execs[0])
        if not notes.may_be_kept:
            return
        if notes.kept_bytes is None:
            notes.kept_bytes = self._weights(group) + _activations(group)
        if notes.kept_bytes > settings.kept_bytes:
            return
        self._changes += 1
        left_before = self._last_left.get(key, self._changes)
        self._last_left.add(key, self._changes)
        kept = Kept(group)
        kept.bytes, kept.since = notes.kept_bytes, self._changes
        self.bindings[key] = kept
        while self._is_over_a_limit():
            oldest = next(iter(self.bindings))
            is_rarer = key in self.bindings and left_before < self.bindings[oldest].since
            del self.bindings[key if is_rarer and self._crowding >= _CROWDED else oldest]
            self._crowding = min(self._crowding + 1, 2 * _CROWDED)

    def _is_over_a_limit(self) -> bool:
        total = sum(kept.bytes for kept in self.bindings.values())
        return total > settings.kept_bytes or len(self.bindings) > settings.kept_executors

    def _weights(self, group: ExecutorGroup) -> int:
        """Other executors use the module's own arrays."""
        import numpy

        if not holds_weights(group.execs[0]):
            return 0
        if self._weight_bytes is None:
            arrays = [array for arrays in group.param_arrays for array in arrays]
            self._weight_bytes = sum(size(array.shape) * numpy.dtype(array.dtype).itemsize for array in arrays)
        return self._weight_bytes


def _activations(group: ExecutorGroup) -> int:
    """Asking an executor is slow, so only the largest is asked, and those made from it are scaled down."""
    notes = notes_of(group.execs[0])
    if notes.bytes_for_each_value is None:
        base = (GroupParts(group).bases or group.execs)[0]
        model = base if notes_of(base).variant is notes.variant else group.execs[0]
        notes.bytes_for_each_value = _planned_bytes(model, group.data_names)
    return int(notes.bytes_for_each_value * sum(size(each.shape) for each in group.data_shapes))


def _planned_bytes(executor: Executor, inputs: list[str]) -> float:
    """For each value of input. MXNet gives the total in whole megabytes."""
    notes = notes_of(executor)
    if notes.bytes_for_each_value is None:
        megabytes = re.findall(r"Total (\d+) MB allocated", executor.debug_str()[-200:])
        values = sum(size(executor.arg_dict[name].shape) for name in inputs)
        notes.bytes_for_each_value = sum(map(int, megabytes)) * 2**20 / max(1, values)
    return notes.bytes_for_each_value
