"""A forward pass that passed over its batch's labels, as stock's does, and may have to be run again with them."""

from __future__ import annotations

from typing import Any

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.host import mx
from mxfix.host.modules import group_of
from mxfix.host.types import Batch, ExecutorGroup, Module
from mxfix.module.inputs.batch import Reading
from mxfix.module.rebind.plan import Plan
from mxfix.module.training.family import family_of


class UnlabelledPass:
    """Made before the pass runs. An iterator may refill its arrays, so they are copied."""

    def __init__(self, plan: Plan, reading: Reading, training: bool, module: Module) -> None:
        group = group_of(module)
        self.plan, self.training, self._weights_version = plan, training, family_of(module).weights_version
        contents = [each._replace(data=_copies(each.data), label=_copies(each.label)) for each in reading.contents]
        self.reading = Reading(reading.signature, contents, contents if reading.signature.parts else contents[0])
        self._auxiliary = [(array, array.copy()) for arrays in group.aux_arrays for array in arrays if training]
        self._states = [(array, array.copy()) for arrays in group.state_arrays for array in arrays]

    def refuse_other_weights(self, module: Module) -> None:
        if family_of(module).weights_version != self._weights_version:
            message = "The last pass ran without its labels, which were not bound, and the weights have changed since."
            notice = events.Notice(events.REFUSE, "labels not bound", message, "Pass label_shapes to bind.", ShapeError)
            raise events.refusal(notice._replace(also=(TypeError,)))

    def run_again(self, group: ExecutorGroup, batch: Batch) -> None:
        """The pass starts from the states that it had, and moves the auxiliary ones only once."""
        current = [(array, array.copy()) for array, _ in self._states]
        for array, earlier in self._auxiliary + self._states:
            earlier.copyto(array)
        group.forward(batch, self.training)
        for array, later in current:
            later.copyto(array)


def _copies(arrays: list[Any]) -> list[Any]:
    return [each.copy() if isinstance(each, mx.nd.NDArray) else each for each in arrays]
