"""Executors that a Module no longer uses, and may want again."""

from __future__ import annotations

from typing import Hashable

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import size
from mxfix.host.executors import Binding, GroupParts, planned_bytes
from mxfix.host.snapshots import Snapshot
from mxfix.host.types import Executor, ExecutorGroup, NDArray
from mxfix.module.rebind.notes import copies_weights, holds_weights, notes_of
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
        self._snapshot: Snapshot | None = None  # the latest, which executors share while the weights stay the same

    def reset(self) -> None:
        self.bindings.clear()
        self._last_left.clear()
        self._crowding, self._weight_bytes, self._snapshot = 0, None, None

    def drop_all(self) -> None:
        self.bindings.clear()

    def snapshot(self, group: ExecutorGroup, analysis: Analysis) -> Snapshot | None:
        """Of the weights that the group's new executors are about to copy. None if those can never be kept."""
        names = analysis.roles.sources_of_weights
        if not (settings.kept_executors and names <= {*group.param_names, *group.aux_names}):
            return None  # a weight comes from an input, or is drawn at random
        if self._snapshot is None or not self._snapshot.is_current():
            held = zip(group.param_names + group.aux_names, group.param_arrays + group.aux_arrays)
            arrays = [array for name, copies in held if name in names for array in copies]
            fit = (
                all(map(Snapshot.can_hold, arrays)) and _bytes_of(arrays) + self._weights(group) <= settings.kept_bytes
            )
            self.drop_all()
            self._snapshot = Snapshot(arrays) if fit else None
        return self._snapshot

    def take(self, key: Hashable) -> Binding | None:
        kept = self.bindings.pop(key, None)
        if kept is not None:
            notes_of(kept.executors[0]).has_returned = True
            self._crowding -= self._crowding > 0
        return kept

    def keep(self, key: Hashable, group: ExecutorGroup) -> None:
        notes = notes_of(group.execs[0])
        if not notes.may_be_kept or (notes.snapshot is None and copies_weights(group.execs[0])):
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
        while self.bindings and self._is_over_a_limit():
            oldest = next(iter(self.bindings))
            is_rarer = key in self.bindings and left_before < self.bindings[oldest].since
            del self.bindings[key if is_rarer and self._crowding >= _CROWDED else oldest]
            self._crowding = min(self._crowding + 1, 2 * _CROWDED)

    def _is_over_a_limit(self) -> bool:
        total = sum(kept.bytes for kept in self.bindings.values()) + (self._snapshot.bytes if self._snapshot else 0)
        return total > settings.kept_bytes or len(self.bindings) > settings.kept_executors

    def _weights(self, group: ExecutorGroup) -> int:
        """Other executors use the module's own arrays."""
        if not holds_weights(group.execs[0]):
            return 0
        if self._weight_bytes is None:
            self._weight_bytes = _bytes_of([array for arrays in group.param_arrays for array in arrays])
        return self._weight_bytes


def _bytes_of(arrays: list[NDArray]) -> int:
    import numpy

    return sum(size(array.shape) * numpy.dtype(array.dtype).itemsize for array in arrays)


def _activations(group: ExecutorGroup) -> int:
    """Asking an executor is slow, so only the largest is asked, and those made from it are scaled down."""
    notes = notes_of(group.execs[0])
    if notes.bytes_for_each_value is None:
        base = (GroupParts(group).bases or group.execs)[0]
        model = base if notes_of(base).variant is notes.variant else group.execs[0]
        notes.bytes_for_each_value = _bytes_for_each_value(model, group.data_names)
    return int(notes.bytes_for_each_value * sum(size(each.shape) for each in group.data_shapes))


def _bytes_for_each_value(executor: Executor, inputs: list[str]) -> float:
    notes = notes_of(executor)
    if notes.bytes_for_each_value is None:
        values = sum(size(executor.arg_dict[name].shape) for name in inputs)
        notes.bytes_for_each_value = planned_bytes(executor) / max(1, values)
    return notes.bytes_for_each_value
