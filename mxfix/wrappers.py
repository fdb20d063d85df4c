"""wrapt's wrappers, made to copy and pickle like the functions that they stand for."""

from __future__ import annotations

import sys
from copy import deepcopy
from typing import Any

import wrapt


class _BoundWrapper(wrapt.BoundFunctionWrapper):
    def __reduce_ex__(self, protocol: Any) -> Any:
        method, owner = self.__wrapped__, self._self_instance
        if owner is None:  # taken from its class
            owner = getattr(sys.modules[method.__module__], method.__qualname__.partition(".")[0])
        return getattr, (owner, method.__name__)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._self_instance is None:
            return self
        return getattr(deepcopy(self._self_instance, memo), self.__wrapped__.__name__)


class Wrapper(wrapt.FunctionWrapper):
    __bound_function_wrapper__ = _BoundWrapper

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__wrapped__.__qualname__

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self
