"""wrapt's wrapper, made to bind, copy and pickle like the function that it stands for."""

from __future__ import annotations

import functools
import inspect
from types import MethodType
from typing import Any, Callable

import wrapt


def named_like(original: Any, function: Any) -> Any:
    function.__signature__ = inspect.signature(original)  # getfullargspec does not follow `__wrapped__`
    return functools.wraps(original)(function)


class Wrapper(wrapt.FunctionWrapper):
    """Looks like `original`, and runs `replacement`."""

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        super().__init__(original, lambda _original, _instance, args, kwargs: replacement(*args, **kwargs))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__wrapped__.__qualname__

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


class MethodWrapper(Wrapper):
    """Binds as a plain method, which is cheaper than wrapt's proxy for one, and can be pickled."""

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        super().__init__(original, named_like(original, replacement))
        self._self_replacement = replacement

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self._self_replacement, instance)
