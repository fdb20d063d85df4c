"""For inference: the weights of each RNN operator are joined once, not at every call."""

from __future__ import annotations

from typing import Collection, Mapping, NamedTuple

from mxfix.graph.builder import Builder, Edge, make, rebuilt
from mxfix.graph.model import Entry
from mxfix.graph.op_info import Trait
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host.types import Executor, NDArray, Symbol
from mxfix.transforms.fuse.building import as_output


class Prepacked(NamedTuple):
    symbol: Symbol  # reads one variable for the weights of each operator
    names: list[str]  # of those variables
    packer: Symbol | None  # computes them from the parameters

    def pack(self, parameters: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """The arrays for `names`, on the parameters' device."""
        return dict(zip(self.names, self.bind_packer(parameters).forward())) if self.names else {}

    def bind_packer(self, parameters: Mapping[str, NDArray]) -> Executor:
        """Each of its runs packs the present values of these arrays into its outputs."""
        assert self.packer is not None
        arguments = {name: parameters[name] for name in self.packer.list_arguments()}
        context = next(iter(arguments.values())).context
        return self.packer.bind(context, arguments, grad_req="null")


def prepack(symbol: Symbol, parameters: Collection[str]) -> Prepacked:
    """Cuts off whatever computes an operator's weights from these parameters alone."""
    graph = graph_of(symbol)
    varying = graph.downstream(
        index
        for index, node in enumerate(graph.nodes)
        if (node.is_variable and node.name not in parameters) or node.has(Trait.RANDOM)
    )
    variables: dict[Entry, Edge] = {}
    for node in graph.nodes:
        if node.op == "RNN" and node.inputs[1][0] not in varying and not graph.nodes[node.inputs[1][0]].is_variable:
            variables.setdefault(node.inputs[1], make("null", name=f"{node.name}_packed"))
    if not variables:
        return Prepacked(symbol, [], None)
    builder = Builder(graph, lambda entry: variables.get(entry, entry))
    rest = builder.build([as_output(builder, head) for head in graph.heads])
    packer = rebuilt(graph, {}, variables)
    names = [builder.name_of(variable) for variable, _ in variables.values()]
    return Prepacked(symbol_of(rest), names, symbol_of(packer))
