"""SequentialModule."""

from __future__ import annotations

from typing import Any

from mxfix.host.types import Batch, Method, Module
from mxfix.module import bucketing, rebind
from mxfix.patching import patch

HOME = "mxnet.module.sequential_module"


@patch(HOME, "SequentialModule.bind", "rebind")
def bind(original: Method, module: Module, *args: Any, **kwargs: Any) -> None:
    """Bind every module of the chain, or none."""
    with rebind.transaction.transaction(module):
        original(*args, **kwargs)
    bucketing.sequential.note_who_takes_labels(module)


@patch(HOME, "SequentialModule.forward", "rebind")
def forward(original: Method, module: Module, data_batch: Batch, is_train: bool | None = None) -> None:
    """Refuse a batch that any module of the chain cannot run, before the first one runs."""
    if rebind.handoff.calls.handoff.loop is not None:
        rebind.handoff.calls.handoff.loop.note(module, data_batch)
    if module.binded and module.params_initialized:
        bucketing.sequential.ask(module, data_batch, is_train)
    return original(data_batch, is_train)
