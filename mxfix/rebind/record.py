"""All that mxfix knows of the modules that share weights.

A module, bucketing module, executor group or executor carries one attribute of ours, `_mxfix`. None of these
records refers back to its module, so a module that is dropped is freed at once.
"""

from __future__ import annotations

from typing import Any, Hashable

from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.training.family import Family, Share, share_of
from mxfix.usage import Tally

NEVER_RUN, UNKNOWN = -1, -2


class Member:
    """The record of a Module."""

    def __init__(self, share: Share) -> None:
        self.share = share
        self.generation = UNKNOWN
        self.buckets: Any = None
        self.tally = Tally()
        self.analysis: Any = None
        # The inputs as they were bound: the source of dtype and layout.
        self.descriptions: dict[str, Any] = {}
        self.plans: Recent[Any] = Recent(64)
        self.unrolled: Recent[Any] = Recent(16)
        self.requested: Any = None
        self.kept: dict[Hashable, Any] = {}
        self.monitors: list[Any] = []
        # Sums of grad_req="add", held while the module is bound for inference.
        self.accumulated: list[dict[str, Any]] = []
        self.arranged_labels: Any = None

    @property
    def family(self) -> Family:
        return self.share.family

    def note_bind(self, module: Any) -> None:
        self.descriptions = descriptions_of(module)
        self.plans.clear()
        self.kept.clear()
        module._exec_group._mxfix = True  # a reshape keeps the mark; a bind by stock MXNet does not

    def adopt_stock_bind(self, module: Any) -> None:
        if module.binded and not hasattr(module._exec_group, "_mxfix"):
            self.accumulated = []
            self.family.take_states(module._exec_group)
            self.note_bind(module)


class ExecutorNotes:
    def __init__(self, weights_version: int = UNKNOWN) -> None:
        self.weights_version = weights_version
        self.unrolled: Any = None
        self.fused: bool | None = None
        self.weight_bytes: int | None = None


def notes_of(executor: Any) -> ExecutorNotes:
    try:
        return executor._mxfix
    except AttributeError:
        return vars(executor).setdefault("_mxfix", ExecutorNotes())


def member_of(module: Any) -> Member:
    member: Member | None = getattr(module, "_mxfix", None)
    if member is None:
        member = module._mxfix = Member(share_of(module))
    if member.generation != settings.generation:
        # Stock MXNet may have had the module in the meantime.
        member.adopt_stock_bind(module)
        member.plans.clear()
        member.kept.clear()
        if module.binded:
            notes_of(module._exec_group.execs[0]).weights_version = UNKNOWN
        member.generation = settings.generation
    return member


def descriptions_of(module: Any) -> dict[str, Any]:
    return {description.name: description for description in [*module._data_shapes, *(module._label_shapes or ())]}
