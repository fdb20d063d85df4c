"""A batch on several devices gives what it gives on one.

A batch of SequenceIter may have fewer rows than there are devices. Every executor needs a row, so each spare device
gets a copy of the first, and is left out of outputs, metrics and gradients.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Callable, Sequence

from mxfix import events
from mxfix.graph.batch_axes import Placement
from mxfix.host.callers import calling_chains
from mxfix.host.types import ExecutorGroup, NDArray
from mxfix.module.scoring.outputs import Placements, fixed_outputs, groups_of, is_plainly_batch_first, output_placements
from mxfix.module.scoring.rows import join_rows
from mxfix.undo import Temporarily

_FIRST_DEVICE_ONLY = -1  # as an output's batch axis, this keeps stock from joining it


def divide_few_rows(rows: int, devices: int) -> list[slice]:
    """As evenly as can be. MXNet's rounding also leaves a device empty with, say, six rows on four."""
    working = min(rows, devices)
    ends = list(accumulate(rows // working + (device < rows % working) for device in range(working)))
    return [*map(slice, [0, *ends], ends), *[slice(0, 1)] * (devices - working)]


def working_count(group: ExecutorGroup) -> int:
    return min(len(group.execs), group.batch_size or len(group.execs))


def without_spares(group: ExecutorGroup) -> Temporarily:
    count = working_count(group)
    if count == len(group.execs):
        return Temporarily(group)
    gradients = group.input_grad_arrays and [arrays[:count] for arrays in group.input_grad_arrays]
    return Temporarily(group, execs=group.execs[:count], slices=group.slices[:count], input_grad_arrays=gradients)


def clear_spare_gradients(group: ExecutorGroup) -> None:
    """They hold those of an earlier batch, which the update would add in again."""
    for executor in group.execs[working_count(group) :]:
        for name, gradient in executor.grad_dict.items():
            if gradient is not None and group.grad_req[name] == "write":
                gradient[:] = 0


def _misjoined(group: ExecutorGroup) -> dict[int, Placement]:
    """The outputs, by number, whose devices' parts do not simply follow each other on the first axis."""
    if len(group.execs) == 1 or not group.slices:
        return {}
    rows = group.slices[0].stop
    if all(is_plainly_batch_first(output.shape, rows) for output in group.execs[0].outputs):
        return {}
    return {
        number: placement
        for number, placement in enumerate(output_placements(group))
        if placement and (placement.axis, placement.outer) != (0, 1) and not _has_a_layout(group, number)
    }


def _all_can_be_joined(group: ExecutorGroup) -> bool:
    """A program may pair two outputs row by row, so they are put in order all together or not at all."""
    fixed = fixed_outputs(group)
    return all(
        number in fixed or (each and (_is_joined_whole(group, number, each) or not _has_a_layout(group, number)))
        for number, each in enumerate(output_placements(group))
    )


def _is_joined_whole(group: ExecutorGroup, number: int, placement: Placement) -> bool:
    """Whether stock's join leaves the examples where the placement says."""
    return (placement.axis, placement.outer) == (group.output_layouts[number], 1)


def hands_parts_on(chain: list[ExecutorGroup]) -> bool:
    """Whether one module's parts are joined on a wrong axis, only for the next to divide them there again."""
    return any(len(later.execs) > 1 and _misjoined(earlier) for earlier, later in zip(chain, chain[1:]))


def _to_mend(group: ExecutorGroup) -> dict[int, Placement]:
    found = _misjoined(group)
    if found and not _all_can_be_joined(group):
        events.stood_aside("joining outputs from several devices", "the batch axis of one could not be proven")
        return {}
    if found and any(hands_parts_on(groups_of(chain)) for chain in calling_chains()):
        events.stood_aside("joining an output from several devices", "a SequentialModule divides it again")
        return {}
    return found


def _has_a_layout(group: ExecutorGroup, number: int) -> bool:
    return group.output_layouts[number] != 0 or group.symbol[number].attr("__layout__") is not None


def as_joined(group: ExecutorGroup, found: Placements) -> Placements:
    """The placements in what `get_outputs` gives. Where stock's join stays, it may spoil one."""
    if len(group.execs) == 1:
        return found
    mended = _misjoined(group) if _all_can_be_joined(group) else {}
    return [
        each if each and (at in mended or _is_joined_whole(group, at, each)) else None for at, each in enumerate(found)
    ]


def joined_outputs(get_outputs: Callable[[], list[NDArray]], group: ExecutorGroup) -> list[NDArray]:
    ours = _to_mend(group)
    if not ours:
        return get_outputs()
    with _with_axes(group, dict.fromkeys(ours, _FIRST_DEVICE_ONLY)):
        outputs = get_outputs()
    for number, placement in ours.items():
        outputs[number] = join_rows([executor.outputs[number] for executor in group.execs], placement)
    events.fixed("outputs joined", "Outputs from several devices were joined along the batch, not along time.")
    return outputs


def dividing_as_joined(group: ExecutorGroup, gradients: Sequence[NDArray]) -> Temporarily:
    """Has stock divide the outputs' gradients along the axes on which the outputs were joined."""
    if len(group.execs) == 1:  # stock would cut the first axis to the batch size, also if that is time
        pairs = enumerate(zip(gradients, group.execs[0].outputs))
        whole = [number for number, (given, output) in pairs if getattr(given, "shape", None) == output.shape]
        return _with_axes(group, dict.fromkeys(whole, _FIRST_DEVICE_ONLY))
    axes = {
        number: placement.axis
        for number, placement in _to_mend(group).items()
        if number < len(gradients) and gradients[number].shape[placement.axis :][:1] == (group.batch_size,)
    }
    return _with_axes(group, axes)


def _with_axes(group: ExecutorGroup, axes: dict[int, int]) -> Temporarily:
    return Temporarily(group, output_layouts=[axes.get(at, axis) for at, axis in enumerate(group.output_layouts)])
