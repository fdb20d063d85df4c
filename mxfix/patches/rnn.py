"""The `RNN` operator, on arrays and as a symbol."""

from __future__ import annotations

import inspect
from typing import Any

from mxfix.host import mx
from mxfix.host.types import Method
from mxfix.patching import patch
from mxfix.subgraphs import control_flow


def _takes_lengths() -> bool:
    return "use_sequence_length" in inspect.signature(mx.nd.RNN).parameters


@patch("mxnet.ndarray mxnet.ndarray.op", "RNN", "control_flow", needed=_takes_lengths)
def on_arrays(original: Method, *args: Any, **kwargs: Any) -> Any:
    """Heed `use_sequence_length` on the CPU."""
    return control_flow.rnn_calls.on_arrays(original, args, kwargs)


@patch("mxnet.ndarray.numpy_extension mxnet.numpy_extension", "rnn", "control_flow", optional=True)
def on_numpy_arrays(original: Method, *args: Any, **kwargs: Any) -> Any:
    """The same for `npx.rnn`."""
    return control_flow.rnn_calls.on_arrays(original, args, kwargs)


@patch("mxnet", "symbol.RNN", "control_flow", needed=_takes_lengths)
def as_symbol(original: Method, *args: Any, **kwargs: Any) -> Any:
    """Take the lengths in the place of an LSTM's cell, where Gluon's other layers put them."""
    return control_flow.rnn_calls.as_symbol(original, args, kwargs)


@patch("mxnet.symbol", "numpy_extension.rnn", "control_flow", optional=True)
def as_numpy_symbol(original: Method, *args: Any, **kwargs: Any) -> Any:
    """The same for `npx.rnn`."""
    return control_flow.rnn_calls.as_symbol(original, args, kwargs)
