"""When another key may replace the announced one.

That a graph fits a batch is not enough: it may be another task's, or take any length. Two things must be shown:
the new key differs only in what follows the length, and it is the key of this very length.
"""

from __future__ import annotations

from typing import Hashable

from mxfix.graph.sizes import InputAxis
from mxfix.module.bucketing import keys
from mxfix.module.bucketing.compare_buckets import LengthPair, same_network
from mxfix.module.bucketing.keys import Relation
from mxfix.module.bucketing.trials import Trials

_MOST_SIZES_TRIED = 4


class Proof:
    """`lengths` and `rows` are the axes that have changed. Without a layout, time may lie on one of the latter."""

    def __init__(self, trials: Trials, lengths: list[InputAxis], rows: list[InputAxis]) -> None:
        self.trials, self.known, self.lengths, self.axes = trials, trials.pool.known, lengths, lengths + rows
        self._relations: dict[Hashable, list[list[Relation]]] = {}

    def holds(self, origins: list[Hashable], key: Hashable) -> bool:
        """`origins` is the announced key; or, for a batch without one, every key that it might have resembled."""
        return (
            self.trials.uses_the_batch(key)
            and self._is_of_this_length(origins[0], key)
            and all(self._differs_only_in_length(origin, key) for origin in origins)
        )

    def _relations_of(self, key: Hashable) -> list[list[Relation]]:
        form = keys.form_of(key)
        if form not in self._relations:
            self._relations[form] = keys.relations(self.known, key, self.axes)
        return self._relations[form]

    def _kept(self, key: Hashable, position: int) -> list[Relation]:
        """The known relations that this part of the key keeps, for this batch."""
        part = keys.parts_of(key)[position]
        return [each for each in self._relations_of(key)[position] if each.part_for(self.trials.shapes) == part]

    def _is_of_this_length(self, origin: Hashable, key: Hashable) -> bool:
        if any(self._may_be_stale(key, position) for position in range(len(keys.parts_of(key)))):
            return False
        if self.trials.has_run_the_like(key):
            return True
        changed = _changed_parts(origin, key)
        if changed and all(any(each.is_established for each in self._kept(key, position)) for position in changed):
            return True
        return self._graph_confirms(origin, key) or (key == origin and self._ignores_its_key(origin))

    def _ignores_its_key(self, origin: Hashable) -> bool:
        """Whether sym_gen builds this graph with no key at all, and for every key that this length suggests.

        One other key with the same graph shows nothing, since sym_gen may round its keys.
        """
        others = [None, *keys.derived(origin, self.known, self.trials.shapes, self.axes), *keys.neighbours(origin)]
        graph = self.trials.json(origin)
        return all(self.trials.plan(other) is not None and self.trials.json(other) == graph for other in others)

    def _may_be_stale(self, key: Hashable, position: int) -> bool:
        """Whether a part that has always been some size is that no longer, and the graph would not mind."""
        broken = [
            each
            for each in self._relations_of(key)[position]
            if each.is_the_length and (each.axis in self.lengths or each.offset == 0)
        ]
        if self._kept(key, position) or not broken:
            return False
        if any(each.is_established for each in broken):
            return True
        rivals = [keys.with_part(key, position, each.part_for(self.trials.shapes)) for each in broken]
        return any(self._is_a_rival(rival, key) for rival in rivals)

    def _is_a_rival(self, other: Hashable, key: Hashable) -> bool:
        return self.trials.uses_the_batch(other) and self.trials.json(other) != self.trials.json(key)

    def _graph_confirms(self, origin: Hashable, key: Hashable) -> bool:
        """A graph confirms its key if it is particular about the length, and other keys are about other lengths."""
        shapes = self.trials.shapes
        rivals = [origin] if key != origin else keys.neighbours(key)
        if not any(self.trials.takes(rival, {}) is False for rival in rivals):
            return False
        # Without a layout, an unchanged length may lie on the axis that passes for the batch's.
        axes = self.axes if key != origin else [*self.lengths, *self.trials.batch_axes()]
        sizes = {axis.size_in(shapes) for axis in axes}
        return any(self._insists(key, {axis: size for axis in axes if axis.size_in(shapes) == size}) for size in sizes)

    def _insists(self, key: Hashable, sizes: dict[InputAxis, int]) -> bool:
        """Whether the graph turns down a slightly shorter or a much longer batch."""
        shorter = {axis: size - 1 for axis, size in sizes.items() if size > 1}
        longer = {axis: 2 * size + 1 for axis, size in sizes.items()}
        return any(other and not self.trials.takes(key, {**sizes, **other}) for other in (shorter, longer))

    def _differs_only_in_length(self, origin: Hashable, key: Hashable) -> bool:
        if key == origin:
            return True
        changed = _changed_parts(origin, key)
        if len(changed) > 1 and not all(self._has_to_change(origin, key, position) for position in changed):
            return False
        return (bool(changed) and self._are_lengths(origin, key, changed)) or self._is_one_network(origin, key)

    def _has_to_change(self, origin: Hashable, key: Hashable, position: int) -> bool:
        if any(each.is_the_length and each.is_established for each in self._kept(key, position)):
            return True
        return not self._is_a_rival(keys.with_part(key, position, keys.parts_of(origin)[position]), key)

    def _are_lengths(self, origin: Hashable, key: Hashable, changed: list[int]) -> bool:
        """Whether each changed number is a length in the known keys, in the new one and in the origin."""
        sizes: dict[InputAxis, int] = {}
        for position in changed:
            kept = [each for each in self._kept(key, position) if each.is_the_length]
            for relation in kept:
                size = keys.parts_of(origin)[position] - relation.offset
                if size < 1 or sizes.setdefault(relation.axis, size) != size:
                    return False
            if not kept:
                return False
        if origin not in self.known and not (self.trials.takes(origin, sizes) and self._insists(origin, sizes)):
            return False
        is_established = all(any(each.is_beyond_chance for each in self._kept(key, position)) for position in changed)
        return is_established or any(self._next_key_takes_next_length(key, changed, list(sizes), by) for by in (-1, 1))

    def _next_key_takes_next_length(self, key: Hashable, changed: list[int], axes: list[InputAxis], by: int) -> bool:
        """Two positions in a list may be near their lengths by chance. A third point shows that these are lengths."""
        parts = [part + by if position in changed else part for position, part in enumerate(keys.parts_of(key))]
        sizes = {axis: axis.size_in(self.trials.shapes) + by for axis in axes}
        neighbour = keys.with_parts(key, parts)
        return (
            min(sizes.values()) > 0
            and bool(self.trials.takes(neighbour, sizes))
            and not self.trials.takes(neighbour, {})
        )

    def _is_one_network(self, origin: Hashable, key: Hashable) -> bool:
        outlines, shapes = (self.trials.outline(origin), self.trials.outline(key)), self.trials.shapes
        if origin in self.known:
            lengths = [LengthPair(axis.size_in(self.known[origin]), axis.size_in(shapes)) for axis in self.lengths]
            return same_network(*outlines, lengths)
        if same_network(*outlines, []):
            return True
        # It has never run, so its length is the least that its graph takes.
        sizes = sorted(outlines[0].sizes() - outlines[1].sizes())[:_MOST_SIZES_TRIED]
        lengths = [
            LengthPair(size, axis.size_in(shapes))
            for axis in keys.all_axes(shapes)
            for size in sizes
            if self.trials.takes(origin, {axis: size}) and not self.trials.takes(origin, {axis: size - 1})
        ]
        return same_network(*outlines, lengths)


def _changed_parts(origin: Hashable, key: Hashable) -> list[int]:
    """Empty too if the keys have different forms."""
    if keys.form_of(origin) != keys.form_of(key):
        return []
    return [at for at, (old, new) in enumerate(zip(keys.parts_of(origin), keys.parts_of(key))) if old != new]
