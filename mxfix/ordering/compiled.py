"""Partitioning at bind time: the order in which C++ has an executor's inputs."""

from __future__ import annotations

import re
from typing import Any

from mxfix import events, host
from mxfix.ordering.notes import order_of


def compiled_inputs(executor: Any) -> list[str]:
    notes = order_of(executor)
    if notes.compiled_inputs is None:
        notes.compiled_inputs = re.findall(r"^Variable:(.*)$", executor.debug_str(), re.MULTILINE)
    return notes.compiled_inputs


def in_compiled_order(executor: Any, names: list[str]) -> list[str]:
    wanted = set(names)
    return [name for name in compiled_inputs(executor) if name in wanted]


def file_arrays(executor: Any, found: tuple[list[str], list[str]], wanted: tuple[list[str], list[str]]) -> bool:
    """The executor's arguments and auxiliary states stand in the `found` order; put them in the `wanted` one."""
    if found == wanted or any(sorted(one) != sorted(other) for one, other in zip(found, wanted)):
        return False
    for attribute, side in (("arg_arrays", 0), ("grad_arrays", 0), ("aux_arrays", 1)):
        if getattr(executor, attribute) is not None:
            by_name = dict(zip(found[side], getattr(executor, attribute)))
            setattr(executor, attribute, [by_name[name] for name in wanted[side]])
    return True


def file_compiled_arrays(executor: Any, model: Any, wanted: tuple[list[str], list[str]]) -> None:
    if file_arrays(executor, (in_compiled_order(model, wanted[0]), in_compiled_order(model, wanted[1])), wanted):
        events.fixed("inputs reordered", "Partitioning reordered an executor's arrays; each was filed under its name.")


def after_reshape(old: Any, new: Any) -> None:
    if not host.has_entry_point("MXExecutorReshape"):  # 1.1 reshapes in Python, by name
        return
    notes, inherited = order_of(old), order_of(new)
    wanted = notes.distinct_names or (old._symbol.list_arguments(), old._symbol.list_auxiliary_states())
    file_compiled_arrays(new, old, wanted)
    inherited.compiled_inputs = notes.compiled_inputs
    inherited.distinct_names, inherited.renamed = notes.distinct_names, notes.renamed
