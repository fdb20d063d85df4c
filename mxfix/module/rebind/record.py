"""What mxfix knows of one Module. The record never refers back to it, so a module that is dropped is freed at once."""

from __future__ import annotations

import copy
from typing import Any

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import Shape
from mxfix.host.modules import ModuleParts, group_of
from mxfix.host.types import Executor, Module, Monitor
from mxfix.module.inputs.descriptions import Described
from mxfix.module.rebind.kept import KeptExecutors
from mxfix.module.rebind.notes import UNKNOWN, holds_weights, notes_of
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.unlabelled import UnlabelledPass
from mxfix.module.rebind.variants import ModuleUse, Variant, Variants, feed_of
from mxfix.module.training.family import Family, Share, share_of
from mxfix.recent import Recent
from mxfix.settings import settings
from mxfix.undo import contents
from mxfix.usage import Tally

MOST_PLANS = 512


class Record:
    def __init__(self, share: Share, owner: int | None = None) -> None:
        self.share = share
        self.owner = owner  # the module's id, which tells it from its copies
        self.borrows = False  # its weights are another module's arrays
        self.generation = UNKNOWN
        self.tally = Tally()
        self.analysis: Analysis | None = None
        # The inputs as they were bound: the source of dtype and layout.
        self.descriptions: Described = {}
        self.variants = Variants()
        self.plans: Recent[Plan] = Recent(MOST_PLANS)
        self.weight_shapes: dict[str, Shape] | None = None
        self.last_reshape: Plan | None = None
        self.kept = KeptExecutors()
        self.monitors: list[Monitor] = []
        # The last batch's plan and labels, if the labels were matched by name.
        self.moved_labels: tuple[Plan, list[Any]] | None = None
        self.unlabelled: UnlabelledPass | None = None  # the last pass, if it was one

    def __reduce__(self) -> tuple[Any, ...]:
        """An unbound module can be pickled, but the executors that were kept for it cannot."""
        return Record, (self.share,)

    @property
    def family(self) -> Family:
        return self.share.family

    def reset(self) -> None:
        """Forget all that was worked out for the present bind."""
        self.plans.clear()
        self.kept.reset()
        self.weight_shapes = self.last_reshape = self.unlabelled = None

    def guarded(self) -> list[Any]:
        """What a bind may change here. Plans are left out: a wrong one is never stored."""
        holders: list[Any] = [vars(self), vars(self.share), self.kept.bindings, self.share.family.states]
        for monitor in self.monitors:
            holders += contents(monitor) if hasattr(monitor, "__dict__") else []
        return holders

    def note_training_pass(self, module: Module) -> None:
        """It moves the auxiliary states, of which a fused predictor of the family may hold a copy."""
        group = group_of(module)
        if group.aux_names and not holds_weights(group.execs[0]):
            self.share.family.weights_changed()

    def note_bind(self, module: Module) -> None:
        self.descriptions = descriptions_of(module)
        self.reset()
        group = group_of(module)
        group._mxfix = True  # a reshape keeps the mark; a bind by stock MXNet does not
        for executor in group.execs:
            notes_of(executor).family = self.family

    def adopt_stock_bind(self, module: Module) -> None:
        if module.binded and not hasattr(group_of(module), "_mxfix"):
            self.analysis = None
            self.family.take_states(group_of(module))
            self.note_bind(module)

    def variant_for(self, module: Module, plan: Plan, model: Executor | None = None) -> Variant | None:
        """`model` is an executor whose dtypes the new ones will keep."""
        with_gradients = tuple(ModuleParts(module).data_names) if module.inputs_need_grad else ()
        feed = feed_of(ModuleParts(module), plan, model) if settings.fuse_loops else None
        use = ModuleUse(bool(module.for_training), with_gradients, bool(self.monitors), feed)
        return self.variants.choose(self.analysis_of(module), plan.unrolled, use)

    def analysis_of(self, module: Module) -> Analysis:
        """Of the graph that was bound. As on stock, another symbol takes effect at the next bind."""
        if self.analysis is None or not module.binded:
            return self.follow_symbol(module)
        return self.analysis

    def follow_symbol(self, module: Module) -> Analysis:
        symbol = ModuleParts(module).symbol
        if self.analysis is None or self.analysis.symbol is not symbol:
            self.analysis = Analysis(symbol)
        return self.analysis


def record_of(module: Module) -> Record:
    record: Record | None = vars(module).get("_mxfix")
    if record is None or record.owner != id(module):
        record = module._mxfix = _new_record(module, record)
    if record.generation != settings.generation:
        # Stock MXNet may have had the module in the meantime.
        record.adopt_stock_bind(module)
        record.reset()
        if module.binded:
            notes_of(group_of(module).execs[0]).weights_version = UNKNOWN
        record.generation = settings.generation
    return record


def _new_record(module: Module, copied: Record | None) -> Record:
    """A shallow copy of a module comes with the original's record, and with its arrays."""
    if copied is not None:
        module._mxfix_share = copy.copy(copied.share)
    record = Record(share_of(module), id(module))
    if copied is not None and module.binded:
        record.borrows, record.descriptions, record.monitors = True, copied.descriptions, copied.monitors
    return record


def descriptions_of(module: Module) -> Described:
    parts = ModuleParts(module)
    return {description.name: description for description in [*parts.data_shapes, *(parts.label_shapes or ())]}
