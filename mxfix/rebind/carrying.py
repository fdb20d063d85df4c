"""What a newly bound Module takes over from before: weights, gradients and states."""

from __future__ import annotations

from mxfix.host.modules import group_of
from mxfix.host.types import ExecutorGroup, Module, NDArray
from mxfix.rebind import states
from mxfix.rebind.executors import bind_like
from mxfix.rebind.notes import notes_of
from mxfix.rebind.record import Record
from mxfix.rebind.reshape import replace_executors
from mxfix.training.family import Family


def take_over(module: Module, record: Record, old: ExecutorGroup | None) -> None:
    """Put the new executors on the very arrays of the old group, so that whoever shares them still does."""
    group = group_of(module)
    replaced = states.replacements(record.family, group)
    gradients: list[dict[str, NDArray]] = [{} for _ in group.execs]
    if old is not None:
        record.accumulated = _accumulated(old) or record.accumulated
        for device, (before, after) in enumerate(zip(old.execs, group.execs)):
            sums = record.accumulated[device] if record.accumulated else {}
            old_weights, new_weights = {**before.arg_dict, **before.aux_dict}, {**after.arg_dict, **after.aux_dict}
            for name in group.param_names + group.aux_names:
                _carry(old_weights.get(name), new_weights[name], name, None if record.borrows else replaced[device])
                # A gradient that was merely written must not become the start of a sum.
                gradient = sums.get(name) if group.grad_req.get(name) == "add" else before.grad_dict.get(name)
                _carry(gradient, after.grad_dict.get(name), name, None if record.borrows else gradients[device])
        if group.for_training:
            record.accumulated = []
    if any(replaced):
        devices = zip(group.execs, replaced, gradients)
        executors = [bind_like(new, arrays=arrays, gradients=sums) for new, arrays, sums in devices]
        replace_executors(module, record, executors)


def leave_family(module: Module, record: Record) -> None:
    """A module that borrowed its weights and is bound again without `shared_module` gets its own, as on stock."""
    family = Family()
    family.stale_names, family.warned = set(record.family.stale_names), record.family.warned
    family.states.update({key: array.copy() for key, array in record.family.states.items()})
    record.share.family = family
    for executor in group_of(module).execs:
        notes_of(executor).family = family


def _accumulated(group: ExecutorGroup) -> list[dict[str, NDArray]]:
    names = [name for name in group.param_names if group.grad_req[name] == "add"]
    return [{name: executor.grad_dict[name] for name in names} for executor in group.execs] if names else []


def _carry(old: NDArray | None, new: NDArray | None, name: str, shared: dict[str, NDArray] | None) -> None:
    """Enter the old array in `shared` if it can serve, and otherwise copy its values."""
    if old is None or new is None or old.shape != new.shape:
        return
    if shared is not None and (old.dtype, old.context, old.stype) == (new.dtype, new.context, new.stype):
        shared[name] = old
    else:
        old.astype(new.dtype).copyto(new)
