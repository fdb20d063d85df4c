"""How MXNet's metrics sum up their batches."""

from __future__ import annotations

from mxfix.host import mx
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Metric

# The attributes that hold a metric's sum and its count. Later versions have a second pair, which `fit` logs.
TALLIES = [("sum_metric", "num_inst"), ("global_sum_metric", "global_num_inst")]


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
