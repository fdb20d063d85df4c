"""Buckets without unrolled loops, whose graphs differ only in numbers: an RNN operator and `/ T`, say.

Such a graph may accept any length, and a key need not be the length. The shapes that one bucket was trained on tie
the two together. So do graphs that each show their own key to be their length.
"""

from __future__ import annotations

from collections import defaultdict

from mxfix.graph import compare
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, rebuilt
from mxfix.graph.errors import OperatorError
from mxfix.graph.length_rule import attribute_at
from mxfix.graph.model import InputShapes
from mxfix.graph.symbols import symbol_of
from mxfix.recent import Recent
from mxfix.tools.serving.layout import Layout
from mxfix.tools.serving.saved_graph import SavedGraph
from mxfix.transforms.dynamic_length import Sample, make_length_dynamic
from mxfix.transforms.verdict.resizing import Evidence

AGREES = (Evidence.SAME_NUMBER, Evidence.SAME_ON_A_STEP, Evidence.DIVISOR, Evidence.FITS)
_MOST_ASKED = 3
_MOST_KEPT = 64


class LooplessBuckets:
    """The first of `graphs` has the largest key."""

    def __init__(self, graphs: list[SavedGraph], layout: Layout) -> None:
        self.graphs, self.layout = graphs, layout
        self._lengths: dict[tuple[int, ...], dict[int, SavedGraph]] = {}
        self._written: Recent[Analysis] = Recent(_MOST_KEPT)

    def by_length(self, shapes: InputShapes) -> dict[int, SavedGraph]:
        """The length that each bucket was written for. Empty if nothing ties the keys to lengths."""
        ranks, length = self.layout.ranks(shapes), self.layout.length(shapes)
        keys = {each.key: each for each in self.graphs if isinstance(each.key, int)}
        if length is None or len(keys) < len(self.graphs):
            return {}
        if ranks not in self._lengths:
            surplus = self._surplus(keys, shapes, length)
            if surplus is None:
                return {}  # a bad request must not decide for later ones
            self._lengths[ranks] = {key + surplus: each for key, each in keys.items()}
        return self._lengths[ranks]

    def _surplus(self, keys: dict[int, SavedGraph], shapes: InputShapes, length: int) -> int | None:
        """How much longer a bucket's inputs are than its key."""
        for key, saved in keys.items():
            trained = saved.trained_on and self.layout.length(saved.trained_on)
            if trained:
                return trained - key if abs(trained - key) <= 1 else None
        asked = [(saved, self.layout.longer(shapes, key - length)) for key, saved in keys.items() if key > 0]
        times = self.layout.times(shapes)
        found = [saved.evidence_of_length(own, times) for saved, own in asked[:_MOST_ASKED]]
        # The numbers of a very short bucket show nothing, and those of a usual length such as 10 may be overlooked.
        agrees = found[:1] and found[0] in AGREES and set(found) <= {*AGREES, Evidence.NONE}
        return 0 if agrees else None

    def written_for(self, shapes: InputShapes) -> Analysis:
        """The bucket for this length, or else the largest with its numbers as all buckets' rules give them."""
        buckets, length = self.by_length(shapes), self.layout.length(shapes) or 0
        if length in buckets:
            return buckets[length].analysis
        return self._written.get(length) or self._written.add(length, self._extrapolated(buckets, length))

    def _extrapolated(self, buckets: dict[int, SavedGraph], length: int) -> Analysis:
        graph = self.graphs[0].graph
        texts: dict[tuple[int, str], dict[int, str]] = defaultdict(dict)
        for at, saved in buckets.items():
            for each in compare.differences(graph, saved.graph):
                texts[each.one, each.attribute][at] = saved.graph.nodes[each.other].attrs.get(each.attribute, "")
        terms: dict[int, Term] = {}
        for (index, name), others in texts.items():
            node = graph.nodes[index]
            text = attribute_at(name, [(at, others.get(at, node.attrs.get(name, ""))) for at in buckets], length)
            if text is None:
                raise OperatorError(node.name, f"differs between the buckets, by no rule that gives it for {length}")
            terms.setdefault(index, Term.like(node)).attrs[name] = text
        return Analysis(symbol_of(rebuilt(graph, terms)))

    def free(self, shapes: InputShapes, dtype: str) -> Analysis:
        """The one graph for every length. Raises OperatorError."""
        buckets, length = self.by_length(shapes), self.layout.length(shapes) or 0
        if not buckets:
            raise OperatorError(reason="Its buckets differ, and nothing shows which length each is for.")
        samples = [Sample(each.analysis, self.layout.longer(shapes, at - length)) for at, each in buckets.items()]
        graph = make_length_dynamic(samples, self.layout.axes(shapes), self.layout.times(shapes), dtype)
        return Analysis(symbol_of(graph))
