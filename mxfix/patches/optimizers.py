"""Optimizers, in Module and BucketingModule."""

from __future__ import annotations

import functools
from typing import Any, Callable

from mxfix.host.modules import BucketingParts, ModuleParts, default_bucket, group_of
from mxfix.host.types import BucketingModule, Method, Module
from mxfix.module import bucketing, rebind, training
from mxfix.patching import patch
from mxfix.patching.switching import RISK_FINDERS
from mxfix.settings import settings
from mxfix.undo import Rollback, Temporarily

MODULE, BUCKETING = "mxnet.module.module", "mxnet.module.bucketing_module"
RISK_FINDERS.append(lambda groups: training.switching_off.risks(groups))
RISK_FINDERS.append(lambda groups: bucketing.checkpoints.risks_of_switching_off(groups))


@patch(MODULE, "Module.update", "names rebind checkpoints")
def update(original: Any, module: Module) -> None:
    """Update each weight from its latest value, with the optimizer state and the update count of its own name."""
    if training.family.family_of(module).unreachable:
        return training.stores.update_unless_weights_are_lost(lambda: _update(original, module), module)
    return _update(original, module)


def _update(original: Any, module: Module) -> None:
    if training.family.family_of(module).master_copies:
        training.master_copies.bring_up_to_date(module)
    if training.family.family_of(module).found_labels:
        rebind.labels.warn_of_training_without_labels(module)
    if settings.is_on("checkpoints"):
        loop = rebind.handoff.calls.handoff.loop
        training.first_update.settle(module, is_a_new_run=loop is not None and loop.is_a_new_run)
    training.parameters.devices_changed(module)
    training.family.family_of(module).weights_were_loaded = False
    if not (module.binded and settings.is_on("names")):
        return original()
    parts, group = ModuleParts(module), training.optimizer.group_in_slots(module)
    step = original if group is parts.group else functools.partial(original.__func__, parts.stand_in(group=group))
    if training.family.family_of(module).unsent_names:
        return training.stores.update_from_new_weights(step, module)
    return step()


@patch(MODULE, "Module.init_optimizer", "names rebind checkpoints")
def init_optimizer(original: Method, module: Module, *args: Any, **kwargs: Any) -> None:
    """Start a new optimizer from the family's current weights, with indices of its own."""
    force_init = kwargs.get("force_init", any(args[3:4]))
    if not module.binded or (module.optimizer_initialized and not force_init):
        return original(*args, **kwargs)
    if settings.is_on("names"):
        training.parameters.before_reading(module)
    reads_devices, share = ModuleParts(module).params_dirty, training.family.share_of(module)
    if reads_devices:
        training.stores.refuse_to_pull_old_rows(module)
    with Rollback(vars(share)), rebind.layouts.with_stocks_rows(group_of(module)):
        if not share.is_bucket:
            share.slots = None  # before the call, which may go on to load states
        original(*args, **kwargs)
    if reads_devices:
        training.parameters.copies_agree(module)
    training.stores.note_new_optimizer(module)
    training.switching_off.watch(module)
    return training.resume.note_new_optimizer(module) if settings.is_on("checkpoints") else None


@patch(MODULE, "Module.borrow_optimizer", "names")
def borrow_optimizer(original: Method, module: Module, shared_module: Module) -> None:
    """Use the lender's index for each name."""
    original(shared_module)
    training.optimizer.lend_slots(module, shared_module)
    training.switching_off.watch(module)


@patch(BUCKETING, "BucketingModule.init_optimizer", "names checkpoints")
def init_optimizer_of_buckets(original: Method, module: BucketingModule, *args: Any, **kwargs: Any) -> None:
    """Make the optimizer and the kvstore know every bucket's weights, and load the states that `load` was asked for."""
    if module.binded and settings.is_on("names"):
        _init_in_default_bucket(module, lambda: original(*args, **kwargs))
    else:
        original(*args, **kwargs)
    if settings.is_on("checkpoints"):
        bucketing.checkpoints.load_awaited_states(module)


def _init_in_default_bucket(module: BucketingModule, init: Callable[[], None]) -> None:
    parts, default = BucketingParts(module), default_bucket(module)
    # Gradients are scaled by the current bucket's batch size, as on stock.
    with rebind.layouts.with_stocks_rows(group_of(parts.current)):
        scale = Temporarily(group_of(default), batch_size=group_of(parts.current).batch_size)
    with bucketing.default.in_default_bucket(module), scale:
        init()
    for key, bucket in parts.buckets.items():
        names = frozenset(ModuleParts(bucket).param_names)
        training.optimizer.warn_if_workers_may_differ(default, key, names, bucketing.pool.pool_of(module).family)


@patch(BUCKETING, "BucketingModule.update", "names")
def update_of_buckets(original: Method, module: BucketingModule) -> None:
    """Follow names in buckets that were bound without mxfix, too."""
    bucketing.pool.pool_of(module)
    return original()
