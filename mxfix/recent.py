"""A cache of bounded size."""

from __future__ import annotations

from typing import Callable, Dict, Hashable, TypeVar

Value = TypeVar("Value")


class Recent(Dict[Hashable, Value]):
    """A dict that forgets its oldest entries when it is full. Each counts as 1, or as `size_of` says."""

    def __init__(self, limit: int, size_of: Callable[[Value], int] | None = None) -> None:
        self.limit, self._size_of = limit, size_of

    def add(self, key: Hashable, value: Value) -> Value:
        """The new entry is kept, even if it is over the limit by itself."""
        self[key] = value
        while len(self) > 1 and (sum(map(self._size_of, self.values())) if self._size_of else len(self)) > self.limit:
            del self[next(each for each in self if each != key)]
        return value
