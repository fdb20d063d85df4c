"""Making MXNet's arrays, and the two meanings of their shapes."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import TYPE_CHECKING, Iterator

from mxfix.host import mx, zero_is_a_size
from mxfix.host.types import Context, NDArray

if TYPE_CHECKING:
    import numpy as np


def copy_of(array: np.ndarray, context: Context) -> NDArray:
    """As `mx.nd.array`, which reaches the same copy by way of its general indexing."""
    result = mx.nd.empty(array.shape, context, array.dtype.str)  # MXNet knows int64 under only one of its two C types
    result._sync_copyfrom(array)
    return result


@contextlib.contextmanager
def shape_semantics(*, of_numpy: bool) -> Iterator[None]:
    """Switches this thread to NumPy's shape semantics or to MXNet's own, whichever a graph was written under."""
    if zero_is_a_size() == of_numpy or not hasattr(mx.util, "np_array"):
        yield
    else:
        with mx.util.np_array(False), mx.util.np_shape(of_numpy):
            yield


def address_of(array: NDArray) -> int | None:
    """Where a dense array's values lie. An executor has its own objects for the arrays that it shares."""
    address = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    return address.value


def bound_the_mkldnn_caches() -> None:
    """MXNet keeps about 30 KB for each operator and shape that MKLDNN has run, without limit unless it is given one.

    MKLDNN itself keeps the code of its last 1,024. Each cache reads its limit at its first use in the process, so the
    variables have to stay set.
    """
    os.environ.setdefault("MXNET_MKLDNN_CACHE_NUM", "256")
    os.environ.setdefault("DNNL_PRIMITIVE_CACHE_CAPACITY", "256")


def unallocated(shape: tuple[int, ...]) -> NDArray:
    """An array of float32 that takes no memory until it is used."""
    return mx.nd.NDArray(mx.nd.ndarray._new_alloc_handle(shape, mx.cpu(), True))
