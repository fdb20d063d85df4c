"""Where MXNet keeps the values that `mxfix compare` reads. No patch uses this file, and reading changes nothing."""

from __future__ import annotations

from typing import Any, Iterator, Tuple

from mxfix.host import mx
from mxfix.host.types import Executor, Module, NDArray

Named = Iterator[Tuple[str, NDArray]]

# The method through which a hybridized block or a SymbolBlock runs its graph.
RUN_HYBRIDIZED = "_call_cached_op"


def module_outputs(module: Module) -> Named:
    """Each device's own, since merging them can fail in a program that never asks for it."""
    module = _current(module)
    outputs = zip(*(executor.outputs for executor in module._exec_group.execs))
    for name, copies in zip(module._output_names, outputs):
        yield from _on_each_device(name, list(copies))


def module_weights(module: Module) -> Named:
    """From the devices. `get_params` would also bring the host's copy up to date, and so could hide a fault."""
    mx.nd.waitall()  # BatchNorm may still be moving its statistics, unknown to the engine
    group = _current(module)._exec_group
    for name, copies in zip([*group.param_names, *group.aux_names], [*group.param_arrays, *group.aux_arrays]):
        yield from _on_each_device(name, copies)


def executor_outputs(executor: Executor) -> Named:
    return zip(executor._symbol.list_outputs(), executor.outputs)


def executor_gradients(executor: Executor) -> Named:
    return zip(executor._symbol.list_arguments(), executor.grad_arrays or ())


def trainer_weights(trainer: Any) -> Named:
    """`list_data` refuses sparse weights, and those whose initialisation is still deferred."""
    for parameter in trainer._params:
        yield from _on_each_device(parameter.name, parameter._data or [])


def _current(module: Module) -> Module:
    return module._curr_module if isinstance(module, mx.mod.BucketingModule) else module


def _on_each_device(name: str, copies: list[NDArray]) -> Named:
    for number, copy in enumerate(copies):
        yield (f"{name} on device {number}" if len(copies) > 1 else name), copy
