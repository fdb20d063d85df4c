"""The arrays behind `state_names`: one for each shape, whichever executor uses it."""

from __future__ import annotations

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.modules import group_of
from mxfix.host.types import ExecutorGroup, Module, NDArray
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.record import Record
from mxfix.module.training.family import Family, state_arrays


def array_for(family: Family, name: str, device: int, shape: Shape, like: NDArray) -> NDArray:
    """`like` is the array in use. It stays if it fits, though the family may have gone on to others."""
    if like.shape == shape:
        return like
    key = (name, device, shape, like.dtype)
    if key in family.states:
        return family.states[key]
    return family.states.add(key, mx.nd.zeros(shape, like.context, dtype=like.dtype))


def replacements(family: Family, group: ExecutorGroup) -> list[dict[str, NDArray]]:
    """For each device, the family's arrays that a newly bound group has to use in place of its own."""
    replaced: list[dict[str, NDArray]] = [{} for _ in group.execs]
    for key, array in state_arrays(group).items():
        if key in family.states:
            replaced[key[1]][key[0]] = family.states[key]
        else:
            family.states.add(key, array)
    return replaced


def planned_shapes(names: list[str], plan: Plan, group: ExecutorGroup) -> list[list[Shape]]:
    if plan.fitted is None:
        return [[array.shape for array in arrays] for arrays in group.state_arrays]
    return [[device.named[name] for device in plan.fitted.devices] for name in names]


def refuse_to_lose(module: Module, record: Record, plan: Plan) -> None:
    """For a plain Module; a BucketingModule knows better which state is in use."""
    group = group_of(module)
    if group.state_names and not record.share.is_bucket:
        shapes = planned_shapes(group.state_names, plan, group)
        guard(record.family, group.state_names, group.state_arrays, shapes, events.REFUSE)


def guard(
    family: Family, names: list[str], in_use: list[list[NDArray]], shapes: list[list[Shape]], outcome: str
) -> None:
    """Values cannot follow a state into another shape, and are never left behind in silence."""
    for name, arrays, new_shapes in zip(names, in_use, shapes):
        changes = [(array.shape, shape) for array, shape in zip(arrays, new_shapes) if array.shape != shape]
        if changes and any(array.asnumpy().any() for array in arrays):
            old, new = changes[0]
            axis = next((axis for axis, (was, now) in enumerate(zip(old, new)) if was != now), 0)
            message = (
                f"State {name!r} holds values of shape {old}; these inputs need {new}, which differs on axis {axis}."
            )
            remedy = "Call set_states(value=0) first, and then set values of the new shape."
            if outcome == events.REFUSE:
                remedy = f"The module is unchanged. {remedy}"
            notice = events.Notice(outcome, "state changes shape", message, remedy, ShapeError, (AssertionError,))
            events.emit(notice, family.warned)
