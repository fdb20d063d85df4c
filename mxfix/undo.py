"""Changes that are taken back.

These are classes, not generators: an interrupted generator would do its undoing whenever it is collected.
"""

from __future__ import annotations

from typing import Any


class Rollback:
    """Puts the given dicts and lists back as they were, if the block is left by any exception."""

    def __init__(self, *holders: Any) -> None:
        self._saved = [(holder, holder.copy()) for holder in holders]

    def __enter__(self) -> None:
        return None

    def __exit__(self, failure: type | None, *details: object) -> None:
        if failure is not None:
            for holder, content in self._saved:
                holder.clear()
                (holder.extend if isinstance(holder, list) else holder.update)(content)


def contents(owner: Any) -> list[Any]:
    """An object's attributes, and those of them that are dicts or lists: what a Rollback has to guard."""
    return [vars(owner), *(value for value in vars(owner).values() if isinstance(value, (dict, list)))]


class Temporarily:
    """Gives an object other attribute values inside the block."""

    def __init__(self, owner: Any, **values: Any) -> None:
        self._attributes, self._values = vars(owner), values
        self._earlier = {name: self._attributes[name] for name in values if name in self._attributes}

    def __enter__(self) -> None:
        self._attributes.update(self._values)

    def __exit__(self, *failure: object) -> None:
        self._attributes.update(self._earlier)
        for name in self._values.keys() - self._earlier.keys():
            del self._attributes[name]
