"""The one table of patches."""

from __future__ import annotations

import functools
from typing import Callable, TypeVar

from mxfix.patching.rows import Adapting, Patch, Shortcut, Wrapping

Function = TypeVar("Function")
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


class _Wrappers:
    # The wrappers import this package, so it is told how to load them and does not import them itself.
    enter: Callable[[], object]


@functools.lru_cache(maxsize=None)
def adaptations() -> list[Adapting]:
    from mxfix.compat.registry import ADAPTATIONS

    return [Adapting(each.name, "numpy", each.adapt, each.needed) for each in ADAPTATIONS]


def load_wrappers_with(enter_wrappers: Callable[[], object]) -> None:
    _Wrappers.enter = enter_wrappers


def whole_table() -> list[Patch]:
    _Wrappers.enter()
    return [*adaptations(), *TABLE]
