"""Gets new weights into a kvstore that does the updating. Its next update would otherwise bring the old ones back.

A `push` of our own would be compressed, and a `pull` breaks NCCL. But MXNet's own store hands each stored weight to a
Python function at every update, and there the new value can be copied in.
"""

from __future__ import annotations

from typing import Callable, Mapping

from mxfix import events
from mxfix.errors import CheckpointError
from mxfix.host import mx
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import set_updater, updater_in
from mxfix.host.types import Module, NDArray
from mxfix.training.family import family_of


def names_to_send(module: Module, given: Mapping[str, object]) -> set[str]:
    """Of the weights that are about to be written, those that the store has to learn. Warns of any that it cannot.

    A value that is no NDArray stands for one that is not known yet.
    """
    parts = ModuleParts(module)
    if not (module.optimizer_initialized and parts.update_on_kvstore):
        return set()
    group, changed = parts.group, {}
    for name, copies in zip(group.param_names, group.param_arrays):
        if name in given:
            # The devices hold only some rows of a sparse weight.
            old = copies if copies[0].stype == "default" else [parts.arg_params.get(name)]
            if not _is_as_good_as(given[name], old):
                changed[name] = copies[0].stype
    reachable = {name for name, stype in changed.items() if stype == "default" and updater_in(parts.kvstore)}
    lost = [name for name in changed if name not in reachable and group.grad_req[name] != "null"]
    if lost:
        message = f"New values for {lost} cannot reach the kvstore, whose next update brings back the old ones."
        remedy = "If training is to go on from them, set them before init_optimizer."
        notice = events.Notice(events.WARN, "weights not in the kvstore", message, remedy, CheckpointError)
        events.emit(notice, family_of(module).warned)
    return reachable


def _is_as_good_as(new: object, copies: list[NDArray]) -> bool:
    """After each epoch `fit` sets the average over the devices, which can differ from their values by rounding."""
    first = copies[0]
    if new is first:
        return True
    if not isinstance(new, mx.nd.NDArray) or first is None or (new.shape, new.stype) != (first.shape, first.stype):
        return False
    if first.stype != "default":
        return _equal(new.indices, first.indices) and _equal(new.data, first.data)
    return _equal(new, first) or _equal(new, sum(each.copyto(mx.cpu()) for each in copies) / len(copies))


def _equal(one: NDArray, other: NDArray) -> bool:
    left, right = one.asnumpy(), other.asnumpy()
    return left.shape == right.shape and bool(((left == right) | ((left != left) & (right != right))).all())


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
