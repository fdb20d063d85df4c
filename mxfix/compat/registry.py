"""The changes that are made to MXNet's modules as they are imported."""

from __future__ import annotations

from types import ModuleType
from typing import Callable, NamedTuple

Adapt = Callable[[ModuleType], None]


class Adaptation(NamedTuple):
    name: str
    adapt: Adapt
    needed: Callable[[], bool]


ADAPTATIONS: list[Adaptation] = []


def adaptation(name: str, needed: Callable[[], bool]) -> Callable[[Adapt], Adapt]:
    """Enter a function that is called with each of MXNet's modules."""

    def enter(adapt: Adapt) -> Adapt:
        ADAPTATIONS.append(Adaptation(name, adapt, needed))
        return adapt

    return enter
