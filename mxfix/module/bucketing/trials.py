"""Asks the graphs of a BucketingModule about one batch. Nothing is bound."""

from __future__ import annotations

from typing import Callable, Hashable

from mxfix import host
from mxfix.graph import partial_reads
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import InputAxis
from mxfix.host.modules import BucketingParts, default_bucket
from mxfix.host.types import BucketingModule, DataDesc
from mxfix.module.bucketing import keys
from mxfix.module.bucketing.compare_buckets import Outline
from mxfix.module.bucketing.pool import Pool
from mxfix.module.inputs.descriptions import Inputs, batch_axis, with_rows, with_size
from mxfix.module.inputs.fitting import WEIGHTS, ShapeMismatch
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.planning import run_of
from mxfix.module.rebind.record import record_of


class Trials:
    """`attempt` plans the inputs for a key, or raises ShapeMismatch."""

    def __init__(
        self, module: BucketingModule, pool: Pool, attempt: Callable[[Hashable], Plan], inputs: Inputs
    ) -> None:
        self.module, self.pool, self.attempt, self.data, self.labels = module, pool, attempt, *inputs
        self.shapes: InputShapes = dict([*self.data, *self.labels])
        self.default_key = BucketingParts(module).default_key
        self.bound = record_of(default_bucket(module)).descriptions
        self.weight_misfits: dict[Hashable, ShapeMismatch] = {}
        self._plans: dict[Hashable, Plan | None] = {}
        self._outlines: dict[Hashable, Outline] = {}

    def changed_axes(self, known: keys.Known, of_the_batch: bool) -> list[InputAxis]:
        return keys.changed_axes(known, self.shapes, keys.axes_of([*self.data, *self.labels], of_the_batch))

    def batch_axes(self) -> list[InputAxis]:
        return keys.axes_of(self.data, of_the_batch=True)

    def is_like(self, shapes: InputShapes) -> bool:
        """The same shapes, batch size aside."""
        return all(
            each.name in shapes
            and batch_axis(each) < len(shapes[each.name])
            and with_rows(each, shapes[each.name][batch_axis(each)]).shape == shapes[each.name]
            for each in self.data
        )

    def has_run_the_like(self, key: Hashable) -> bool:
        return key in self.pool.known and self.is_like(self.pool.known[key])

    def has_run_these(self, key: Hashable) -> bool:
        return all(self.pool.known.get(key, {}).get(each.name) == each.shape for each in self.data)

    def plan(self, key: Hashable) -> Plan | None:
        """For a key that nobody announced. None if it does not fit, or if sym_gen does not know it."""
        if key not in self._plans:
            self._plans[key] = None
            try:
                self._plans[key] = self.attempt(key)
            except ShapeMismatch as misfit:
                if misfit.kind == WEIGHTS:
                    self.weight_misfits[key] = misfit.to_keep()
            except Exception:
                pass
        return self._plans[key]

    def uses_the_batch(self, key: Hashable) -> bool:
        """Whether the key fits, and its graph uses all of the batch."""
        plan = self.plan(key)
        return plan is not None and (self.has_run_these(key) or self.doubt(key, plan.data) is None)

    def doubt(self, key: Hashable, data: list[DataDesc]) -> str | None:
        """What the key's graph does to such data that the default bucket's does not do to its own."""
        analysis = self._analysis(key)
        if not (analysis.slices or analysis.regroups):
            return None
        trusted_data = [self.bound[name] for name in default_bucket(self.module).data_names]
        reference = run_of(self._analysis(self.default_key), trusted_data, keep=True)
        run = run_of(analysis, data, keep=False)
        return partial_reads.doubt(run, reference) if run else None

    def takes(self, key: Hashable, sizes: dict[InputAxis, int]) -> bool | None:
        """Whether the graph would use all of a batch with these other sizes. None if sym_gen does not know the key."""
        data = self.data
        for axis, size in sizes.items():
            data = [with_size(each, axis.number, size) if each.name == axis.name else each for each in data]
        try:
            self._analysis(key).shapes(dict(data))
        except InferenceError:
            return False
        except Exception:
            return None
        return self.doubt(key, data) is None

    def json(self, key: Hashable) -> str:
        return host.whole_json(self._analysis(key).symbol)

    def outline(self, key: Hashable) -> Outline:
        if key not in self._outlines:
            self._outlines[key] = Outline(self._analysis(key).internals(keep=False).graph)
        return self._outlines[key]

    def _analysis(self, key: Hashable) -> Analysis:
        return self.pool.graph(self.module, key).analysis
