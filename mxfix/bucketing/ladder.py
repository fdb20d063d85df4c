"""Which bucket runs a batch.

The declared rule; else the announced key; else the one bucket known for these shapes; else the one derived key
that fits; else a refusal.
"""

from __future__ import annotations

from typing import Any, Callable, Hashable, Iterable, Iterator, NamedTuple

from mxfix import events, host
from mxfix.bucketing import keys
from mxfix.bucketing.graphs import graph_of
from mxfix.bucketing.pool import Pool
from mxfix.errors import BucketError, MxfixError
from mxfix.graph import coverage
from mxfix.host.modules import default_bucket
from mxfix.rebind.planning import Plan, run_of
from mxfix.rebind.record import member_of
from mxfix.shapes.batch import batch_axis, rows_of, with_rows
from mxfix.shapes.fitting import BATCH, WEIGHTS, Misfit, headline

_RULE = "mxfix.set_key_rule(module, rule)"


class Choice(NamedTuple):
    key: Hashable
    plan: Plan
    notice: events.Notice | None = None
    trusted: bool = True  # whether this key and these shapes may teach us about others


class Ladder:
    """`attempt` plans the inputs for a key, or raises Misfit. `data` and `labels` describe them."""

    def __init__(
        self, module: Any, buckets: Pool, attempt: Callable[[Hashable], Plan], data: list[Any], labels: list[Any]
    ) -> None:
        self.module, self.buckets, self.attempt, self.data, self.labels = module, buckets, attempt, data, labels
        self.shapes = dict(data)
        self.default_key = module._default_bucket_key
        self.bound = member_of(default_bucket(module)).descriptions
        self.weight_misfits: dict[Hashable, Misfit] = {}

    def choose(self, announced: Hashable, described: bool) -> Choice:
        if self.buckets.rule is not None:
            key = self.buckets.rule({**self.shapes, **dict(self.labels)})
            try:
                return Choice(key, self.attempt(key))
            except Misfit as misfit:
                raise self._refusal(f"Bucket {key!r}, which the key rule chose,", misfit) from None
        if announced is None:
            # Stock hands None to sym_gen like any other key, and some accept it.
            found = self._fitting([None]) if described or None in self.module._buckets else []
            return found[0] if found else self._search(None, None)
        self.buckets.announced.add(announced, None)
        try:
            plan = self.attempt(announced)
        except Misfit as misfit:
            if misfit.kind in (WEIGHTS, BATCH):
                raise self._refusal(f"Bucket {announced!r}", misfit) from None
            return self._search(announced, misfit)
        return self._doubted(announced, plan)

    def _axes(self, of_the_batch: bool) -> list[keys.Axis]:
        axes = [
            (each.name, axis)
            for each in self.data
            for axis in range(len(each.shape))
            if (axis == batch_axis(each)) == of_the_batch
        ]
        return keys.changed_axes(self.buckets.known, self.shapes, axes)

    def _is_like(self, shapes: dict[str, Any]) -> bool:
        """The same shapes, batch size aside."""
        return all(
            each.name in shapes
            and batch_axis(each) < len(shapes[each.name])
            and with_rows(each, shapes[each.name][batch_axis(each)]).shape == shapes[each.name]
            for each in self.data
        )

    def _doubted(self, key: Hashable, plan: Plan) -> Choice:
        known = self.buckets.known
        if known.get(key) == self.shapes:
            return Choice(key, plan)
        # Without a declared layout, time may lie on the axis that passes for the batch's.
        axes = self._axes(of_the_batch=False) or self._axes(of_the_batch=True)
        if key in keys.by_offset(known, self.default_key, self.shapes, axes, fixed=False):
            return Choice(key, plan)
        if key in known and self._is_like(known[key]) and not graph_of(self.module, self.buckets, key).analysis.slices:
            return Choice(key, plan)
        doubt = self._doubt(key, plan)
        # Data that always has full length, with a key that says how much of it to read, is a known idiom.
        if doubt is None or (len(known) < 2 and self._is_like(known.get(self.default_key, {}))):
            return Choice(key, plan, trusted=doubt is None)
        message = f"{headline(f'Bucket {key!r} runs', plan.data, self.bound)}\nIts graph {doubt}, as on stock MXNet."
        remedy = f"Announce the key of the batch's length; or, if this is meant, declare the keys with {_RULE}."
        return Choice(key, plan, events.Notice(events.WARN, "bucket key in doubt", message, remedy, BucketError), False)

    def _doubt(self, key: Hashable, plan: Plan) -> str | None:
        default = default_bucket(self.module)
        trusted_data = [self.bound[name] for name in default._data_names]
        reference = run_of(graph_of(self.module, self.buckets, self.default_key).analysis, trusted_data, {}, keep=True)
        run = run_of(graph_of(self.module, self.buckets, key).analysis, plan.data, {}, keep=False)
        return coverage.doubt(run, reference) if run else None

    def _rungs(self) -> Iterator[list[Any]]:
        known = self.buckets.known
        alike = [key for key, shapes in known.items() if self._is_like(shapes)]
        yield alike
        lengths = self._axes(of_the_batch=False)
        yield keys.by_offset(known, self.default_key, self.shapes, lengths, fixed=True)
        rows = self._axes(of_the_batch=True)
        yield keys.by_offset(known, self.default_key, self.shapes, lengths + rows, fixed=True)
        if not self.weight_misfits:
            yield [*self.module._buckets, *self.buckets.announced, *keys.indices(known, lengths or rows)]

    def _fitting(self, candidates: Iterable[Hashable]) -> list[Choice]:
        found = []
        for key in candidates:
            try:
                found.append(Choice(key, self.attempt(key)))
            except Misfit as misfit:
                if misfit.kind == WEIGHTS:
                    self.weight_misfits[key] = misfit.to_keep()
            except Exception:  # sym_gen does not know this key, which nobody announced
                continue
        return found

    def _search(self, announced: Hashable, misfit: Misfit | None) -> Choice:
        tried = {announced}
        self.weight_misfits.clear()
        found: list[Choice] = []
        for rung in self._rungs():
            candidates = [key for key in dict.fromkeys(rung) if key not in tried]
            tried.update(candidates)
            found = [choice for choice in self._fitting(candidates) if self._uses_all_input(choice)]
            if found:
                break
        if len(found) == 1 or len({self._json(choice.key) for choice in found}) == 1:
            return self._repair(announced, found[0])
        raise self._no_one_key(announced, misfit, found)

    def _uses_all_input(self, choice: Choice) -> bool:
        return self.buckets.known.get(choice.key) == self.shapes or self._doubt(choice.key, choice.plan) is None

    def _json(self, key: Hashable) -> str:
        return host.whole_json(graph_of(self.module, self.buckets, key).analysis.symbol)

    def _repair(self, announced: Hashable, choice: Choice) -> Choice:
        inputs = " and ".join(f"input {each.name!r} of shape {each.shape}" for each in self.data)
        if announced is None:
            cause, problem = "missing bucket key", f"A batch with {inputs} has no bucket key"
        else:
            cause, problem = "wrong bucket key", f"Bucket {announced!r} cannot run {inputs}"
        message = f"{problem}; bucket {choice.key!r} is the one that fits."
        remedy = f"Give each batch the key of its own length, or declare the keys with {_RULE}."
        return choice._replace(notice=events.Notice(events.REPAIR, cause, message, remedy, BucketError))

    def _no_one_key(self, announced: Hashable, misfit: Misfit | None, found: list[Choice]) -> MxfixError:
        if misfit is None:
            misfit = self._misfit_of_default()
        if found:
            misfit.reason += f"\nBuckets {', '.join(repr(choice.key) for choice in found)} all fit, and they differ."
        else:
            others = [f"Bucket {key!r} cannot either: {other.reason}" for key, other in self.weight_misfits.items()]
            misfit.reason = "\n".join([misfit.reason, *(others[:2] or ["No other key is known to fit."])])
        by_weight = next(iter(self.weight_misfits.values()), None) if not found else None
        misfit.remedy = (
            by_weight.remedy if by_weight else f"Correct the batch or its key, or declare keys with {_RULE}."
        )
        return self._refusal("A bucket with no key" if announced is None else f"Bucket {announced!r}", misfit)

    def _misfit_of_default(self) -> Misfit:
        try:
            self.attempt(self.default_key)
        except Misfit as misfit:
            misfit.reason = f"Nor can the default bucket, {self.default_key!r}. {misfit.reason}"
            return misfit
        return Misfit("missing bucket key", f"The batch of {rows_of(self.data)} rows announces none.", "")

    def _refusal(self, subject: str, misfit: Misfit) -> MxfixError:
        misfit.inputs = misfit.inputs or [*self.data, *self.labels]
        return misfit.refusal(subject, self.bound, BucketError)
