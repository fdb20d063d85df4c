"""The loops of BaseModule."""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.host.modules import default_bucket
from mxfix.patching import patch
from mxfix.settings import settings

HOME = "mxnet.module.base_module"


def _informed(iterator: Any, module: Any, needs_pad: bool = False) -> Any:
    from mxfix.rebind.iterators import informed  # loads wrapt, which the table must do without

    return informed(iterator, module, needs_pad)


@patch(HOME, "BaseModule.fit", "names checkpoints")
def fit(
    original: Any,
    module: Any,
    train_data: Any,
    eval_data: Any = None,
    eval_metric: Any = "acc",
    epoch_end_callback: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Match the iterator's inputs by name, and give epoch callbacks the default bucket's graph."""
    if epoch_end_callback is not None and isinstance(module, mx.mod.BucketingModule) and settings.is_on("checkpoints"):
        callbacks = mx.base._as_list(epoch_end_callback)

        def with_default_graph(epoch: int, symbol: Any, *params: Any) -> None:
            for callback in callbacks:
                callback(epoch, default_bucket(module).symbol, *params)

        epoch_end_callback = with_default_graph
    return original(_informed(train_data, module), eval_data, eval_metric, epoch_end_callback, *args, **kwargs)


@patch(HOME, "BaseModule.score", "names")
def score(original: Any, module: Any, eval_data: Any, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name."""
    return original(_informed(eval_data, module), *args, **kwargs)


@patch(HOME, "BaseModule.predict", "names rebind")
def predict(original: Any, module: Any, eval_data: Any, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name, and take an unset `pad` as 0."""
    return original(_informed(eval_data, module, needs_pad=True), *args, **kwargs)


@patch(HOME, "BaseModule.iter_predict", "names rebind")
def iter_predict(original: Any, module: Any, eval_data: Any, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name, take an unset `pad` as 0, and yield the caller's own batches."""
    results = original(_informed(eval_data, module, needs_pad=True), *args, **kwargs)
    return ((outputs, number, getattr(batch, "_batch", batch)) for outputs, number, batch in results)
