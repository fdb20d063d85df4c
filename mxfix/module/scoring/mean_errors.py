"""MAE, MSE and RMSE as means over all values. Stock gives the mean of each batch one vote, whatever its size."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Dict

from mxfix.host import mx
from mxfix.host.metrics import tallies_after
from mxfix.host.types import Metric, NDArray

Named = Dict[str, NDArray]


class _Output:
    def __init__(self) -> None:
        self.errors, self.values, self.votes = 0.0, 0, 0


class _Sum:
    """Follows one of a metric's tallies since it was last reset. As on stock, each output weighs the same."""

    def __init__(self, metric: Metric, total: float, votes: float) -> None:
        self.metric = metric  # held, so that its id stays its own
        self.before, self.votes = total, votes
        self.outputs: dict[int, _Output] = defaultdict(_Output)
        self.power = 2 if isinstance(metric, mx.metric.RMSE) else 1
        self.is_exact = False

    def add(self, position: int, mean: float, values: int) -> None:
        output = self.outputs[position]
        output.errors += float(mean) ** self.power * values
        output.values, output.votes, self.votes = output.values + values, output.votes + 1, self.votes + 1

    def exact_total(self) -> float:
        means = [(each.errors / each.values) ** (1 / self.power) * each.votes for each in self.outputs.values()]
        return self.before + sum(means)


class MeanErrors:
    """One loop's sums. A metric keeps stock's number, to the bit, until a batch comes that has to weigh less."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str], _Sum] = {}

    def update(self, metric: Metric, labels: Named, outputs: Named, *, is_exact: bool) -> None:
        given, found = _chosen(labels, metric.label_names), _chosen(outputs, metric.output_names)
        if len(given) != len(found):
            return metric.update_dict(labels, outputs)  # MXNet has its own error for this
        for position, (label, output) in enumerate(zip(given, found)):
            for tally in tallies_after(functools.partial(metric.update, [label], [output]), metric):
                held = self._sums.get((id(metric), tally.names.votes))
                if held is None or held.votes != tally.votes:  # it was reset, or other code has updated it
                    held = self._sums[id(metric), tally.names.votes] = _Sum(metric, tally.total, tally.votes)
                held.add(position, tally.added_total, label.size)
                held.is_exact |= is_exact
                tally.write(metric)
                if held.is_exact:
                    setattr(metric, tally.names.total, held.exact_total())
        return None


def _chosen(arrays: Named, names: list[str] | None) -> list[NDArray]:
    return list(arrays.values()) if names is None else [arrays[name] for name in names]
