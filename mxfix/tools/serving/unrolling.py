"""Unrolls the longest of a checkpoint's graphs again, with the others as witnesses."""

from __future__ import annotations

import contextlib
from typing import Collection

from mxfix.graph import compare
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.tools.serving.layout import Layout
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.transforms.loops.sources import FEWEST_STEPS
from mxfix.transforms.unroll import unrolled_for

_MOST_WITNESSES = 2


class Unroller:
    """`graphs` have loops, unless there is only one. The longest comes first, and runs the `example`."""

    def __init__(
        self,
        graphs: list[SavedGraph],
        layout: Layout,
        example: InputShapes | None,
        weights: InputShapes,
        vouched: Collection[str],
    ) -> None:
        self.graphs, self.layout, self.example = graphs, layout, example
        self.weights, self.vouched = weights, vouched
        self._buckets_agree = False

    def unrolled(self, shapes: InputShapes) -> Analysis | None:
        """None if the longest graph stays as it is. Raises OperatorError."""
        analysis = self._unroll(self.graphs[0], shapes, self._witnesses(self.graphs[0])) if self.graphs else None
        if analysis is None:
            return None
        reason = objection(analysis, shapes)
        if reason:
            raise OperatorError(reason=reason)
        if not self._buckets_agree:
            self._compare_buckets(analysis, shapes)
            self._buckets_agree = True
        return analysis

    def _witnesses(self, saved: SavedGraph) -> list[SavedGraph]:
        """Of the constants. The shortest buckets that show their loops whole are the cheapest."""
        others = [each for each in self.graphs[::-1] if each is not saved]
        return [each for each in others if min(each.lengths) > FEWEST_STEPS][:_MOST_WITNESSES] or others

    def _unroll(self, saved: SavedGraph, shapes: InputShapes, witnesses: list[SavedGraph]) -> Analysis | None:
        found = unrolled_for(
            saved.analysis,
            shapes,
            self._old_shapes(saved, shapes),
            self.vouched,
            others=[each.analysis for each in witnesses],
            weights=self.weights,
        )
        return found and Analysis(found[0])

    def _old_shapes(self, saved: SavedGraph, shapes: InputShapes) -> InputShapes | None:
        """The shapes that this graph was written for, at the request's batch size if it runs that."""
        owner = next((each for each in self.graphs if each.trained_on), self.graphs[0])
        # A guess cannot tell how many values make one step of a split that keeps its axis.
        is_plain = all(source.squeezes or not source.is_split for source in saved.sources)
        is_alike = is_plain and self.example and self.layout.is_like(shapes, self.example)
        known = owner.trained_on or (self.example if is_alike else None)
        if known is None or self.layout.ranks(shapes) != self.layout.ranks(known):
            return None
        own = self.layout.longer(known, saved.lengths[0] - owner.lengths[0]) if saved.sources else known
        at_these_rows = self.layout.with_rows(own, self.layout.rows(shapes))
        return own if owner.trained_on and objection(saved.analysis, at_these_rows) else at_these_rows

    def _compare_buckets(self, unrolled: Analysis, shapes: InputShapes) -> None:
        """Every bucket has to unroll to the same graph, or the program did not treat all lengths alike."""
        longest, *others = self.graphs
        for other in others:
            # Most networks need no witness, and consulting them takes longer than unrolling.
            with contextlib.suppress(OperatorError):
                if not self._difference(unrolled, other, shapes, []):
                    continue
            try:
                operator = self._difference(unrolled, other, shapes, self._witnesses(other))
            except OperatorError:
                if min(other.lengths) > FEWEST_STEPS:
                    raise
                continue  # too short to show its loop whole
            if operator:
                raise OperatorError(operator, f"is not the same in the buckets {longest.key!r} and {other.key!r}")

    def _difference(
        self, unrolled: Analysis, other: SavedGraph, shapes: InputShapes, witnesses: list[SavedGraph]
    ) -> str | None:
        theirs = self._unroll(other, shapes, witnesses) or other.analysis
        return compare.first_difference(unrolled.graph, theirs.graph)
