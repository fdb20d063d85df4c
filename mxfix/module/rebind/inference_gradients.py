"""Cells allow `backward` after `forward(is_train=False)`, as saliency maps use it. Old RNN operators do not.

Before MXNet 1.6 they then give stale gradients or abort, so such a pass is run again by the cells.
"""

from __future__ import annotations

import weakref
from typing import Any

from mxfix.host.types import Executor, NDArray, Symbol
from mxfix.module.rebind.executors import bind_like


def leave_to_cells(executor: Executor, cells: Symbol) -> None:
    if "backward" not in vars(executor):
        passes = _Passes(executor, cells)
        executor.forward, executor.backward = passes.forward, passes.backward


class _Passes:
    def __init__(self, executor: Executor, cells: Symbol) -> None:
        self.executor, self.cells = weakref.ref(executor), cells
        self.trained = True
        self.unfused: Executor | None = None

    def forward(self, is_train: bool = False, **arrays: Any) -> list[NDArray]:
        executor: Executor = self.executor()
        self.trained = is_train
        return type(executor).forward(executor, is_train, **arrays)

    def backward(self, *arguments: Any, **options: Any) -> None:
        executor: Executor = self.executor()
        if self.trained:
            return type(executor).backward(executor, *arguments, **options)
        if self.unfused is None:
            self.unfused = bind_like(executor, self.cells, share_memory=False)
        self.unfused.forward(is_train=False)
        return self.unfused.backward(*arguments, **options)
