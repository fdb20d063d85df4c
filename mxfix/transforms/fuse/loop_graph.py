"""The old graph with its shapes and loops."""

from __future__ import annotations

import os
from typing import Iterable

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Entry, Node, Shape, Shapes
from mxfix.graph.op_info import Action
from mxfix.transforms.loops.description import LoopDescription


class LoopGraph:
    def __init__(self, loops: LoopDescription, shapes: Shapes, inputs: Iterable[str]) -> None:
        self.loops, self.graph, self.shapes = loops, loops.graph, shapes
        self.inputs = frozenset(inputs)
        # For each copy, and each reshape that changes nothing, the edge behind it.
        self.originals: dict[Entry, Entry] = {}
        for index, node in enumerate(self.graph.nodes):
            may_change_nothing = node.op == "_copy" or (node.action is Action.RESHAPE and len(node.inputs) == 1)
            if may_change_nothing and shapes.get((index, 0), ()) == shapes.get(node.inputs[0]):
                self.originals[index, 0] = self.bare(node.inputs[0])

    def is_fed(self, entry: Entry) -> bool:
        """Whether the edge depends on an input."""
        return any(self.graph.nodes[index].name in self.inputs for index in self.variables_behind([entry]))

    def node(self, entry: Entry) -> Node:
        return self.graph.nodes[entry[0]]

    def shape(self, entry: Entry) -> Shape:
        if entry not in self.shapes:
            raise OperatorError(reason=f"the shape of {self.node(entry).name} is not known")
        return self.shapes[entry]

    def twin(self, entry: Entry) -> Entry:
        """The first edge that holds the same value: a loop may transpose one weight anew in each step."""
        return self.loops.twins[entry[0]], entry[1]

    def are_twins(self, entries: Iterable[Entry]) -> bool:
        return len(set(map(self.twin, entries))) == 1

    def bare(self, entry: Entry) -> Entry:
        """The edge behind any copies, and reshapes that change nothing."""
        return self.originals.get(entry, entry)

    def variables_behind(self, entries: Iterable[Entry]) -> list[int]:
        reached: set[int] = set()
        waiting = {index for index, _ in entries}
        while waiting:
            reached |= waiting
            waiting = {index for reader in waiting for index, _ in self.graph.nodes[reader].inputs} - reached
        return sorted(index for index in reached if self.graph.nodes[index].is_variable)

    def prefix(self, nodes: Iterable[int]) -> str:
        """What the names of the weights that these nodes read start with, such as "encoder_l0"."""
        read = [self.graph.nodes[source] for index in nodes for source, _ in self.graph.nodes[index].inputs]
        return shared_prefix(node.name for node in read if node.is_variable and node.name not in self.inputs)


def shared_prefix(names: Iterable[str]) -> str:
    return os.path.commonprefix(list(names)).rpartition("_")[0]  # noqa: RUF071
