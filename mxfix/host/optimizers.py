"""The private parts of MXNet's optimizers and kvstores."""

from __future__ import annotations

from typing import Any, Hashable

from mxfix.host import mx
from mxfix.host.modules import ModuleParts
from mxfix.host.types import Context, Module, NDArray

KVStore = Any
Optimizer = Any
Updater = Any  # holds an optimizer and its states


def updater_of(module: Module) -> Updater | None:
    """None if the states are out of reach: on servers, in a custom kvstore, or behind the program's own function."""
    parts = ModuleParts(module)
    updater = updater_in(parts.kvstore) if parts.update_on_kvstore else parts.updater
    return updater if isinstance(updater, mx.optimizer.Updater) else None


def updater_in(kvstore: KVStore) -> Updater | None:
    """What MXNet's own kvstore calls in this process, with a key, its gradient and the stored weight."""
    return kvstore._updater if isinstance(kvstore, mx.kv.KVStore) and "dist" not in kvstore.type else None


def set_updater(kvstore: KVStore, updater: Updater) -> None:
    kvstore._set_updater(updater)


def counting_optimizer(optimizer: Optimizer) -> Optimizer | None:
    """The optimizer that counts the updates: this one, or the one to which it delegates its attributes."""
    seen = set()
    while "num_update" not in vars(optimizer):
        seen.add(id(optimizer))
        inner = [each for each in vars(optimizer).values() if isinstance(each, mx.optimizer.Optimizer)]
        if len(inner) != 1 or id(inner[0]) in seen:
            return None
        optimizer = inner[0]
    return optimizer if "_index_update_count" in vars(optimizer) else None


def update_count_tables(optimizer: Optimizer, contexts: list[Context]) -> list[dict[Hashable, int]]:
    """From 1.5 an optimizer counts updates apart for each device."""
    if not hasattr(optimizer, "_all_index_update_counts"):
        return [optimizer._index_update_count]
    for device in {0, *(context.device_id for context in contexts)}:
        optimizer._all_index_update_counts.setdefault(device, {})
    return list(optimizer._all_index_update_counts.values())


def read_devices(module: Module, arguments: dict[str, NDArray], auxiliary: dict[str, NDArray]) -> None:
    """Fill these arrays as `get_params` fills the host's copy, which is left alone."""
    stand_in = ModuleParts(module).stand_in(arg_params=arguments, aux_params=auxiliary, params_dirty=True)
    mx.mod.Module._sync_params_from_devices(stand_in)
