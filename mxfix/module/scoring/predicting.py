"""`predict` and `iter_predict` without the padding, wherever in an output it lies.

MXNet's loops cut `pad` rows off the first axis. They are run on stand-ins for the module, the iterator and each
batch, which they alone see: the module and its overrides get the caller's own batches.
"""

from __future__ import annotations

from typing import Any, Callable, Iterator, NamedTuple

from mxfix import events
from mxfix.data.unpadded import counts_each_row
from mxfix.errors import ShapeError
from mxfix.graph.batch_axes import Placement
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.modules import SequentialParts
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Batch, DataIter, ExecutorGroup, Module, NDArray
from mxfix.module.rebind.handoff import ModuleLoop
from mxfix.module.scoring import padding
from mxfix.module.scoring.devices import as_joined, hands_parts_on
from mxfix.module.scoring.outputs import Placements, fixed_outputs, groups_of, is_plainly_batch_first, output_placements
from mxfix.module.scoring.rows import join_rows, take_rows
from mxfix.settings import settings

_CUTTING = "cutting the padding off predictions"
_UNMERGED = "Pass merge_batches=False, or use iter_predict."


class _Held:
    """Stands for a batch, of which nothing is left to cut."""

    pad: Any = 0

    def __init__(self, batch: Batch) -> None:
        self.batch = batch


class _Holding:
    """Stands for the iterator."""

    def __init__(self, iterator: DataIter) -> None:
        self._iterator = iterator

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._iterator.__class__  # `predict` checks it

    def reset(self) -> None:
        self._iterator.reset()

    def __iter__(self) -> Iterator[_Held]:
        return map(_Held, self._iterator)


class _Uncut(NamedTuple):
    outputs: list[NDArray]
    pad: int


class _Cutting:
    """Stands for the module."""

    def __init__(self, module: Module, iterator: DataIter, will_merge: bool = False) -> None:
        self._module, self._iterator, self._will_merge = module, iterator, will_merge
        self._outputs: list[NDArray] = []
        self._batches = 0
        self.uncut: dict[int, _Uncut] = {}  # by number, the batches that were cut otherwise than stock cuts them
        self.joins_along_batch = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def prepare(self, held: _Held, **options: Any) -> None:
        self._module.prepare(held.batch, **options)

    def forward(self, held: _Held, **options: Any) -> None:
        self._module.forward(held.batch, **options)
        held.pad = padding.pad_of(held.batch) if settings.is_on("rebind") else held.batch.pad
        self._outputs = self._module.get_outputs()
        self.joins_along_batch |= counts_each_row(held.batch)
        if held.pad and settings.is_on("scores"):
            self._cut(held)
        self._batches += 1

    def get_outputs(self) -> list[NDArray]:
        return self._outputs

    def _cut(self, held: _Held) -> None:
        groups, pad = _groups(self._module), held.pad
        if not (groups and _ran_as_given(held.batch, groups[0]) and padding.counts_examples(pad, groups[0].batch_size)):
            return events.stood_aside(_CUTTING, "other code decides what the rows are")
        if padding.pads_steps(self._iterator, groups[0]):
            return None
        if all(is_plainly_batch_first(output.shape, groups[0].batch_size) for output in self._outputs):
            return None
        found, rows = self._placements(held.batch, groups), groups[0].batch_size
        ours = {number: each for number, each in enumerate(found) if each is not None and each != Placement(0)}
        if not self._may_cut(groups, found, ours, pad):
            return None
        events.fixed("padding cut", "The padding was cut from an output that has a row for each step.")
        if self._will_merge:
            self.uncut[self._batches] = _Uncut([output.copy() for output in self._outputs], pad)
        self._outputs = [
            take_rows(output, ours[number], 0, rows - pad) if number in ours else _cut_as_on_stock(output, pad)
            for number, output in enumerate(self._outputs)
        ]
        self.joins_along_batch, held.pad = True, 0
        return None

    def _may_cut(self, groups: list[ExecutorGroup], found: Placements, ours: dict[int, Placement], pad: int) -> bool:
        """A program may pair two outputs row by row, so all that hold examples are cut by example, or none is."""
        first, last, stated = groups[0], groups[-1], padding.stated_batch_size(self._iterator)
        is_proven = True
        for number, (name, output) in enumerate(zip(last.output_names, self._outputs)):
            if found[number] is None and output.shape[0] in (first.batch_size, stated) and not any(first.data_layouts):
                events.stood_aside(_CUTTING, "an output's batch axis could not be proven")
            elif found[number] is None:
                padding.warn_of_kept_padding(last, name, "As on stock, `pad` rows are cut off its first axis.")
                is_proven &= number in fixed_outputs(last)
        folded = [
            number for number, each in ours.items() if (each.axis, each.outer) == (0, 1) and pad % each.inner == 0
        ]
        if is_proven and folded and not padding.is_mxnets_own(self._iterator):
            padding.warn_of_pad_in_rows(last, last.output_names[folded[0]])
            return False
        return is_proven and bool(ours)

    def _placements(self, batch: Batch, groups: list[ExecutorGroup]) -> Placements:
        """None is proven if the data may be time-major, and an output may begin with its real batch axis."""
        found, rivals = _through(groups), padding.rival_batch_sizes(batch, self._iterator, groups[0])
        contradicted = padding.contradicts_first_axis(batch, self._iterator, groups[0])
        turned = [output for output, each in zip(self._outputs, found) if each is not None and each.axis]
        if contradicted or any(output.shape[0] in rivals for output in turned):
            return [None] * len(found)
        return found


