"""Executor."""

from __future__ import annotations

from typing import Any

from mxfix.ordering import compiled
from mxfix.ordering.notes import order_of
from mxfix.patching import patch
from mxfix.rebind import executors
from mxfix.rebind.record import notes_of
from mxfix.settings import settings


# The leading underscores keep our parameters clear of the user's input names.
@patch("mxnet.executor", "Executor.reshape", "rebind order")
def reshape(
    _original: Any, _executor: Any, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Any
) -> Any:
    """Take shapes as lists, refuse what cannot run, keep the monitor, and file each array under its own name."""
    safely = settings.is_on("rebind")
    if safely:
        shapes = {name: tuple(map(int, shape)) for name, shape in shapes.items() if shape is not None}
        if not executors.nesting.asked:
            executors.check_reshape(_executor, shapes, partial_shaping, allow_up_sizing)
    shapes.update({new: shapes[old] for new, old in order_of(_executor).renamed.items() if old in shapes})
    reshaped = _original(partial_shaping, allow_up_sizing, **shapes)
    if settings.is_on("order"):
        compiled.after_reshape(_executor, reshaped)
    if safely:
        notes_of(reshaped).fused = notes_of(_executor).fused
        executors.zero_new_arrays(_executor, reshaped)
        executors.carry_monitor(_executor, reshaped)
    return reshaped
