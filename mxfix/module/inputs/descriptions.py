"""Descriptions of inputs: a name and a shape, with a dtype and a layout."""

from __future__ import annotations

import operator
from typing import Any, Dict, Iterable, Iterator, NamedTuple, Sequence

from mxfix.host import mx
from mxfix.host.types import DataDesc

Described = Dict[str, DataDesc]
# What MXNet writes when the caller says nothing, so it cannot be told from silence.
DEFAULT_LAYOUT = "NCHW"


def describe(name: str, shape: Sequence[int], given: Any, bound: DataDesc | None) -> DataDesc:
    """The description that stock would use, but that a layout which was not given is the bound one.

    `given` is the caller's description, which may be a bare pair or be missing, and comes back itself if it is right.
    """
    if given is not None and not isinstance(given, mx.io.DataDesc):
        fields, given = given, mx.io.DataDesc(*given)
        given.is_bare = len(fields) == 2
    model = given if given is not None else bound if bound is not None else mx.io.DataDesc(name, shape)
    inherits = bound is not None and model.layout == DEFAULT_LAYOUT and batch_axis(bound) != 0
    if model is given and not inherits and given.name == name and type(given.shape) is tuple and given.shape == shape:
        return given
    description = mx.io.DataDesc(name, tuple(map(operator.index, shape)), model.dtype, model.layout)
    description.is_bare, description.inherits_layout = is_bare(model), inherits_layout(model)
    if bound is not None and inherits:
        description.layout, description.inherits_layout = bound.layout, True
    return description


def described(shapes: Iterable[Any] | None, bound: Described) -> list[DataDesc]:
    """The `data_shapes` or `label_shapes` of a call, as full descriptions."""
    given = [each if isinstance(each, mx.io.DataDesc) else tuple(each) for each in (() if shapes is None else shapes)]
    return [describe(each[0], tuple(map(operator.index, each[1])), each, bound.get(each[0])) for each in given]


class Inputs(NamedTuple):
    data: list[DataDesc]
    labels: list[DataDesc]


class Parsed(NamedTuple):
    """The shapes of a call. The first two are the caller's own, unless they could be read only once."""

    data_shapes: Any
    label_shapes: Any
    inputs: Inputs | None  # None if they make no sense to us; MXNet has its own errors for that


def parsed(data_shapes: Any, label_shapes: Any, bound: Described) -> Parsed:
    data, labels = (list(side) if isinstance(side, Iterator) else side for side in (data_shapes, label_shapes))
    try:
        inputs = Inputs(described(data, bound), described(labels, bound))
        for each in inputs.data + inputs.labels:
            batch_axis(each)
    except Exception:
        return Parsed(data, labels, None)
    return Parsed(data, labels, inputs if inputs.data else None)


def is_bare(description: DataDesc) -> bool:
    """Whether the caller gave only a name and a shape."""
    return getattr(description, "is_bare", False)


def unasked(description: DataDesc) -> DataDesc:
    """A copy, marked as that of a label which the program did not bind."""
    marked = changed(description)
    marked.is_bare, marked.inherits_layout, marked.is_unasked = is_bare(description), inherits_layout(description), True
    return marked


def is_unasked(description: DataDesc) -> bool:
    return getattr(description, "is_unasked", False)


def inherits_layout(description: DataDesc) -> bool:
    """Whether the caller gave no layout, and it is that of the bind."""
    return getattr(description, "inherits_layout", False)


def as_on_stock(description: DataDesc) -> DataDesc:
    """The description without the layout that it inherited."""
    return changed(description, layout=DEFAULT_LAYOUT) if inherits_layout(description) else description


def changed(description: DataDesc, **replaced: Any) -> DataDesc:
    fields = {"shape": description.shape, "dtype": description.dtype, "layout": description.layout, **replaced}
    return mx.io.DataDesc(description.name, **fields)


def batch_axis(description: DataDesc) -> int:
    """Negative if the input has none, and every device gets all of it."""
    return mx.io.DataDesc.get_batch_axis(description.layout)


def rows_of(descriptions: Sequence[DataDesc]) -> int:
    return next((each.shape[batch_axis(each)] for each in descriptions if 0 <= batch_axis(each) < len(each.shape)), 0)


def with_size(description: DataDesc, axis: int, size: int) -> DataDesc:
    return changed(description, shape=tuple(size if at == axis else old for at, old in enumerate(description.shape)))


def with_rows(description: DataDesc, rows: int) -> DataDesc:
    return with_size(description, batch_axis(description), rows)
