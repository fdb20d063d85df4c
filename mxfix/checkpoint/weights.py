"""A model's weights by name, from any of the forms in which a user holds them."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np

from mxfix.checkpoint.formats import read_params
from mxfix.host import mx
from mxfix.host.types import NDArray, Weights


def own_copy(params: Any) -> Weights:
    """From a file, a dict, or the pair that `get_params` returns. Training on does not change the result."""
    if isinstance(params, (str, os.PathLike)):
        stored = read_params(os.fsdecode(params))
        return {**stored.arguments, **stored.auxiliary}
    parts = params if isinstance(params, (list, tuple)) else [params]
    if not all(hasattr(part, "items") for part in parts):
        raise TypeError("Expected the weights as a dict by name, the pair that get_params() returns, or their file.")
    return {re.sub("^(arg|aux):", "", name): _copy(name, value) for part in parts for name, value in part.items()}


def _copy(name: str, value: Any) -> NDArray:
    array = value.list_data()[0] if isinstance(value, mx.gluon.Parameter) else value
    if isinstance(array, mx.nd.NDArray):
        return array.copyto(array.context)
    if np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(f"The weight {name!r} is not an array of numbers.")
    return mx.nd.array(np.asarray(value, "float32"))
