"""Lets MXNet partition a graph as it would; and again with operators kept apart, if that changed a value."""

from __future__ import annotations

from typing import Callable, Generic, NamedTuple, TypeVar

from mxfix import events
from mxfix.errors import GraphError
from mxfix.graph.errors import OperatorError
from mxfix.graph.listings import outline
from mxfix.graph.model import Graph
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.recent import Recent
from mxfix.subgraphs.partitioning import fusion, partitions
from mxfix.subgraphs.partitioning.fusion import Hazard
from mxfix.subgraphs.partitioning.quantized import REQUANTIZE

Result = TypeVar("Result")
# For each graph that has been checked, and each way of partitioning it, the operators to keep apart.
_VERDICTS: Recent[list[Hazard]] = Recent(1024)


class Partitioning(NamedTuple):
    """One way in which a graph is to be partitioned."""

    backend: str
    inputs: frozenset[str] = frozenset()  # the variables that are known to change from call to call
    wants_gradients: bool = False

    @property
    def is_mkldnn(self) -> bool:
        return self.backend.startswith("MKLDNN")


class Checked(Generic[Result]):
    """Calls `partition` on the symbol, or on what has to stand in for it. `graph_in` shows a result's graph."""

    def __init__(
        self, how: Partitioning, partition: Callable[[Symbol], Result], graph_in: Callable[[Result], Graph]
    ) -> None:
        self.how, self.partition, self.graph_in = how, partition, graph_in
        self.kept_apart = False

    def run(self, symbol: Symbol) -> Result:
        listing = symbol.debug_str()
        key = hash(listing), self.how
        apart = _VERDICTS.get(key)
        if apart is not None:
            return (
                self._fixed(self.partition(_stand_in(symbol, graph_of(symbol), apart)))
                if apart
                else self.partition(symbol)
            )
        outlined = None if REQUANTIZE in listing else outline(listing, fusion.READS_ATTRIBUTES_OF)
        is_safe = self.how.is_mkldnn and not fusion.hazards(outlined or graph_of(symbol), self.how.inputs)
        result, apart = (self.partition(symbol), []) if is_safe else self._checked(symbol)
        # A listing with namesakes may be that of another graph too. MKLDNN may choose otherwise at a hazard next time.
        if outlined and (is_safe or apart or not self.how.is_mkldnn):
            _VERDICTS.add(key, apart)
        return result

    def _checked(self, symbol: Symbol) -> tuple[Result, list[Hazard]]:
        graph = graph_of(symbol)
        # Trying those as they are can crash the process, and their faults do not show in the structure.
        if self.how.backend == "MKLDNN_QUANTIZE" and any(each.is_quantized(graph) for each in fusion.hazards(graph)):
            mended = self._with_operators_apart(symbol, graph)
            if mended is not None:
                return mended
        try:
            result = self.partition(symbol)
        except (RuntimeError, mx.base.MXNetError):
            mended = self._with_operators_apart(symbol, graph) if self.how.is_mkldnn else None
            if mended is None:
                raise
            return mended
        wrong = self._faults(graph, result)
        if not wrong:
            return result, []
        mended = self._with_operators_apart(symbol, graph)
        if mended is None and not self.how.is_mkldnn:
            events.stood_aside("checking a partition", "its backend also rewrites operators")
            return result, []
        if mended is None or self.how.wants_gradients:  # a barrier would stop those too
            message = f"The backend {self.how.backend} changes the values of {wrong[:5]}, and that cannot be prevented."
            remedy = "Do without it: set MXNET_SUBGRAPH_BACKEND=NONE, and bind the symbol as it is."
            raise events.refusal(events.Notice(events.REFUSE, "invalid partition", message, remedy, GraphError))
        return mended

    def _with_operators_apart(self, symbol: Symbol, graph: Graph) -> tuple[Result, list[Hazard]] | None:
        """First only those that MKLDNN is known to join; then all that read a shared value."""
        known = fusion.hazards(graph, self.how.inputs) if self.how.is_mkldnn else []
        for hazards in filter(None, [known, [*known, *fusion.shared_values(graph)]]):
            try:
                result = self.partition(_stand_in(symbol, graph, hazards))
            except (RuntimeError, mx.base.MXNetError):
                return None
            if not self._faults(graph, result):
                return self._fixed(result), hazards
        return None

    def _faults(self, graph: Graph, result: Result) -> list[str]:
        return faults(graph, self.graph_in(result), self.how)

    def _fixed(self, result: Result) -> Result:
        self.kept_apart = True
        events.fixed("operators kept apart", "Fusing some operators would have changed a value; they were kept apart.")
        return result


def _stand_in(symbol: Symbol, graph: Graph, hazards: list[Hazard]) -> Symbol:
    return symbol_of(partitions.kept_apart(graph, hazards), type(symbol))


def faults(original: Graph, partitioned: Graph, how: Partitioning) -> list[str]:
    """The names of the operators whose values the partition changes."""
    try:
        before, after = partitions.inlined(original), partitions.inlined(partitioned)
    except OperatorError:
        events.stood_aside("checking a partition", "it does not show which operators it stands for")
        return []
    if not how.is_mkldnn:
        # A pass that makes no partition is meant to rewrite the graph.
        is_partitioned = len(after.partitions) > len(before.partitions)
        return partitions.changed(before.graph, after.graph) if is_partitioned else []
    earlier, now = (
        [each.graph.nodes[hazard.operator].name for hazard in partitions.joined_hazards(each, holder, how.inputs)]
        for each, holder in ((before, original), (after, partitioned))
    )
    joined = [name for name in now if name not in earlier]
    return list(dict.fromkeys([*partitions.changed(before.graph, after.graph), *joined]))
