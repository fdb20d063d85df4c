"""Runs requests. What a set of shapes needs is worked out when it first comes, and kept within bounds."""

from __future__ import annotations

import contextlib
from typing import Collection, Hashable, NamedTuple

import numpy as np

from mxfix.errors import ShapeError
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.host import mx
from mxfix.host.types import Arrays
from mxfix.recent import Recent
from mxfix.tools.serving.network import Network
from mxfix.tools.serving.program import CompiledGraph

MOST_SHAPES = 1024
MOST_OPERATORS = 30_000  # in all the graphs that are kept. MXNet takes about 4 KB for each
_WARM_UP_ROWS = (1, 16)


class RequestPlan(NamedTuple):
    """What was settled about one set of shapes."""

    key: Hashable  # of its program
    zeros: InputShapes  # the states that were not passed


class Prepared(NamedTuple):
    program: CompiledGraph
    plan: RequestPlan


class Runner:
    """Not safe for threads by itself."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._plans: Recent[RequestPlan] = Recent(MOST_SHAPES)
        self._programs: Recent[CompiledGraph] = Recent(MOST_OPERATORS, lambda program: program.size)
        if network.example and (network.longest.sources or len(network.graphs) == 1):
            with contextlib.suppress(ShapeError):  # a request gets the reason
                self._warm_up(network.example)

    def _warm_up(self, example: InputShapes) -> None:
        """MKLDNN compiles kernels for small and for large matrices at their first use. No request should wait."""
        program, _ = self.prepare(example)
        if not program.has_rnn_operators:
            return
        for rows in _WARM_UP_ROWS:
            shapes = self.network.with_states(self.network.layout.with_rows(example, rows))
            if not program.objection(shapes):
                with contextlib.suppress(mx.base.MXNetError):  # ones may be no valid input
                    program({name: np.ones(shape, self.network.dtypes[name]) for name, shape in shapes.items()})

    def run(self, arrays: Arrays, other: CompiledGraph | None = None) -> list[np.ndarray]:
        """The outputs of the request's program, or of an `other` that takes the same inputs."""
        shapes = {name: array.shape for name, array in arrays.items()}
        program, plan = self.prepare(shapes)
        states = {name: np.zeros(shape, self.network.dtypes[name]) for name, shape in plan.zeros.items()}
        return (other or program).answer({**arrays, **states})

    def answer(self, arrays: Arrays) -> list[np.ndarray]:
        """The outputs as the network lists them."""
        outputs = self.run(arrays)
        return self.prepare({name: array.shape for name, array in arrays.items()}).program.unstacked(outputs)

    def prepare(self, shapes: InputShapes) -> Prepared:
        plan = self._plans.get(tuple(shapes.items()))
        if plan is None or plan.key not in self._programs:
            whole = self.network.with_states(shapes)
            zeros = {name: shape for name, shape in whole.items() if name not in shapes}
            plan = self._plans.add(tuple(shapes.items()), RequestPlan(self._choose(whole), zeros))
        return Prepared(self._programs[plan.key], plan)

    def _choose(self, shapes: InputShapes) -> Hashable:
        """Checks the shapes against their graph, and returns the key of its program."""
        network = self.network
        found = network.free(shapes)
        free = found.analysis
        if not network.longest.sources and not network.is_proven_free(found):
            analysis = network.analysis_for(shapes)
            # A plan outlives its program, and must not keep a graph alive that was written for its shapes alone.
            is_rounded_up = bool(network.rounding_up and analysis is network.rounding_up.longest.analysis)
            is_for_all = analysis is free or is_rounded_up
            lasts = is_for_all or any(analysis is each.analysis for each in network.graphs)
            return self._keep(analysis if lasts else tuple(shapes.items()), analysis, packs=is_for_all)
        if free is None:
            return self._unrolled(shapes)
        reason = self._programs[self._keep(free, free, packs=True, listed=found.listed)].objection(shapes)
        if not reason:
            self._check(shapes, only_rows=False)
            return free
        # A loop behind a first step that was written apart may be left with no step, which MXNet cannot run.
        with contextlib.suppress(ShapeError):
            return self._unrolled(shapes)
        raise network.cannot_run(shapes, OperatorError(reason=reason))

    def _unrolled(self, shapes: InputShapes) -> Hashable:
        network = self.network
        # An unrolled graph serves every batch size.
        key = tuple(sorted(network.layout.with_rows(shapes, 0).items()))
        if key in self._programs and not self._programs[key].objection(shapes):
            self._check(shapes, only_rows=True)
            return key
        analysis = network.analysis_for(shapes)
        self._programs.pop(key, None)
        return self._keep(key, analysis, packs=False)

    def _check(self, shapes: InputShapes, *, only_rows: bool) -> None:
        try:
            self.network.check_beside_the_length(shapes, only_rows=only_rows)
        except OperatorError as error:
            raise self.network.cannot_run(shapes, error) from None

    def _keep(self, key: Hashable, analysis: Analysis, *, packs: bool, listed: Collection[int] = ()) -> Hashable:
        """Packing copies weights, which is worth it only for a graph that serves all lengths."""
        if key not in self._programs:
            self._programs.add(key, self.compiled(analysis, packs=packs, listed=listed))
        return key

    def compiled(self, analysis: Analysis, *, packs: bool, listed: Collection[int]) -> CompiledGraph:
        network = self.network
        return CompiledGraph(
            analysis, network.weights, network.context, packs=packs, listed=listed, interface=network.interface
        )
