"""Weights and optimizers, in Module and BucketingModule."""

from __future__ import annotations

from typing import Any

from mxfix.bucketing.pool import pool_of
from mxfix.host.modules import default_bucket
from mxfix.patching import patch
from mxfix.settings import settings
from mxfix.training import optimizer, parameters
from mxfix.training.family import family_of, share_of
from mxfix.undo import Temporarily

MODULE, BUCKETING = "mxnet.module.module", "mxnet.module.bucketing_module"


@patch(MODULE, "Module.update", "names rebind")
def update(original: Any, module: Any) -> None:
    """Update each weight with the optimizer state of its own name, and tell those who share it."""
    family_of(module).weights_changed(host_copy_is_stale=True)
    group = optimizer.group_in_slots(module) if module.binded and settings.is_on("names") else module._exec_group
    if group is module._exec_group:
        return original()
    with Temporarily(module, _exec_group=group):
        return original()


@patch(MODULE, "Module.get_params", "names")
def get_params(original: Any, module: Any) -> Any:
    """Include updates made through any module that shares the weights."""
    parameters.before_reading(module)
    params = original()
    parameters.after_reading(module)
    return params


@patch(MODULE, "Module.init_params", "names rebind")
def init_params(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Make new weights reach fused predictors and the kvstore, and keep those that are left out."""
    given = dict(zip(["initializer", "arg_params", "aux_params", "allow_missing", "force_init"], args), **kwargs)
    if not module.binded or (module.params_initialized and not given.get("force_init")):
        return original(*args, **kwargs)
    if module.params_initialized and given.get("allow_missing"):
        parameters.fetch_omitted(module, given.get("arg_params"), given.get("aux_params"))
    original(*args, **kwargs)
    return parameters.after_writing(module, module._param_names, host_copy_is_stale=False)


@patch(MODULE, "Module.set_params", "names rebind")
def set_params(
    original: Any,
    module: Any,
    arg_params: Any,
    aux_params: Any,
    allow_missing: bool = False,
    force_init: bool = True,
    allow_extra: bool = False,
) -> None:
    """Make a partial set of new weights reach fused predictors, the kvstore and those who share them."""
    writes = allow_missing and (force_init or not module.params_initialized)  # otherwise init_params does
    original(arg_params, aux_params, allow_missing, force_init, allow_extra)
    if writes:
        parameters.after_writing(module, arg_params, host_copy_is_stale=True)


@patch(MODULE, "Module.init_optimizer", "names")
def init_optimizer(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Start a new optimizer from the family's current weights, with indices of its own."""
    earlier, share = (module._updater, module._kvstore), share_of(module)
    parameters.before_reading(module)
    original(*args, **kwargs)
    if (module._updater, module._kvstore) != earlier and not share.is_bucket:
        share.slots = None


@patch(MODULE, "Module.borrow_optimizer", "names")
def borrow_optimizer(original: Any, module: Any, shared_module: Any) -> None:
    """Use the lender's index for each name."""
    original(shared_module)
    optimizer.lend_slots(module, shared_module)


def in_default_bucket(module: Any) -> Temporarily:
    """The default bucket has every weight, and its positions are the family's."""
    pool_of(module)
    if module._default_bucket_key not in module._buckets:
        return Temporarily(module)
    return Temporarily(module, _curr_module=default_bucket(module))


@patch(BUCKETING, "BucketingModule.get_params", "names")
def get_params_of_buckets(original: Any, module: Any) -> Any:
    """Return every bucket's weights, whichever is current."""
    with in_default_bucket(module):
        return original()


@patch(BUCKETING, "BucketingModule.set_params", "names")
def set_params_of_buckets(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Set weights that the current bucket does not use, too."""
    with in_default_bucket(module):
        return original(*args, **kwargs)


@patch(BUCKETING, "BucketingModule.init_params", "names")
def init_params_of_buckets(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Initialise every bucket's weights, whichever is current."""
    with in_default_bucket(module):
        return original(*args, **kwargs)


@patch(BUCKETING, "BucketingModule.init_optimizer", "names")
def init_optimizer_of_buckets(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Make the optimizer and the kvstore know every bucket's weights."""
    if not module.binded:
        return original(*args, **kwargs)
    default = default_bucket(module)
    # Gradients are scaled by the current bucket's batch size, as on stock.
    scale = Temporarily(default._exec_group, batch_size=module._curr_module._exec_group.batch_size)
    with in_default_bucket(module), scale:
        original(*args, **kwargs)
    for key, bucket in module._buckets.items():
        optimizer.warn_if_workers_may_differ(default, key, frozenset(bucket._param_names), pool_of(module).family)
    return None


@patch(BUCKETING, "BucketingModule.update", "names")
def update_of_buckets(original: Any, module: Any) -> None:
    """Follow names in buckets that were bound without mxfix, too."""
    pool_of(module)
    return original()
