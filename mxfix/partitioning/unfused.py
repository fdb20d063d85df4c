"""Runs an executor's graph unfused, for the passes that its fused operators would get wrong.

MKLDNN fuses whenever no gradient is asked for. It then has no `Dropout` and no batch statistics left for a pass with
`is_train=True`, and its operators keep the weights that they saw first.
"""

from __future__ import annotations

import re
from typing import Any, Collection

from mxfix import events
from mxfix.graph import roles
from mxfix.graph.model import Node
from mxfix.host import mx
from mxfix.host.executors import ExecutorParts
from mxfix.host.running import run_cached
from mxfix.host.types import Executor, Method, NDArray
from mxfix.shapes.inference import graph_of

_FUSED = "_mxfix_fused"


class _Graph:
    """Shared by an executor and all that are reshaped from it, as their weights are."""

    def __init__(self) -> None:
        self.has_run = False
        self.writes = 0  # to weights that are copied
        self.operator: Any = None
        self._lost_training: bool | None = None
        self._copied: frozenset[str] | None = None

    def has_lost_training(self, executor: Executor) -> bool:
        if self._lost_training is None:
            left = re.findall(r"^Op:(\w+), Name=(.*)$", executor.debug_str(), re.MULTILINE)
            nodes = [node for node in graph_of(ExecutorParts(executor).symbol).nodes if _differs_in_training(node)]
            wanted = [(node.op, node.name) for node in nodes]
            self._lost_training = sum(map(set(wanted).__contains__, left)) < len(wanted)
        return self._lost_training

    def note_writes(self, executor: Executor, names: Collection[str]) -> None:
        if self._copied is None:
            self._copied = frozenset(roles.copied_by_fused_operators(graph_of(executor.get_optimized_symbol())))
        self.writes += not self._copied.isdisjoint(names)


class _Fused:
    def __init__(self, graph: _Graph) -> None:
        self.graph = graph
        self.writes_at_first_run: int | None = None


def _differs_in_training(node: Node) -> bool:
    if node.op == "Dropout":
        return float(node.attrs.get("p", 0.5)) > 0
    return node.op == "BatchNorm" and not node.flag("use_global_stats")


def watch(executor: Executor) -> None:
    setattr(executor, _FUSED, _Fused(_Graph()))


def follow_reshape(old: Executor, new: Executor) -> None:
    if _FUSED in vars(old):
        setattr(new, _FUSED, _Fused(vars(old)[_FUSED].graph))


def note_writes(executor: Executor, names: Collection[str]) -> None:
    fused: _Fused | None = vars(executor).get(_FUSED)
    if fused is not None and fused.graph.has_run:
        fused.graph.note_writes(executor, names)


def forward(original: Method, executor: Executor, is_train: bool, arrays: dict[str, Any]) -> list[NDArray]:
    fused: _Fused | None = vars(executor).get(_FUSED)
    if fused is None:
        return original(is_train, **arrays)
    graph = fused.graph
    if arrays:
        note_writes(executor, arrays)
    if fused.writes_at_first_run is None:
        fused.writes_at_first_run, graph.has_run = graph.writes, True
    if fused.writes_at_first_run == graph.writes and not (is_train and graph.has_lost_training(executor)):
        return original(is_train, **arrays)
    if arrays:
        original(False, **arrays)  # it checks and copies them
    events.fixed("run unfused", "A fused executor was run in training mode or with new weights; it ran unfused.")
    symbol = ExecutorParts(executor).symbol
    graph.operator = graph.operator or mx.nd.CachedOp(symbol)
    results = run_cached(graph.operator, symbol, {**executor.arg_dict, **executor.aux_dict}, is_train)
    with mx.autograd.pause():
        for position, result in enumerate(results):
            if executor.outputs[position].shape == result.shape:
                result.copyto(executor.outputs[position])
            else:  # its shape is known only once it has run
                executor.outputs[position] = result
    return executor.outputs


def quick_lane(original: Method, checked: Method) -> Method:
    """Most passes need nothing, and a small network answers so fast that each Python call shows."""

    def forward(self: Executor, is_train: bool = False, **arrays: Any) -> list[NDArray]:
        fused = self.__dict__.get(_FUSED)
        if fused is None or not (is_train or arrays or fused.writes_at_first_run != fused.graph.writes):
            return original(self, is_train, **arrays)
        return checked(self, is_train, **arrays)

    return forward
