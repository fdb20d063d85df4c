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


class PrivateView:
    """Reads and writes go straight to `owner`, so a view is never stale."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def temporarily(self, **values: Any) -> Temporarily:
        """Gives attributes, named as in this view, other values inside a `with` statement."""
        return Temporarily(self.owner, **self._by_private_name(values))

    def stand_in(self, **values: Any) -> Any:
        """The owner with other values for these attributes. Unlike with `temporarily`, other threads see no change."""
        return _StandIn(self.owner, self._by_private_name(values))

    def _by_private_name(self, values: dict[str, Any]) -> dict[str, Any]:
        fields = vars(type(self))
        return {fields[name].name: value for name, value in values.items()}


class _StandIn:
    """Holds a few attributes itself. All others are read from the owner, and written to it."""

    def __init__(self, owner: Any, values: dict[str, Any]) -> None:
        vars(self).update(values, _mxfix_owner=owner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._mxfix_owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._mxfix_owner, name, value)
