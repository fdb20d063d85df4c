"""SequentialModule."""

from __future__ import annotations

from typing import Any

from mxfix.bucketing import routing as buckets
from mxfix.bucketing import sequential as chain
from mxfix.patching import patch
from mxfix.undo import Rollback

HOME = "mxnet.module.sequential_module"


@patch(HOME, "SequentialModule.bind", "rebind")
def bind(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Bind every module of the chain, or none."""
    with Rollback(*buckets.guarded_contents(module)):
        return original(*args, **kwargs)


@patch(HOME, "SequentialModule.forward", "rebind")
def forward(original: Any, module: Any, data_batch: Any, is_train: bool | None = None) -> None:
    """Refuse a batch that any module of the chain cannot run, before the first one runs."""
    if module.binded and module.params_initialized:
        chain.ask(module, data_batch, is_train)
    return original(data_batch, is_train)
