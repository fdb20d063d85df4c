"""Tells the inputs on which MXNet would crash: it trusts lengths and indices, and divides integers by zero."""

from __future__ import annotations

from mxfix.conversion.errors import UncheckedError
from mxfix.conversion.running import compiled
from mxfix.conversion.source import ExportedGraph
from mxfix.graph.builder import Term, Value, make, rebuilt
from mxfix.graph.model import Entry, Graph, Shapes
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.types import Arrays
from mxfix.transforms.index_checks import unsafe_slots, with_index_checks
from mxfix.transforms.samples import first_to_draw


class Validity:
    """`suspects` are the inputs from which such values are computed."""

    def __init__(self, source: ExportedGraph) -> None:
        graph, self._source = source.graph, source
        divisions = {
            index: int(not node.info.scalar)
            for index, node in enumerate(graph.nodes)
            if node.info.arithmetic == "div" and node.info.scalar != "right" and source.dtypes[index, 0].kind in "iu"
        }
        trusted = [node.inputs[slot] for node in graph.nodes for slot in unsafe_slots(node)]
        trusted += [graph.nodes[index].inputs[slot] for index, slot in divisions.items()]
        trusted += [entry for node in graph.nodes if node.subgraphs for entry in node.inputs]
        reached = graph.upstream(index for index, _ in trusted)
        self.suspects = [name for name in source.data if source.entry(name)[0] in reached]
        reporting = _reporting(graph, divisions)
        if reporting and first_to_draw(rebuilt(reporting, {})):
            raise UncheckedError(reason="Its lengths cannot be vetted without drawing random numbers.")
        self._reports = reporting and compiled(symbol_of(reporting), source.weights)

    def allows(self, arrays: Arrays, shapes: Shapes) -> bool:
        if not self._reports:
            return True
        try:
            reports = self._reports({**self._source.zeros_for(self._source.zeros, shapes), **arrays})
        except mx.base.MXNetError:  # the check will report this
            return True
        return not any(each.flat[0] for each in reports)


def _reporting(graph: Graph, divisions: dict[int, int]) -> Graph | None:
    """A graph that any input leaves unharmed. Each of its outputs begins with 0 if the input is valid."""
    harmless, zeros = {}, []
    for index, slot in divisions.items():
        inputs: list[Entry | Value] = [*graph.nodes[index].inputs]
        is_zero = make("_equal_scalar", inputs[slot], scalar=0)
        inputs[slot] = make("elemwise_add", inputs[slot], is_zero)
        harmless[index] = Term.like(graph.nodes[index], inputs)
        zeros.append(make("max", is_zero))
    dividing = rebuilt(graph, harmless, [*graph.heads, *zeros])
    checked = with_index_checks(dividing, {})
    whole = checked.graph if checked else dividing
    return whole.with_heads(whole.heads[len(graph.heads) :]) if checked or zeros else None
