"""The private parts of Gluon's blocks."""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.host.types import NDArray
from mxfix.undo import Temporarily

Block = Any


def _exports_only_what_has_run() -> bool:
    """From 1.8, `export` takes the weights from the arguments of the block's last hybridized call."""
    export = mx.gluon.HybridBlock.export
    return "_cached_op_args" in getattr(export, "__wrapped__", export).__code__.co_names


def with_weights_listed(block: Block) -> Temporarily:
    """Inside a `with` statement, a block that has a graph but has not run lists the weights that have values."""
    if not _exports_only_what_has_run() or getattr(block, "_cached_op_args", None) or not block._cached_graph:
        return Temporarily(block)
    inputs = set(block._cached_graph[1].list_inputs())
    held = [each for each in block.collect_params().values() if each.name in inputs and each._data is not None]
    return Temporarily(block, _cached_op_args=[(False, parameter) for parameter in held])


def arrays_of(parameter: Any) -> list[NDArray]:
    """One for each device; none before it is initialised."""
    return parameter._data or []
