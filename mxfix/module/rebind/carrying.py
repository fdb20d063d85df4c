"""What a newly bound Module takes over: its own weights from before, and its family's states."""

from __future__ import annotations

from mxfix.host.modules import group_of
from mxfix.host.types import ExecutorGroup, Module, NDArray
from mxfix.module.rebind import states
from mxfix.module.rebind.executors import bind_like
from mxfix.module.rebind.notes import notes_of
from mxfix.module.rebind.record import Record
from mxfix.module.rebind.reshape import replace_executors
from mxfix.module.training.family import Family


def take_over(module: Module, record: Record, old: ExecutorGroup | None) -> None:
    """Put the new executors on the very weights of the old group, so that whoever shares them still does."""
    group = group_of(module)
    replaced = states.replacements(record.family, group)
    for before, after, shared in zip(old.execs if old else (), group.execs, replaced):
        old_weights, new_weights = {**before.arg_dict, **before.aux_dict}, {**after.arg_dict, **after.aux_dict}
        for name in group.param_names + group.aux_names:
            _carry(old_weights.get(name), new_weights[name], name, None if record.borrows else shared)
    if any(replaced):
        executors = [bind_like(new, arrays=arrays) for new, arrays in zip(group.execs, replaced)]
        replace_executors(module, record, executors)


def leave_family(module: Module, record: Record) -> None:
    """A module that borrowed its weights and is bound again without `shared_module` gets its own, as on stock."""
    family = Family()
    family.stale_names, family.warned = set(record.family.stale_names), record.family.warned
    record.share.family = family
    for executor in group_of(module).execs:
        notes_of(executor).family = family


def _carry(old: NDArray | None, new: NDArray, name: str, shared: dict[str, NDArray] | None) -> None:
    """Enter the old array in `shared` if it can serve, and otherwise copy its values."""
    if old is None or old.shape != new.shape:
        return
    if shared is not None and (old.dtype, old.context, old.stype) == (new.dtype, new.context, new.stype):
        shared[name] = old
    else:
        old.astype(new.dtype).copyto(new)
