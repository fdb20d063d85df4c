"""Which bucket runs a batch.

The declared rule; else the announced key; else a bucket known for these shapes; else a derived key; else a refusal.
A key that was not announced needs proof, and has to be the only one on its rung that has any.
"""

from __future__ import annotations

from typing import Hashable, Iterator

from mxfix import events
from mxfix.errors import BucketError, MxfixError
from mxfix.graph.sizes import InputAxis
from mxfix.host.modules import buckets_of
from mxfix.module.bucketing import keys
from mxfix.module.bucketing.pool import Choice
from mxfix.module.bucketing.proof import Proof
from mxfix.module.bucketing.trials import Trials
from mxfix.module.inputs.descriptions import rows_of
from mxfix.module.inputs.fitting import BATCH, WEIGHTS, ShapeMismatch, headline
from mxfix.module.rebind.plan import Plan

_RULE = "mxfix.set_key_rule(module, rule)"


class Ladder:
    def __init__(self, trials: Trials) -> None:
        self.trials, self.pool = trials, trials.pool

    def choose(self, announced: Hashable, described: bool) -> Choice:
        trials = self.trials
        if self.pool.rule is not None:
            key = self.pool.rule(dict(trials.shapes))
            try:
                return Choice(key, trials.attempt(key))
            except ShapeMismatch as misfit:
                raise self._refusal(f"Bucket {key!r}, which the key rule chose,", misfit) from None
        if announced is None:
            # Stock hands None to sym_gen like any other key, and some accept it.
            plan = trials.plan(None) if described or None in buckets_of(trials.module) else None
            return self._search(None, None) if plan is None else Choice(None, plan)
        self.pool.announced.add(announced, None)
        try:
            plan = trials.attempt(announced)
        except ShapeMismatch as misfit:
            if misfit.kind in (WEIGHTS, BATCH) or misfit.has_own_remedy:
                raise self._refusal(f"Bucket {announced!r}", misfit) from None
            return self._search(announced, misfit)
        return self._doubted(announced, plan)

    def _doubted(self, key: Hashable, plan: Plan) -> Choice:
        trials, known = self.trials, self.pool.known
        analysis = self.pool.graph(trials.module, key).analysis
        if trials.has_run_these(key) or not (analysis.slices or analysis.regroups):
            return Choice(key, plan)
        habit = self.pool.habit()
        # Without a declared layout, time may lie on the axis that passes for the batch's.
        axes = trials.changed_axes(habit.known, of_the_batch=False) or trials.changed_axes(
            habit.known, of_the_batch=True
        )
        if habit.explains(key, trials.shapes, axes):
            return Choice(key, plan)
        if trials.has_run_the_like(key) and not analysis.slices:
            return Choice(key, plan)
        doubt = trials.doubt(key, plan.data)
        # Data that always has full length, with a key that says how much of it to read, is a known idiom.
        if doubt is None or (len(known) < 2 and trials.has_run_the_like(trials.default_key)):
            return Choice(key, plan, trusted=doubt is None)
        message = f"{headline(f'Bucket {key!r} runs', plan.data, trials.bound)}\nIts graph {doubt}, as on stock MXNet."
        remedy = f"Announce the key of the batch's length; or, if this is meant, declare the keys with {_RULE}."
        notice = events.Notice(events.WARN, "bucket key in doubt", message, remedy, BucketError)
        return Choice(key, plan, notice, trusted=False)

    def _rungs(self, origin: Hashable, lengths: list[InputAxis], rows: list[InputAxis]) -> Iterator[list[Hashable]]:
        trials, known = self.trials, self.pool.known
        yield keys.spliced(origin, [key for key in known if trials.has_run_the_like(key)])
        yield keys.derived(origin, known, trials.shapes, lengths)
        yield keys.derived(origin, known, trials.shapes, lengths + rows)
        if not trials.weight_misfits:
            yield [*buckets_of(trials.module), *self.pool.announced, *keys.indices(known, lengths or rows)]

    def _search(self, announced: Hashable, misfit: ShapeMismatch | None) -> Choice:
        trials, known = self.trials, self.pool.known
        used = dict.fromkeys([trials.default_key, *known, *buckets_of(trials.module), *self.pool.evicted])
        origins = [announced] if announced is not None else [key for key in used if key is not None]
        lengths, rows = (trials.changed_axes(known, of_the_batch) for of_the_batch in (False, True))
        proof = Proof(trials, lengths, rows)
        trials.weight_misfits.clear()
        tried, proven = {announced: None}, []
        for rung in self._rungs(origins[0], lengths, rows):
            candidates = [key for key in dict.fromkeys(rung) if key not in tried]
            tried.update(dict.fromkeys(candidates))
            proven = [key for key in candidates if proof.holds(origins, key)]
            if proven:
                break
        plan = trials.plan(proven[0]) if proven else None
        if plan is not None and (len(proven) == 1 or len(set(map(trials.json, proven))) == 1):
            return Choice(proven[0], plan, self._repair(announced, proven[0]))
        fitting = proven or [key for key in tried if key != announced and trials.uses_the_batch(key)]
        raise self._no_one_key(announced, misfit or self._misfit_of_default(), fitting)

    def _repair(self, announced: Hashable, key: Hashable) -> events.Notice:
        inputs = " and ".join(f"input {each.name!r} of shape {each.shape}" for each in self.trials.data)
        if announced is None:
            cause, problem = "missing bucket key", f"A batch with {inputs} has no bucket key"
        else:
            cause, problem = "wrong bucket key", f"Bucket {announced!r} cannot run {inputs}"
        remedy = f"Give each batch the key of its own length, or declare the keys with {_RULE}."
        message = f"{problem}; bucket {key!r} is the one that fits."
        return events.Notice(events.REPAIR, cause, message, remedy, BucketError)

    def _no_one_key(self, announced: Hashable, misfit: ShapeMismatch, fitting: list[Hashable]) -> MxfixError:
        by_weight = self.trials.weight_misfits
        misfit.remedy = f"Correct the batch or its key, or declare keys with {_RULE}."
        if len(fitting) > 1:
            misfit.reason += f"\nBuckets {', '.join(map(repr, fitting[:8]))} all fit, and nothing shows which is meant."
        elif fitting:
            misfit.reason += f"\nBucket {fitting[0]!r} fits, but may be meant for another length or another network."
        elif by_weight:
            others = [f"Bucket {key!r} cannot either: {other.reason}" for key, other in by_weight.items()]
            misfit.reason = "\n".join([misfit.reason, *others[:2]])
            misfit.remedy = next(iter(by_weight.values())).remedy
        else:
            misfit.reason += "\nNo other key is known to fit."
        return self._refusal("A bucket with no key" if announced is None else f"Bucket {announced!r}", misfit)

    def _misfit_of_default(self) -> ShapeMismatch:
        try:
            self.trials.attempt(self.trials.default_key)
        except ShapeMismatch as misfit:
            misfit.reason = f"Nor can the default bucket, {self.trials.default_key!r}. {misfit.reason}"
            return misfit.to_keep()
        return ShapeMismatch("missing bucket key", f"The batch of {rows_of(self.trials.data)} rows announces none.", "")

    def _refusal(self, subject: str, misfit: ShapeMismatch) -> MxfixError:
        misfit.inputs = misfit.inputs or [*self.trials.data, *self.trials.labels]
        return misfit.refusal(subject, self.trials.bound, BucketError)
