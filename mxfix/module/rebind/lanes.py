"""Lets a batch whose plan is known go straight to MXNet."""

from __future__ import annotations

from mxfix.host.types import Batch, Method, Module
from mxfix.module import inputs, rebind


def quick_forward(original: Method, checked: Method) -> Method:
    """A batch whose plan is known costs one lookup. A small network answers so fast that each Python call shows."""

    def forward(self: Module, data_batch: Batch, is_train: bool | None = None) -> None:
        handoff = rebind.handoff.calls.handoff
        if handoff.ready is self and handoff.batch is data_batch:
            return original(self, data_batch, is_train)
        signature = handoff.signature if handoff.batch is data_batch else inputs.batch.quick_signature(data_batch)
        if handoff.loop is not None and signature is not None:
            handoff.loop.note(self, data_batch)
            signature = rebind.handoff.with_iterator_names(signature, self)
        is_training = bool(self.for_training if is_train is None else is_train)
        try:
            plan = self._mxfix.plans[signature, is_training]
        except (AttributeError, KeyError):
            plan = None
        is_ready = plan is not None and rebind.forward.get_ready(self, plan, is_training)
        return (original if is_ready else checked)(self, data_batch, is_train)

    return forward
