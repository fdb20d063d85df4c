"""Writes a `foreach`: for the steps of a Scan, or for one operator that has no form for all steps at once."""

from __future__ import annotations

from typing import Hashable, Mapping, Sequence

from mxfix.graph.builder import Edge, Term, Value, make
from mxfix.graph.model import Node
from mxfix.graph.operators import FOREACH
from mxfix.subgraphs.control_flow.terms import Body, Flow


class LoopWriter:
    """Each input of the loop goes by a key of the caller's, under which `variables` has it for the body."""

    def __init__(
        self,
        name: str,
        sequences: Mapping[Hashable, Edge],
        states: Mapping[Hashable, Edge],
        fixed: Mapping[Hashable, Edge],
    ) -> None:
        inputs, self._body = {**sequences, **states, **fixed}, Body()
        self.flow = Flow(FOREACH, name, inputs.values(), [self._body])
        self.flow.needs_unique_name = True
        self.flow.scanned, self.flow.states = len(sequences), [len(sequences) + at for at in range(len(states))]
        self.variables = {key: self._body.variable(slot) for slot, key in enumerate(inputs)}

    def finish(self, stacked: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        """Give the body its results, and return the loop's.

        Each needs an array of its own. MXNet also builds the body's backward graph, which an operator may not have.
        """
        self._body.heads = [make("BlockGrad", each) for each in [*stacked, *states]]
        return self.flow.outputs


def on_each_step(node: Node, inputs: Sequence[Edge], steps: Sequence[bool], outputs: Sequence[int]) -> list[Value]:
    """These outputs of the operator for each step. `steps` says which of its inputs hold all steps."""
    sequences: dict[Hashable, Edge] = {slot: each for slot, each in enumerate(inputs) if steps[slot]}
    loop = LoopWriter(node.name, sequences, {}, {slot: each for slot, each in enumerate(inputs) if not steps[slot]})
    term = Term.like(node, [loop.variables[slot] for slot in range(len(inputs))])
    return loop.finish([Value(term, output) for output in outputs], [])
