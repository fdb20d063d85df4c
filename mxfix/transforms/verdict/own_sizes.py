"""Says whether a graph, as it is, is right for some input shapes.

If the shapes that it was written for are known, the request is compared with those. If not, each axis of the request
is compared with another size. Any doubt then refuses the request, unless the graph shows that size to be its own.
"""

from __future__ import annotations

from typing import Collection, Iterator, NamedTuple

from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, all_axes, changed_axes, resized
from mxfix.transforms.loops.description import LoopDescription
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.verdict.doubts import doubts
from mxfix.transforms.verdict.probes import Axes, Probe, Prober
from mxfix.transforms.verdict.resizing import Doubt, Evidence, Resizing, SizeChange


class Variable(NamedTuple):
    """Input axes that the graph accepts at other sizes, with its doubts about that."""

    axes: Axes
    doubts: list[Doubt]
    is_near: bool

    @property
    def is_free(self) -> bool:
        return not self.doubts and not self.is_near

    @property
    def evidence(self) -> Evidence:
        # Weights that hold an axis to a few sizes say as much about it as a divisor does.
        return max([Evidence.DIVISOR if self.is_near else Evidence.NONE, *(each.evidence for each in self.doubts)])


class _Reference(NamedTuple):
    """Shapes that the graph is right for, if it is for their sizes on the `unjudged` axes."""

    shapes: InputShapes
    variables: list[Variable]
    unjudged: Axes = frozenset()


