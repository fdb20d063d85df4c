"""Runs a few steps of a cell as the user wrote it and as the operator, and compares outputs and gradients.

Both graphs are loaded from JSON and fed from a generator of our own, so no name counter or random stream moves.
"""

from __future__ import annotations

import os

import numpy as np

from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Builder, Edge, Term, Value, make
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import native_reason
from mxfix.graph.model import Entry, Graph, Shape
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.recent import Recent
from mxfix.transforms.fuse.building import reshape
from mxfix.transforms.fuse.chains import Chain
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.fuse.packing import Packer
from mxfix.transforms.fuse.support import FusionUse

STEPS, ROWS, TOLERANCE = 3, 2, 1e-4

_verdicts: Recent[str] = Recent(256)


def objection(facts: LoopGraph, chain: Chain, use: FusionUse) -> str | None:
    """Why the operator cannot stand for this cell. Each kind of cell is run once."""
    kind = (
        chain.kind,
        bool(chain.steps[0].previous),
        use.device.device_type,
        use.gradients,
        os.environ.get("MXNET_USE_MKLDNN_RNN"),
    )
    if kind not in _verdicts:
        try:
            difference = _Trial(facts, chain).difference(use)
            verdict = "" if difference <= TOLERANCE else f"the RNN operator differed from it by {difference:.2g}"
        except (mx.base.MXNetError, RuntimeError, InferenceError) as error:
            verdict = f"the RNN operator failed on a trial: {native_reason(error)}"
        except OperatorError as reason:
            verdict = str(reason)
        _verdicts.add(kind, verdict)
    return _verdicts[kind] or None


class _Trial:
    """The chain's first steps, cut out of their graph: what they read becomes variables."""

    def __init__(self, facts: LoopGraph, chain: Chain) -> None:
        self.facts, self.chain, self.steps = facts, chain, chain.steps[:STEPS]
        read = [*self.steps[0].previous, *(entry for step in self.steps for entry in step.inputs)]
        self.batched, self.weights = list(map(facts.twin, read)), chain.weights
        self.variables = {
            entry: Term("null", f"mxfix_trial{number}", __dtype__=0)
            for number, entry in enumerate([*self.batched, *self.weights])
        }
        outputs = make("stack", *(step.output for step in self.steps), axis=0, num_args=len(self.steps))
        self.builder = Builder(facts.graph, self._replace)
        self.original = self.builder.build([outputs, *filter(None, [self.steps[-1].memory])])

    def _replace(self, entry: Entry) -> Edge:
        variable = self.variables.get(self.facts.twin(entry))
        return Value(variable) if variable else entry

    def _fused(self, use: FusionUse) -> Graph:
        columns = zip(*(step.inputs for step in self.steps))
        inputs = [make("stack", *column, axis=0, num_args=len(column)) for column in columns]
        has_memory = self.chain.cell.memory is not None
        operator = Packer(self.facts, use).operator(
            self.chain, inputs, self.steps[0].previous or [None] * (1 + has_memory)
        )
        operator.attrs["state_outputs"] = str(has_memory)
        outputs = [Value(operator), *([reshape(Value(operator, 2), -3, -2)] if has_memory else [])]
        return Builder(self.facts.graph, self._replace).build(outputs)

    def _shapes(self, original: Symbol) -> dict[str, Shape]:
        """Few rows, unless the cell has its batch size written into it."""
        own = {self.variables[entry].name: self.facts.shape(entry) for entry in self.variables}
        for node in self.builder.written:
            if isinstance(node, int) and self.facts.graph.nodes[node].is_variable:
                own[self.builder.name_of(node)] = self.facts.shape((node, 0))
        few = {self.variables[entry].name: (ROWS, *self.facts.shape(entry)[1:]) for entry in self.batched}
        try:
            return Analysis(original).shapes({**own, **few}).named
        except InferenceError:
            return own

    def difference(self, use: FusionUse) -> float:
        """The largest, relative to the size of the array that it is in."""
        original, fused = symbol_of(self.original), symbol_of(self._fused(use))
        if not set(fused.list_arguments()) <= set(original.list_arguments()):
            raise OperatorError(reason="one of its inputs is computed from another, so it cannot be checked")
        generator = np.random.RandomState(0)
        weights = {self.variables[entry].name for entry in self.weights}
        values = {
            name: generator.uniform(-1, 1, shape).astype("float32") / (max(shape) ** 0.5 if name in weights else 1)
            for name, shape in self._shapes(original).items()
        }
        expected = _run(original, values, use)
        # Inference has an implementation of its own.
        runs = [_run(fused, values, use._replace(gradients=gradients)) for gradients in {False, use.gradients}]
        errors = [
            np.abs(run[key] - expected[key]).max() / (1 + np.abs(expected[key]).max()) for run in runs for key in run
        ]
        return float(np.max(errors))


def _run(symbol: Symbol, values: dict[str, np.ndarray], use: FusionUse) -> dict[int | str, np.ndarray]:
    """Outputs by position, and gradients by name."""
    arguments = {name: mx.nd.array(values[name], use.device) for name in symbol.list_arguments()}
    gradients = {name: mx.nd.zeros(array.shape, use.device) for name, array in arguments.items() if use.gradients}
    executor = symbol.bind(use.device, arguments, gradients or None, "write" if use.gradients else "null")
    outputs = executor.forward(is_train=use.gradients)
    results: dict[int | str, np.ndarray] = {position: output.asnumpy() for position, output in enumerate(outputs)}
    if use.gradients:
        generator = np.random.RandomState(1)
        executor.backward([mx.nd.array(generator.uniform(-1, 1, output.shape), use.device) for output in outputs])
    return {**results, **{name: array.asnumpy() for name, array in gradients.items()}}
