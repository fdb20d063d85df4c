"""What MXNet's registry of operators says of their arguments."""

from __future__ import annotations

import ctypes
import functools
import re
from typing import NamedTuple

from mxfix.host import mx


class Registered(NamedTuple):
    name: str  # under which MXNet lists the operator
    arguments: dict[str, str]  # the type of each input and attribute, as in "int, optional, default='1'"

    @property
    def attributes(self) -> dict[str, str | None]:
        """Each with its default, or with None if it has to be given."""
        kinds = {name: kind for name, kind in self.arguments.items() if not kind.startswith(("NDArray", "Symbol"))}
        found = {name: re.search(r"default='?([^']*)", kind) for name, kind in kinds.items()}
        return {name: default[1] if default else None for name, default in found.items()}


@functools.lru_cache(maxsize=1024)
def registered(op: str) -> Registered | None:
    """None if this build of MXNet has no such operator."""
    library, handle, count = mx.base._LIB, ctypes.c_void_p(), ctypes.c_uint()
    if library.NNGetOpHandle(op.encode(), ctypes.byref(handle)):
        return None
    real, summary, variadic, returned = (ctypes.c_char_p() for _ in range(4))
    names, types, texts = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    fields = real, summary, count, names, types, texts, variadic, returned
    mx.base.check_call(library.MXSymbolGetAtomicSymbolInfo(handle, *map(ctypes.byref, fields)))
    arguments = {names[at].decode(): types[at].decode() for at in range(count.value)}
    return Registered((real.value or b"").decode(), arguments)
