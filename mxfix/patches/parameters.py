"""Weights and optimizers, in Module, BucketingModule and SequentialModule."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ContextManager

from mxfix.bucketing import checkpoints as bucket_checkpoints
from mxfix.bucketing.pool import pool_of
from mxfix.host import mx
from mxfix.host.modules import BucketingParts, ModuleParts, SequentialParts, default_bucket
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import BucketingModule, Module
from mxfix.patching import patch
from mxfix.settings import settings
from mxfix.training import loading, optimizer, parameters, resume, stores
from mxfix.training.family import family_of, share_of
from mxfix.training.loading import Request
from mxfix.undo import Rollback, Temporarily

MODULE, BUCKETING = "mxnet.module.module", "mxnet.module.bucketing_module"
Original = Callable[..., Any]
_MXNETS_DEFAULT: Any = object()


def unlisted_labels(module: Module) -> list[str]:
    return []


def adopt_labels(module: Module, names: list[str]) -> None:
    pass


@patch(MODULE, "Module.update", "names rebind")
def update(original: Original, module: Module) -> None:
    """Update each weight from its latest value, with the optimizer state of its own name."""
    parameters.devices_changed(module)
    if not (module.binded and settings.is_on("names")):
        return original()
    with ModuleParts(module).temporarily(group=optimizer.group_in_slots(module)):
        if family_of(module).unsent_names:
            return stores.update_from_new_weights(original, module)
        return original()


@patch(MODULE, "Module.get_params", "names rebind")
def get_params(original: Original, module: Module) -> Any:
    """Include updates made through any module that shares the weights."""
    if settings.is_on("names"):
        parameters.before_reading(module)
    reads_devices = ModuleParts(module).params_dirty
    params = original()
    if reads_devices:
        parameters.copies_agree(module)
    return params


def _request(initializer: Any, arg_params: Any, aux_params: Any, allow_missing: bool, allow_extra: bool) -> Request:
    initializer = mx.init.Uniform(0.01) if initializer is _MXNETS_DEFAULT else initializer
    return Request(arg_params, aux_params, allow_missing, allow_extra, initializer)


@patch(MODULE, "Module.init_params", "names rebind checkpoints")
def init_params(
    original: Original,
    module: Module,
    initializer: Any = _MXNETS_DEFAULT,
    arg_params: Any = None,
    aux_params: Any = None,
    allow_missing: bool = False,
    force_init: bool = False,
    allow_extra: bool = False,
) -> None:
    """Write all the weights, in either packing, or refuse and change nothing. Keep those that are left out."""
    request = _request(initializer, arg_params, aux_params, allow_missing, allow_extra)
    if not module.binded or (module.params_initialized and not force_init):
        return original(request.initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
    checks = settings.is_on("checkpoints")
    if checks:
        request = loading.for_init([module], request, unlisted_labels)
    unsent = _names_to_send(module, request)
    if allow_missing and module.params_initialized and request.can_be_read() and settings.is_on("names"):
        parameters.fetch_omitted(module, {*request.params().arguments, *request.params().auxiliary})
    if checks:
        _write_whole(original, module, request, force_init)
    else:
        original(request.initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
    parameters.copies_agree(module)
    family_of(module).weights_changed()
    return family_of(module).unsent_names.update(unsent)


def _write_whole(original: Original, module: Module, request: Request, force_init: bool) -> None:
    """A label that was not listed stays a weight, as on stock, unless stock would fail for want of its value."""
    if request.can_be_read() and request.arg_params is not None and not request.allow_missing:
        absent = [name for name in ModuleParts(module).arg_params if name not in request.arg_params]
        if absent:  # the check lets nothing else be missing
            adopt_labels(module, absent)
    initializer = request.initializer
    if initializer is not None:
        initializer = loading.GuardedInitializer(module, initializer, unlisted_labels)
    can_fail = module.params_initialized and (request.runs_initializer() or not request.can_be_read())
    with parameters.HostRollback(module) if can_fail else contextlib.nullcontext():
        given = request.arg_params, request.aux_params
        original(initializer, *given, request.allow_missing, force_init, request.allow_extra)
    if initializer is not None and initializer.labels:
        adopt_labels(module, initializer.labels)


def _names_to_send(module: Module, request: Request) -> set[str]:
    if not settings.is_on("names"):
        return set()
    unknown = dict.fromkeys(ModuleParts(module).param_names)
    if not request.can_be_read():
        return stores.names_to_send(module, unknown)
    return stores.names_to_send(
        module, {**(unknown if request.runs_initializer() else {}), **request.params().arguments}
    )


@patch(MODULE, "Module.set_params", "names rebind checkpoints")
def set_params(
    original: Original,
    module: Module,
    arg_params: Any,
    aux_params: Any,
    allow_missing: bool = False,
    force_init: bool = True,
    allow_extra: bool = False,
) -> None:
    """Write a partial set of weights whole or not at all, and make it reach the kvstore and those who share them."""
    if not (allow_missing and module.binded) or (module.params_initialized and not force_init):
        return original(arg_params, aux_params, allow_missing, force_init, allow_extra)  # on to `init_params`
    request = Request(arg_params, aux_params, allow_missing, allow_extra)
    if settings.is_on("checkpoints"):
        request = loading.for_partial_set(module, request)
    unsent = _names_to_send(module, request)
    original(request.arg_params, request.aux_params, allow_missing, force_init, allow_extra)
    parameters.devices_changed(module)
    return family_of(module).unsent_names.update(unsent)


@patch(MODULE, "Module.init_optimizer", "names rebind checkpoints")
def init_optimizer(original: Original, module: Module, *args: Any, **kwargs: Any) -> None:
    """Start a new optimizer from the family's current weights, with indices of its own."""
    force_init = kwargs.get("force_init", any(args[3:4]))
    if not module.binded or (module.optimizer_initialized and not force_init):
        return original(*args, **kwargs)
    if settings.is_on("names"):
        parameters.before_reading(module)
    reads_devices, share = ModuleParts(module).params_dirty, share_of(module)
    with Rollback(vars(share)):
        if not share.is_bucket:
            share.slots = None  # before the call, which may go on to load states
        original(*args, **kwargs)
    if reads_devices:
        parameters.copies_agree(module)
    family_of(module).unsent_names.difference_update(ModuleParts(module).param_names)
    return resume.note_new_optimizer(module) if settings.is_on("checkpoints") else None


