"""Finds, by shape inference alone, what would stop a BucketingModule."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Callable, Hashable, Iterator, NamedTuple

from mxfix.graph import partial_reads
from mxfix.graph.analysis import Analysis
from mxfix.host import mx
from mxfix.host.types import DataIter
from mxfix.module.inputs.batch import Reading, Signature, Unreadable, Wanted, first_part, read
from mxfix.module.inputs.descriptions import described, rows_of, with_rows
from mxfix.module.inputs.fitting import WEIGHTS, ShapeMismatch, Target, fit_inputs, misshapen_weights
from mxfix.module.rebind.matching import match_batch
from mxfix.module.rebind.planning import run_of
from mxfix.tables import table

_BATCHES_NAMED = 20


class _Kind(NamedTuple):
    """Batches that are run alike."""

    key: Hashable
    signature: Signature


def check_buckets(sym_gen: Callable[[Any], Any], data_iter: DataIter, default_bucket_key: Hashable = None) -> None:
    """Fail with one table of every batch whose key does not fit, and every weight that buckets cannot share.

    The iterator is read once, and reset before and after. Nothing is bound or trained.
    """
    __tracebackhide__ = True
    kinds, numbers = _kinds_of_batch(data_iter)
    if not kinds:
        raise AssertionError("check_buckets: the iterator yields no batch.")
    default_key = getattr(data_iter, "default_bucket_key", None) if default_bucket_key is None else default_bucket_key
    if default_key is None:
        raise TypeError("check_buckets needs default_bucket_key, since the iterator has no attribute of that name.")
    family = _Family(sym_gen, default_key, data_iter, kinds)
    rows = [
        (
            _listed(numbers[kind]),
            repr(kind.key),
            " ".join(map(str, kind.signature.data + kind.signature.labels)),
            problem,
        )
        for kind, reading in kinds.items()
        for problem in family.problems(kind.key, reading)
    ]
    if rows:
        count = f"{len(rows)} problem{'s' * (len(rows) > 1)} in {sum(map(len, numbers.values()))} batches"
        raise AssertionError(f"check_buckets found {count}:\n{table(['batches', 'key', 'shapes', 'problem'], rows)}")


def _kinds_of_batch(data_iter: DataIter) -> tuple[dict[_Kind, Reading], dict[_Kind, list[int]]]:
    """One batch for each key and set of shapes, and the numbers of all like it."""
    reset = getattr(data_iter, "reset", lambda: None)
    kinds, numbers = {}, defaultdict(list)
    reset()
    for number, batch in enumerate(data_iter):
        try:
            reading = read(batch, Wanted(labels=False, bound_shapes=None))
        except Unreadable:
            raise AssertionError(f"check_buckets: batch {number} has no list of arrays as its data.") from None
        kind = _Kind(getattr(first_part(batch), "bucket_key", None), reading.signature)
        kinds[kind] = reading
        numbers[kind].append(number)
    reset()
    return kinds, numbers


def _listed(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _BATCHES_NAMED} more" if len(numbers) > _BATCHES_NAMED else ""
    return ", ".join(map(str, numbers[:_BATCHES_NAMED])) + more


class _Family:
    def __init__(
        self, sym_gen: Callable[[Any], Any], default_key: Hashable, data_iter: DataIter, kinds: dict[_Kind, Reading]
    ) -> None:
        self.sym_gen, self.default_key = sym_gen, default_key
        self.descriptions: dict[str, Any] = {}
        self.weights: dict[str, Any] = {}
        default = self._target(default_key)
        self.data = described(getattr(data_iter, "provide_data", None), {})
        labels = described(getattr(data_iter, "provide_label", None), {})
        for kind, reading in kinds.items():
            if not self.data and kind.key == default_key:
                self.data, labels = (side.inputs for side in match_batch(default, reading))
        self.data = [each for each in self.data if each.name in default.data_names]
        self.descriptions = {each.name: each for each in [*self.data, *labels]}
        try:
            found = fit_inputs(default, self.data, labels).devices[0].named
        except ShapeMismatch as misfit:
            problem = f"the default bucket, {default_key!r}, cannot run the iterator's shapes {dict(self.data)}"
            raise AssertionError(f"check_buckets: {problem}. {misfit.reason}") from None
        self.states = _growing_with_the_batch(default, self.data, labels, found)
        self.weights = {name: shape for name, shape in found.items() if name not in _inputs(default) | self.states}
        self.reference = run_of(default.analysis, self.data, keep=False)
        self.lengths_vary = len({kind.signature.data for kind in kinds}) > 1

    def _target(self, key: Hashable) -> Target:
        with mx.name.NameManager():
            symbol, data_names, label_names = self.sym_gen(key)
        analysis = Analysis(symbol)
        order = [*self.descriptions, *(data_names or ()), *(label_names or ())]
        data, labels = (
            [name for name in dict.fromkeys(order) if name in (names or ()) and name in analysis.names]
            for names in (data_names, label_names)
        )
        return Target(analysis, data, labels, self.descriptions, self.weights, [1])

    def problems(self, key: Hashable, reading: Reading) -> Iterator[str]:
        if key is None:
            yield "The batch has no bucket key."
            return
        try:
            target = self._target(key)
        except Exception as error:
            yield f"sym_gen raised {error!r}."
            return
        for name in sorted(target.analysis.names - _inputs(target) - self.states - set(self.weights)):
            yield f"The default bucket, {self.default_key!r}, has no weight {name!r}."
        data, labels = (side.inputs for side in match_batch(target, reading))
        try:
            fit_inputs(target, data, labels)
        except ShapeMismatch as misfit:
            others = misshapen_weights(target.analysis, dict(data), self.weights) if misfit.kind == WEIGHTS else {}
            yield from others.values() or [misfit.reason]
            return
        run = run_of(target.analysis, data, keep=False)
        doubt = run and partial_reads.doubt(run, self.reference)
        full_length = [with_rows(each, rows_of(self.data)) for each in data] == self.data
        if doubt and (self.lengths_vary or not full_length):
            yield f"The graph {doubt}."


def _growing_with_the_batch(target: Target, data: list[Any], labels: list[Any], shapes: dict[str, Any]) -> set[str]:
    """Nobody tells us `state_names`, but a weight has no row for each example."""
    more = rows_of(data) + 1
    try:
        larger = (
            fit_inputs(target, *([with_rows(each, more) for each in side] for side in (data, labels))).devices[0].named
        )
    except ShapeMismatch:
        return set()
    return {name for name, shape in larger.items() if shape != shapes[name] and more in shape}


def _inputs(target: Target) -> set[str]:
    return {*target.data_names, *target.label_names}
