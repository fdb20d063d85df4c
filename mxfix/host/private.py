"""Typed views of the private attributes of MXNet's objects."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mxfix.undo import Temporarily

Value = TypeVar("Value")


class Private(property, Generic[Value]):
    """Stands for the attribute of this name in the object that is viewed. Reading it costs no Python call."""

    def __init__(self, name: str) -> None:
        super().__init__(operator.attrgetter(f"owner.{name}"), lambda view, value: setattr(view.owner, name, value))
        self.name = name

    if TYPE_CHECKING:

        def __get__(self, view: Any, kind: type | None = None) -> Value: ...  # type: ignore[override]

        def __set__(self, view: Any, value: Value) -> None: ...


class View:
    """Reads and writes go straight to `owner`, so a view is never stale."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def temporarily(self, **values: Any) -> Temporarily:
        """Gives attributes, named as in this view, other values inside a `with` statement."""
        fields = vars(type(self))
        return Temporarily(self.owner, **{fields[name].name: value for name, value in values.items()})
