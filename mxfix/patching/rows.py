"""The kinds of patch, and how each is applied and undone."""

from __future__ import annotations

import sys
import warnings
from types import MethodType, ModuleType
from typing import Any, Callable

from mxfix.errors import MxfixWarning

Shortcut = Callable[[Any, Any], Any]
APPLIED, DISABLED, WAITING, NOT_NEEDED = "applied", "disabled", "waiting for MXNet", "not needed"


class Patch:
    """A row of the table."""

    def __init__(self, name: str, groups: str, function: Any, needed: Callable[[], bool]) -> None:
        self.name, self.groups, self.function, self.needed = name, tuple(groups.split()), function, needed
        self.summary = " ".join((function.__doc__ or "").partition("\n\n")[0].split())
        self.state = WAITING

    def fail(self, error: Exception) -> None:
        self.state = f"failed: {error}"
        warn_without_raising(f"mxfix could not apply its patch for {self.name}: {error!r}")


class Adapting(Patch):
    """Changes each of MXNet's modules as it is imported, and is never undone."""

    def apply_to(self, module: ModuleType) -> None:
        try:
            if self.state == WAITING:
                self.state = APPLIED if self.needed() else NOT_NEEDED
            if self.state == APPLIED:
                self.function(module)
        except Exception as error:
            self.fail(error)


class Wrapping(Patch):
    """Wraps one callable under each of the names that MXNet gives it, or adds an attribute."""

    def __init__(self, homes: str, *row: Any, optional: bool, adds: bool, shortcut: Shortcut | None) -> None:
        super().__init__(*row)
        self.homes, self.optional, self.adds, self.shortcut = homes.split(), optional, adds, shortcut
        self.installed: list[tuple[Any, Any, Any]] = []  # owner, ours, and what it held itself before
        self.attribute = self.name.rpartition(".")[2]
        self.active = False

    def apply(self) -> None:
        try:
            owners = [self._owner(home) for home in self.homes]
            absent = not self.adds and not hasattr(owners[0], self.attribute)
            if (absent and self.optional) or not self.needed():
                self.state = NOT_NEEDED
                return
            if not self.installed:
                self._install(owners)
            self.active, self.state = True, APPLIED
        except Exception as error:
            self.undo()
            self.fail(error)

    def undo(self) -> None:
        """Under someone else's wrapper ours cannot be taken out, so it stays as a pass-through."""
        self.active = False
        if self.state in (APPLIED, WAITING):
            self.state = DISABLED
        if all(vars(owner).get(self.attribute) is ours for owner, ours, _ in self.installed):
            for owner, _, earlier in self.installed:
                if earlier is None:
                    delattr(owner, self.attribute)
                else:
                    setattr(owner, self.attribute, earlier)
            self.installed = []

    def _owner(self, home: str) -> Any:
        owner = sys.modules.get(home)
        for step in self.name.split(".")[:-1]:
            owner = getattr(owner, step, None)
        return owner

    def _install(self, owners: list[Any]) -> None:
        first, name = owners[0], self.attribute
        original = None if self.adds else getattr(first, name)
        ours = self.function if self.adds else self._wrap(first, original)
        for owner in owners:
            earlier = vars(owner).get(name) if owner is not None else None
            if owner is first or self.adds or earlier is original:
                setattr(owner, name, ours)
                self.installed.append((owner, ours, earlier))

    def _wrap(self, owner: Any, original: Any) -> Any:
        from mxfix.patching.wrappers import MethodWrapper, Wrapper, named_like

        function, is_property = self.function, isinstance(original, property)
        original = original.fget if is_property else original

        def call(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs) if self.active else original(*args, **kwargs)

        # No parameter has a name, since keywords may be the user's variables.
        def method(*args: Any, **kwargs: Any) -> Any:
            return (
                function(MethodType(original, args[0]), *args, **kwargs) if self.active else original(*args, **kwargs)
            )

        if is_property:
            return property(named_like(original, method))
        if not isinstance(owner, type):
            return Wrapper(original, call)
        if isinstance(vars(owner).get(self.attribute), staticmethod):
            return staticmethod(Wrapper(original, call))
        if self.shortcut:  # left a bare function, which Python binds fastest
            return named_like(original, self.shortcut(original, method))
        return MethodWrapper(original, method)


def warn_without_raising(message: str) -> None:
    """Under `-W error` a warning would break the user's `import mxnet`."""
    try:
        warnings.warn(message, MxfixWarning, stacklevel=2)
    except MxfixWarning:
        print(message, file=sys.stderr)
