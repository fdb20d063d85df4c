"""Optimizer state belongs to a name. Where MXNet needs an index, it is the name's slot."""

from __future__ import annotations

import copy
from typing import Hashable, Iterable, NamedTuple

from mxfix import events
from mxfix.errors import BucketError, CheckpointError
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import Optimizer, Updater, counting_optimizer
from mxfix.host.types import ExecutorGroup, Module
from mxfix.module.training.family import Family, family_of, share_of
from mxfix.settings import settings

_STATES_SHAPED_LIKE_WEIGHTS = ("mxnet.optimizer", "mxnet.optimizer.optimizer")  # the modules of those optimizers


class Owner(NamedTuple):
    """Whose state it is: a weight's, on the device at this position in the module's list."""

    name: str
    device: int


def slots_of(module: Module) -> list[str]:
    """The parameters of the module that made the optimizer, in order; for buckets, those of the default one."""
    return share_of(module).slots or ModuleParts(module).param_names


def lend_slots(borrower: Module, lender: Module) -> None:
    """A name that the lender lacks gets a slot after the lender's, so that no two weights share a state."""
    parts, slots = ModuleParts(borrower), slots_of(lender)
    lent = set(slots)
    own = {position: name for position, name in enumerate(parts.param_names) if name not in lent}
    optimizer = counting_optimizer(parts.optimizer) if own else None
    in_place = all(
        name not in lent or slots[place : place + 1] == [name] for place, name in enumerate(parts.param_names)
    )
    if own and in_place and (optimizer is None or _keeps_no_state(optimizer)):
        share_of(borrower).slots = None  # nothing is known to go astray at stock's indices
        return
    if optimizer is not None and not parts.update_on_kvstore:
        for slot, position in enumerate(own, len(slots)):
            _copy_multipliers(optimizer, position, slot, len(parts.contexts))
    if own:
        slots = share_of(lender).slots = [*slots, *own.values()]
    share_of(borrower).slots = slots


def _keeps_no_state(optimizer: Optimizer) -> bool:
    return type(optimizer) is mx.optimizer.SGD and not optimizer.momentum and not optimizer.multi_precision


def _copy_multipliers(optimizer: Optimizer, position: int, slot: int, devices: int) -> None:
    """The weight keeps the `lr_mult` and `wd_mult` that it has on stock: those of the lender's at its position."""
    for table in (optimizer.idx2name, optimizer.lr_mult, optimizer.wd_mult):
        for device in range(devices):
            if position * devices + device in table:
                table.setdefault(slot * devices + device, table[position * devices + device])


def group_in_slots(module: Module) -> ExecutorGroup:
    """The executor group with each weight at its slot. MXNet skips a slot that has no gradient."""
    group, slots = ModuleParts(module).group, share_of(module).slots
    if slots is None or slots == group.param_names or group.grad_arrays is None:
        return group
    weights, gradients = (dict(zip(group.param_names, arrays)) for arrays in (group.param_arrays, group.grad_arrays))
    padded = copy.copy(group)
    padded.param_names = slots
    padded.param_arrays = [weights.get(name, [None]) for name in slots]
    padded.grad_arrays = [gradients.get(name, [None]) for name in slots]
    return padded


def owners_of_states(module: Module, other_keys: Iterable[Hashable] = ()) -> dict[Hashable, Owner]:
    """The owner behind each key of the updater. A kvstore's keys are names, among them those of other modules."""
    parts = ModuleParts(module)
    if parts.update_on_kvstore:
        return {key: Owner(str(key), device=0) for key in [*slots_of(module), *other_keys]}
    devices = len(parts.contexts)
    return {
        slot * devices + device: Owner(name, device)
        for slot, name in enumerate(slots_of(module))
        for device in range(devices)
    }


def warn_of_misshapen_states(module: Module, updater: Updater, path: str) -> bool:
    """Returns whether there are any. Stock loads another model's states, and fails at the next update."""
    group = ModuleParts(module).group
    if group is None or type(updater.optimizer).__module__ not in _STATES_SHAPED_LIKE_WEIGHTS:
        return False
    shapes = {name: arrays[0].shape for name, arrays in zip(group.param_names, group.param_arrays)}
    misshapen = {
        owner.name: None
        for key, owner in owners_of_states(module).items()
        if group.grad_req.get(owner.name, "null") != "null"
        and any(shape != shapes[owner.name] for shape in _shapes_in(updater.states.get(key)))
    }
    if misshapen:
        message = f"The states in {path} do not have the shapes of {list(misshapen)}, so an update will fail."
        remedy = "If they are another model's, or the head is new, leave them out: init_optimizer(force_init=True)."
        notice = events.Notice(events.WARN, "states of another model", message, remedy, CheckpointError)
        events.emit(notice, family_of(module).warned)
    return bool(misshapen)


def _shapes_in(state: object) -> list[Shape]:
    if isinstance(state, (tuple, list)):
        return [shape for part in state for shape in _shapes_in(part)]
    return [state.shape] if isinstance(state, mx.nd.NDArray) else []


def warn_if_workers_may_differ(default: Module, key: Hashable, names: frozenset[str], family: Family) -> None:
    """The servers of `dist_sync` wait for every worker on each weight."""
    parts = ModuleParts(default)
    kind = parts.kvstore.type if isinstance(parts.kvstore, mx.kv.KVStore) else ""
    if "dist" not in kind or "_async" in kind or not settings.is_on("names"):
        return
    unused = [name for name in parts.param_names if name not in names and parts.group.grad_req[name] != "null"]
    if unused:
        message = (
            f"Bucket {key!r} does not use {unused}, but the servers of {kind} wait for every worker on each weight."
        )
        remedy = "Let all workers run the same bucket at each step, or use every weight in every bucket."
        events.emit(events.Notice(events.WARN, "workers may wait", message, remedy, BucketError), family.warned)
