"""One graph with its weights, ready to be called at any shapes that fit it."""

from __future__ import annotations

from typing import Collection, Mapping

import numpy as np

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import InputShapes
from mxfix.host import mx
from mxfix.host.arrays import copy_of
from mxfix.host.types import Context, NDArray
from mxfix.tools.serving.interface import Arrays
from mxfix.tools.serving.saved_graph import objection
from mxfix.transforms.fuse.prepacking import prepack

_LEAST_SIZE = 250  # in operators, for what even the smallest graph keeps


class CompiledGraph:
    """A CachedOp takes a new shape without a bind, and holds no buffer between calls."""

    def __init__(
        self,
        analysis: Analysis,
        weights: Mapping[str, NDArray],
        context: Context,
        *,
        packs: bool,
        listed: Collection[int] = (),
    ) -> None:
        self.analysis, self._listed, symbol = analysis, listed, analysis.symbol
        self._packed: InputShapes = {}
        self._as_run = analysis
        if packs:
            packed = prepack(symbol, weights)
            symbol, weights = packed.symbol, {**weights, **packed.pack(weights)}
            self._packed, self._as_run = {name: weights[name].shape for name in packed.names}, Analysis(symbol)
        self.keeps_rows_apart: bool | None = None  # until `each` has tried it
        listing = symbol.debug_str()
        self.has_rnn_operators = "\nOp:RNN," in listing
        self.size = max(_LEAST_SIZE, listing.count("\nOp:"))
        # A CachedOp builds the backward graph too, and fails on an operator that has none.
        outputs = mx.sym.Group(
            [mx.sym.BlockGrad(symbol[at], name="served") for at in range(len(symbol.list_outputs()))]
        )
        self._operator = mx.nd.CachedOp(outputs)
        self._names: list[str] = outputs.list_inputs()
        self._weights, self._context = weights, context

    def objection(self, shapes: InputShapes) -> str | None:
        """Asks the graph without the operators that join weights, which is half the work."""
        return objection(self._as_run, {**shapes, **self._packed})

    def __call__(self, arrays: Arrays) -> list[np.ndarray]:
        given = {name: copy_of(array, self._context) for name, array in arrays.items()}
        with mx.autograd.pause(train_mode=False):
            results = self._operator(*[given[name] if name in given else self._weights[name] for name in self._names])
        return [result.asnumpy() for result in (results if isinstance(results, list) else [results])]

    def unstacked(self, outputs: list[np.ndarray]) -> list[np.ndarray]:
        """The outputs as the network lists them, which may be step by step."""
        return [each for at, output in enumerate(outputs) for each in (output if at in self._listed else [output])]
