"""Cuts and joins arrays by example."""

from __future__ import annotations

from typing import Sequence

from mxfix.graph.batch_axes import Placement
from mxfix.graph.model import Shape, size
from mxfix.host import mx
from mxfix.host.types import NDArray


def take_rows(array: NDArray, placement: Placement, start: int, stop: int) -> NDArray:
    """A copy of what belongs to these examples, laid out as a batch of them alone would be."""
    taken = mx.nd.slice_axis(_by_example(array, placement), axis=1, begin=start, end=stop)
    return taken.reshape(_shape_for(array.shape, placement, stop - start))


def join_rows(parts: Sequence[NDArray], placement: Placement) -> NDArray:
    """What one batch of all the parts' examples would give, on the first part's device."""
    first = parts[0]
    joined = mx.nd.concat(*[_by_example(part.as_in_context(first.context), placement) for part in parts], dim=1)
    return joined.reshape(_shape_for(first.shape, placement, joined.shape[1]))


def _by_example(array: NDArray, placement: Placement) -> NDArray:
    """A view with three axes, of which the second counts examples."""
    shape, axis = array.shape, placement.axis
    array = array if array.stype == "default" else array.tostype("default")
    before, after = size(shape[:axis]) * placement.outer, placement.inner * size(shape[axis + 1 :])
    return array.reshape((before, shape[axis] // placement.width, after))


def _shape_for(shape: Shape, placement: Placement, rows: int) -> Shape:
    return (*shape[: placement.axis], rows * placement.width, *shape[placement.axis + 1 :])
