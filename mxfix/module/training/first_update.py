"""What a load of optimizer states leaves to be settled at the first update after it."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from mxfix import events
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import Updater, counting_optimizer, updater_of
from mxfix.host.types import Module
from mxfix.module.training import digests
from mxfix.module.training.counts import Counts
from mxfix.module.training.family import family_of


class Loaded(NamedTuple):
    path: str
    counts: Counts
    weights: digests.Digests  # those that the states were saved with, if the module did not have them yet


_WAITING: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()


def leave(module: Module, updater: Updater, loaded: Loaded | None) -> None:
    updater._mxfix_loaded = loaded
    _WAITING[id(module)] = module


def waiting(updater: Updater | None) -> Loaded | None:
    return getattr(updater, "_mxfix_loaded", None)


def settle(module: Module, *, is_a_new_run: bool) -> None:
    """Check the weights, and restore the counts if the run goes on from them.

    This update also moves what the module shares with others, so their loads are settled with it.
    """
    if waiting(updater_of(module)) is None:
        return
    members = {id(updater_of(each)): each for each in [*_WAITING.values(), module] if _move_together(module, each)}
    loads = [(each, updater_of(each), waiting(updater_of(each))) for each in members.values()]
    continued = []
    for each, updater, loaded in loads:
        if updater is None or loaded is None:
            continue
        check_weights(each, loaded)
        optimizer, contexts = counting_optimizer(updater.optimizer), ModuleParts(each).contexts
        if optimizer is not None and not is_a_new_run and loaded.counts.are_continued_by(optimizer, contexts):
            continued.append((loaded.counts, optimizer, contexts))
        else:
            events.stood_aside("restoring update counts", "the run is not known to go on from the one that was saved")
    for each, updater, _ in loads:
        leave(each, updater, None)
    for counts, optimizer, contexts in continued:
        counts.restore(optimizer, contexts)


def check_weights(module: Module, loaded: Loaded) -> None:
    others = digests.others(module, loaded.weights)
    if others:
        digests.warn_of_other_weights(others, loaded.path)


def _move_together(module: Module, other: Module) -> bool:
    """Whether a module with an optimizer shares that, its scheduler or its weights with another."""
    if updater_of(other) is None:
        return False
    ours, theirs = (counting_optimizer(ModuleParts(each).optimizer) for each in (module, other))
    if family_of(module) is family_of(other):
        return True
    if ours is None or theirs is None:
        return False
    return ours is theirs or (ours.lr_scheduler is not None and ours.lr_scheduler is theirs.lr_scheduler)
