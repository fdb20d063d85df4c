"""Runs a convolutional graph with MKLDNN's fused operators, as a bound Module does."""

from __future__ import annotations

from typing import Callable, Hashable, Mapping, NamedTuple

from mxfix import host
from mxfix.graph.analysis import Analysis
from mxfix.graph.model import InputShapes, size
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.graphs import backend_at_bind, has_control_flow, stock_partition
from mxfix.host.types import Context, NDArray, Symbol
from mxfix.settings import settings
from mxfix.subgraphs.partitioning.checking import Checked, Partitioning
from mxfix.transforms.folding import with_batch_norms_folded

_BACKEND = "MKLDNN"
_FLOAT = 4  # bytes
_LIVE_AT_ONCE = 3  # of the largest values, by MXNet's plan of memory


def is_worth_fusing(listing: str, context: Context) -> bool:
    """Dense layers gain too little to make up for an operator that is tied to one shape."""
    is_possible = host.fuses_by_default() and backend_at_bind() == _BACKEND and context.device_type == "cpu"
    return is_possible and "\nOp:Convolution," in listing and not has_control_flow(listing)


class _ForOneShape(NamedTuple):
    run: Callable[..., NDArray | list[NDArray]]
    bytes: int


class FusedOperators:
    """A fused operator rearranges its weights for one shape. So there is one for each recent set of shapes.

    `unfused` is a graph with the same inputs, from which their memory is estimated.
    """

    def __init__(self, symbol: Symbol, weights: Mapping[str, NDArray], unfused: Analysis) -> None:
        inputs = frozenset(symbol.list_inputs()).difference(weights)
        how = Partitioning(_BACKEND, inputs)
        # A fused operator would fold each BatchNorm again for each new shape.
        graph, folded = with_batch_norms_folded(graph_of(symbol), weights)
        weights = {**weights, **folded}
        self._symbol = Checked(how, lambda each: stock_partition(each, _BACKEND), graph_of).run(symbol_of(graph))
        names = self._symbol.list_inputs()
        self._inputs = {at: name for at, name in enumerate(names) if name in inputs}
        self._arrays = list(map(weights.get, names))
        self._flags = [
            ("static_alloc", True),
            ("static_shape", True),
            ("data_indices", list(self._inputs)),
            ("param_indices", [at for at in range(len(names)) if at not in self._inputs]),
        ]
        self._weight_bytes = _FLOAT * sum(weights[name].size for name in names if name not in inputs)
        self._unfused, self._bytes_for_each_value = unfused, 0.0
        self._kept: dict[Hashable, _ForOneShape] = {}  # the latest last

    def run(self, given: Mapping[str, NDArray]) -> NDArray | list[NDArray]:
        shapes, arrays = {name: given[name].shape for name in self._inputs.values()}, list(self._arrays)
        for at, name in self._inputs.items():
            arrays[at] = given[name]
        key = tuple(shapes.values())
        operator = self._kept.pop(key, None)
        # Making an operator costs more than giving an old one new shapes.
        dropped = self._make_room()
        self._kept[key] = operator = operator or _ForOneShape(
            dropped[0].run if dropped else mx.nd.CachedOp(self._symbol, self._flags), self._bytes_for(shapes)
        )
        return operator.run(*arrays)

    def _make_room(self) -> list[_ForOneShape]:
        """Beside the operator in use, as many are kept as a Module keeps executors."""
        kept, dropped = self._kept, []
        while len(kept) > settings.kept_executors or sum(each.bytes for each in kept.values()) > settings.kept_bytes:
            dropped.append(kept.pop(next(iter(kept))))
        return dropped

    def _bytes_for(self, shapes: InputShapes) -> int:
        values = sum(map(size, shapes.values()))
        if not self._bytes_for_each_value:
            largest = max(map(size, self._unfused.internals(keep=False).shapes(shapes).values()))
            self._bytes_for_each_value = _LIVE_AT_ONCE * _FLOAT * largest / values
        return self._weight_bytes + int(self._bytes_for_each_value * values)
