"""BucketingModule."""

from __future__ import annotations

from typing import Any, Hashable

from mxfix.host.modules import BucketingParts, group_of
from mxfix.host.types import Batch, BucketingModule, Method
from mxfix.module import bucketing, rebind
from mxfix.patching import patch

HOME = "mxnet.module.bucketing_module"


@patch(HOME, "BucketingModule.bind", "rebind buckets")
def bind(
    original: Method,
    module: BucketingModule,
    data_shapes: Any,
    label_shapes: Any = None,
    for_training: bool = True,
    inputs_need_grad: bool = False,
    force_rebind: bool = False,
    shared_module: Any = None,
    grad_req: Any = "write",
) -> None:
    """Bind the default bucket with weights and optimizer carried over, or refuse and change nothing."""
    options = rebind.bind.BindOptions(for_training, inputs_need_grad, force_rebind, shared_module, grad_req)
    if module.binded and not force_rebind:
        return original(data_shapes, label_shapes, *options)
    return bucketing.opening.bind(original, module, data_shapes, label_shapes, options)


@patch(HOME, "BucketingModule.forward", "buckets", shortcut=bucketing.lanes.quick_forward)
def forward(original: Method, module: BucketingModule, data_batch: Batch, is_train: bool | None = None) -> None:
    """Run each batch in the bucket that fits its arrays."""
    if not (module.binded and module.params_initialized):
        return original(data_batch, is_train)
    is_training = bool(module.for_training if is_train is None else is_train)
    return bucketing.routing.run(
        lambda batch: original(batch, is_train), module, data_batch, is_training, prepares=False
    )


@patch(HOME, "BucketingModule.prepare", "buckets")
def prepare(original: Method, module: BucketingModule, data_batch: Batch, sparse_row_id_fn: Any = None) -> None:
    """Open the bucket that fits the next batch, and leave the current outputs alone."""
    rest = () if sparse_row_id_fn is None else (sparse_row_id_fn,)  # 1.1 has no such parameter
    if not (module.binded and module.params_initialized):
        return original(data_batch, *rest)
    return bucketing.routing.run(
        lambda batch: original(batch, *rest), module, data_batch, training=False, prepares=True
    )


@patch(HOME, "BucketingModule.switch_bucket", "buckets", shortcut=bucketing.lanes.quick_switch)
def switch_bucket(
    original: Method, module: BucketingModule, bucket_key: Hashable, data_shapes: Any, label_shapes: Any = None
) -> None:
    """Check the key against the shapes. A new bucket inherits dtype, layout, `grad_req` and layer names."""
    if not module.binded:
        return original(bucket_key, data_shapes, label_shapes)
    return bucketing.routing.switch(original, module, bucket_key, data_shapes, label_shapes)


@patch(HOME, "BucketingModule.set_states", "buckets")
def set_states(original: Method, module: BucketingModule, states: Any = None, value: Any = None) -> None:
    """Note which shape of state holds the values, so that a change of shape is never silent."""
    original(states, value)
    bucketing.pool.pool_of(module).use_states(group_of(BucketingParts(module).current))
