"""The private parts of MXNet's modules."""

from __future__ import annotations

from typing import Any, Callable, Hashable

from mxfix.host.private import Private, View
from mxfix.host.types import BucketingModule, Context, DataDesc, ExecutorGroup, Module, NDArray, Symbol


class ModuleParts(View):
    symbol: Private[Symbol] = Private("_symbol")
    group: Private[ExecutorGroup] = Private("_exec_group")
    contexts: Private[list[Context]] = Private("_context")
    workload: Private[list[float]] = Private("_work_load_list")
    grad_req: Private[Any] = Private("_grad_req")

    data_names: Private[list[str]] = Private("_data_names")
    label_names: Private[list[str]] = Private("_label_names")
    state_names: Private[list[str]] = Private("_state_names")
    param_names: Private[list[str]] = Private("_param_names")
    fixed_param_names: Private[list[str]] = Private("_fixed_param_names")
    aux_names: Private[list[str]] = Private("_aux_names")
    output_names: Private[list[str]] = Private("_output_names")

    data_shapes: Private[list[DataDesc]] = Private("_data_shapes")
    label_shapes: Private[list[DataDesc] | None] = Private("_label_shapes")

    # The host's copy of the weights, and whether the devices have moved on from it.
    arg_params: Private[dict[str, NDArray]] = Private("_arg_params")
    aux_params: Private[dict[str, NDArray]] = Private("_aux_params")
    params_dirty: Private[bool] = Private("_params_dirty")

    optimizer: Private[Any] = Private("_optimizer")
    updater: Private[Any] = Private("_updater")
    kvstore: Private[Any] = Private("_kvstore")
    update_on_kvstore: Private[bool | None] = Private("_update_on_kvstore")
    compression_params: Private[Any] = Private("_compression_params")
    states_to_preload: Private[str | None] = Private("_preload_opt_states")


class BucketingParts(View):
    sym_gen: Private[Callable[[Hashable], Any]] = Private("_sym_gen")
    call_sym_gen: Private[Callable[[Hashable], Any]] = Private("_call_sym_gen")  # from 1.3
    buckets: Private[dict[Hashable, Module]] = Private("_buckets")
    default_key: Private[Hashable] = Private("_default_bucket_key")
    current: Private[Module] = Private("_curr_module")
    current_key: Private[Hashable] = Private("_curr_bucket_key")
    contexts: Private[Any] = Private("_context")  # one, or a list
    workload: Private[list[float] | None] = Private("_work_load_list")
    state_names: Private[list[str]] = Private("_state_names")
    fixed_param_names: Private[list[str]] = Private("_fixed_param_names")
    params_dirty: Private[bool] = Private("_params_dirty")


class SequentialParts(View):
    modules: Private[list[Any]] = Private("_modules")


def default_bucket(module: BucketingModule) -> Module:
    return module._buckets[module._default_bucket_key]
