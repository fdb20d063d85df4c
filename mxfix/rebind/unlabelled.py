"""A forward pass that passed over its batch's labels, as stock's does, and may have to be run again with them."""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.host.types import ExecutorGroup
from mxfix.rebind.plan import Plan
from mxfix.shapes.batch import Reading


class UnlabelledPass:
    """Made before the pass runs. An iterator may refill its arrays, so they are copied."""

    def __init__(self, plan: Plan, reading: Reading, training: bool, group: ExecutorGroup) -> None:
        self.plan, self.training = plan, training
        contents = [each._replace(data=_copies(each.data), label=_copies(each.label)) for each in reading.contents]
        self.reading = Reading(reading.signature, contents, contents if reading.signature.parts else contents[0])
        self._auxiliary = [(array, array.copy()) for arrays in group.aux_arrays for array in arrays if training]

    def take_back(self) -> None:
        """Put the auxiliary states back, so that running it again does not move them twice."""
        for array, earlier in self._auxiliary:
            earlier.copyto(array)


def _copies(arrays: list[Any]) -> list[Any]:
    return [each.copy() if isinstance(each, mx.nd.NDArray) else each for each in arrays]
