"""Unrolls the longest of a checkpoint's graphs again, with the others as witnesses."""

from __future__ import annotations

import contextlib
from typing import Collection

from mxfix import events
from mxfix.errors import UnrollError
from mxfix.graph import compare
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.tools.serving.layout import Layout
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.transforms.loops.sources import FEWEST_STEPS
from mxfix.transforms.unroll import unrolled_for

_MOST_WITNESSES = 2
_TELL_OLD_SHAPES = "Give the input shapes of the training as trained_on."


class Unroller:
    """`originals` have loops, and the longest comes first. `example` are shapes that it runs, if any are known."""

    def __init__(
        self,
        originals: list[SavedGraph],
        layout: Layout,
        example: InputShapes | None,
        weights: InputShapes,
        vouched: Collection[str],
    ) -> None:
        self.originals, self.layout, self.example = originals, layout, example
        self.weights, self.vouched = weights, vouched
        self._warned: dict[str, set[str]] = {}
        self._buckets_agree = False

    def unrolled(self, shapes: InputShapes) -> Analysis | None:
        """None if no loop changes its length. Raises OperatorError."""
        analysis = (
            self._unroll(self.originals[0], shapes, self._witnesses(self.originals[0])) if self.originals else None
        )
        if analysis is None:
            return None
        reason = objection(analysis, shapes)
        if reason:
            raise OperatorError(self.originals[0].sources[0].node.name, f"cannot be unrolled so. {reason.rstrip('.')}")
        if not self._buckets_agree:
            self._compare_buckets(analysis, shapes)
            self._buckets_agree = True
        return analysis

    def _witnesses(self, original: SavedGraph) -> list[SavedGraph]:
        """Of the constants. The shortest buckets that show their loops whole are the cheapest."""
        others = [each for each in self.originals[::-1] if each is not original]
        return [each for each in others if min(each.lengths) > FEWEST_STEPS][:_MOST_WITNESSES] or others

    def _unroll(self, original: SavedGraph, shapes: InputShapes, witnesses: list[SavedGraph]) -> Analysis | None:
        found = unrolled_for(
            original.analysis,
            shapes,
            self._old_shapes(original, shapes),
            self.vouched,
            others=[each.analysis for each in witnesses],
            weights=self.weights,
        )
        if found is None:
            return None
        symbol, rerolled = found
        if rerolled.assumed:
            notice = events.Notice(
                events.WARN, "size of a step assumed", rerolled.assumed, _TELL_OLD_SHAPES, UnrollError
            )
            events.emit(notice, self._warned)
        return Analysis(symbol)

    def _old_shapes(self, original: SavedGraph, shapes: InputShapes) -> InputShapes | None:
        """The shapes that this graph was written for, at the request's batch size. They count only if it runs them."""
        owner = next((each for each in self.originals if each.trained_on), self.originals[0])
        # A guess cannot tell how many values make one step of a split that keeps its axis.
        is_plain = all(source.squeezes or not source.is_split for source in original.sources)
        known = owner.trained_on or (self.example if is_plain else None)
        if known is None or not self.layout.is_like(shapes, known):
            return None
        own = self.layout.longer(known, original.lengths[0] - owner.lengths[0])
        return self.layout.with_rows(own, self.layout.rows(shapes))

    def _compare_buckets(self, unrolled: Analysis, shapes: InputShapes) -> None:
        """Every bucket has to unroll to the same graph, or the program did not treat all lengths alike."""
        longest, *others = self.originals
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
