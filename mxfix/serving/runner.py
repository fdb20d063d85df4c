"""Runs requests. What a set of shapes needs is worked out when it first comes, and kept within bounds."""

from __future__ import annotations

from typing import Hashable, NamedTuple

import numpy as np

from mxfix.errors import MxfixError
from mxfix.host import mx
from mxfix.recent import Recent
from mxfix.serving.interface import Arrays, Inputs, listed, refusal
from mxfix.serving.network import Network
from mxfix.serving.original import objection, resized
from mxfix.serving.program import Program
from mxfix.shapes.inference import Analysis, native_reason

MOST_SHAPES = 1024
MOST_GRAPHS = 64


class Plan(NamedTuple):
    """What was settled about one set of shapes."""

    program: Hashable  # its key; the program itself may have been dropped since
    zeros: Inputs  # the states that were not passed


class Runner:
    """Not safe for threads by itself."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._plans: Recent[Plan] = Recent(MOST_SHAPES)
        self._programs: Recent[Program] = Recent(MOST_GRAPHS)
        if network.example:
            self.prepare(network.example)

    def run(self, arrays: Arrays) -> list[np.ndarray]:
        shapes = {name: array.shape for name, array in arrays.items()}
        program, zeros = self.prepare(shapes)
        states = {name: np.zeros(shape, self.network.dtypes[name]) for name, shape in zeros.items()}
        try:
            return program({**arrays, **states})
        except mx.base.MXNetError as error:
            raise refusal(f"MXNet failed on {listed(shapes)}: {native_reason(error)}", error=MxfixError) from error

    def prepare(self, shapes: Inputs) -> tuple[Program, Inputs]:
        """The program for these shapes, and the shapes of the states that they leave out."""
        plan = self._plans.get(tuple(shapes.items()))
        if plan is None or plan.program not in self._programs:
            whole = self.network.with_states(shapes)
            zeros = {name: shape for name, shape in whole.items() if name not in shapes}
            plan = self._plans.add(tuple(shapes.items()), Plan(self._choose(whole), zeros))
        return self._programs[plan.program], plan.zeros

    def _choose(self, shapes: Inputs) -> Hashable:
        """Checks the shapes against their graph, and returns the key of its program."""
        network = self.network
        if not network.longest.sources:
            analysis = network.analysis_for(shapes)
            return self._keep(analysis, analysis)
        free = network.free(shapes).analysis
        if free is not None:
            network.check(free, shapes)
            return self._keep(free, free)
        # An unrolled graph serves every batch size.
        axes = network.batch_axes(shapes)
        key = tuple(resized(shapes[name], axes[name], 0) for name in network.inputs)
        if key in self._programs and not objection(self._programs[key].analysis, shapes):
            return key
        self._programs.pop(key, None)
        return self._keep(key, network.analysis_for(shapes))

    def _keep(self, key: Hashable, analysis: Analysis) -> Hashable:
        if key not in self._programs:
            self._programs.add(key, Program(analysis, self.network.weights, self.network.context))
        return key
