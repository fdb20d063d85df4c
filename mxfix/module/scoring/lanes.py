"""Lets the calls that need no help go straight to MXNet. A small network is so fast that each Python call shows."""

from __future__ import annotations

from typing import Any

from mxfix.host.metrics import is_composite, is_mean_error
from mxfix.host.types import ExecutorGroup, Method, Metric
from mxfix.module import rebind
from mxfix.settings import settings


def get_outputs(original: Method, checked: Method) -> Method:
    def get_outputs(self: ExecutorGroup, merge_multi_context: bool = True, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or len(self.execs) > 1:
            return checked(self, merge_multi_context, *args, **kwargs)
        return original(self, merge_multi_context)

    return get_outputs


def backward(original: Method, checked: Method) -> Method:
    def backward(self: ExecutorGroup, out_grads: Any = None) -> None:
        is_plain = len(self.execs) == 1 and (out_grads is None or not any(self.data_layouts))
        return (original if is_plain else checked)(self, out_grads)

    return backward


def update_metric(original: Method, checked: Method) -> Method:
    """One output and label on one device need help only with padding, SequenceIter or a mean error."""

    def update_metric(self: ExecutorGroup, eval_metric: Metric, labels: Any, *args: Any, **kwargs: Any) -> None:
        loop = rebind.handoff.calls.handoff.loop
        is_plain = len(self.execs) == len(self.output_names) == 1 and len(self.label_names or ()) <= 1
        if is_plain and loop is not None:
            is_plain = not (settings.exact_scores or is_mean_error(eval_metric) or is_composite(eval_metric))
            is_plain = is_plain and _is_plainly_full(loop.batch)
        return (original if is_plain else checked)(self, eval_metric, labels, *args, **kwargs)

    return update_metric


def _is_plainly_full(batch: Any) -> bool:
    pad = getattr(batch, "__dict__", {}).get("pad", "a property, or none")
    return pad is None or (type(pad) is int and pad == 0)
