"""Where the RNN operator must not be used. All of it was found on CPU builds.

Two more of its faults are avoided by the way in which it is used:
- 1.3 and 1.4 give wrong gradients in its second direction, so a backward loop runs forward on reversed data.
- Without MKLDNN it cannot add to a gradient, as grad_req="add" asks, so it never reads a variable directly.
"""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

from mxfix import host
from mxfix.graph.sizes import InputAxis
from mxfix.host import mx
from mxfix.host.types import Context
from mxfix.transforms.fuse.chains import Chain
from mxfix.transforms.fuse.loop_graph import LoopGraph


class FusionUse(NamedTuple):
    """How the fused graph will be run."""

    context: Context | None = None  # the CPU
    gradients: bool = False
    dtypes: Mapping[str, str] = {}  # of the inputs, where they are known, such as "float32"
    rolls: bool = False  # in inference, what cannot be fused may become a `foreach`
    batch: tuple[InputAxis, ...] = ()  # with `rolls`, the axes that hold the rows

    @property
    def device(self) -> Context:
        return self.context or mx.cpu()


class Limit(NamedTuple):
    reason: str
    holds: Callable[[FusionUse], bool]


def release() -> tuple[int, ...]:
    return tuple(map(int, mx.__version__.split(".")[:2]))


LIMITS = [
    Limit(
        "before MXNet 1.3 the RNN operator does not run on the CPU",
        lambda use: use.device.device_type != "gpu" and release() < (1, 3),
    ),
    Limit(
        "under NumPy shape semantics a state cannot follow the batch size",
        lambda use: host.zero_is_a_size(),
    ),
]


def has_gradients_after_inference() -> bool:
    """Whether `backward` may follow `forward(is_train=False)`."""
    return release() >= (1, 6)


def objection(use: FusionUse) -> str | None:
    """Why nothing can be fused for this use."""
    return next((limit.reason for limit in LIMITS if limit.holds(use)), None)


def objection_to(facts: LoopGraph, chain: Chain, dtype: str) -> str | None:
    """Why this chain cannot be fused."""
    if dtype != "float32":
        return f"it computes in {dtype}, and only float32 is fused"
    if any("__ctx_group__" in facts.node(step.output).attrs for step in chain.steps):
        return "it is placed on devices by ctx_group"
    weights = [facts.graph.nodes[index] for index in facts.variables_behind(chain.weights)]
    if any(node.attrs.get("__storage_type__", "0") != "0" for node in weights):
        return "it has sparse weights"
    return None
