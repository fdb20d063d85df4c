"""What a module in mid-training loses if the patches are switched off under it."""

from __future__ import annotations

import weakref
from typing import Iterator

from mxfix import events
from mxfix.errors import CheckpointError
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import counting_optimizer, update_count_tables, updater_of
from mxfix.host.types import Module
from mxfix.module.training import first_update
from mxfix.module.training.family import family_of
from mxfix.module.training.optimizer import slots_of
from mxfix.patching.switching import Risk

_WITH_OPTIMIZERS: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()


def watch(module: Module) -> None:
    _WITH_OPTIMIZERS[id(module)] = module


def risks(groups: frozenset[str]) -> Iterator[Risk]:
    for module in list(_WITH_OPTIMIZERS.values()):
        for loss, group in _losses(module):
            if group in groups:
                yield _risk(module, notice_of(loss, group))


def notice_of(loss: str, group: str) -> events.Notice:
    remedy = f'Leave the group "{group}" on while this module trains.'
    return events.Notice(events.WARN, "switched off in training", loss, remedy, CheckpointError)


def _losses(module: Module) -> Iterator[tuple[str, str]]:
    """Each with the group that prevents it."""
    parts, family, updater = ModuleParts(module), family_of(module), updater_of(module)
    has_states = updater is not None and any(state is not None for state in updater.states.values())
    if has_states and not parts.update_on_kvstore and slots_of(module)[: len(parts.param_names)] != parts.param_names:
        yield "Stock files optimizer state by position, so weights in another order will get each other's.", "names"
    if parts.update_on_kvstore and (family.unsent_names or family.unreachable):
        yield "New weights have not reached the kvstore, whose next update will bring back the old ones.", "names"
    if first_update.waiting(updater) is not None:
        yield "Update counts that were loaded will not be restored, and training will count from zero.", "checkpoints"


def _risk(module: Module, notice: events.Notice) -> Risk:
    parts = ModuleParts(module)
    optimizer, contexts = counting_optimizer(parts.optimizer), parts.contexts

    def updates() -> int:
        tables = [] if optimizer is None else update_count_tables(optimizer, contexts)
        return sum(sum(table.values()) for table in tables)

    before = updates()
    return Risk(notice, has_trained=lambda: updates() != before)
