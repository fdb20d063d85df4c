"""Buckets without unrolled loops, whose graphs differ only in constants: an RNN operator and `/ T`, say.

Such a graph accepts any length, so it does not show which one it was built for, and a key need not be the length.
The shapes that the largest bucket was trained on tie the two together.
"""

from __future__ import annotations

import json

from mxfix.graph import matching
from mxfix.graph.loops.sources import Obstacle
from mxfix.host import mx
from mxfix.rewrite.following import Sample, followers_among, following
from mxfix.rewrite.free_length import Tied
from mxfix.serving.layout import Layout
from mxfix.serving.original import Original
from mxfix.shapes.inference import Analysis, Rejected

PIN_THE_LENGTH = "If their keys go with the length, give the input shapes of the largest bucket as trained_on."


def free_of_keys(originals: list[Original], layout: Layout, dtype: str) -> Analysis:
    """The first of `originals` has the largest key. Raises Tied."""
    largest, shapes = originals[0], originals[0].trained_on
    keys = [each.key for each in originals if isinstance(each.key, int)]
    if shapes is None or len(keys) < len(originals):
        raise Tied(f"Its buckets differ. {PIN_THE_LENGTH}")
    axes = layout.axes(shapes)
    extents = {shapes[name][each.time]: name for name, each in axes.items() if each.time is not None}
    if len(extents) != 1 or abs(min(extents) - keys[0]) > 1:
        raise Tied(f"Its buckets differ, and the largest key, {keys[0]}, is not the length in trained_on.")
    try:
        samples = [Sample(each.analysis, layout.longer(shapes, key - keys[0])) for each, key in zip(originals, keys)]
        followers = followers_among(samples, extents[min(extents)], axes)
        document = following(largest.graph, followers, axes, shapes, dtype)
    except matching.Mismatch as mismatch:
        raise Tied(f"Its buckets are wired differently at operator {mismatch}.") from None
    except (Obstacle, Rejected) as reason:
        raise Tied(str(reason)) from None
    return Analysis(mx.sym.load_json(json.dumps(document)))
