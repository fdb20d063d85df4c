"""Typed views of the private attributes of MXNet's objects."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from mxfix.undo import Temporarily

Value = TypeVar("Value")


class Private(Generic[Value]):
    """Stands for the attribute of this name in the object that is viewed."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, view: View, kind: type | None = None) -> Value:
        return getattr(view.owner, self.name)

    def __set__(self, view: View, value: Value) -> None:
        setattr(view.owner, self.name, value)


class View:
    """Reads and writes go straight to `owner`, so a view is never stale."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def temporarily(self, **values: Any) -> Temporarily:
        """Gives attributes, named as in this view, other values inside a `with` statement."""
        fields = vars(type(self))
        return Temporarily(self.owner, **{fields[name].name: value for name, value in values.items()})
