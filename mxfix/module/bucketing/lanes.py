"""Lets a batch that needs no routing go straight down to its bucket."""

from __future__ import annotations

from typing import Any, Hashable

from mxfix.host.modules import buckets_of
from mxfix.host.types import Batch, BucketingModule, Method
from mxfix.module import inputs, rebind


def quick_forward(original: Method, checked: Method) -> Method:
    """A batch that its bucket knows costs one lookup. A small network answers so fast that each Python call shows."""

    def forward(self: BucketingModule, data_batch: Batch, is_train: bool | None = None) -> None:
        signature = inputs.batch.quick_signature(data_batch)
        if signature is None:
            return checked(self, data_batch, is_train)
        outer, training = rebind.handoff.calls.handoff, bool(self.for_training if is_train is None else is_train)
        try:
            pool = self._mxfix
            key, _, _ = data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label
            if outer.loop is not None and not pool.limit:
                outer.loop.note(self, data_batch)
                signature = rebind.handoff.with_iterator_names(signature, self)
            bucket = buckets_of(self)[key]
            plan = bucket._mxfix.plans[signature, training]
            route = plan.plain_route
            is_plain = route.policy is pool.policy and route.key == key
        except (AttributeError, KeyError, TypeError):  # something is not known yet, or is not as stock wants it
            is_plain = False
        if not (is_plain and rebind.forward.get_ready(bucket, plan, training)):
            return checked(self, data_batch, is_train)
        handoff = rebind.handoff.Handoff(self, data_batch)
        handoff.key, handoff.ready, handoff.loop = key, bucket, outer.loop
        try:
            rebind.handoff.calls.handoff = handoff
            original(self, data_batch, is_train)
        finally:
            rebind.handoff.calls.handoff = outer
        route.tally.batches += 1
        return None

    return forward


def quick_switch(original: Method, checked: Method) -> Method:
    def switch_bucket(self: BucketingModule, bucket_key: Hashable, data_shapes: Any, label_shapes: Any = None) -> None:
        handoff = rebind.handoff.calls.handoff
        is_settled = handoff.key is bucket_key and handoff.addressee is self
        return (original if is_settled else checked)(self, bucket_key, data_shapes, label_shapes)

    return switch_bucket
