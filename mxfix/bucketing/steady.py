"""The lane for a batch that has needed nothing from us before: one lookup, then straight down to MXNet.

Each function takes MXNet's method and the fully checked one, and returns a method that picks between them. A small
network answers in 250 microseconds, so that every Python call on this path shows. Hence no helpers and no `*args`.
"""

from __future__ import annotations

from typing import Any, Callable, Hashable

from mxfix.settings import settings
from mxfix.shapes.batch import read

Method = Callable[..., None]


def bucketing_forward(original: Method, checked: Method) -> Method:
    def forward(self: Any, data_batch: Any, is_train: bool | None = None) -> None:
        buckets = getattr(self, "_mxfix", None)
        if buckets is None or not buckets.routes or buckets.generation != settings.generation:
            return checked(self, data_batch, is_train)
        training = self.for_training if is_train is None else is_train
        lookup = getattr(data_batch, "bucket_key", None), read(data_batch), bool(training), type(data_batch)
        route = buckets.routes.get(lookup)
        if route is None or route.clear_at != buckets.family.changes:
            return checked(self, data_batch, is_train)
        try:
            buckets.cleared = data_batch
            original(self, data_batch, is_train)
        finally:
            buckets.cleared = None
        route.tally.batches += 1
        return None

    return forward


def switch_bucket(original: Method, checked: Method) -> Method:
    def switch(self: Any, bucket_key: Hashable, data_shapes: Any, label_shapes: Any = None) -> None:
        buckets = getattr(self, "_mxfix", None)
        is_cleared = buckets is not None and buckets.cleared is not None
        return (original if is_cleared else checked)(self, bucket_key, data_shapes, label_shapes)

    return switch


def module_forward(original: Method, checked: Method) -> Method:
    def forward(self: Any, data_batch: Any, is_train: bool | None = None) -> None:
        buckets = self._mxfix.buckets if hasattr(self, "_mxfix") else None
        is_cleared = buckets is not None and buckets.cleared is data_batch
        return (original if is_cleared else checked)(self, data_batch, is_train)

    return forward
