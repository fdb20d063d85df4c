"""What a batch is: any object with `.data`, or a list of them, one for each device."""

from __future__ import annotations

from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.graph.model import Shape
from mxfix.host import mx

Names = Optional[Tuple[str, ...]]
DEFAULT_LAYOUT = "NCHW"


class Reading(NamedTuple):
    """All about a batch that decides how it is run. The arrays give the shapes; descriptions only give names."""

    data: tuple[Shape, ...]
    labels: tuple[Shape, ...]
    data_names: Names
    label_names: Names
    named_by_iterator: bool
    parts: int  # 0 unless the batch is a list


def read(batch: Any) -> tuple[Any, ...]:
    """The fields of a Reading, as a bare tuple: this runs for every batch."""
    if isinstance(batch, list):
        return _read_parts(batch)
    data = tuple([array.shape for array in batch.data])
    try:
        labels = () if batch.label is None else tuple([array.shape for array in batch.label])
    except (AttributeError, TypeError):
        labels = ()
    described = getattr(batch, "provide_data", None)
    if not described and type(batch) is View and batch.iterator_names:
        return (data, labels, *batch.iterator_names, True, 0)
    label_descriptions = getattr(batch, "provide_label", None)
    return (
        data,
        labels,
        tuple([description[0] for description in described]) if described else None,
        tuple([description[0] for description in label_descriptions]) if label_descriptions else None,
        False,
        0,
    )


def _read_parts(parts: list[Any]) -> tuple[Any, ...]:
    readings = [read(part) for part in parts]
    if len({reading[:2] for reading in readings}) != 1:
        shapes = ", ".join(str(list(reading[0] + reading[1])) for reading in readings) or "there are none"
        message = f"The batches in a list must have the same shapes: {shapes}."
        remedy = "The module is unchanged. Pass one whole batch, and the module will divide it."
        raise events.refusal(
            events.Notice(events.REFUSE, "uneven list", message, remedy, ShapeError, (AssertionError,))
        )
    return (*readings[0][:-1], len(parts))


class View:
    """The caller's batch with some attributes replaced; the batch itself is never changed."""

    iterator_names: tuple[Names, Names] | None = None

    def __init__(self, batch: Any, **replaced: Any) -> None:
        if type(batch) is View:
            vars(self).update(vars(batch), **replaced)
        else:
            vars(self).update(replaced, _batch=batch)

    def __getattr__(self, name: str) -> Any:
        if name == "_batch":
            raise AttributeError(name)
        return getattr(self._batch, name, None) if name == "label" else getattr(self._batch, name)


class Parts(List[Any]):
    """A list of batches that can carry attributes."""


def with_attributes(batch: Any, **replaced: Any) -> Any:
    if not isinstance(batch, list):
        return View(batch, **replaced)
    parts = Parts(batch)
    vars(parts).update(replaced)
    return parts


def first_part(batch: Any) -> Any:
    return batch[0] if isinstance(batch, list) and batch else batch


def match(names: Names, count: int, wanted: Sequence[str], required: Sequence[str]) -> dict[str, int] | None:
    """Where each wanted input is in the batch, in the batch's order; None unless its names settle that."""
    if names is None or len(names) != count or not required or not set(required) <= set(names):
        return None
    return {name: position for position, name in enumerate(names) if name in wanted}


def describe(name: str, shape: Sequence[int], given: Any, bound: Any) -> Any:
    """A description with the dtype and layout of the bind. A layout that was really given comes first."""
    dtype = getattr(bound or given, "dtype", mx.base.mx_real_t)
    layout = getattr(given, "layout", DEFAULT_LAYOUT)
    if layout == DEFAULT_LAYOUT and bound:
        layout = bound.layout
    return mx.io.DataDesc(name, tuple(map(int, shape)), dtype, layout)


def described(shapes: Any, bound: dict[str, Any]) -> list[Any]:
    """The `data_shapes` or `label_shapes` of a call, as full descriptions."""
    given = [shape if isinstance(shape, mx.io.DataDesc) else mx.io.DataDesc(*shape) for shape in shapes or ()]
    return [describe(each.name, each.shape, each, bound.get(each.name)) for each in given]


def batch_axis(description: Any) -> int:
    return mx.io.DataDesc.get_batch_axis(description.layout)


def rows_of(descriptions: Sequence[Any]) -> int:
    return next((each.shape[batch_axis(each)] for each in descriptions if 0 <= batch_axis(each) < len(each.shape)), 0)


def with_rows(description: Any, rows: int) -> Any:
    shape = [rows if axis == batch_axis(description) else size for axis, size in enumerate(description.shape)]
    return describe(description.name, shape, None, description)
