"""The graph in which each loop is one operator, and what surrounds the loops works on whole sequences."""

from __future__ import annotations

import functools
from typing import Callable, Hashable

from mxfix.graph.builder import Builder, Edge, Term, Value
from mxfix.graph.model import Entry
from mxfix.transforms.fuse.building import HoldsLength, as_output, reshape, reverse_time
from mxfix.transforms.fuse.chains import Chain
from mxfix.transforms.fuse.lifting import Operand, repeated
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.fuse.packing import Packer
from mxfix.transforms.fuse.rolling import RolledScan
from mxfix.transforms.fuse.scans import Scan
from mxfix.transforms.fuse.sequences import Sequences
from mxfix.transforms.fuse.support import FusionUse


class FusedGraph:
    def __init__(
        self,
        facts: LoopGraph,
        loops: list[Chain | Scan],
        levels: dict[int, int],
        use: FusionUse,
        fills: dict[Entry, Edge],
    ) -> None:
        self.facts, graph = facts, facts.graph
        self.chains = [loop for loop in loops if isinstance(loop, Chain)]
        self.sequences = Sequences(facts, levels, rolls=use.rolls)
        self.sequences.replaced.update(fills)
        self._packer = Packer(facts, use)
        self._operators: dict[Term, Chain] = {}
        self._memories: dict[Entry, Term] = {}

        work: dict[int, Callable[[], None]] = {}
        for index in levels:
            node = graph.nodes[index]
            if node.op == "elemwise_add" or (node.is_merge and not facts.loops.is_repeated(index)):
                work[index] = functools.partial(self._merge, index)
        for source in facts.loops.sources:
            for index in [index for index, _ in source.steps if index in levels][:1]:
                work[index] = functools.partial(self.sequences.add_source, source)
        for loop in loops:
            results = loop.block(facts).results
            for index in results:
                work.pop(index, None)
            work[results[0]] = (
                RolledScan(loop, self.sequences).write
                if isinstance(loop, Scan)
                else functools.partial(self._fuse, loop)
            )
        for index in sorted(work.keys() & levels.keys(), key=lambda index: (levels[index], index)):
            work[index]()
        self.sequences.pieces(graph.heads)  # outputs that are listed step by step are still computed together

        builder = Builder(graph, self._replace)  # not kept: in a cycle, the old graph would outlive this object
        self.graph = builder.build([as_output(builder, head) for head in graph.heads])
        self._declare_weights(builder.written)
        self.layers = [(builder.name_of(operator), chain) for operator, chain in self._operators.items()]
        cuts = {index for source in facts.loops.sources for index, _ in source.steps}
        tied = [node for node in builder.written if isinstance(node, HoldsLength) or node in cuts]
        self.tied = list(map(builder.name_of, tied))

    def _merge(self, index: int) -> None:
        if not self.sequences.is_subtotal(index):
            self.sequences.merge(index)

    def _fuse(self, chain: Chain) -> None:
        """A backward loop's inputs and outputs are listed in the order of the sequence, as its neighbours' are."""
        facts, steps = self.facts, chain.steps[::-1] if chain.reverse else chain.steps
        columns = list(zip(*(step.inputs for step in steps)))
        # A context that every step reads is repeated for as many steps as another input has.
        leading = next((column for column in columns if not facts.are_twins(column)), columns[0])
        like = self.sequences.whole(leading)
        inputs: list[Edge] = []
        for column in columns:
            if column is not leading and facts.are_twins(column):
                inputs.append(repeated(Operand(column[0], facts.shape(column[0]), steps=False), like))
            else:
                inputs.append(like if column is leading else self.sequences.whole(column))
        memory = chain.steps[-1].memory
        states = [None if facts.node(each).op in ("_zeros", "zeros_like") else each for each in chain.steps[0].previous]
        turn = reverse_time if chain.reverse else lambda value: value
        operator = self._packer.operator(chain, list(map(turn, inputs)), states or [None] * (2 if memory else 1))
        self._operators[operator] = chain
        self.sequences.add_sheet(turn(Value(operator)), [step.output for step in steps])
        if memory:
            self.sequences.replaced[memory] = reshape(Value(operator, 2), -3, -2)
            self._memories[memory] = operator

    def _replace(self, entry: Entry) -> Edge:
        if entry in self._memories:
            self._memories[entry].attrs["state_outputs"] = "True"
        return self.sequences.replace(entry)

    def _declare_weights(self, written: dict[Hashable, int]) -> None:
        """MXNet cannot infer shapes, nor before 1.5 types, backward through the joining."""
        for index in self.facts.variables_behind(entry for chain in self.chains for entry in chain.weights):
            if index in written and not self.facts.is_fed((index, 0)) and (index, 0) in self.facts.shapes:
                node = self.graph.nodes[written[index]]
                shape = str(self.facts.shape((index, 0)))
                node.attrs = {"__dtype__": "0", **node.attrs, "__shape__": shape}
