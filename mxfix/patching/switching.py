"""Keeps the patches in step with the groups that are on."""

from __future__ import annotations

import gc
import sys
from typing import Any, Callable, Iterable, NamedTuple

from mxfix import events
from mxfix.patching.rows import DISABLED, NOT_NEEDED, WAITING, Wrapping, warn_without_raising
from mxfix.patching.table import whole_table
from mxfix.settings import GROUPS, SWITCHABLE, Change, settings


class Risk(NamedTuple):
    """What a module would lose by training with some groups off."""

    notice: events.Notice
    has_trained: Callable[[], bool]  # since the risk was found


# The wrappers enter here how to find the risks of switching off some groups.
RISK_FINDERS: list[Callable[[frozenset[str]], Iterable[Risk]]] = []


def _risks(groups: frozenset[str]) -> list[Risk]:
    return [risk for find in RISK_FINDERS for risk in find(groups - settings.off)]


def _warn(risks: list[Risk]) -> None:
    for notice in dict.fromkeys(risk.notice for risk in risks):
        events.emit(notice)


class _Host:
    loaded = False


def host_loaded() -> None:
    version = str(getattr(sys.modules.get("mxnet"), "__version__", "1."))
    if not version.startswith("1."):
        for row in whole_table():
            row.state = NOT_NEEDED if isinstance(row, Wrapping) else row.state
        return warn_without_raising(f"mxfix is for MXNet 1.x, and leaves MXNet {version} as it is.")
    _Host.loaded = True
    try:
        _follow_switches()
    except Exception as error:
        warn_without_raising(f"mxfix could not patch MXNet: {error!r}")


def _follow_switches() -> None:
    if not _Host.loaded:
        return
    for row in whole_table():
        if isinstance(row, Wrapping):
            if not any(map(settings.is_on, row.groups)):
                row.undo()
            elif row.state in (WAITING, DISABLED):
                row.apply()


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
    if _risks(_chosen(groups)):
        gc.collect()  # a module that is only waiting to be freed will train no more
        _warn(_risks(_chosen(groups)))
    _GroupChange(off=settings.off | _chosen(groups))


class disabled:
    """Switch the named groups off inside a `with` statement; with no name, all but `numpy`."""

    def __init__(self, *groups: str) -> None:
        self._groups = _chosen(groups)
        self._entered: list[tuple[list[Risk], Change]] = []

    def __enter__(self) -> None:
        self._entered.append((_risks(self._groups), _GroupChange(off=settings.off | self._groups)))

    def __exit__(self, failure: type | None, *details: object) -> None:
        """The block is often meant for another module, so only one that has trained in it is a reason to warn."""
        risks, change = self._entered.pop()
        change.__exit__()
        if failure is None:
            _warn([risk for risk in risks if risk.has_trained()])


def mode(name: str) -> Change:
    """Enter "on", "off" or "strict", as the environment variable does."""
    return _GroupChange(off=SWITCHABLE if name == "off" else frozenset(), strict=name == "strict")
