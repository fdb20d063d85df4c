"""MXNet's arrays, where the public way is slow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mxfix.host import mx
from mxfix.host.types import Context, NDArray

if TYPE_CHECKING:
    import numpy as np


def copy_of(array: np.ndarray, context: Context) -> NDArray:
    """As `mx.nd.array`, which reaches the same copy by way of its general indexing."""
    result = mx.nd.empty(array.shape, context, array.dtype)
    result._sync_copyfrom(array)
    return result
