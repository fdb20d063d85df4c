"""Runs an executor's graph unfused, for the passes that its fused operators would get wrong.

MKLDNN fuses whenever no gradient is asked for. It then has no `Dropout` and no batch statistics left for a pass with
`is_train=True`, and its operators keep the weights that they saw first.
"""

from __future__ import annotations

import functools
import re
import weakref
from typing import Any, Mapping

from mxfix import events
from mxfix.graph.model import Node
from mxfix.graph.symbols import graph_of
from mxfix.host import lockstep, mx
from mxfix.host.executors import ExecutorParts, lend_monitor, write_inputs
from mxfix.host.lockstep import IN_LOCKSTEP
from mxfix.host.running import run_cached
from mxfix.host.types import Executor, Method, NDArray
from mxfix.subgraphs.ordering.notes import bound_symbol
from mxfix.subgraphs.partitioning import fusion
from mxfix.subgraphs.partitioning.copies import Copies, Layers, ledger, note_writes

FUSED, _TRAINED = "_mxfix_fused", "_mxfix_trained"


class _Graph:
    """What is found out about a fused graph, for an executor and all that are reshaped from it."""

    def __init__(self) -> None:
        self.operator: Any = None
        self._lost_training: bool | None = None
        self._layers: Layers | None = None

    def has_lost_training(self, executor: Executor) -> bool:
        if self._lost_training is None:
            left = re.findall(r"^Op:(\w+), Name=(.*)$", executor.debug_str(), re.MULTILINE)
            nodes = [node for node in graph_of(ExecutorParts(executor).symbol).nodes if _differs_in_training(node)]
            wanted = [(node.op, node.name) for node in nodes]
            self._lost_training = sum(map(set(wanted).__contains__, left)) < len(wanted)
        return self._lost_training

    def layers(self, executor: Executor) -> Layers:
        if self._layers is None:
            symbol = bound_symbol(executor)
            copying = fusion.copying_layers(graph_of(executor.get_optimized_symbol()))
            self._layers = Layers(copying, symbol.list_arguments() + symbol.list_auxiliary_states())
        return self._layers


class _Fused:
    def __init__(self, graph: _Graph) -> None:
        self.graph = graph
        self.has_run = False
        self.copies: Copies | None = None  # a module's executors have none: it replaces them when its weights change


def _differs_in_training(node: Node) -> bool:
    if node.op == "Dropout":
        return float(node.text("p")) > 0
    return node.op == "BatchNorm" and not node.flag("use_global_stats")


def watch(executor: Executor) -> None:
    setattr(executor, FUSED, _Fused(_Graph()))


def follow_reshape(old: Executor, new: Executor) -> None:
    if FUSED in vars(old):
        setattr(new, FUSED, _Fused(vars(old)[FUSED].graph))


def before_writing(arrays: Mapping[str, NDArray], values: Mapping[str, Any]) -> None:
    """Each value is about to be written into the array of its name."""
    for name, value in values.items():
        if name in arrays:
            ledger.before_writing(arrays[name], value)


def _before_training(executor: Executor) -> None:
    """A program updates weights in place, which cannot be seen. So those with gradients count as written."""
    first_runs, readers = vars(executor).get(_TRAINED, (0, ()))
    if first_runs != ledger.first_runs:
        pairs = zip(executor.arg_arrays, executor.grad_arrays or ())
        trained = [array for array, gradient in pairs if gradient is not None]
        readers = [reader for array in trained + executor.aux_arrays for reader in ledger.readers(array)]
        setattr(executor, _TRAINED, (ledger.first_runs, readers))
    note_writes(readers, is_change=True)


def forward(
    original: Method, executor: Executor, is_train: bool, arrays: dict[str, Any], *, in_module: bool
) -> list[NDArray]:
    def run() -> list[NDArray]:
        if IN_LOCKSTEP in vars(executor):
            return lockstep.forward(original, executor, is_train, arrays)
        return original(is_train, **arrays)

    fused: _Fused | None = vars(executor).get(FUSED)
    if ledger.first_runs and arrays:
        before_writing(executor.arg_dict, arrays)
    if fused is None:
        if is_train:
            _before_training(executor)
        return run()
    is_stale = fused.copies is not None and fused.copies.are_stale()
    needs_unfused = is_stale or (is_train and fused.graph.has_lost_training(executor))
    if needs_unfused and write_inputs(executor, arrays):
        return _run_unfused(executor, fused.graph, is_train)
    outputs = run()
    if not (fused.has_run or in_module):
        layers = functools.partial(fused.graph.layers, weakref.proxy(executor))
        fused.copies = Copies(layers, executor.arg_arrays + executor.aux_arrays)
    fused.has_run = True
    return outputs


def _run_unfused(executor: Executor, graph: _Graph, is_train: bool) -> list[NDArray]:
    events.fixed("run unfused", "A fused executor was run in training mode or with new weights; it ran unfused.")
    symbol = ExecutorParts(executor).symbol
    graph.operator = graph.operator or mx.nd.CachedOp(symbol)
    lend_monitor(executor, graph.operator)
    results = run_cached(graph.operator, symbol, {**executor.arg_dict, **executor.aux_dict}, is_train)
    with mx.autograd.pause():
        for position, result in enumerate(results):
            if executor.outputs[position].shape == result.shape:
                result.copyto(executor.outputs[position])
            else:  # its shape is known only once it has run
                executor.outputs[position] = result
    return executor.outputs
