"""Gets new weights into a kvstore that does the updating. Its next update would otherwise bring the old ones back.

A `push` of our own would be compressed, and a `pull` breaks NCCL. But MXNet's own store hands each stored weight to a
Python function at every update, and there the new value can be copied in.
A sparse weight is pulled before each batch, so it is handed over at once. Where neither works, the call that would
lose the new values is refused.
"""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

from mxfix import events
from mxfix.errors import CheckpointError
from mxfix.host import mx
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import KVStore, set_updater, updater_in
from mxfix.host.types import Module, NDArray
from mxfix.module.training.family import family_of
from mxfix.module.training.parameters import on_devices
from mxfix.settings import settings


class NewWeights(NamedTuple):
    """What the store has to learn of weights that are about to be written."""

    unsent: set[str]
    sparse: set[str]  # these are sent as soon as they are written
    # For each weight that cannot reach the store, the value there; None if that is the one being written.
    unreachable: dict[str, NDArray | None]

    def note_in(self, module: Module) -> None:
        family = family_of(module)
        for name in sorted(self.sparse):
            _send_now(module, name)
        family.unsent_names.update(self.unsent)
        merged = {**family.unreachable, **self.unreachable}
        family.unreachable = {name: stored for name, stored in merged.items() if stored is not None}


def note_new_optimizer(module: Module) -> None:
    """Its store, if it has one, starts from the module's weights."""
    parts, family = ModuleParts(module), family_of(module)
    family.kvstore = parts.kvstore if parts.update_on_kvstore else None
    family.unsent_names.difference_update(parts.param_names)
    family.unreachable = {name: stored for name, stored in family.unreachable.items() if name not in parts.param_names}


def _store_of(module: Module) -> KVStore | None:
    """A module without an optimizer may share its weights with one that has a store."""
    parts = ModuleParts(module)
    return parts.kvstore if module.optimizer_initialized and parts.update_on_kvstore else family_of(module).kvstore


def compare_with_store(module: Module, given: Mapping[str, object]) -> NewWeights:
    """A given value that is no NDArray stands for one that is not known yet."""
    parts, family, found = ModuleParts(module), family_of(module), NewWeights(set(), set(), {})
    store = _store_of(module)
    if store is None:
        return found
    held = {name: copies for name, copies in zip(parts.group.param_names, parts.group.param_arrays) if name in given}
    # The devices hold only some rows of a sparse weight; `on_devices` fetches all, as `get_params` does.
    sparse = [name for name, copies in held.items() if copies[0].stype != "default"]
    whole = on_devices(module) if sparse else {}
    for name, copies in held.items():
        if name not in sparse and updater_in(store):
            found.unsent.update([] if _is_as_good_as(given[name], copies) else [name])
        elif updater_in(store) and not parts.compression_params:
            found.sparse.update([] if _is_as_good_as(given[name], [whole[name]]) else [name])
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


def _send_now(module: Module, name: str) -> None:
    """Push the weight as its gradient is pushed, while the store's updater does nothing but take the new value."""
    store, group = _store_of(module), ModuleParts(module).group
    copies, updater = group.param_arrays[group.param_names.index(name)], updater_in(store)
    assert store is not None
    try:
        set_updater(store, lambda _key, _pushed, stored: copies[0].copyto(stored))
        store.push(name, copies)
    finally:
        set_updater(store, updater)
    _note_sending()


def _note_sending() -> None:
    events.fixed("weights in the kvstore", "New weights were also written to the kvstore, which updates them.")


def _out_of_reach(module: Module) -> dict[str, list[NDArray]]:
    """The devices' copies of the weights whose new values the module's store may lack."""
    parts, unreachable = ModuleParts(module), family_of(module).unreachable
    if not (unreachable and module.binded and module.optimizer_initialized and parts.update_on_kvstore):
        return {}
    held = zip(parts.group.param_names, parts.group.param_arrays)
    return {name: copies for name, copies in held if name in unreachable} if settings.is_on("names") else {}


def _refusal(lost: list[str], state: str) -> Exception:
    message = f"New values for {lost} cannot reach the kvstore, which would bring back the old ones."
    remedy = (
        f"{state} Set the earlier values again; or, to go on from the new ones, set all the weights"
        " and call init_optimizer(force_init=True) with a new kvstore."
    )
    return events.refusal(events.Notice(events.REFUSE, "weights not in the kvstore", message, remedy, CheckpointError))


def refuse_to_pull_old_rows(module: Module) -> None:
    """For calls that fetch the rows of sparse weights from the store."""
    lost = [name for name, copies in _out_of_reach(module).items() if copies[0].stype != "default"]
    if lost:
        raise _refusal(lost, "The module is unchanged.")


def update_unless_weights_are_lost(update: Callable[[], None], module: Module) -> None:
    """MXNet's stores are known to hold a copy of each weight. Only its update shows whether a custom one does."""
    parts, family = ModuleParts(module), family_of(module)
    held = {name: each for name, each in _out_of_reach(module).items() if parts.group.grad_req.get(name) != "null"}
    if held and isinstance(parts.kvstore, mx.kv.KVStore):
        raise _refusal(list(held), "The module is unchanged.")
    before = [(array, array.copy()) for copies in parts.group.param_arrays for array in copies] if held else []
    new = {name: copies[0].copy() for name, copies in held.items()}
    update()
    lost = [name for name, copies in held.items() if _is_much_nearer(copies[0], family.unreachable[name], new[name])]
    if lost:
        for array, earlier in before:
            earlier.copyto(array)
        raise _refusal(lost, "The module's weights are unchanged, but the kvstore has taken one step.")
    unclear = [name for name in held if not _is_much_nearer(held[name][0], new[name], family.unreachable[name])]
    family.unreachable = {name: stored for name, stored in family.unreachable.items() if name not in held}
    if unclear:
        message = f"The new values of {unclear} are too near the old ones to see whether the kvstore took them."
        remedy = "If it keeps its own copy of the weights, write them there too."
        events.emit(
            events.Notice(events.WARN, "weights not in the kvstore", message, remedy, CheckpointError), family.warned
        )


def _is_much_nearer(value: NDArray, one: NDArray, other: NDArray) -> bool:
    near, far = (abs(value.asnumpy().astype(float) - each.asnumpy()).sum() for each in (one, other))
    return bool(2 * near < far)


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
        _note_sending()
    return None
