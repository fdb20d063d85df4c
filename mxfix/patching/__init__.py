"""The one table of patches: applying, undoing and status."""

from __future__ import annotations

import functools
import sys
import warnings
from types import MethodType, ModuleType
from typing import Any, Callable, List, NamedTuple, TypeVar

from mxfix.errors import MxfixWarning
from mxfix.settings import GROUPS, SWITCHABLE, Change, settings
from mxfix.tables import table

Function = TypeVar("Function", bound=Callable[..., Any])
Shortcut = Callable[[Any, Any], Any]
APPLIED, DISABLED, WAITING, NOT_NEEDED = "applied", "disabled", "waiting for MXNet", "not needed"


class Patch:
    """A row of the table."""

    def __init__(self, name: str, groups: str, function: Callable[..., Any], needed: Callable[[], bool]) -> None:
        self.name, self.groups, self.function, self.needed = name, tuple(groups.split()), function, needed
        self.summary = " ".join((function.__doc__ or "").partition("\n\n")[0].split())
        self.state = WAITING

    def fail(self, error: Exception) -> None:
        self.state = f"failed: {error}"
        _warn_without_raising(f"mxfix could not apply its patch for {self.name}: {error!r}")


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
    """Wraps one callable under each of the names that MXNet gives it, or adds a method."""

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
            if owner is first or earlier is original:
                setattr(owner, name, ours)
                self.installed.append((owner, ours, earlier))

    def _wrap(self, owner: Any, original: Any) -> Any:
        from mxfix.patching.wrappers import MethodWrapper, Wrapper, named_like

        function = self.function

        def call(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs) if self.active else original(*args, **kwargs)

        # No parameter has a name, since keywords may be the user's variables.
        def method(*args: Any, **kwargs: Any) -> Any:
            return (
                function(MethodType(original, args[0]), *args, **kwargs) if self.active else original(*args, **kwargs)
            )

        if not isinstance(owner, type):
            return Wrapper(original, call)
        if isinstance(vars(owner).get(self.attribute), staticmethod):
            return staticmethod(Wrapper(original, call))
        if self.shortcut:  # left a bare function, which Python binds fastest
            return named_like(original, self.shortcut(original, method))
        return MethodWrapper(original, method)


TABLE: list[Wrapping] = []


def _always() -> bool:
    return True


def patch(
    homes: str,
    name: str,
    groups: str,
    optional: bool = False,
    adds: bool = False,
    needed: Callable[[], bool] = _always,
    shortcut: Shortcut | None = None,
) -> Callable[[Function], Function]:
    """Enter a wrapper in the table; it is called as `wrapper(original, [instance,] *arguments)`.

    `homes` are the modules that hold `name`, and the wrapper is in place while any of `groups` is on.
    An `optional` target is one that some versions lack. A `shortcut` lets some calls go past the wrapper.
    """

    def enter(function: Function) -> Function:
        TABLE.append(Wrapping(homes, name, groups, function, needed, optional=optional, adds=adds, shortcut=shortcut))
        return function

    return enter


class _Host:
    loaded = False
    # The wrappers import this package, so it is told how to load them and does not import them itself.
    enter_wrappers: Callable[[], object]


@functools.lru_cache(maxsize=None)
def adaptations() -> list[Adapting]:
    from mxfix.compat.registry import ADAPTATIONS

    return [Adapting(each.name, "numpy", each.adapt, each.needed) for each in ADAPTATIONS]


def load_wrappers_with(enter_wrappers: Callable[[], object]) -> None:
    _Host.enter_wrappers = enter_wrappers


def whole_table() -> list[Patch]:
    _Host.enter_wrappers()
    return [*adaptations(), *TABLE]


def host_loaded() -> None:
    _Host.loaded = True
    try:
        _follow_switches()
    except Exception as error:
        _warn_without_raising(f"mxfix could not patch MXNet: {error!r}")


def _follow_switches() -> None:
    if not _Host.loaded:
        return
    for row in whole_table():
        if isinstance(row, Wrapping):
            if not any(map(settings.is_on, row.groups)):
                row.undo()
            elif row.state in (WAITING, DISABLED):
                row.apply()


def _warn_without_raising(message: str) -> None:
    """Under `-W error` a warning would break the user's `import mxnet`."""
    try:
        warnings.warn(message, MxfixWarning, stacklevel=2)
    except MxfixWarning:
        print(message, file=sys.stderr)


class _GroupChange(Change):
    def _set(self, values: dict[str, Any]) -> None:
        super()._set(values)
        _follow_switches()


def _chosen(groups: tuple[str, ...]) -> frozenset[str]:
    for group in groups:
        if group not in GROUPS:
            raise ValueError(f"There is no group {group!r}. The groups are: {', '.join(GROUPS)}.")
    return SWITCHABLE.intersection(groups) if groups else SWITCHABLE


def enable(*groups: str) -> None:
    """Switch the named groups on; with no name, all of them."""
    _GroupChange(off=settings.off - _chosen(groups))


def disable(*groups: str) -> None:
    """Switch the named groups off; with no name, all but `numpy`, without which MXNet cannot run."""
    _GroupChange(off=settings.off | _chosen(groups))


class disabled:
    """Switch the named groups off inside a `with` statement; with no name, all but `numpy`."""

    def __init__(self, *groups: str) -> None:
        self._groups = _chosen(groups)
        self._changes: list[Change] = []

    def __enter__(self) -> None:
        self._changes.append(_GroupChange(off=settings.off | self._groups))

    def __exit__(self, *failure: object) -> None:
        self._changes.pop().__exit__()


def mode(name: str) -> Change:
    """Enter "on", "off" or "strict", as the environment variable does."""
    return _GroupChange(off=SWITCHABLE if name == "off" else frozenset(), strict=name == "strict")


class PatchStatus(NamedTuple):
    name: str
    groups: tuple[str, ...]
    state: str
    summary: str


class Status(List[PatchStatus]):
    def __str__(self) -> str:
        return table(["patch", "groups", "state"], [(row.name, ", ".join(row.groups), row.state) for row in self])


def status() -> Status:
    """Each patch with its groups and its state here. Prints as a table."""
    return Status(
        PatchStatus(row.name, row.groups, row.state if any(map(settings.is_on, row.groups)) else DISABLED, row.summary)
        for row in whole_table()
    )