def _cut_as_on_stock(output: NDArray, pad: int) -> NDArray:
    return output[0 : output.shape[0] - pad]


def _groups(module: Module) -> list[ExecutorGroup]:
    """Those that ran the last batch, in order. There are none if other code has a say in the outputs."""
    parts = SequentialParts(module).modules if isinstance(module, mx.mod.SequentialModule) else []
    return [] if runs_users_code(module, "get_outputs") or not all(map(_groups, parts)) else groups_of(module)


def _ran_as_given(batch: Batch, group: ExecutorGroup) -> bool:
    """An override of `forward` may have run other rows, such as several crops of each."""
    if isinstance(batch, list):
        return True
    given = [getattr(array, "shape", None) for array in getattr(batch, "data", ())]
    return all(tuple(shape) in given for _, shape in group.data_shapes)


def _through(groups: list[ExecutorGroup]) -> Placements:
    """In a SequentialModule, each module's outputs are the next one's data."""
    if hands_parts_on(groups):
        return [None] * len(groups[-1].output_names)
    found = as_joined(groups[0], output_placements(groups[0]))
    for group in groups[1:]:
        found = as_joined(group, output_placements(group, found)) if all(found) else [None] * len(group.output_names)
    return found


def iter_predict(original: Callable[..., Any], module: Module, iterator: DataIter, *args: Any, **kwargs: Any) -> Any:
    """`original` is MXNet's method, not bound to the module."""
    results, loop = (
        original(_Cutting(module, iterator), _stand_in(iterator, "iter_predict"), *args, **kwargs),
        ModuleLoop(module, iterator),
    )
    # The caller's code runs between the batches, outside the loop.
    for outputs, number, held in iter(lambda: loop.run(lambda: next(results, None)), None):
        yield outputs, number, held.batch


def predict(
    original: Callable[..., Any],
    module: Module,
    iterator: DataIter,
    num_batch: int | None = None,
    merge_batches: bool = True,
    reset: bool = True,
    always_output_list: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`original` is MXNet's method, not bound to the module."""
    cutting, batches = _Cutting(module, iterator, bool(merge_batches)), _stand_in(iterator, "predict")
    merge_there = merge_batches and not settings.is_on("scores")
    results = ModuleLoop(module, iterator).run(
        lambda: original(cutting, batches, num_batch, merge_there, reset, always_output_list, *args, **kwargs)
    )
    if merge_there or not (merge_batches and results):
        return results
    merged = _merged(results, module, cutting)
    return merged[0] if len(merged) == 1 and not always_output_list else merged


def _stand_in(iterator: DataIter, method: str) -> _Holding:
    if settings.is_on("scores") and padding.rolls_over(iterator):
        padding.warn_of_roll_over(method)
    return _Holding(iterator)


def _merged(results: list[list[NDArray]], module: Module, cutting: _Cutting) -> list[NDArray]:
    """Stock stacks the batches on the first axis. With full time-major batches that loses nothing, so it stays."""
    if len(set(map(len, results))) > 1:
        raise _unmergeable("the batches have different numbers of outputs")
    outputs = list(map(list, zip(*results)))
    found = [_along(number, parts, module, cutting.joins_along_batch) for number, parts in enumerate(outputs)]
    for number, (parts, placement) in enumerate(zip(outputs, found)):
        first, *others = _shapes_besides(placement.axis if placement else 0, parts)
        if others:
            reason = f"output {number} has the shape {first} in one batch, and {others[0]} in another"
            return _merged_as_on_stock(results, cutting, reason)
    return [
        join_rows(parts, each) if each and each.axis else mx.nd.concatenate(parts)
        for parts, each in zip(outputs, found)
    ]


def _along(number: int, parts: list[NDArray], module: Module, along_batch: bool) -> Placement | None:
    groups = _groups(module) if along_batch or len(_shapes_besides(0, parts)) > 1 else []
    return _through(groups)[number] if groups else None


def _merged_as_on_stock(results: list[list[NDArray]], cutting: _Cutting, reason: str) -> list[NDArray]:
    """Time-major outputs of different lengths cannot be joined along the batch, but stock stacks their steps."""
    results = results.copy()
    for number, (outputs, pad) in cutting.uncut.items():
        if any(output.shape[0] <= pad for output in outputs):
            raise _unmergeable(reason)
        results[number] = [_cut_as_on_stock(output, pad) for output in outputs]
    merged = list(map(list, zip(*results)))
    if any(len(_shapes_besides(0, parts)) > 1 for parts in merged):
        raise _unmergeable(reason)
    message = f"predict cannot join its results along the batch: {reason}."
    message += "\nAs on stock, each batch loses `pad` rows of its first axis, and they are stacked on that."
    events.emit(events.Notice(events.WARN, "merged on the first axis", message, _UNMERGED, ShapeError))
    return [mx.nd.concatenate(parts) for parts in merged]


def _shapes_besides(axis: int, parts: list[NDArray]) -> list[Shape]:
    """Shapes of the parts that differ on some other axis."""
    return list({part.shape[:axis] + part.shape[axis + 1 :]: part.shape for part in parts}.values())


def _unmergeable(reason: str) -> Exception:
    message = f"predict cannot merge its results: {reason}."
    return events.refusal(
        events.Notice(events.REFUSE, "cannot merge", message, _UNMERGED, ShapeError, (AssertionError,))
    )
