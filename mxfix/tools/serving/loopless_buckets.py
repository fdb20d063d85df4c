"""Buckets without unrolled loops, whose graphs differ only in constants: an RNN operator and `/ T`, say.

Such a graph accepts any length, so it does not show which one it was built for, and a key need not be the length.
The shapes that one bucket was trained on tie the two together. So do graphs that each hold their own key where the
length belongs.
"""

from __future__ import annotations

from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.symbols import symbol_of
from mxfix.tools.serving.layout import Layout
from mxfix.tools.serving.saved_graph import SavedGraph, objection
from mxfix.transforms.dynamic_length import Sample, length_attributes, make_length_dynamic

PIN_THE_LENGTH = "If their keys go with the length, give the input shapes of the largest bucket as trained_on."


def key_is_the_length(original: SavedGraph, layout: Layout, shapes: InputShapes) -> bool:
    """Whether the graph bears out that it was written for inputs as long as its key. `shapes` have any length."""
    length = layout.length(shapes)
    if length is None or not isinstance(original.key, int) or original.key < 1:
        return False
    own = layout.longer(shapes, original.key - length)
    if objection(original.analysis, own):
        return False
    edges = original.analysis.internals().shapes(own)
    traces = [*layout.traces(original, own), *original.unfoldings(own)]
    return bool(traces) and all(trace.holds(edges) for trace in traces)


def free_of_keys(originals: list[SavedGraph], layout: Layout, shapes: InputShapes, dtype: str) -> Analysis:
    """The first of `originals` has the largest key. `shapes` have any length. Raises OperatorError."""
    keys = [each.key for each in originals if isinstance(each.key, int)]
    length = layout.length(shapes)
    if length is None or len(keys) < len(originals):
        raise OperatorError(reason=f"Its buckets differ. {PIN_THE_LENGTH}")
    shapes = layout.longer(shapes, keys[0] + _surplus(originals, keys, layout, shapes) - length)
    axes = layout.axes(shapes)
    timed = [name for name, each in axes.items() if each.time is not None]
    samples = [Sample(each.analysis, layout.longer(shapes, key - keys[0])) for each, key in zip(originals, keys)]
    graph = make_length_dynamic(originals[0].graph, length_attributes(samples, timed[-1], axes), axes, shapes, dtype)
    return Analysis(symbol_of(graph))


def _surplus(originals: list[SavedGraph], keys: list[int], layout: Layout, shapes: InputShapes) -> int:
    """How much longer a bucket's inputs are than its key."""
    for original, key in zip(originals, keys):
        length = original.trained_on and layout.length(original.trained_on)
        if length and abs(length - key) > 1:
            raise OperatorError(reason=f"Its buckets differ, and the key {key} is not the length in trained_on.")
        if length:
            return length - key
    if not all(key_is_the_length(each, layout, shapes) for each in originals[:2]):
        raise OperatorError(reason=f"Its buckets differ. {PIN_THE_LENGTH}")
    return 0
