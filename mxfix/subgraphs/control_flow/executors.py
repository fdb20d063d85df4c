"""The executor of a graph with a loop or branch."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any, Collection

from mxfix import events, host
from mxfix.errors import GraphError
from mxfix.host import mx
from mxfix.host.graphs import ExecutorDicts
from mxfix.host.types import Executor, NDArray

_GOES_BACK_THROUGH_A_BODY = re.compile(r"\nOp:_backward_(foreach|cond|while_loop|CachedOp),")
# One that could not be put in a `_CachedOp`.
_KEEPS_OLD_RECORDS = re.compile(r"\nOp:_backward_(foreach|cond|while_loop),")


class _WithBodies:
    """Stands in front of MXNet's class. Unlike a patch it stays when mxfix is disabled, as the bound graph does."""

    mxfix_statistics: Collection[str] = ()
    # How many forward passes there have been since the last backward pass, and the mode of the last.
    mxfix_passes, mxfix_is_train = 0, False
    # The weights that `simple_bind` has made, until the first pass.
    mxfix_new_weights: Collection[str] = ()

    def forward(self: Executor, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Bodies take their mode from the thread, so that a `Dropout` in one would never drop."""
        if self.mxfix_new_weights and not is_train:
            _refuse_unset_statistics(self, kwargs)
        with _mode(is_train):
            outputs: list[NDArray] = super().forward(is_train, **kwargs)  # type: ignore[misc]
        self.mxfix_passes += 1
        self.mxfix_is_train, self.mxfix_new_weights = bool(is_train), ()
        return outputs

    def backward(self: Executor, out_grads: Any = None, is_train: bool = True) -> None:
        """A body frees its record of the steps as it goes back, and the next attempt may end the process."""
        if self.mxfix_passes == 0 and _GOES_BACK_THROUGH_A_BODY.search(self.debug_str()):
            message, remedy = "A loop or branch allows one backward pass for each forward pass.", "Call forward first."
            raise events.refusal(events.Notice(events.REFUSE, "backward without forward", message, remedy, GraphError))
        if self.mxfix_passes > 1 and _KEEPS_OLD_RECORDS.search(self.debug_str()):
            message = f"This loop or branch would give the gradient of the first of {self.mxfix_passes} forward passes."
            remedy = "Bind again, and run the passes that need no gradient in another module or executor."
            raise events.refusal(events.Notice(events.REFUSE, "forward without backward", message, remedy, GraphError))
        bodies_train = is_train and self.mxfix_is_train
        is_train = bodies_train if host.dropout_forgets_its_mode() else is_train
        with _mode(bodies_train):
            super().backward(out_grads, is_train)  # type: ignore[misc]
        self.mxfix_passes = 0

    def reshape(*call: Any, **shapes: Any) -> Executor:
        executor, *switches = call
        reshaped = super(_WithBodies, executor).reshape(*switches, **shapes)  # type: ignore[misc]
        adopt(reshaped, executor.mxfix_statistics, executor.mxfix_new_weights)
        return reshaped


def _mode(is_train: object) -> Any:
    return mx.autograd.train_mode() if is_train else contextlib.nullcontext()


@functools.lru_cache(maxsize=None)
def _executor_class() -> type:
    return type("Executor", (_WithBodies, mx.executor.Executor), {})


def adopt(executor: Executor, statistics: Collection[str], new_weights: Collection[str] = ()) -> None:
    """Programs that were written for stock look for a loop's statistics in `arg_dict`, so they stand there too."""
    executor.__class__ = _executor_class()
    executor.mxfix_statistics, executor.mxfix_new_weights = statistics, new_weights if statistics else ()
    if statistics:
        dicts, states = ExecutorDicts(executor), executor.aux_dict
        shown = {name: array for name, array in states.items() if name in statistics}
        dicts.arg_dict = {**executor.arg_dict, **shown}
        dicts.grad_dict = None if executor.grad_arrays is None else {**executor.grad_dict, **dict.fromkeys(shown)}


def _refuse_unset_statistics(executor: Executor, given: Collection[str]) -> None:
    """A program that fills what `list_arguments` names has set them on stock, and would get other numbers here."""

    def is_set(name: str) -> bool:
        return name in given or bool(executor.arg_dict[name].asnumpy().any())

    if not any(map(is_set, executor.mxfix_statistics)) and any(map(is_set, executor.mxfix_new_weights)):
        message = f"The weights were set, but not the moving statistics {sorted(executor.mxfix_statistics)}."
        remedy = "They are auxiliary states. Set them through aux_dict or copy_params_from."
        raise events.refusal(events.Notice(events.REFUSE, "statistics not set", message, remedy, GraphError))
