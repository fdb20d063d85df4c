"""Recognises the weights that optimizer states were saved with.

A kill, or a second process, can leave the weights of one save beside the states of another.
"""

from __future__ import annotations

import hashlib
from typing import Collection, Dict, List

from mxfix import events
from mxfix.errors import CheckpointError
from mxfix.host.modules import ModuleParts, group_of
from mxfix.host.types import Module, NDArray
from mxfix.module.training.parameters import on_devices, stale_names

Digests = Dict[str, List[str]]


def of_weights(module: Module, names: Collection[str]) -> Digests:
    """For each weight, the digest of its value on the first device, and of what `get_params` gives if that differs."""
    group = group_of(module)
    held = (
        {name: copies for name, copies in zip(group.param_names, group.param_arrays) if name in names} if group else {}
    )
    # The devices hold only some rows of a sparse weight.
    is_plain = all(len(copies) == 1 and copies[0].stype == "default" for copies in held.values())
    whole = {} if is_plain else on_devices(module)
    stale = stale_names(module) if held else set()
    found = {}
    for name, copies in held.items():
        forms = [*(copies[:1] if copies[0].stype == "default" else ()), *([whole[name]] if whole else ())]
        # `get_params` gives the host's copy while that is current, and a program may have edited it.
        forms += [
            array
            for array in [(ModuleParts(module).arg_params or {}).get(name)]
            if name not in stale and array is not None
        ]
        found[name] = list(dict.fromkeys(map(_digest, forms)))
    return found


def _digest(array: NDArray) -> str:
    # Adding zero turns -0 into 0, as `get_params` does.
    return hashlib.sha256((array.asnumpy().astype("<f4") + 0).tobytes()).hexdigest()[:16]


def others(module: Module, saved: Digests) -> list[str]:
    """The weights whose values are not those that were saved."""
    found = of_weights(module, saved)
    differing = [name for name, digests in found.items() if set(digests).isdisjoint(saved[name])]
    # A BatchNorm with fix_gamma sets its gamma to one at each pass.
    arrays = dict(zip(group_of(module).param_names, group_of(module).param_arrays)) if differing else {}
    return [name for name in differing if not (arrays[name][0].asnumpy() == 1).all()]


def warn_of_other_weights(names: list[str], path: str) -> None:
    shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    message = f"The optimizer states in {path} were saved with other values of {shown}."
    remedy = "Unless you changed the weights on purpose, the files are of two saves: resume from another checkpoint."
    events.emit(events.Notice(events.WARN, "states of other weights", message, remedy, CheckpointError))
