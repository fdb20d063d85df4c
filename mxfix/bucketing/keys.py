"""Derives bucket keys from how known keys relate to known shapes. A key may be any hashable."""

from __future__ import annotations

import itertools
import numbers
import re
from typing import Any, Dict, Hashable, Iterable, Iterator, Tuple

from mxfix.graph.model import Shape

Axis = Tuple[str, int]
Known = Dict[Hashable, Dict[str, Shape]]
MOST_CANDIDATES = 64
_LARGEST_INDEX = 56
_INDICES_AHEAD = 8


def numbers_in(key: Any) -> list[int]:
    if isinstance(key, tuple):
        return [number for part in key for number in numbers_in(part)]
    if isinstance(key, str):
        return [int(digits) for digits in re.findall(r"\d+", key)]
    return [int(key)] if isinstance(key, numbers.Integral) else []


def with_numbers(key: Any, supply: Iterator[int]) -> Any:
    """A key of the same form, with other numbers in it."""
    if isinstance(key, tuple):
        parts = [with_numbers(part, supply) for part in key]
        return type(key)(*parts) if hasattr(key, "_fields") else tuple(parts)
    if isinstance(key, str):
        return re.sub(r"\d+", lambda digits: _padded_like(digits.group(), next(supply)), key)
    return next(supply) if isinstance(key, numbers.Integral) else key


def _padded_like(digits: str, number: int) -> str:
    return str(number).zfill(len(digits) if digits.startswith("0") else 0)


def changed_axes(known: Known, shapes: dict[str, Shape], axes: Iterable[Axis]) -> list[Axis]:
    """Those that every known bucket has, and on which some of them differ from `shapes`."""
    comparable = [(n, a) for n, a in axes if all(len(old.get(n, ())) == len(shapes[n]) for old in known.values())]
    return [(n, a) for n, a in comparable if any(old[n][a] != shapes[n][a] for old in known.values())]


def by_offset(known: Known, pattern: Hashable, shapes: dict[str, Shape], axes: list[Axis], fixed: bool) -> list[Any]:
    """Keys like `pattern` in which each number stays as far from the size of some axis as in all known keys.

    With `fixed`, a number that is the same in all known keys may also stay as it is.
    """
    form = with_numbers(pattern, itertools.repeat(0))
    rows = [(numbers_in(key), old) for key, old in known.items() if with_numbers(key, itertools.repeat(0)) == form]
    choices = []
    for position in range(len(numbers_in(pattern))):
        options = []
        for name, axis in axes:
            offsets = {values[position] - old[name][axis] for values, old in rows}
            if len(offsets) == 1:
                options.append(shapes[name][axis] + offsets.pop())
        seen = {values[position] for values, _ in rows}
        if len(seen) == 1 and (fixed or not options):
            options.append(seen.pop())
        choices.append([option for option in dict.fromkeys(options) if option >= 0])
    combinations = itertools.islice(itertools.product(*choices), MOST_CANDIDATES) if choices else ()
    return [with_numbers(pattern, iter(combination)) for combination in combinations]


def indices(known: Known, axes: list[Axis]) -> list[int]:
    """If the keys look like positions in a list of lengths, the positions that have not been seen."""
    keys: list[Any] = list(known)
    if not axes or not all(isinstance(key, numbers.Integral) and 0 <= int(key) <= _LARGEST_INDEX for key in keys):
        return []
    if any(all(key == old[name][axis] for key, old in known.items()) for name, axis in axes):
        return []
    return [key for key in range(max(keys) + _INDICES_AHEAD) if key not in known]
