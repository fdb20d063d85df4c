"""The private parts of MXNet's modules."""

from __future__ import annotations

import operator
from typing import Any, Callable, Hashable

from mxfix.host import mx
from mxfix.host.private import Private, PrivateView
from mxfix.host.types import BucketingModule, Context, DataDesc, ExecutorGroup, Module, NDArray, Symbol
from mxfix.undo import Temporarily


class ModuleParts(PrivateView):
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
    compression_params: Private[Any] = Private("_compression_params")
    update_on_kvstore: Private[bool | None] = Private("_update_on_kvstore")

    def follow_group(self) -> None:
        """Describe the inputs and outputs as the executor group does."""
        module, group = self.owner, self.owner._exec_group
        module._data_shapes, module._label_shapes = group.data_shapes, group.label_shapes
        module._output_names = group.output_names


class BucketingParts(PrivateView):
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


class SequentialParts(PrivateView):
    modules: Private[list[Any]] = Private("_modules")
    metas: Private[list[dict[str, Any]]] = Private("_metas")  # the keywords of `add`, for each module


def default_bucket(module: BucketingModule) -> Module:
    return module._buckets[module._default_bucket_key]


# These two are read for every batch, and cost no Python call.
group_of: Callable[[Module], ExecutorGroup] = operator.attrgetter("_exec_group")
buckets_of: Callable[[BucketingModule], dict[Hashable, Module]] = operator.attrgetter("_buckets")


def forget_host_copy(module: Module) -> None:
    """`bind` asserts that a module without weights has none."""
    module._arg_params = module._aux_params = None


def handing_over(module: BucketingModule, built: tuple[Symbol, list[str], list[str]], fixed: list[str]) -> Temporarily:
    """Inside a `with` statement, MXNet gets this in place of a new result of `sym_gen`."""
    generator = "_call_sym_gen" if hasattr(module, "_call_sym_gen") else "_sym_gen"
    return Temporarily(module, _fixed_param_names=fixed, **{generator: lambda key: built})


def call_with_names_from(counters: dict[str, int], build: Callable[[], Any]) -> Any:
    """Number unnamed layers from `counters` on, while the program's own counters run on as they would have."""
    manager = mx.name.NameManager.current
    running = manager._counter
    manager._counter = dict(counters)
    try:
        return build()
    finally:
        for hint, count in manager._counter.items():
            running[hint] = running.get(hint, 0) + count - counters.get(hint, 0)
        manager._counter = running


def name_counters() -> dict[str, int]:
    """Before 1.3, where all graphs share them."""
    return dict(mx.name.NameManager.current._counter)
