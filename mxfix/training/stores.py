"""Gets new weights into a kvstore that does the updating. Its next update would otherwise bring the old ones back.

A `push` of our own would be compressed, and a `pull` breaks NCCL. But MXNet's own store hands each stored weight to a
Python function at every update, and there the new value can be copied in.
Where it cannot, the update is refused.
"""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

from mxfix import events
from mxfix.errors import CheckpointError
from mxfix.host import mx
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import KVStore, set_updater, updater_in
from mxfix.host.types import Module, NDArray
from mxfix.training.family import Family, family_of
from mxfix.training.parameters import on_devices


class NewWeights(NamedTuple):
    """What the store has to learn of weights that are about to be written."""

    unsent: set[str]
    # For each weight that cannot reach the store, the value there; None if that is the one being written.
    unreachable: dict[str, NDArray | None]

    def note_in(self, family: Family) -> None:
        family.unsent_names.update(self.unsent)
        merged = {**family.unreachable, **self.unreachable}
        family.unreachable = {name: stored for name, stored in merged.items() if stored is not None}


def note_new_optimizer(module: Module) -> None:
    """Its store, if it has one, starts from the module's weights."""
    parts, family = ModuleParts(module), family_of(module)
    family.kvstore = parts.kvstore if parts.update_on_kvstore else None
    family.unsent_names.difference_update(parts.param_names)
    family.unreachable = {name: stored for name, stored in family.unreachable.items() if name not in parts.param_names}


def compare_with_store(module: Module, given: Mapping[str, object]) -> NewWeights:
    """A given value that is no NDArray stands for one that is not known yet."""
    parts, family, found = ModuleParts(module), family_of(module), NewWeights(set(), {})
    # A module without an optimizer may share its weights with one that has a store.
    store = parts.kvstore if module.optimizer_initialized and parts.update_on_kvstore else family.kvstore
    if store is None:
        return found
    held = {name: copies for name, copies in zip(parts.group.param_names, parts.group.param_arrays) if name in given}
    # The devices hold only some rows of a sparse weight; `on_devices` fetches all, as `get_params` does.
    sparse = [name for name, copies in held.items() if copies[0].stype != "default"]
    whole = on_devices(module) if sparse else {}
    for name, copies in held.items():
        if name not in sparse and updater_in(store):
            found.unsent.update([] if _is_as_good_as(given[name], copies) else [name])
        elif given[name] is parts.arg_params.get(name) and _may_differ_from_host(store, name in sparse):
            continue
        else:
            stored = (
                family.unreachable[name] if name in family.unreachable else whole.get(name) if name in sparse else None
            )
            old = copies if stored is None else [stored] * len(copies)
            found.unreachable[name] = None if _is_as_good_as(given[name], old) else old[0].copy()
    return found


def _may_differ_from_host(store: KVStore, is_sparse: bool) -> bool:
    """Servers start from the first worker's weights, and under dist_async they move on at any time."""
    return "dist" in store.type and (store.rank != 0 or (is_sparse and "_async" in store.type))


def refuse_to_lose_weights(module: Module) -> None:
    """The store's next update would bring back the values that it holds."""
    parts = ModuleParts(module)
    if not (module.optimizer_initialized and parts.update_on_kvstore):
        return
    lost = [name for name in family_of(module).unreachable if parts.group.grad_req.get(name, "null") != "null"]
    if lost:
        message = f"New values for {lost} cannot reach the kvstore, whose update would bring back the old ones."
        remedy = (
            "The module is unchanged. Set the earlier values again; or, to go on from the new ones,"
            " call init_optimizer(force_init=True) with a new kvstore."
        )
        raise events.refusal(
            events.Notice(events.REFUSE, "weights not in the kvstore", message, remedy, CheckpointError)
        )


def _is_as_good_as(new: object, copies: list[NDArray]) -> bool:
    """After each epoch `fit` sets the average over the devices, which can differ from their values by rounding."""
    first = copies[0]
    if new is first:
        return True
    if not isinstance(new, mx.nd.NDArray) or new.shape != first.shape:
        return False
    return _equal(new, first) or (
        first.stype == "default" and _equal(new, sum(each.copyto(mx.cpu()) for each in copies) / len(copies))
    )


def _equal(one: NDArray, other: NDArray) -> bool:
    left, right = one.asnumpy().astype(other.dtype), other.asnumpy()
    return bool(((left == right) | ((left != left) & (right != right))).all())


def update_from_new_weights(update: Callable[[], None], module: Module) -> None:
    """Run `update`, with each unsent weight copied into the store just before the optimizer steps from it."""
    parts, unsent = ModuleParts(module), family_of(module).unsent_names
    updater = updater_in(parts.kvstore) if module.optimizer_initialized and parts.update_on_kvstore else None
    if updater is None:
        return update()
    weights = dict(zip(parts.group.param_names, parts.group.param_arrays))
    sent = []

    def send_and_update(key: str | bytes, gradient: NDArray, stored: NDArray) -> None:
        name = key.decode() if isinstance(key, bytes) else key
        if name in unsent and not _is_as_good_as(weights[name][0], [stored] * len(weights[name])):
            weights[name][0].copyto(stored)
            sent.append(name)
        unsent.discard(name)
        updater(key, gradient, stored)

    try:
        set_updater(parts.kvstore, send_and_update)
        update()
    finally:
        set_updater(parts.kvstore, updater)
    if sent:
        events.fixed("weights in the kvstore", "New weights were also written to the kvstore, which updates them.")
    return None
