"""Lets MXNet read and write weights through the default bucket, whichever is current."""

from __future__ import annotations

import contextlib
from typing import ContextManager

from mxfix.host.modules import BucketingParts, default_bucket
from mxfix.host.types import BucketingModule
from mxfix.module.bucketing.pool import pool_of


def in_default_bucket(module: BucketingModule) -> ContextManager[None]:
    """The default bucket has every weight, and its positions are the family's."""
    parts = BucketingParts(module)
    pool_of(module)
    if parts.default_key not in parts.buckets:
        return contextlib.nullcontext()
    return parts.temporarily(current=default_bucket(module))


def seen_from_default_bucket(module: BucketingModule) -> BucketingModule:
    """The same for reading weights, which another thread may do while this one runs the current bucket."""
    parts = BucketingParts(module)
    pool_of(module)
    return parts.stand_in(current=default_bucket(module)) if parts.default_key in parts.buckets else module
