"""One graph with its weights, ready to be called at any shapes that fit it."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Callable, Collection, Mapping

import numpy as np

from mxfix.errors import GraphError, MxfixError
from mxfix.graph.analysis import Analysis
from mxfix.graph.inference import native_reason
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Role
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.arrays import copy_of
from mxfix.host.graphs import has_control_flow
from mxfix.host.types import Arrays, Context, NDArray, Symbol
from mxfix.tools.serving.fused import FusedOperators, is_worth_fusing
from mxfix.tools.serving.interface import Interface, listed, refusal
from mxfix.tools.serving.saved_graph import objection
from mxfix.transforms.cached_ops import for_a_cached_op
from mxfix.transforms.fuse.prepacking import prepack
from mxfix.transforms.index_checks import CHECKED, Check, with_index_checks
from mxfix.transforms.samples import agree

_LEAST_SIZE = 250  # in operators, for what even the smallest graph keeps


class CompiledGraph:
    """A CachedOp takes a new shape without a bind.

    With `packs`, the graph is to last, so copies of its weights may be made in the form that runs fastest. With an
    `interface`, it checks the lengths and indices that come from a request.
    """

    def __init__(
        self,
        analysis: Analysis,
        weights: Mapping[str, NDArray],
        context: Context,
        *,
        packs: bool,
        listed: Collection[int] = (),
        interface: Interface | None = None,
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
        self._checks: list[Check] = []
        if interface and (has_control_flow(listing) or CHECKED.intersection(re.findall(r"\nOp:(\w+),", listing))):
            checked = with_index_checks(graph_of(symbol), interface.vocabularies)
            symbol, self._checks = (symbol_of(checked.graph), checked.checks) if checked else (symbol, [])
        outputs = for_a_cached_op(symbol, listing)
        self._operator = mx.nd.CachedOp(outputs)
        self._names: list[str] = outputs.list_inputs()
        self._weights, self._context = weights, context
        may_fuse = packs and is_worth_fusing(listing, context) and not self._as_run.roles.draws_random_numbers
        self._to_fuse: Symbol | None = outputs if may_fuse else None
        self._fused: FusedOperators | None = None

    def objection(self, shapes: InputShapes) -> str | None:
        """Asks the graph without the operators that join weights, which is half the work."""
        return objection(self._as_run, {**shapes, **self._packed})

    def __call__(self, arrays: Arrays) -> list[np.ndarray]:
        """The outputs for inputs of mxfix's own, whose indices may be clipped."""
        return self._run(arrays)[: -1 if self._checks else None]

    def answer(self, arrays: Arrays) -> list[np.ndarray]:
        """The outputs for a request, or its refusal."""
        try:
            outputs = self._run(arrays)
        except mx.base.MXNetError as error:
            shapes = {name: array.shape for name, array in arrays.items()}
            raise refusal(f"MXNet failed on {listed(shapes)}: {native_reason(error)}", error=MxfixError) from error
        number, value, most = outputs.pop()[0] if self._checks else (0, 0, 0)
        if number:
            raise _out_of_range(self._checks[int(number) - 1], value, int(most))
        return outputs

    def _run(self, arrays: Arrays) -> list[np.ndarray]:
        given = {name: copy_of(array, self._context) for name, array in arrays.items()}
        if self._to_fuse is not None:
            self._try_fusing(self._to_fuse, given)
        return _results(self._fused.run if self._fused else self._plain, given)

    def _plain(self, given: Mapping[str, NDArray]) -> NDArray | list[NDArray]:
        return self._operator(*[given[name] if name in given else self._weights[name] for name in self._names])

    def _try_fusing(self, symbol: Symbol, given: dict[str, NDArray]) -> None:
        """The partition is checked against the graph, and then on the first request against the plain operators."""
        # Those rearrange their weights in place, which a fused operator would have to undo for each new shape.
        copies = {name: self._weights[name].copy() for name in self._names if name not in given}
        plain, self._to_fuse = _results(self._plain, {**copies, **given}), None
        del copies
        with contextlib.suppress(mx.base.MXNetError, GraphError):
            fused = FusedOperators(symbol, self._weights, self._as_run)
            if agree(plain, _results(fused.run, given)):
                self._fused = fused

    def unstacked(self, outputs: list[np.ndarray]) -> list[np.ndarray]:
        """The outputs as the network lists them, which may be step by step."""
        return [each for at, output in enumerate(outputs) for each in (output if at in self._listed else [output])]


def _results(run: Callable[[Mapping[str, NDArray]], Any], given: Mapping[str, NDArray]) -> list[np.ndarray]:
    with mx.autograd.pause(train_mode=False):
        results = run(given)
    return [result.asnumpy() for result in (results if isinstance(results, list) else [results])]


def _out_of_range(check: Check, value: float, most: int) -> MxfixError:
    noun, plural = ("length", "lengths") if check.role is Role.LENGTHS else ("index", "indices")
    names = " and ".join(map(repr, sorted(check.source.inputs)))
    if check.source.is_as_given:
        message = f"Input {names} holds the {noun} {value:.17g}."
    else:
        message = f"The graph computes the {noun} {value:.17g}{names and f' from input {names}'}."
    least = -1 - most if check.least is None else check.least
    return refusal(message, f"Operator {check.operator} takes {plural} from {least} to {most}.")
