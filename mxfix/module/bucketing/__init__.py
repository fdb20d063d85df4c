"""A BucketingModule's pool of buckets, and which of them runs a batch."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.module.bucketing import checkpoints, default, lanes, opening, pool, routing, sequential
else:
    __getattr__ = modules_on_first_use(__name__)
