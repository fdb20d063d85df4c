"""A fused predictor packs its weights once, and again when they change.

Its executor is bound to the graph that joins the user's weights at every call, so all that MXNet expects of it
holds. Only `forward` is handed to a companion, which is bound to the same inputs and to the packed weights.
"""

from __future__ import annotations

import weakref
from typing import Any

from mxfix.host.executors import ExecutorParts
from mxfix.host.types import Executor, NDArray
from mxfix.rewrite.fuse.prepacking import Prepacked
from mxfix.settings import settings
from mxfix.training.family import Family


def pack_once(executor: Executor, prepacked: Prepacked, family: Family) -> None:
    present = vars(executor).get("forward")
    if present is None or (isinstance(present, _PackedForward) and present.generation != settings.generation):
        executor.forward = _PackedForward(executor, prepacked, family)


class _PackedForward:
    def __init__(self, executor: Executor, prepacked: Prepacked, family: Family) -> None:
        self.executor, self.family = weakref.ref(executor), family
        self.generation, self.weights_version = settings.generation, -1
        self.own_outputs = getattr(vars(executor).get("forward"), "own_outputs", executor.outputs)
        parts = ExecutorParts(executor)
        self.packer = prepacked.bind_packer(executor.arg_dict)
        arrays = {**executor.arg_dict, **dict(zip(prepacked.names, self.packer.outputs))}
        self.companion = prepacked.symbol.bind(
            parts.context,
            {name: arrays[name] for name in prepacked.symbol.list_arguments()},
            grad_req="null",
            aux_states=executor.aux_dict,
            group2ctx=parts.group2ctx,
            shared_exec=executor,
        )

    def __call__(self, is_train: bool = False, **arrays: Any) -> list[NDArray]:
        executor: Executor = self.executor()
        if arrays or self.generation != settings.generation:
            # While the patches are off, nobody tells us of new weights.
            del executor.forward
            executor.outputs = self.own_outputs
            return executor.forward(is_train, **arrays)
        if self.weights_version != self.family.weights_version:
            self.packer.forward()
            self.weights_version = self.family.weights_version
        executor.outputs = self.companion.forward(is_train)
        return executor.outputs
