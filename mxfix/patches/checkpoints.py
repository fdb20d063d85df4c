"""Saving and loading, in every class that does it."""

from __future__ import annotations

from typing import Any

from mxfix.bucketing import checkpoints as bucket_checkpoints
from mxfix.bucketing.pool import pool_of
from mxfix.host.modules import default_bucket
from mxfix.patching import patch
from mxfix.training import files, resume

MODULE, BUCKETING = "mxnet.module.module", "mxnet.module.bucketing_module"


@patch("mxnet.model mxnet.callback", "save_checkpoint", "checkpoints")
def save_checkpoint(original: Any, prefix: Any, *args: Any, **kwargs: Any) -> None:
    """Leave the previous files whole if `do_checkpoint` or `model.save_checkpoint` is interrupted."""
    with files.staged(prefix) as staged:
        original(staged, *args, **kwargs)


@patch("mxnet.module.base_module", "BaseModule.save_params", "checkpoints")
def save_params(original: Any, module: Any, fname: Any) -> None:
    """Leave the previous file whole if interrupted."""
    with files.staged(fname) as staged:
        original(staged)


@patch(MODULE, "Module.save_checkpoint", "checkpoints")
def save_module(original: Any, module: Any, prefix: Any, *args: Any, **kwargs: Any) -> None:
    """Replace graph, weights and optimizer states together, or none of them."""
    with files.staged(prefix) as staged:
        original(staged, *args, **kwargs)


@patch(MODULE, "Module.save_optimizer_states", "checkpoints")
def save_states(original: Any, module: Any, fname: Any) -> None:
    """Write names and update counts beside MXNet's file."""
    resume.save(original, module, fname)


@patch(MODULE, "Module.load_optimizer_states", "checkpoints")
def load_states(original: Any, module: Any, fname: Any) -> None:
    """Restore states and update counts by name, if they were saved."""
    if not module.optimizer_initialized:
        return original(fname)
    return resume.load(original, module, fname)


def _holder_of_optimizer(module: Any) -> Any:
    assert module.optimizer_initialized, "call init_optimizer first"
    pool_of(module)
    return default_bucket(module)


@patch(BUCKETING, "BucketingModule.save_optimizer_states", "checkpoints", adds=True)
def save_optimizer_states(self: Any, fname: Any) -> None:
    """Save the optimizer's states and update counts, as a Module does."""
    _holder_of_optimizer(self).save_optimizer_states(fname)


@patch(BUCKETING, "BucketingModule.load_optimizer_states", "checkpoints", adds=True)
def load_optimizer_states(self: Any, fname: Any) -> None:
    """Load the optimizer's states and update counts, as a Module does."""
    _holder_of_optimizer(self).load_optimizer_states(fname)


@patch(BUCKETING, "BucketingModule.save_checkpoint", "checkpoints", optional=True)
def save_buckets(original: Any, module: Any, prefix: Any, *args: Any, **kwargs: Any) -> None:
    """Save the graphs that are in use, evicted ones too, under integer, tuple or string keys."""
    if not module._buckets:
        return original(prefix, *args, **kwargs)
    return bucket_checkpoints.save(original, module, prefix, *args, **kwargs)


@patch(BUCKETING, "BucketingModule.load", "checkpoints", optional=True)
def load_buckets(
    original: Any, prefix: Any, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
) -> Any:
    """Load buckets with integer, tuple or string keys, and with unnamed layers."""
    if sym_gen is None or default_bucket_key is None:
        return original(prefix, epoch, sym_gen, default_bucket_key, **kwargs)
    return bucket_checkpoints.load(prefix, epoch, sym_gen, default_bucket_key, kwargs)
