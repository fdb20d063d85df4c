"""The loops of BaseModule."""

from __future__ import annotations

from typing import Any, Iterator

from mxfix.host import mx
from mxfix.host.modules import default_bucket
from mxfix.host.types import DataIter, Method, Module, Symbol
from mxfix.patching import patch
from mxfix.scoring import predicting
from mxfix.scoring.loops import ScoringLoop
from mxfix.scoring.padding import warn_of_roll_over
from mxfix.settings import settings

HOME = "mxnet.module.base_module"


@patch(HOME, "BaseModule.fit", "names checkpoints scores")
def fit(
    original: Method,
    module: Module,
    train_data: DataIter,
    eval_data: DataIter = None,
    eval_metric: Any = "acc",
    epoch_end_callback: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Match the iterator's inputs by name, see to padded rows, and give epoch callbacks the default bucket's graph."""
    if epoch_end_callback is not None and isinstance(module, mx.mod.BucketingModule) and settings.is_on("checkpoints"):
        callbacks = epoch_end_callback if isinstance(epoch_end_callback, (list, tuple)) else [epoch_end_callback]

        def with_default_graph(epoch: int, symbol: Symbol, *params: Any) -> None:
            for callback in callbacks:
                callback(epoch, default_bucket(module).symbol, *params)

        epoch_end_callback = with_default_graph
    loop = ScoringLoop(module, train_data)
    return loop.run(lambda: original(train_data, eval_data, eval_metric, epoch_end_callback, *args, **kwargs))


@patch(HOME, "BaseModule.score", "names scores")
def score(original: Method, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name, and see to padded rows."""
    loop = ScoringLoop(module, eval_data)
    if loop.rolls_over and settings.exact_scores and settings.is_on("scores"):
        warn_of_roll_over("score")
    return loop.run(lambda: original(eval_data, *args, **kwargs))


@patch(HOME, "BaseModule.predict", "names rebind scores")
def predict(original: Any, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name, and cut the padding from wherever it lies in each output."""
    if isinstance(eval_data, mx.nd.NDArray) or hasattr(type(eval_data), "__array_interface__"):
        return original(eval_data, *args, **kwargs)
    return predicting.predict(original.__func__, module, eval_data, *args, **kwargs)


@patch(HOME, "BaseModule.iter_predict", "names rebind scores")
def iter_predict(original: Any, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Match the iterator's inputs by name, and cut the padding from wherever it lies in each output."""
    return predicting.iter_predict(original.__func__, module, eval_data, *args, **kwargs)
