"""MAE, MSE and RMSE as means over all values. Stock gives the mean of each batch one vote, whatever its size."""

from __future__ import annotations

from typing import Dict

from mxfix.host import mx
from mxfix.host.metrics import TALLIES
from mxfix.host.types import Metric, NDArray

Named = Dict[str, NDArray]


class _Sum:
    """Follows one of a metric's tallies since it was last reset."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric  # held, so that its id stays its own
        self.errors, self.values, self.votes = 0.0, 0, 0
        self.is_exact = False


class MeanErrors:
    """One loop's sums. A metric keeps stock's number, to the bit, until a batch comes that has to weigh less."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str], _Sum] = {}

    def update(self, metric: Metric, labels: Named, outputs: Named, *, is_exact: bool) -> None:
        given, found = _chosen(labels, metric.label_names), _chosen(outputs, metric.output_names)
        if len(given) != len(found):
            return metric.update_dict(labels, outputs)  # MXNet has its own error for this
        tallies = [(total, count) for total, count in TALLIES if hasattr(metric, count)]
        power = 2 if isinstance(metric, mx.metric.RMSE) else 1
        for label, output in zip(given, found):
            before = [(getattr(metric, total), getattr(metric, count)) for total, count in tallies]
            metric.update([label], [output])
            for (total, count), (earlier, votes) in zip(tallies, before):
                held = self._sums.get((id(metric), count))
                if held is None or held.votes != votes:  # it was reset, or other code has updated it
                    held = self._sums[id(metric), count] = _Sum(metric)
                    held.values = votes * label.size
                    held.errors = (earlier / (votes or 1)) ** power * held.values
                held.errors += (getattr(metric, total) - earlier) ** power * label.size
                held.values, held.votes = held.values + label.size, getattr(metric, count)
                held.is_exact |= is_exact
                if held.is_exact:
                    setattr(metric, total, (held.errors / held.values) ** (1 / power) * held.votes)
        return None


def _chosen(arrays: Named, names: list[str] | None) -> list[NDArray]:
    return list(arrays.values()) if names is None else [arrays[name] for name in names]
