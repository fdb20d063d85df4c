"""Runs a graph in MXNet, for the constants of a file and for its check."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import numpy as np

from mxfix.host import mx
from mxfix.host.arrays import copy_of
from mxfix.host.running import run_cached
from mxfix.host.types import Arrays, NDArray, Symbol
from mxfix.transforms.cached_ops import for_a_cached_op

_UNUSED = "mxfix_unused"


def compiled(symbol: Symbol, weights: Mapping[str, Any]) -> Callable[[Arrays], list[np.ndarray]]:
    """What MXNet computes, in inference on the CPU. Arrays that the graph does not read are passed over."""
    # A CachedOp needs at least one input.
    symbol = for_a_cached_op(mx.sym.Group([symbol, mx.sym.var(_UNUSED)]), symbol.debug_str())
    names, operator = set(symbol.list_inputs()), mx.nd.CachedOp(symbol)
    stored = {_UNUSED: mx.nd.zeros(1, mx.cpu()), **_on_the_cpu(weights, names)}

    def run(arrays: Arrays) -> list[np.ndarray]:
        given = {**stored, **_on_the_cpu(arrays, names)}
        try:
            return [result.asnumpy() for result in run_cached(operator, symbol, given, is_train=False)[:-1]]
        except (IndexError, TypeError, ValueError) as error:  # some of MXNet's operators raise these
            raise mx.base.MXNetError(str(error)) from error

    return run


def _on_the_cpu(arrays: Mapping[str, Any], names: set[str]) -> dict[str, NDArray]:
    return {
        name: copy_of(array, mx.cpu()) if isinstance(array, np.ndarray) else array.as_in_context(mx.cpu())
        for name, array in arrays.items()
        if name in names
    }
