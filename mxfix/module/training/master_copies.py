"""With `multi_precision`, an optimizer steps from its own float32 copy of a weight, and so undoes `set_params`."""

from __future__ import annotations

from mxfix import events
from mxfix.host import mx
from mxfix.host.modules import group_of
from mxfix.host.optimizers import updater_of
from mxfix.host.types import Module, NDArray
from mxfix.module.training.family import family_of
from mxfix.module.training.optimizer import owners_of_states


def note(module: Module) -> None:
    """Find the copies before new weights are written: they are the states that equal their weight."""
    updater = updater_of(module) if module.optimizer_initialized else None
    if updater is None or not getattr(updater.optimizer, "multi_precision", False):
        return
    weights = dict(zip(group_of(module).param_names, group_of(module).param_arrays))
    for key, owner in owners_of_states(module).items():
        state = updater.states.get(key)
        if owner.name in weights and isinstance(state, (tuple, list)):
            weight = weights[owner.name][owner.device]
            found = [part for part in state if _is_copy_of(part, weight)]
            if len(found) == 1:
                family_of(module).master_copies[id(found[0])] = found[0], weight


def bring_up_to_date(module: Module) -> None:
    """This waits for the update, so that weights which are swapped back after an evaluation keep their precision."""
    copies = family_of(module).master_copies
    for master, weight in copies.values():
        if not _is_copy_of(master, weight):
            weight.astype("float32").copyto(master)
            events.fixed("float32 copies of weights", "New weights were also written to the optimizer's own copies.")
    copies.clear()


def _is_copy_of(part: object, weight: NDArray) -> bool:
    if not (isinstance(part, mx.nd.NDArray) and part.shape == weight.shape and part.dtype != weight.dtype):
        return False
    return bool((part.astype(weight.dtype).asnumpy() == weight.asnumpy()).all())
