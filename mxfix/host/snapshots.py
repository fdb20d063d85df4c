"""Tells whether arrays have been written to. MXNet counts writes, but does not show the count."""

from __future__ import annotations

import ctypes

from mxfix.host import mx
from mxfix.host.types import NDArray


class Snapshot:
    """The bytes of some dense arrays on the CPU. They are compared in place, which is far faster than asnumpy."""

    def __init__(self, arrays: list[NDArray]) -> None:
        values = [array.asnumpy().tobytes() for array in arrays]
        self._parts = [(array, saved, ctypes.c_char * len(saved)) for array, saved in zip(arrays, values)]
        self.bytes = sum(map(len, values))

    @staticmethod
    def can_hold(array: NDArray) -> bool:
        return bool(array.stype == "default" and array.context.device_type == "cpu")

    def is_current(self) -> bool:
        library, address = mx.base._LIB, ctypes.c_void_p()
        wait, locate, out = library.MXNDArrayWaitToRead, library.MXNDArrayGetData, ctypes.byref(address)
        for array, saved, memory in self._parts:
            mx.base.check_call(wait(array.handle) or locate(array.handle, out))
            if not saved.startswith(memory.from_address(address.value or 0)):
                return False
        return True
