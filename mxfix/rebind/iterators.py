"""Gives batches what only their iterator knows."""

from __future__ import annotations

from typing import Any, Iterator

import wrapt

from mxfix.host import mx
from mxfix.settings import settings
from mxfix.shapes.batch import Names, View, with_attributes


def informed(iterator: Any, module: Any, needs_pad: bool = False) -> Any:
    if iterator is None or isinstance(iterator, mx.nd.NDArray) or hasattr(iterator, "__array_interface__"):
        return iterator
    return _Informed(iterator, module, needs_pad)


class _Informed(wrapt.ObjectProxy):
    def __init__(self, iterator: Any, module: Any, needs_pad: bool) -> None:
        super().__init__(iterator)
        self._self_module, self._self_needs_pad = module, needs_pad

    def __iter__(self) -> Iterator[Any]:
        names = None
        if settings.is_on("names"):
            names = _names(self.__wrapped__, "provide_data"), _names(self.__wrapped__, "provide_label")
        for batch in self.__wrapped__:
            if names is not None and names[0] and not _in_bound_order(self._self_module, *names):
                if isinstance(batch, list):
                    batch = [View(part, iterator_names=names) for part in batch]
                elif not getattr(batch, "provide_data", None):
                    batch = View(batch, iterator_names=names)
            if self._self_needs_pad and settings.is_on("rebind") and getattr(batch, "pad", None) is None:
                batch = _with_pad(batch)
            yield batch


def _with_pad(batch: Any) -> Any:
    if isinstance(batch, list):
        return with_attributes(batch, pad=sum(getattr(part, "pad", None) or 0 for part in batch))
    return View(batch, pad=0)


def _names(iterator: Any, attribute: str) -> Names:
    return tuple(description[0] for description in getattr(iterator, attribute, None) or ()) or None


def _in_bound_order(module: Any, data_names: Names, label_names: Names) -> bool:
    """If so, the batches go through untouched. One name alone has no order to get wrong."""
    if len(data_names or ()) < 2 and len(label_names or ()) < 2:
        return True
    if not isinstance(module, mx.mod.Module):
        return False
    return (data_names, label_names) == (_names(module, "data_shapes"), _names(module, "label_shapes"))
