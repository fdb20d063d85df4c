"""Weights, in Module, BucketingModule and SequentialModule."""

from __future__ import annotations

import contextlib
from typing import Any

from mxfix import host
from mxfix.host import blocks, mx
from mxfix.host.modules import ModuleParts, SequentialParts, default_bucket
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Batch, BucketingModule, Method, Module
from mxfix.module import bucketing, rebind, training
from mxfix.patching import patch
from mxfix.settings import settings
from mxfix.subgraphs import control_flow, partitioning

MODULE, BUCKETING = "mxnet.module.module", "mxnet.module.bucketing_module"
_MXNETS_DEFAULT: Any = object()


@patch(MODULE, "Module.get_params", "names rebind")
def get_params(original: Method, module: Module) -> Any:
    """Include updates made through any module that shares the weights."""
    if settings.is_on("names"):
        training.parameters.before_reading(module)
    reads_devices = ModuleParts(module).params_dirty
    if reads_devices:
        training.stores.refuse_to_pull_old_rows(module)
    params = original()
    if reads_devices:
        training.parameters.copies_agree(module)
    return params


@patch(MODULE, "Module.prepare", "names", optional=True, needed=lambda: "prepare" in vars(mx.mod.Module))
def prepare(original: Method, module: Module, data_batch: Batch, sparse_row_id_fn: Any = None) -> None:
    """Refuse to fetch old rows over the new values of a sparse weight that cannot reach the kvstore."""
    if sparse_row_id_fn is not None:
        training.stores.refuse_to_pull_old_rows(module)
    return original(data_batch, sparse_row_id_fn)


def _adoptable_labels(module: Module) -> list[str]:
    """Once there is an optimizer, taking a name from the parameters would move the others' indices."""
    return [] if module.optimizer_initialized else rebind.labels.unlisted_labels(module)


def _request(
    initializer: Any, arg_params: Any, aux_params: Any, allow_missing: bool, allow_extra: bool
) -> training.loading.WeightRequest:
    initializer = mx.init.Uniform(0.01) if initializer is _MXNETS_DEFAULT else initializer
    return training.loading.WeightRequest(arg_params, aux_params, allow_missing, allow_extra, initializer)