@patch(MODULE, "Module.borrow_optimizer", "names")
def borrow_optimizer(original: Original, module: Module, shared_module: Module) -> None:
    """Use the lender's index for each name."""
    original(shared_module)
    optimizer.lend_slots(module, shared_module)


def _plain_modules(module: Any) -> list[Module] | None:
    """The Modules whose `init_params` that of a chain will reach. None if the program's code lies on the way."""
    if isinstance(module, mx.mod.PythonModule) and not runs_users_code(module, "init_params"):
        return []
    if not module.binded or runs_users_code(module, "init_params"):
        return None
    if isinstance(module, mx.mod.SequentialModule):
        return _members(module)
    return [default_bucket(module) if isinstance(module, mx.mod.BucketingModule) else module]


def _members(chain: Any) -> list[Module] | None:
    members = [_plain_modules(member) for member in SequentialParts(chain).modules]
    return None if None in members else [module for member in members for module in member or ()]


@patch("mxnet.module.sequential_module", "SequentialModule.init_params", "checkpoints")
def init_params_of_chain(
    original: Original,
    module: Any,
    initializer: Any = _MXNETS_DEFAULT,
    arg_params: Any = None,
    aux_params: Any = None,
    allow_missing: bool = False,
    force_init: bool = False,
    allow_extra: bool = False,
) -> None:
    """Check the weights of every member before the first is written."""
    request = _request(initializer, arg_params, aux_params, allow_missing, allow_extra)
    if module.binded and (force_init or not module.params_initialized):
        members = [member for member in _members(module) or () if force_init or not member.params_initialized]
        if members:
            request = loading.for_init(members, request, unlisted_labels)
    original(request.initializer, request.arg_params, request.aux_params, allow_missing, force_init, allow_extra)


def in_default_bucket(module: BucketingModule) -> ContextManager[None]:
    """The default bucket has every weight, and its positions are the family's."""
    parts = BucketingParts(module)
    pool_of(module)
    if parts.default_key not in parts.buckets:
        return contextlib.nullcontext()
    return parts.temporarily(current=default_bucket(module))


@patch(BUCKETING, "BucketingModule.get_params", "names")
def get_params_of_buckets(original: Original, module: BucketingModule) -> Any:
    """Return every bucket's weights, whichever is current."""
    with in_default_bucket(module):
        return original()


@patch(BUCKETING, "BucketingModule.set_params", "names")
def set_params_of_buckets(
    original: Original,
    module: BucketingModule,
    arg_params: Any,
    aux_params: Any,
    allow_missing: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Set weights that the current bucket does not use, too."""
    # A full set goes on to `init_params`, and an override of that is to see the current bucket.
    with in_default_bucket(module) if allow_missing else contextlib.nullcontext():
        return original(arg_params, aux_params, allow_missing, *args, **kwargs)


@patch(BUCKETING, "BucketingModule.init_params", "names")
def init_params_of_buckets(original: Original, module: BucketingModule, *args: Any, **kwargs: Any) -> None:
    """Initialise every bucket's weights, whichever is current."""
    with in_default_bucket(module):
        return original(*args, **kwargs)


@patch(BUCKETING, "BucketingModule.init_optimizer", "names checkpoints")
def init_optimizer_of_buckets(original: Original, module: BucketingModule, *args: Any, **kwargs: Any) -> None:
    """Make the optimizer and the kvstore know every bucket's weights, and load the states that `load` was asked for."""
    if module.binded and settings.is_on("names"):
        _init_in_default_bucket(module, lambda: original(*args, **kwargs))
    else:
        original(*args, **kwargs)
    if settings.is_on("checkpoints"):
        bucket_checkpoints.load_awaited_states(module)


def _init_in_default_bucket(module: BucketingModule, init: Callable[[], None]) -> None:
    parts, default = BucketingParts(module), default_bucket(module)
    # Gradients are scaled by the current bucket's batch size, as on stock.
    scale = Temporarily(ModuleParts(default).group, batch_size=ModuleParts(parts.current).group.batch_size)
    with in_default_bucket(module), scale:
        init()
    for key, bucket in parts.buckets.items():
        names = frozenset(ModuleParts(bucket).param_names)
        optimizer.warn_if_workers_may_differ(default, key, names, pool_of(module).family)


@patch(BUCKETING, "BucketingModule.update", "names")
def update_of_buckets(original: Original, module: BucketingModule) -> None:
    """Follow names in buckets that were bound without mxfix, too."""
    pool_of(module)
    return original()
