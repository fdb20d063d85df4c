"""The loops of BaseModule."""

from __future__ import annotations

from typing import Any, Iterator

from mxfix.host import mx
from mxfix.host.modules import default_bucket
from mxfix.host.types import DataIter, Method, Module, Symbol
from mxfix.patching import patch
from mxfix.rebind.handoff import Loop
from mxfix.settings import settings

HOME = "mxnet.module.base_module"


@patch(HOME, "BaseModule.fit", "names checkpoints")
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
    """Match the iterator's inputs by name, and give epoch callbacks the default bucket's graph."""
    if epoch_end_callback is not None and isinstance(module, mx.mod.BucketingModule) and settings.is_on("checkpoints"):
        callbacks = epoch_end_callback if isinstance(epoch_end_callback, (list, tuple)) else [epoch_end_callback]

        def with_default_graph(epoch: int, symbol: Symbol, *params: Any) -> None:
            for callback in callbacks:
                callback(epoch, default_bucket(module).symbol, *params)

        epoch_end_callback = with_default_graph
    loop = Loop(module, train_data)
    return loop.run(lambda: original(train_data, eval_data, eval_metric, epoch_end_callback, *args, **kwargs))


@patch(HOME, "BaseModule.score", "names")
def score(original: Method, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name."""
    return Loop(module, eval_data).run(lambda: original(eval_data, *args, **kwargs))


@patch(HOME, "BaseModule.predict", "names rebind")
def predict(original: Method, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Any:
    """Match the iterator's inputs by name, and take an unset `pad` as 0."""
    from mxfix.rebind.predicting import on_stand_ins  # loads wrapt, which the table must do without

    return Loop(module, eval_data).run(lambda: on_stand_ins(original, module, eval_data, *args, **kwargs))


@patch(HOME, "BaseModule.iter_predict", "names rebind")
def iter_predict(original: Method, module: Module, eval_data: DataIter, *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Match the iterator's inputs by name, and take an unset `pad` as 0."""
    from mxfix.rebind.predicting import on_stand_ins, own_batch

    loop, results = Loop(module, eval_data), on_stand_ins(original, module, eval_data, *args, **kwargs)
    steps = iter(lambda: loop.run(lambda: next(results, None)), None)
    return ((outputs, number, own_batch(batch)) for outputs, number, batch in steps)
