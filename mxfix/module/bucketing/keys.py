"""A key may be any hashable. This takes keys apart, and finds how their numbers relate to the sizes of inputs."""

from __future__ import annotations

import itertools
import numbers
import re
from typing import Any, Dict, Hashable, Iterable, Iterator, NamedTuple

from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import InputAxis
from mxfix.host.types import DataDesc
from mxfix.module.inputs.descriptions import batch_axis

Known = Dict[Hashable, InputShapes]
MOST_CANDIDATES = 64
_MOST_MODELS = 3
_LARGEST_INDEX = 56
_INDICES_AHEAD = 8
# A key often counts a mark at the start or the end of the sentence.
_LARGEST_OFFSET_OF_A_LENGTH = 2
_PIECES = re.compile(r"\d{1,18}|[^\W\d_]+|[\W_]+")


def all_axes(shapes: InputShapes) -> list[InputAxis]:
    return [InputAxis(name, number) for name, shape in shapes.items() for number in range(len(shape))]


def axes_of(inputs: list[DataDesc], of_the_batch: bool) -> list[InputAxis]:
    """The batch axes, or all the others."""
    found = []
    for each in inputs:
        rows = batch_axis(each)
        found += [InputAxis(each.name, number) for number in range(len(each.shape)) if (number == rows) == of_the_batch]
    return found


def parts_of(key: Hashable) -> list[Any]:
    """`("de", "len08")` has the parts "de", "len" and 8."""
    if type(key) is int:
        return [key]
    if isinstance(key, tuple):
        return [part for member in key for part in parts_of(member)]
    if isinstance(key, str):
        return [int(piece) if piece.isdecimal() else piece for piece in _PIECES.findall(key)]
    return [int(key) if isinstance(key, numbers.Integral) else key]


def form_of(key: Hashable) -> Hashable:
    """Keys of one form can be compared part by part."""
    if isinstance(key, tuple):
        return tuple(map(form_of, key))
    return (isinstance(key, str), *(type(part) is int for part in parts_of(key)))


def with_parts(pattern: Hashable, parts: Iterable[Any]) -> Hashable:
    """A key of the pattern's form, with these parts."""
    return _filled(pattern, iter(parts))


def with_part(key: Hashable, position: int, part: Any) -> Hashable:
    parts = parts_of(key)
    parts[position] = part
    return with_parts(key, parts)


def _filled(pattern: Any, supply: Iterator[Any]) -> Any:
    if isinstance(pattern, tuple):
        members = [_filled(member, supply) for member in pattern]
        return type(pattern)(*members) if hasattr(pattern, "_fields") else tuple(members)
    if isinstance(pattern, str):
        pieces = _PIECES.findall(pattern)
        return "".join(str(next(supply)).zfill(len(piece) if piece.startswith("0") else 0) for piece in pieces)
    part = next(supply)
    return pattern if part == pattern else part


def changed_axes(known: Known, shapes: InputShapes, axes: Iterable[InputAxis]) -> list[InputAxis]:
    """Those that every known bucket has, and on which some of them differ from `shapes`."""
    ranks_agree = [a for a in axes if all(len(old.get(a.name, ())) == len(shapes[a.name]) for old in known.values())]
    return [axis for axis in ranks_agree if any(axis.size_in(old) != axis.size_in(shapes) for old in known.values())]


class Relation(NamedTuple):
    """In every known key, one part is the size of this axis plus an offset."""

    axis: InputAxis
    offset: int
    sizes_seen: int

    @property
    def is_the_length(self) -> bool:
        return abs(self.offset) <= _LARGEST_OFFSET_OF_A_LENGTH

    @property
    def is_established(self) -> bool:
        """True once two different sizes show this offset."""
        return self.sizes_seen > 1

    @property
    def is_beyond_chance(self) -> bool:
        """True once enough sizes show it. Two positions in a list of lengths may share a small offset."""
        return self.sizes_seen > (1 if self.offset == 0 else 2)

    def part_for(self, shapes: InputShapes) -> int:
        return self.axis.size_in(shapes) + self.offset


