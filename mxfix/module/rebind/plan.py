"""How a Module is to be bound, and how a batch's arrays map onto its inputs."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple, Sequence

from mxfix import events, host
from mxfix.graph.analysis import Analysis
from mxfix.host import mx
from mxfix.host.modules import group_of
from mxfix.host.types import Batch, DataDesc, Module, NDArray
from mxfix.module.inputs.batch import Content, Reading
from mxfix.module.inputs.descriptions import batch_axis
from mxfix.module.inputs.fitting import FittedShapes
from mxfix.usage import Tally


class PlainRoute(NamedTuple):
    """The batches of a plan came to their bucket by its own key, and there was nothing to say or to guard."""

    policy: object  # the pool's, at that time
    key: Hashable
    tally: Tally


class Plan:
    def __init__(self, data: list[DataDesc], labels: list[DataDesc] | None, fitted: FittedShapes | None = None) -> None:
        self.data, self.labels = data, labels or None
        self.fitted = fitted  # None if the module had these shapes already, or if they could not be inferred
        self.unrolled: Analysis | None = None  # the graph, if the user's own cannot run these shapes
        self.adopted_labels: list[str] = []  # so far taken for weights
        self.notices: list[events.Notice] = []
        # Where in the batch each input's array is.
        self.data_positions: list[int] = []
        self.label_positions: list[int] = []
        self.rearranges = False
        self.moves_labels = False
        # The batch has labels that are not used as they are, and `backward` or `update_metric` could not do without.
        self.gradient_lacks_labels = self.metric_lacks_labels = False
        self.needs_checks = False  # its batches never take the quick lane
        self.plain_route: PlainRoute | None = None
        self._key: Hashable = None

    @property
    def key(self) -> Hashable:
        if self._key is None:
            self._key = shapes_key(self.data, self.labels)
        return self._key

    def add_placeholders(self) -> None:
        """Bind the labels that were not given too."""
        if self.fitted is not None:
            self.labels = [*(self.labels or ()), *self.fitted.placeholders] or None

    def is_bound_in(self, module: Module) -> bool:
        group = group_of(module)
        return self.data == group.data_shapes and self.labels == group.label_shapes

    def arrange(self, reading: Reading) -> Batch:
        """A batch for MXNet, with each array in the place of its input."""
        parts = [
            Content([part.data[at] for at in self.data_positions], self.pick_labels(part.label), self.data, self.labels)
            for part in reading.contents
        ]
        if not reading.signature.parts:
            return parts[0]
        if list_is_understood(self.data):
            return parts
        data = [_join([part.data[index] for part in parts], each) for index, each in enumerate(self.data)]
        given = (self.labels or [])[: len(self.label_positions)]
        labels = [_join([part.label[index] for part in parts], each) for index, each in enumerate(given)]
        return Content(data, labels, self.data, self.labels)

    def pick_labels(self, labels: Sequence[Any]) -> list[Any]:
        return [labels[at] for at in self.label_positions]


def is_in_order(positions: list[int]) -> bool:
    return positions == list(range(len(positions)))


def list_is_understood(data: list[DataDesc]) -> bool:
    """Whether stock takes a list of batches for these inputs."""
    return host.takes_a_batch_for_each_device() and all(batch_axis(each) == 0 for each in data)


def _join(arrays: list[NDArray], description: DataDesc) -> NDArray:
    if batch_axis(description) < 0:
        return arrays[0]
    return mx.nd.concat(*[array.as_in_context(arrays[0].context) for array in arrays], dim=batch_axis(description))


def shapes_key(data: list[DataDesc], labels: list[DataDesc] | None) -> Hashable:
    """Equal for descriptions that one group of executors can serve."""
    return tuple(
        [tuple([(each.name, tuple(each.shape), each.layout) for each in side]) for side in (data, labels or ())]
    )
