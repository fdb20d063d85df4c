"""What is known about the outputs of bound executors. Each answer is worked out once, and only when asked for."""

from __future__ import annotations

import re
from typing import List, NamedTuple, Optional, Sequence

from mxfix.graph import roles
from mxfix.graph.analysis import Internals
from mxfix.graph.batch_axes import BatchAxes, Placement
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.executors import ExecutorParts
from mxfix.host.modules import BucketingParts, SequentialParts, group_of
from mxfix.host.types import ExecutorGroup, Module
from mxfix.recent import Recent

Placements = List[Optional[Placement]]
_RECORD = "_mxfix_outputs"
_PYTHON_OPERATOR = re.compile(r'"op": "(Custom|_Native|_NDArray)"')


class Input(NamedTuple):
    name: str
    shape: Shape  # for one example
    placement: Placement | None  # None if it does not grow with the batch

    def shape_for(self, rows: int) -> Shape:
        axis = self.placement.axis if self.placement else None
        return tuple(extent * rows if at == axis else extent for at, extent in enumerate(self.shape))


class _Traced(NamedTuple):
    placements: Placements
    fixed: frozenset[int] = frozenset()  # the outputs, by number, whose shape does not follow the batch size


class Known:
    """The record of an executor group. It holds for any batch size, so the copies that a reshape makes share it."""

    def __init__(self, group: ExecutorGroup) -> None:
        self.has_python_operators = bool(_PYTHON_OPERATOR.search(group.symbol.tojson()))
        self.traces: Recent[_Traced] = Recent(64)
        self.wiring: Recent[list[str | None]] = Recent(64)
        self.warned: dict[str, set[str]] = {}


def known_of(group: ExecutorGroup) -> Known:
    if not hasattr(group, _RECORD):
        setattr(group, _RECORD, Known(group))
    return getattr(group, _RECORD)


def plain_modules(module: Module) -> list[Module]:
    """What runs a batch, in order: the current bucket, or the parts of a SequentialModule."""
    if isinstance(module, mx.mod.BucketingModule):
        return [BucketingParts(module).current]
    if isinstance(module, mx.mod.SequentialModule):
        return [plain for part in SequentialParts(module).modules for plain in plain_modules(part)]
    return [module]


def groups_of(module: Module) -> list[ExecutorGroup]:
    return [group_of(part) for part in plain_modules(module) if isinstance(part, mx.mod.Module) and part.binded]


def output_placements(group: ExecutorGroup, data: Sequence[Placement | None] | None = None) -> Placements:
    """Where the examples lie in each output. `data` says where they lie in the inputs, if not as the layouts say."""
    return _traced(group, data).placements


def fixed_outputs(group: ExecutorGroup) -> frozenset[int]:
    """The outputs that hold no rows of examples, such as a sum over the batch."""
    return _traced(group, None).fixed


def _traced(group: ExecutorGroup, data: Sequence[Placement | None] | None) -> _Traced:
    if known_of(group).has_python_operators:
        # Their `infer_shape` may object to other batch sizes, or remember them, so it is never asked.
        rows, is_folded = group.slices[0].stop, any(each != Placement(0) for each in data or ())
        plain = [is_plainly_batch_first(output.shape, rows) and not is_folded for output in group.execs[0].outputs]
        return _Traced([Placement(0) if is_plain else None for is_plain in plain])
    inputs = _inputs(group, data)
    cache = known_of(group).traces
    return cache[inputs] if inputs in cache else cache.add(inputs, _trace(group, inputs))


def _inputs(group: ExecutorGroup, data: Sequence[Placement | None] | None) -> tuple[Input, ...]:
    described, axes = list(group.data_shapes), list(group.data_layouts)
    if data is None and group.label_shapes:
        described += group.label_shapes
        axes += group.label_layouts
    inputs = []
    for (name, shape), placement in zip(described, data or [Placement(axis) if axis >= 0 else None for axis in axes]):
        if placement is not None:
            shape = (*shape[: placement.axis], placement.width, *shape[placement.axis + 1 :])
        inputs.append(Input(name, tuple(shape), placement))
    return tuple(inputs)


def _trace(group: ExecutorGroup, inputs: tuple[Input, ...]) -> _Traced:
    internals = _internals(group)
    given = {each.name: each.placement for each in inputs if each.placement}
    try:
        axes = BatchAxes(internals, lambda rows: {each.name: each.shape_for(rows) for each in inputs}, given)
    except InferenceError:  # the batch size is written into the graph
        return _Traced([None] * len(internals.graph.heads))
    return _Traced(axes.placements(), axes.fixed_outputs())


def wired_labels(group: ExecutorGroup) -> list[str | None]:
    """For each output, the bound label that its loss compares it with."""
    key, cache = (tuple(group.output_names), tuple(group.label_names)), known_of(group).wiring
    if key not in cache:
        outputs = roles.outputs(_internals(group).graph)
        bound = [
            [] if each.needs_label else [name for name in each.labels if name in group.label_names] for each in outputs
        ]
        cache.add(key, [names[0] if len(names) == 1 else None for names in bound])
    return cache[key]


def _internals(group: ExecutorGroup) -> Internals:
    """Of the graph that is really bound, which may have been unrolled again."""
    return Internals(ExecutorParts(group.execs[0]).symbol)


def is_plainly_batch_first(shape: Shape, rows: int) -> bool:
    """If the examples lie anywhere in such an array, they lie where stock takes them to. No graph need be read."""
    return shape[:1] == (rows,) and all(extent % rows for extent in shape[1:])
