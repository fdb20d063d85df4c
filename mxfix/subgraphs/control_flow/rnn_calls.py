"""Calls of the `RNN` operator that give it lengths."""

from __future__ import annotations

import inspect
from typing import Any, Sequence

from mxfix import events
from mxfix.graph.model import is_true
from mxfix.host import mx
from mxfix.host.types import Method
from mxfix.subgraphs.control_flow.lengths import OverLengths, refusal

_INPUTS = "data", "parameters", "state", "state_cell", "sequence_length"


def _with_lengths(original: Method, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """The call's arguments by name; None if it gives no lengths."""
    if len(args) <= len(_INPUTS) and not is_true(kwargs.get("use_sequence_length")):
        return None
    named = {**dict(zip(inspect.signature(original).parameters, args)), **kwargs}
    if named.get("mode") != "lstm" and named.get("sequence_length") is None:
        named["sequence_length"] = named.pop("state_cell", None)
    return named if is_true(named.get("use_sequence_length")) else None


def as_symbol(original: Method, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    named = _with_lengths(original, args, kwargs)
    return original(*args, **kwargs) if named is None else original(**named)


def on_arrays(original: Method, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    named = _with_lengths(original, args, kwargs) or {}
    inputs = [named[name] for name in _INPUTS if isinstance(named.get(name), mx.nd.NDArray)]
    is_whole = len(inputs) == 4 + (named.get("mode") == "lstm") and {"mode", "state_size", "num_layers"} <= set(named)
    if not is_whole or inputs[0].context.device_type == "gpu":
        return original(*args, **kwargs)
    if inputs[0].dtype != mx.base.mx_real_t:
        raise refusal("An RNN", "in another type than float32")
    is_numpy = type(inputs[0]) is not mx.nd.NDArray
    plain = [each.as_nd_ndarray() if is_numpy else each for each in inputs]
    outputs = OverLengths(mx.nd, named, "An RNN").outputs(*plain)
    outputs = [each.as_np_ndarray() if is_numpy else each for each in outputs]
    events.fixed("sequence lengths", "An RNN was run over each sequence's own length, which on the CPU it ignores.")
    out = named.get("out")
    if out is None:
        return outputs if len(outputs) > 1 else outputs[0]
    for result, target in zip(outputs, out if isinstance(out, (list, tuple)) else [out]):
        result.copyto(target)
    return out
