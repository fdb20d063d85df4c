"""Makes the one graph that serves every length, where that can be proven.

Unrolling again gives the network's graph at any length, or refuses. Each such graph is fused. If what remains is the
same at a second length, it is the graph for all. If only numbers differ, as the T in `total / T`, `following`
rewrites those operators to measure the length themselves.
"""

from __future__ import annotations

import json
from typing import Callable, Dict, Mapping, NamedTuple

from mxfix.graph import matching
from mxfix.graph.loops.sources import Obstacle
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.rewrite.following import Axes, Follower, Reading, following
from mxfix.rewrite.fuse.fusing import fused_for
from mxfix.rewrite.fuse.support import Use
from mxfix.rewrite.unroll import loops_of
from mxfix.shapes.inference import Analysis

Inputs = Dict[str, Shape]
# How many steps are added. Their difference is odd, so that no rounding, as in T // 2, can pass for a straight line.
_GROWTHS = (4, 7)


class Tied(Exception):
    """No one graph serves every length. The text says why."""


class Family(NamedTuple):
    """A network, as its graphs for all lengths."""

    graph_for: Callable[[Inputs], Analysis]  # with its loops as cells; raises Obstacle
    axes: Mapping[str, Axes]
    dtype: str
    use: Use


class _Witness(NamedTuple):
    shapes: Inputs
    lengths: list[int]
    fused: Analysis


def free_of_length(family: Family, shapes: Inputs) -> Analysis:
    """`shapes` are any at which the network runs for three steps or more. Raises Tied."""
    try:
        base = _witness(family, shapes)
        timed = [name for name, axes in family.axes.items() if axes.time is not None]
        longer = _grown(family, base, timed, _GROWTHS[0])
        if len(longer.lengths) != len(base.lengths) or any(
            new == old for new, old in zip(longer.lengths, base.lengths)
        ):
            raise Tied("Not every loop follows the length of an input.")
        if not _differences(base, longer):
            return base.fused
        followers = _followers(family, base, timed)
        if {(each.one, each.attribute) for each in _differences(base, longer)} != {each.place for each in followers}:
            raise Tied("A constant follows the lengths of several inputs.")
        document = following(base.fused.survey().graph, followers, family.axes, shapes, family.dtype)
    except Obstacle as obstacle:
        raise Tied(str(obstacle)) from None
    return Analysis(mx.sym.load_json(json.dumps(document)))


def _witness(family: Family, shapes: Inputs) -> _Witness:
    cells = family.graph_for(shapes)
    fusion = fused_for(cells, shapes, family.use)
    if fusion.left:
        raise Tied(str(fusion.left[0]))
    if fusion.tied:
        raise Tied(f"Operator {fusion.tied[0]} handles the steps one by one.")
    return _Witness(shapes, [source.length for source in loops_of(cells).sources], Analysis(fusion.symbol))


def _grown(family: Family, base: _Witness, names: list[str], steps: int) -> _Witness:
    shapes = dict(base.shapes)
    for name in names:
        axis = family.axes[name].time or 0
        extent = shapes[name][axis]
        # An input may hold several values for each step, flattened or ahead of a stride.
        is_near = any(abs(extent - length) <= 2 for length in base.lengths)
        values = 1 if is_near else max(1, round(extent / max(base.lengths)))
        shapes[name] = (*shapes[name][:axis], extent + steps * values, *shapes[name][axis + 1 :])
    return _witness(family, shapes)


def _differences(one: _Witness, other: _Witness) -> list[matching.Difference]:
    try:
        return matching.differences(one.fused.survey().graph, other.fused.survey().graph)
    except matching.Mismatch as mismatch:
        raise Tied(f"Operator {mismatch} is wired otherwise at another length.") from None


def _followers(family: Family, base: _Witness, timed: list[str]) -> list[Follower]:
    """Each input grows alone if it can. Those that cannot, such as words and their mask, grow together."""
    found: list[Follower] = []
    together = []
    for name in timed:
        try:
            found += _following(family, base, [name])
        except Obstacle:
            together.append(name)
    return found + (_following(family, base, together) if together else [])


def _following(family: Family, base: _Witness, names: list[str]) -> list[Follower]:
    witnesses = [base, *(_grown(family, base, names, steps) for steps in _GROWTHS)]
    extents = [each.shapes[names[0]][family.axes[names[0]].time or 0] for each in witnesses]
    counterparts = [
        {(each.one, each.attribute): each.other for each in _differences(base, other)} for other in witnesses[1:]
    ]
    shapes = [each.fused.survey().shapes(each.shapes) for each in witnesses]
    found = []
    for place in sorted({*counterparts[0], *counterparts[1]}):
        name = base.fused.survey().graph.nodes[place[0]].name
        growths = {each.lengths[at] - base.lengths[at] for each in witnesses[-1:] for at in range(len(base.lengths))}
        if not all(place in each for each in counterparts) or growths - {0, extents[-1] - extents[0]}:
            raise Tied(f"Operator {name} holds a constant that follows the length by no simple rule.")
        indices = [place[0], *(each[place] for each in counterparts)]
        readings = list(map(Reading.of, [each.fused.survey().graph for each in witnesses], indices, shapes, extents))
        found.append(Follower(place, names[0], readings))
    return found
