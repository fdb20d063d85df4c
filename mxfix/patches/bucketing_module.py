"""BucketingModule."""

from __future__ import annotations

from typing import Any, Hashable

from mxfix.bucketing import routing as buckets
from mxfix.bucketing import steady
from mxfix.bucketing.pool import pool_of
from mxfix.host.modules import default_bucket
from mxfix.patching import patch
from mxfix.rebind.bind import Options
from mxfix.training.parameters import level_devices

HOME = "mxnet.module.bucketing_module"


@patch(HOME, "BucketingModule.bind", "rebind buckets")
def bind(
    original: Any,
    module: Any,
    data_shapes: Any,
    label_shapes: Any = None,
    for_training: bool = True,
    inputs_need_grad: bool = False,
    force_rebind: bool = False,
    shared_module: Any = None,
    grad_req: Any = "write",
) -> None:
    """Bind the default bucket with weights and optimizer carried over, or refuse and change nothing."""
    options = Options(for_training, inputs_need_grad, force_rebind, shared_module, grad_req)
    if module.binded and not force_rebind:
        return original(data_shapes, label_shapes, *options)
    carries_over = module.binded
    buckets.bind(original, module, data_shapes, label_shapes, options)
    return level_devices(default_bucket(module)) if carries_over else None


@patch(HOME, "BucketingModule.forward", "buckets", shortcut=steady.bucketing_forward)
def forward(original: Any, module: Any, data_batch: Any, is_train: bool | None = None) -> None:
    """Run each batch in the bucket that fits its arrays."""
    if not (module.binded and module.params_initialized):
        return original(data_batch, is_train)
    training = bool(module.for_training if is_train is None else is_train)
    return buckets.run(original, module, data_batch, training, False, is_train)


@patch(HOME, "BucketingModule.prepare", "buckets")
def prepare(original: Any, module: Any, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
    """Open the bucket that fits the next batch, and leave the current outputs alone."""
    rest = () if sparse_row_id_fn is None else (sparse_row_id_fn,)  # 1.1 has no such parameter
    if not (module.binded and module.params_initialized):
        return original(data_batch, *rest)
    return buckets.run(original, module, data_batch, False, True, *rest)


@patch(HOME, "BucketingModule.switch_bucket", "buckets", shortcut=steady.switch_bucket)
def switch_bucket(original: Any, module: Any, bucket_key: Hashable, data_shapes: Any, label_shapes: Any = None) -> None:
    """Check the key against the shapes. A new bucket inherits dtype, layout, `grad_req` and layer names."""
    if not module.binded:
        return original(bucket_key, data_shapes, label_shapes)
    return buckets.switch(original, module, bucket_key, data_shapes, label_shapes)


@patch(HOME, "BucketingModule.set_states", "buckets")
def set_states(original: Any, module: Any, states: Any = None, value: Any = None) -> None:
    """Note which shape of state holds the values, so that a change of shape is never silent."""
    original(states, value)
    pool_of(module).use_states(module._curr_module._exec_group)
