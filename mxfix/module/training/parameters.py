"""Keeps the host's copy of the weights and the devices in step, for a whole family.

The host's copy is what `get_params` returns. A program may edit it, so a weight is fetched again only when it is
stale, which is when the devices have moved on from it.
"""

from __future__ import annotations

from typing import Container

from mxfix.checkpoint.formats import Params
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import read_devices
from mxfix.host.types import Module, NDArray
from mxfix.module.training.family import family_of
from mxfix.settings import settings


def _own_names(module: Module) -> list[str]:
    parts = ModuleParts(module)
    return parts.param_names + parts.aux_names


def stale_names(module: Module) -> set[str]:
    """Stock keeps one flag for each module, though modules share the arrays."""
    names = set(_own_names(module))
    return names if ModuleParts(module).params_dirty else names & family_of(module).stale_names


def devices_changed(module: Module) -> None:
    """The devices have new values that the host's copy lacks."""
    family = family_of(module)
    family.stale_names.update(_own_names(module))
    family.weights_changed()


def before_reading(module: Module) -> None:
    if module.binded and stale_names(module):
        ModuleParts(module).params_dirty = True


def copies_agree(module: Module) -> None:
    family_of(module).stale_names.difference_update(_own_names(module))


def on_devices(module: Module) -> dict[str, NDArray]:
    """Copies of the weights and auxiliary states, averaged over the devices as by `get_params`."""
    copies = Params(*({name: array.copy() for name, array in held.items()} for held in _host_copy(module)))
    group = ModuleParts(module).group
    blocks = zip(group.param_names, group.param_arrays), zip(group.aux_names, group.aux_arrays)
    for held, block in zip(copies, blocks):  # a checkpoint may have lacked some
        held.update({name: arrays[0].copy() for name, arrays in block if name not in held})
    read_devices(module, *copies)
    return {**copies.arguments, **copies.auxiliary}


def _host_copy(module: Module) -> Params:
    parts = ModuleParts(module)
    return Params(parts.arg_params, parts.aux_params)


def fetch_omitted(module: Module, given: Container[str]) -> None:
    """Weights that a partial `init_params` leaves out are written back from the host, so bring those up to date."""
    omitted = {name for name in stale_names(module) if name not in given}
    current = on_devices(module) if omitted else {}
    for held in _host_copy(module):
        for name in omitted.intersection(held):
            current[name].copyto(held[name])


def level_devices(module: Module) -> None:
    """After a forced re-bind, stock gives every device the host's copy. Where that is stale, they get their average."""
    if not (module.params_initialized and settings.is_on("rebind")):
        return
    held = _host_copy(module)
    if not set(_own_names(module)) <= {*held.arguments, *held.auxiliary}:
        return  # a checkpoint that lacks some weights has no host's copy to read them into
    stale = stale_names(module)
    current = on_devices(module) if stale else {}
    values = [{name: current[name] if name in stale else array for name, array in each.items()} for each in held]
    ModuleParts(module).group.set_params(*values, allow_extra=True)
    family_of(module).weights_changed()


class HostRollback:
    """Puts the values of the host's copy back if the block fails, as when an initializer stops halfway."""

    def __init__(self, module: Module) -> None:
        self.saved = [(array, array.copy()) for held in _host_copy(module) for array in held.values()]

    def __enter__(self) -> None:
        return None

    def __exit__(self, failure: type | None, *details: object) -> None:
        if failure is not None:
            for array, earlier in self.saved:
                earlier.copyto(array)