def relations(known: Known, pattern: Hashable, axes: list[InputAxis]) -> list[list[Relation]]:
    """For each part of a key like `pattern`, the relations that all known keys of that form keep."""
    form = form_of(pattern)
    rows = [(parts_of(key), shapes) for key, shapes in known.items() if form_of(key) == form]
    found: list[list[Relation]] = []
    for position, part in enumerate(parts_of(pattern)):
        found.append([])
        for axis in axes if type(part) is int else ():
            offsets = {parts[position] - axis.size_in(shapes) for parts, shapes in rows}
            if len(offsets) == 1:
                found[-1].append(Relation(axis, offsets.pop(), len({axis.size_in(shapes) for _, shapes in rows})))
    return found


class Habit:
    """What a few known keys lead one to expect of the next, worked out once for all that come."""

    def __init__(self, known: Known) -> None:
        self.known = known
        self._expected: dict[Hashable, list[tuple[list[Relation], set[Any]]]] = {}

    def explains(self, key: Hashable, shapes: InputShapes, axes: list[InputAxis]) -> bool:
        """Whether each part keeps its relation to a size, or else is as in all the known keys."""
        lookup = form_of(key), tuple(axes)
        if lookup not in self._expected:
            alike = [parts_of(other) for other in self.known if form_of(other) == form_of(key)]
            self._expected[lookup] = list(zip(relations(self.known, key, axes), map(set, zip(*alike))))
        return bool(self._expected[lookup]) and all(
            any(relation.part_for(shapes) == part for relation in found) if found else seen == {part}
            for part, (found, seen) in zip(parts_of(key), self._expected[lookup])
        )


def spliced(origin: Hashable, donors: list[Hashable]) -> list[Hashable]:
    """The donors, and the origin with some parts of theirs."""
    mixed = [
        key
        for donor in donors
        if form_of(donor) == form_of(origin)
        for key in _combined([donor], [[own, theirs] for own, theirs in zip(parts_of(origin), parts_of(donor))])
    ]
    return [*donors, *mixed]


def derived(origin: Hashable, known: Known, shapes: InputShapes, axes: list[InputAxis]) -> list[Hashable]:
    """The origin with some numbers moved as far as an axis has, or in proportion to it."""
    alike = [key for key in known if form_of(key) == form_of(origin)]
    models = [origin] if origin in known else alike[:_MOST_MODELS]
    options = []
    for position, (own, found) in enumerate(zip(parts_of(origin), relations(known, origin, axes))):
        moved = [relation.part_for(shapes) for relation in found]
        for axis, model in itertools.product(axes, models) if type(own) is int else ():
            part, old, new = parts_of(model)[position], axis.size_in(known[model]), axis.size_in(shapes)
            moved += [part + new - old, *([] if part * new % old else [part * new // old])]
        options.append([own, *(part for part in moved if part >= 0)])
    return _combined([origin, *alike[:MOST_CANDIDATES]], options)


def _combined(patterns: list[Hashable], options: list[list[Any]]) -> list[Hashable]:
    """Several patterns, since "len12" does not show whether 7 is written "len07"."""
    combinations = itertools.islice(itertools.product(*map(dict.fromkeys, options)), MOST_CANDIDATES)
    return list(dict.fromkeys(with_parts(pattern, parts) for parts in combinations for pattern in patterns))


def neighbours(key: Hashable) -> list[Hashable]:
    """The key with one of its numbers one lower or higher."""
    return [
        with_part(key, position, part + step)
        for position, part in enumerate(parts_of(key))
        for step in (-1, 1)
        if type(part) is int and part + step >= 0
    ]


def indices(known: Known, axes: list[InputAxis]) -> list[int]:
    """If the keys look like positions in a list of lengths, the positions that have not been seen."""
    keys: list[Any] = list(known)
    if not axes or not all(isinstance(key, numbers.Integral) and 0 <= int(key) <= _LARGEST_INDEX for key in keys):
        return []
    if any(all(key == axis.size_in(old) for key, old in known.items()) for axis in axes):
        return []
    return [key for key in range(max(keys) + _INDICES_AHEAD) if key not in known]
