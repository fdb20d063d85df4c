"""Optimizer state belongs to a name. Where MXNet needs an index, it is the name's slot."""

from __future__ import annotations

import copy
from typing import Any, Hashable

from mxfix import events
from mxfix.errors import BucketError
from mxfix.settings import settings
from mxfix.training.family import Family, share_of


def slots_of(module: Any) -> list[str]:
    """The parameters of the module that made the optimizer, in order; for buckets, those of the default one."""
    return share_of(module).slots or module._param_names


def lend_slots(borrower: Any, lender: Any) -> None:
    slots = slots_of(lender)
    own = [name for name in borrower._param_names if name not in slots] if slots != borrower._param_names else []
    if own:
        slots = share_of(lender).slots = slots + own
    share_of(borrower).slots = slots


def group_in_slots(module: Any) -> Any:
    """The executor group with each weight at its slot. MXNet skips a slot that has no gradient."""
    group, slots = module._exec_group, share_of(module).slots
    if slots is None or slots == group.param_names or group.grad_arrays is None:
        return group
    weights, gradients = (dict(zip(group.param_names, arrays)) for arrays in (group.param_arrays, group.grad_arrays))
    padded = copy.copy(group)
    padded.param_names = slots
    padded.param_arrays = [weights.get(name, [None]) for name in slots]
    padded.grad_arrays = [gradients.get(name, [None]) for name in slots]
    return padded


def updater_of(module: Any) -> Any:
    return module._kvstore._updater if module._update_on_kvstore else module._updater


def state_keys(module: Any) -> dict[Hashable, tuple[str, int]]:
    """The name and device behind each key of the updater."""
    if module._update_on_kvstore:
        return {name: (name, 0) for name in slots_of(module)}
    devices = len(module._context)
    return {
        slot * devices + device: (name, device)
        for slot, name in enumerate(slots_of(module))
        for device in range(devices)
    }


def warn_if_workers_may_differ(default: Any, key: Hashable, names: frozenset[str], family: Family) -> None:
    """The servers of `dist_sync` wait for every worker on each weight."""
    kind = default._kvstore.type if default._kvstore else ""
    if "dist" not in kind or "_async" in kind or not settings.is_on("names"):
        return
    unused = [
        name for name in default._param_names if name not in names and default._exec_group.grad_req[name] != "null"
    ]
    if unused:
        message = (
            f"Bucket {key!r} does not use {unused}, but the servers of {kind} wait for every worker on each weight."
        )
        remedy = "Let all workers run the same bucket at each step, or use every weight in every bucket."
        events.emit(events.Notice(events.WARN, "workers may wait", message, remedy, BucketError), family.warned)