class OwnSizes:
    """The verdicts on one graph. `own` are the shapes that it was written for, if they are known.

    In the methods, `batch` are the axes that hold the rows.
    """

    def __init__(
        self,
        analysis: Analysis,
        vouched: Collection[str],
        own: InputShapes | None = None,
        *,
        trusts_divisors: bool = True,
    ) -> None:
        self.analysis, self.vouched, self.own = analysis, vouched, own
        self._trusts_divisors = trusts_divisors
        # A table of positions may limit the length, which then has to be checked for each request.
        operators = {node.op for node in analysis.graph.nodes}
        self._looks_up_positions = bool(operators & {"Embedding", "take"}) and any("arange" in op for op in operators)
        self._reference: _Reference | None = None

    def doubts(self, shapes: InputShapes, batch: Axes, proven: Collection[InputAxis] = ()) -> list[Doubt]:
        """Why the graph may be wrong for these shapes, if it accepts them. Sizes on the `proven` axes are right."""
        own = self.own if self.own and all_axes(self.own) == all_axes(shapes) else None
        if own == shapes:
            return []
        if own and self._reference is None:
            self._reference = _Reference(own, self.variables(own, batch))
        if (self._reference and self._differs_freely(shapes, proven)) or not self._accepts(shapes, {}):
            return []
        if own:
            return self._against_its_own(own, shapes, batch, proven)
        variables = self.variables(shapes, batch, proven)
        found = [doubt for each in variables if not self._is_shown(each) for doubt in each.doubts]
        # A request of a few steps is a poor witness, since operators may leave it nothing to act on.
        is_typical = all(axis.size_in(shapes) > 3 for each in variables for axis in each.axes - batch)
        if not found and is_typical and not self.own:
            self._reference = _Reference(shapes, variables, frozenset(proven))
        return found

    def _is_shown(self, variable: Variable) -> bool:
        """Whether the graph shows the size on these axes to be its own."""
        if variable.evidence is Evidence.DIVISOR:
            return self._trusts_divisors or variable.is_near
        are_equal = all(each.evidence is Evidence.SAME_ON_A_STEP for each in variable.doubts)
        return variable.evidence is Evidence.FITS or (are_equal and self._trusts_divisors)

    def _differs_freely(self, shapes: InputShapes, proven: Collection[InputAxis]) -> bool:
        """Whether the shapes differ from ones that were right only along axes that raise no doubt."""
        assert self._reference is not None
        reference, variables, unjudged = self._reference
        if all_axes(reference) != all_axes(shapes) or self._looks_up_positions:
            return False
        # An axis of 1 among others that are longer is broadcast, and does not follow them.
        free = [
            each.axes for each in variables if each.is_free and len({a.size_in(shapes) == 1 for a in each.axes}) < 2
        ]
        return changed_axes(reference, shapes) | unjudged <= frozenset(proven).union(*free)

    def _against_its_own(
        self, own: InputShapes, shapes: InputShapes, batch: Axes, proven: Collection[InputAxis]
    ) -> list[Doubt]:
        assert self._reference is not None
        changed = changed_axes(own, shapes).difference(proven)
        found: list[Doubt] = []
        start = resized(own, {axis: axis.size_in(shapes) for axis in batch})
        if not self._accepts(start, {}):
            start = own
        elif start != own:
            found += self._compare(own, Probe(batch, start), is_own=True, is_batch=True)
        if changed - batch or (start == own and changed):
            found += self._compare(start, Probe(changed - batch or changed, shapes), is_own=True)
        # A stride may hide a small change from the sums behind it, so their scalars were judged at a far size.
        touched = [each for each in self._reference.variables if each.axes & changed]
        return found + [doubt for each in touched for doubt in each.doubts if doubt.is_of_a_scalar]

    def variables(self, shapes: InputShapes, batch: Axes, skipped: Collection[InputAxis] = ()) -> list[Variable]:
        """The groups of axes that can vary, each judged against another size."""
        named = self.analysis.shapes(shapes).named
        weights = {name: named[name] for name in roles.weights(self.analysis.graph) if name in named.keys() - shapes}
        prober = Prober(shapes, lambda other: self._accepts(other, weights), set(self._stretched(shapes)))
        others = [axis for axis in all_axes(shapes) if axis not in batch and axis not in skipped]
        rows = prober.probe(batch) if batch and batch.isdisjoint(skipped) else None
        probes = [*filter(None, [rows]), *prober.probes(others)]
        if batch and rows is None and batch.isdisjoint(skipped):
            pinned = [axis for axis in others if not any(axis in each.axes for each in probes)]
            probes += filter(None, (prober.traded(batch, axis) for axis in pinned))
        is_own = shapes == self.own
        return [
            Variable(each.axes, self._compare(shapes, each, is_own=is_own, is_batch=each is rows), each.is_near)
            for each in probes
        ]

    def _compare(self, shapes: InputShapes, probe: Probe, *, is_own: bool, is_batch: bool = False) -> list[Doubt]:
        internals = self.analysis.internals()
        try:
            loops = loops_of(self.analysis)
        except OperatorError:
            loops = LoopDescription(internals.graph, list(range(len(internals.graph.nodes))))
        lengths = frozenset(axis.size_in(shapes) for axis in probe.axes)
        how = SizeChange(lengths, is_own, is_batch, probe.is_near)
        resizing = Resizing(loops, internals.shapes(shapes), internals.shapes(probe.shapes), how)
        if is_batch and resizing.combines_positions():  # an input may have no batch axis at all
            resizing.how = how._replace(is_batch=False)
        return doubts(resizing, shapes, self.vouched)

    def _accepts(self, shapes: InputShapes, weights: InputShapes) -> bool:
        try:
            return None not in self.analysis.exact_shapes({**weights, **shapes}).outputs or self.analysis.is_dynamic()
        except InferenceError:
            return False

    def _stretched(self, shapes: InputShapes) -> Iterator[int]:
        """The sizes to which an axis of 1 is broadcast."""
        edges = self.analysis.internals().shapes(shapes) if any(1 in shape for shape in shapes.values()) else {}
        for node in self.analysis.graph.nodes if edges else ():
            if node.action in (Action.BROADCAST, Action.EXPAND) and len(node.inputs) == 2:
                pairs = zip(*(edges.get(entry, ())[::-1] for entry in node.inputs))
                yield from (max(pair) for pair in pairs if min(pair) == 1 < max(pair))
