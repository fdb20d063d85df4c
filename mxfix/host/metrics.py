"""How MXNet's metrics sum up their batches."""

from __future__ import annotations

from typing import Callable, NamedTuple

from mxfix.host import mx
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Metric
from mxfix.undo import Temporarily


class TallyNames(NamedTuple):
    """The attributes that hold a metric's sum and its count."""

    total: str
    votes: str


# Later versions have a second pair, which `fit` logs.
_TALLIES = [TallyNames("sum_metric", "num_inst"), TallyNames("global_sum_metric", "global_num_inst")]


class MetricTally(NamedTuple):
    """A sum and a count before an update, and what the update added to each."""

    names: TallyNames
    total: float
    votes: float
    added_total: float
    added_votes: float

    def write(self, metric: Metric, weight: float = 1) -> None:
        setattr(metric, self.names.total, self.total + weight * self.added_total)
        setattr(metric, self.names.votes, self.votes + weight * self.added_votes)


def tallies_after(update: Callable[[], object], metric: Metric) -> list[MetricTally]:
    """Run the update on tallies of zero, and put the earlier ones back. Subtracting them could give inf - inf."""
    held = [names for names in _TALLIES if hasattr(metric, names.votes)]
    with Temporarily(metric, **{name: zero for names in held for name, zero in zip(names, (0.0, 0))}):
        update()
        added = [[getattr(metric, name) for name in names] for names in held]
    return [MetricTally(names, *(getattr(metric, name) for name in names), *each) for names, each in zip(held, added)]


def is_stock(metric: Metric) -> bool:
    """Whether MXNet's own code decides what the metric does with labels and outputs."""
    return not runs_users_code(metric, "update", "update_dict")


def is_mxnets_own(metric: Metric) -> bool:
    """Whether none of the program's code has a say in the metric's value."""
    return not (isinstance(metric, mx.metric.CustomMetric) or runs_users_code(metric, "update", "update_dict", "get"))


def is_mean_error(metric: Metric) -> bool:
    return isinstance(metric, (mx.metric.MAE, mx.metric.MSE, mx.metric.RMSE)) and is_stock(metric)


def is_composite(metric: Metric) -> bool:
    return isinstance(metric, mx.metric.CompositeEvalMetric) and is_stock(metric)


def averages_over_batches(metric: Metric) -> bool:
    """F1, MCC and Pearson's correlation, unless told otherwise, give the mean of one value for each batch."""
    kinds = tuple(getattr(mx.metric, name, ()) for name in ("F1", "MCC", "PearsonCorrelation"))
    return isinstance(metric, kinds) and getattr(metric, "average", getattr(metric, "_average", "macro")) == "macro"
