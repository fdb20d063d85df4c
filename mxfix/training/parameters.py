"""Keeps the host's copy of the weights, the devices and the kvstore in step, for a whole family."""

from __future__ import annotations

from typing import Any, Iterable

from mxfix import events
from mxfix.host import mx
from mxfix.training.family import family_of


def _has_every_weight(module: Any) -> bool:
    return len(module._param_names) + len(module._aux_names) >= len(module._arg_params) + len(module._aux_params)


def before_reading(module: Any) -> None:
    """Stock keeps this flag for each module alone, though they share the arrays."""
    if module.binded and family_of(module).host_copy_is_stale:
        module._params_dirty = True


def after_reading(module: Any) -> None:
    if module.binded and _has_every_weight(module):
        family_of(module).host_copy_is_stale = False


def fetch_omitted(module: Any, arg_params: Any, aux_params: Any) -> None:
    """Weights that a partial `init_params` leaves out are written back from the host, so bring those up to date."""
    if not (module._params_dirty or family_of(module).host_copy_is_stale):
        return
    hosted = module._arg_params, module._aux_params
    for held, given, current in zip(hosted, (arg_params, aux_params), _averages(module)):
        for name in set(held) - set(given or ()):
            current[name].copyto(held[name])


def _averages(module: Any) -> list[dict[str, Any]]:
    """Weights and auxiliary states averaged over the devices, with the host's copy left alone."""
    fresh = [{name: array.copy() for name, array in held.items()} for held in (module._arg_params, module._aux_params)]
    module._exec_group.get_params(*fresh)
    return fresh


def level_devices(module: Any) -> None:
    """After a forced re-bind, stock has the same values on all devices, though their statistics had drifted apart."""
    group = module._exec_group
    if len(group.execs) < 2 or not module.params_initialized:
        return
    hosted, (weights, statistics) = {**module._arg_params, **module._aux_params}, _averages(module)
    for name, arrays in zip(group.param_names + group.aux_names, group.param_arrays + group.aux_arrays):
        # The average of three equal values is not always that value.
        if name in hosted and any((array.asnumpy() != hosted[name].asnumpy()).any() for array in arrays):
            for array in arrays:
                (weights if name in weights else statistics)[name].astype(array.dtype).copyto(array)
    family = family_of(module)
    family.weights_changed(family.host_copy_is_stale)


def after_writing(module: Any, names: Iterable[str], host_copy_is_stale: bool) -> None:
    family_of(module).weights_changed(host_copy_is_stale)
    if module.optimizer_initialized and module._update_on_kvstore and "dist" not in module._kvstore.type:
        _write_to_kvstore(module, set(names))


def _write_to_kvstore(module: Any, names: set[str]) -> None:
    """A kvstore that updates holds weights of its own, and its next update would overwrite the new ones."""
    import numpy

    kvstore, group = module._kvstore, module._exec_group
    changed = {}
    for name, (weight, *_) in zip(group.param_names, group.param_arrays):
        if name in names and weight.stype == "default" and numpy.issubdtype(weight.dtype, numpy.floating):
            stored = mx.nd.empty(weight.shape, weight.context, dtype=weight.dtype)
            kvstore.pull(name, out=stored)
            # `fit` sets the average over devices after each epoch, which is the same but for rounding.
            rounding = len(group.execs) * numpy.finfo(weight.dtype).eps
            if not numpy.allclose(stored.asnumpy(), weight.asnumpy(), rtol=rounding, atol=0, equal_nan=True):
                changed[name] = weight
    if not changed:
        return
    updater = kvstore._updater
    try:
        kvstore._set_updater(lambda key, pushed, stored: pushed.copyto(stored))
        for name, weight in changed.items():
            kvstore.push(name, weight)
    finally:
        kvstore._set_updater(updater)
    events.fixed("weights in the kvstore", "New weights were also written to the kvstore, which updates them.")
