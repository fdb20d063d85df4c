"""A cache of bounded size."""

from __future__ import annotations

from typing import Dict, Hashable, TypeVar

Value = TypeVar("Value")


class Recent(Dict[Hashable, Value]):
    """A dict that forgets its oldest entry when it is full."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def add(self, key: Hashable, value: Value) -> Value:
        if len(self) >= self.limit and key not in self:
            del self[next(iter(self))]
        self[key] = value
        return value
