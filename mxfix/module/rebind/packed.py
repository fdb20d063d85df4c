"""A fused predictor packs its weights once, and again when they change.

Its executor is bound to the graph that joins the user's weights at every call, so all that MXNet expects of it
holds. Only `forward` is handed to a companion, which is bound to the same inputs and to the packed weights.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from mxfix.host.executors import ExecutorParts
from mxfix.host.running import run_forward
from mxfix.host.types import Executor, NDArray
from mxfix.module.training.family import Family
from mxfix.settings import settings

if TYPE_CHECKING:
    from mxfix.transforms.fuse.prepacking import Prepacked


def pack_once(executor: Executor, prepacked: Prepacked, family: Family) -> None:
    present = vars(executor).get("forward")
    if present is None:
        executor.forward = _PackedForward(executor, prepacked, family)
    elif isinstance(present, _PackedForward) and present.generation != settings.generation:
        present.follow(family)


class _PackedForward:
    def __init__(self, executor: Executor, prepacked: Prepacked, family: Family) -> None:
        self.executor, self.outputs = weakref.ref(executor), executor.outputs
        self.follow(family)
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
        self._exchange_outputs()

    def follow(self, family: Family) -> None:
        """Pack at the next call, and from then on when this family's weights change."""
        self.family, self.generation, self.weights_version = family, settings.generation, -1

    def _exchange_outputs(self) -> None:
        """A program may have taken the output arrays before the first batch, and read each result from them."""
        for own, other in zip(self.outputs, self.companion.outputs):
            own.handle, other.handle = other.handle, own.handle

    def __call__(self, is_train: bool = False, **arrays: Any) -> list[NDArray]:
        if arrays or self.generation != settings.generation:
            # While the patches are off, nobody tells us of new weights.
            executor: Executor = self.executor()
            del executor.forward
            self._exchange_outputs()
            return executor.forward(is_train, **arrays)
        if self.weights_version != self.family.weights_version:
            self.packer.forward()
            self.weights_version = self.family.weights_version
        run_forward(self.companion, is_train)
        return self.outputs
