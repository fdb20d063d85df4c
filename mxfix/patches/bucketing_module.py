"""BucketingModule."""

from __future__ import annotations

from typing import Any, Hashable

from mxfix.bucketing import routing as buckets
from mxfix.bucketing import steady
from mxfix.family import buckets_of, default_bucket
from mxfix.patching import patch
from mxfix.rebind.bind import Options
from mxfix.training import optimizer
from mxfix.training.parameters import in_default_bucket, level_devices
from mxfix.undo import Temporarily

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
    buckets_of(module).use_states(module._curr_module._exec_group)


@patch(HOME, "BucketingModule.get_params", "names")
def get_params(original: Any, module: Any) -> Any:
    """Return every bucket's weights, whichever is current."""
    with in_default_bucket(module):
        return original()


@patch(HOME, "BucketingModule.set_params", "names")
def set_params(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Set weights that the current bucket does not use, too."""
    with in_default_bucket(module):
        return original(*args, **kwargs)


@patch(HOME, "BucketingModule.init_params", "names")
def init_params(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Initialise every bucket's weights, whichever is current."""
    with in_default_bucket(module):
        return original(*args, **kwargs)


@patch(HOME, "BucketingModule.init_optimizer", "names")
def init_optimizer(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Make the optimizer and the kvstore know every bucket's weights."""
    if not module.binded:
        return original(*args, **kwargs)
    default = default_bucket(module)
    # Gradients are scaled by the current bucket's batch size, as on stock.
    scale = Temporarily(default._exec_group, batch_size=module._curr_module._exec_group.batch_size)
    with in_default_bucket(module), scale:
        original(*args, **kwargs)
    for key, bucket in module._buckets.items():
        optimizer.warn_if_workers_may_differ(default, key, frozenset(bucket._param_names), buckets_of(module).family)
    return None


@patch(HOME, "BucketingModule.update", "names")
def update(original: Any, module: Any) -> None:
    """Follow names in buckets that were bound without mxfix, too."""
    buckets_of(module)
    return original()
