"""SequentialModule."""

from __future__ import annotations

from typing import Any

from mxfix.host.types import Batch, Method, Module
from mxfix.module.bucketing import sequential
from mxfix.module.rebind.handoff import calls
from mxfix.module.rebind.transaction import transaction
from mxfix.patching import patch

HOME = "mxnet.module.sequential_module"


@patch(HOME, "SequentialModule.bind", "rebind")
def bind(original: Method, module: Module, *args: Any, **kwargs: Any) -> None:
    """Bind every module of the chain, or none."""
    with transaction(module):
        original(*args, **kwargs)
    sequential.note_who_takes_labels(module)


@patch(HOME, "SequentialModule.forward", "rebind")
def forward(original: Method, module: Module, data_batch: Batch, is_train: bool | None = None) -> None:
    """Refuse a batch that any module of the chain cannot run, before the first one runs."""
    if calls.handoff.loop is not None:
        calls.handoff.loop.note(module, data_batch)
    if module.binded and module.params_initialized:
        sequential.ask(module, data_batch, is_train)
    return original(data_batch, is_train)
