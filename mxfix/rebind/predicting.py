"""MXNet's `predict` subtracts each batch's `pad`, which need not be set.

Its loop runs on stand-ins for the iterator and the module, so that it sees a pad and the user's code does not.
"""

from __future__ import annotations

from typing import Any, Iterator

import wrapt

from mxfix.host import mx
from mxfix.host.types import Batch, DataIter, Method, Module
from mxfix.settings import settings


class _Padded:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    @property
    def pad(self) -> Any:
        if isinstance(self.batch, list):
            return sum(getattr(part, "pad", None) or 0 for part in self.batch)
        return getattr(self.batch, "pad", None) or 0


def own_batch(batch: Batch) -> Batch:
    return batch.batch if isinstance(batch, _Padded) else batch


class _Iterator(wrapt.ObjectProxy):
    def __iter__(self) -> Iterator[_Padded]:
        return map(_Padded, self.__wrapped__)


class _Module(wrapt.ObjectProxy):
    def prepare(self, batch: Batch, **kwargs: Any) -> None:
        self.__wrapped__.prepare(own_batch(batch), **kwargs)

    def forward(self, batch: Batch, **kwargs: Any) -> None:
        self.__wrapped__.forward(own_batch(batch), **kwargs)


def on_stand_ins(original: Method, module: Module, iterator: DataIter, *args: Any, **kwargs: Any) -> Any:
    is_an_array = isinstance(iterator, mx.nd.NDArray) or hasattr(type(iterator), "__array_interface__")
    if is_an_array or not settings.is_on("rebind"):
        return original(iterator, *args, **kwargs)
    return original.__func__(_Module(module), _Iterator(iterator), *args, **kwargs)  # type: ignore[attr-defined]