@patch(MODULE, "Module.init_params", "names rebind checkpoints control_flow")
def init_params(
    original: Method,
    module: Module,
    initializer: Any = _MXNETS_DEFAULT,
    arg_params: Any = None,
    aux_params: Any = None,
    allow_missing: bool = False,
    force_init: bool = False,
    allow_extra: bool = False,
) -> None:
    """Write all the weights, in either packing, or refuse and change nothing. Keep those that are left out."""
    arg_params, aux_params = control_flow.checkpoints.as_listed(
        control_flow.checkpoints.symbol_of(module), arg_params, aux_params
    )
    request = _request(initializer, arg_params, aux_params, allow_missing, allow_extra)
    if not module.binded or (module.params_initialized and not force_init):
        return original(request.initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
    checks = settings.is_on("checkpoints")
    if checks:
        request = training.loading.for_init([module], request, _adoptable_labels)
    for_the_store = _compare_with_store(module, request)
    if allow_missing and module.params_initialized and request.can_be_read() and settings.is_on("names"):
        training.parameters.fetch_omitted(module, {*request.params().arguments, *request.params().auxiliary})
    if checks:
        _write_whole(original, module, request, force_init)
    else:
        original(request.initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
    training.parameters.copies_agree(module)
    training.family.family_of(module).weights_changed()
    training.family.family_of(module).weights_were_loaded = False
    return for_the_store.note_in(module)


def _write_whole(original: Method, module: Module, request: training.loading.WeightRequest, force_init: bool) -> None:
    """A label that was not listed stays a weight, as on stock, unless stock would fail for want of its value."""
    if request.can_be_read() and request.arg_params is not None and not request.allow_missing:
        absent = [name for name in ModuleParts(module).arg_params if name not in request.arg_params]
        if absent:  # the check lets nothing else be missing
            rebind.labels.adopt_labels(module, absent)
    initializer = request.initializer
    if initializer is not None:
        initializer = training.loading.GuardedInitializer(module, initializer, _adoptable_labels)
    can_fail = module.params_initialized and (request.runs_initializer() or not request.can_be_read())
    with training.parameters.HostRollback(module) if can_fail else contextlib.nullcontext():
        given = request.arg_params, request.aux_params
        original(initializer, *given, request.allow_missing, force_init, request.allow_extra)
    if initializer is not None and initializer.labels:
        rebind.labels.adopt_labels(module, initializer.labels)


def _compare_with_store(module: Module, request: training.loading.WeightRequest) -> training.stores.NewWeights:
    if not settings.is_on("names"):
        return training.stores.NewWeights(set(), set(), {})
    training.master_copies.note(module)
    unknown = dict.fromkeys(ModuleParts(module).param_names)
    if not request.can_be_read():
        return training.stores.compare_with_store(module, unknown)
    return training.stores.compare_with_store(
        module, {**(unknown if request.runs_initializer() else {}), **request.params().arguments}
    )


@patch(MODULE, "Module.set_params", "names rebind checkpoints control_flow")
def set_params(
    original: Method,
    module: Module,
    arg_params: Any,
    aux_params: Any,
    allow_missing: bool = False,
    force_init: bool = True,
    allow_extra: bool = False,
) -> None:
    """Write a partial set of weights whole or not at all, and make it reach the kvstore and those who share them."""
    arg_params, aux_params = control_flow.checkpoints.as_listed(
        control_flow.checkpoints.symbol_of(module), arg_params, aux_params
    )
    if not (allow_missing and module.binded) or (module.params_initialized and not force_init):
        return original(arg_params, aux_params, allow_missing, force_init, allow_extra)  # on to `init_params`
    request = training.loading.WeightRequest(arg_params, aux_params, allow_missing, allow_extra)
    if settings.is_on("checkpoints"):
        request = training.loading.for_partial_set(module, request)
    for_the_store = _compare_with_store(module, request)
    original(request.arg_params, request.aux_params, allow_missing, force_init, allow_extra)
    training.parameters.devices_changed(module)
    training.family.family_of(module).weights_were_loaded = False
    return for_the_store.note_in(module)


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
    original: Method,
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
            request = training.loading.for_init(members, request, _adoptable_labels)
    original(request.initializer, request.arg_params, request.aux_params, allow_missing, force_init, allow_extra)


@patch(BUCKETING, "BucketingModule.get_params", "names")
def get_params_of_buckets(original: Any, module: BucketingModule) -> Any:
    """Return every bucket's weights, whichever is current."""
    return original.__func__(bucketing.default.seen_from_default_bucket(module))


@patch(BUCKETING, "BucketingModule.set_params", "names")
def set_params_of_buckets(
    original: Method,
    module: BucketingModule,
    arg_params: Any,
    aux_params: Any,
    allow_missing: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Set weights that the current bucket does not use, too."""
    # A full set goes on to `init_params`, and an override of that is to see the current bucket.
    with bucketing.default.in_default_bucket(module) if allow_missing else contextlib.nullcontext():
        return original(arg_params, aux_params, allow_missing, *args, **kwargs)


@patch(BUCKETING, "BucketingModule.init_params", "names")
def init_params_of_buckets(original: Method, module: BucketingModule, *args: Any, **kwargs: Any) -> None:
    """Initialise every bucket's weights, whichever is current."""
    with bucketing.default.in_default_bucket(module):
        return original(*args, **kwargs)


@patch("mxnet.gluon.parameter", "Parameter.set_data", "partitioning", needed=host.fuses_by_default)
def set_data(original: Method, parameter: Any, data: Any) -> None:
    """Make the new value reach a fused block that has run with `static_shape`."""
    for array in blocks.arrays_of(parameter) if partitioning.copies.ledger.first_runs else ():
        partitioning.copies.ledger.before_writing(array, data)
    return original(data)
