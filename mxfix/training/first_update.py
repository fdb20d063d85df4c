"""What a load of optimizer states leaves to be settled at the first update after it."""

from __future__ import annotations

from typing import NamedTuple

from mxfix import events
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import Updater, counting_optimizer, updater_of
from mxfix.host.types import Module
from mxfix.training import digests
from mxfix.training.counts import Counts


class Loaded(NamedTuple):
    path: str
    counts: Counts
    weights: digests.Digests  # those that the states were saved with, if the module did not have them yet


def leave(updater: Updater, loaded: Loaded | None) -> None:
    updater._mxfix_loaded = loaded


def waiting(updater: Updater | None) -> Loaded | None:
    return getattr(updater, "_mxfix_loaded", None)


def settle(module: Module, *, is_a_new_run: bool) -> None:
    """Check the weights, and restore the counts if the run goes on from them."""
    updater = updater_of(module)
    loaded = waiting(updater)
    if updater is None or loaded is None:
        return
    others = digests.others(module, loaded.weights)
    if others:
        digests.warn_of_other_weights(others, loaded.path)
    leave(updater, None)
    optimizer, contexts = counting_optimizer(updater.optimizer), ModuleParts(module).contexts
    if optimizer is not None and not is_a_new_run and loaded.counts.are_continued_by(optimizer, contexts):
        loaded.counts.restore(optimizer, contexts)
    else:
        events.stood_aside("restoring update counts", "the run is not known to go on from the one that was saved")
