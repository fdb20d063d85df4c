"""The loops of BaseModule."""

from __future__ import annotations

from typing import Any, Iterator

from mxfix.host import mx
from mxfix.host.callers import is_called_by_fit
from mxfix.host.modules import default_bucket
from mxfix.host.types import BucketingModule, DataIter, Method, Module, Symbol
from mxfix.module import scoring
from mxfix.patching import patch
from mxfix.settings import settings

HOME = "mxnet.module.base_module"
_BEGIN_EPOCH = 15  # its place among the arguments of `fit` after `train_data`


@patch(HOME, "BaseModule.fit", "names scores checkpoints")
def fit(original: Method, module: Module, train_data: DataIter, *args: Any, **kwargs: Any) -> None:
    """Match the iterator's inputs by name, see to padded rows, and let a run from epoch 0 count its updates anew."""
    loop = scoring.loops.ScoringLoop(module, train_data)
    loop.is_a_new_run = kwargs.get("begin_epoch", args[_BEGIN_EPOCH] if len(args) > _BEGIN_EPOCH else 0) == 0
    return loop.run(lambda: original(train_data, *args, **kwargs))


@patch("mxnet.module.bucketing_module", "BucketingModule.symbol", "checkpoints")
def symbol(original: Method, module: BucketingModule) -> Symbol:
    """Give `fit`'s epoch callbacks the default bucket's graph, not that of the last batch."""
    return default_bucket(module).symbol if is_called_by_fit() else original()


@patch(HOME, "BaseModule.score", "names scores")
def score(original: Method, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name, and see to padded rows."""
    loop = scoring.loops.ScoringLoop(module, eval_data)
    if loop.rolls_over and settings.exact_scores and settings.is_on("scores"):
        scoring.padding.warn_of_roll_over("score")
    return loop.run(lambda: original(eval_data, *args, **kwargs))


@patch(HOME, "BaseModule.predict", "names rebind scores")
def predict(original: Any, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name, and cut the padding from wherever it lies in each output."""
    if isinstance(eval_data, mx.nd.NDArray) or hasattr(type(eval_data), "__array_interface__"):
        return original(eval_data, *args, **kwargs)
    return scoring.predicting.predict(original.__func__, module, eval_data, *args, **kwargs)


@patch(HOME, "BaseModule.iter_predict", "names rebind scores")
def iter_predict(original: Any, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Match the iterator's inputs by name, and cut the padding from wherever it lies in each output."""
    return scoring.predicting.iter_predict(original.__func__, module, eval_data, *args, **kwargs)
