"""Makes the one graph that serves every length, where that can be proven.

Unrolling again gives the network's graph at any length, or refuses. Each such graph is fused. If what remains is the
same at a second length, it is the graph for all. If only numbers differ, as the T in `total / T`, `following`
rewrites those operators to measure the length themselves.
"""

from __future__ import annotations

from typing import Callable, Dict, Mapping, NamedTuple

from mxfix.graph import matching
from mxfix.graph.loops.sources import Obstacle
from mxfix.graph.model import Shape
from mxfix.rewrite.documents import load
from mxfix.rewrite.following import Axes, Follower, Sample, followers_among, following
from mxfix.rewrite.fuse.fusing import fused_for
from mxfix.rewrite.fuse.support import Use
from mxfix.rewrite.unroll import loops_of
from mxfix.shapes.inference import Analysis

Inputs = Dict[str, Shape]
# How many steps are added. Their difference is odd, so that no rounding, as in T // 2, can pass for a straight line.
_GROWTHS = (4, 7)
_SHORT = 5


class Tied(Exception):
    """No one graph serves every length. The text says why."""


class Family(NamedTuple):
    """A network, as its graphs for all lengths."""

    graph_for: Callable[[Inputs], Analysis]  # with its loops as cells; raises Obstacle
    axes: Mapping[str, Axes]
    dtype: str
    use: Use


class Freed(NamedTuple):
    analysis: Analysis
    measures_inputs: bool  # it takes the length from an input, which has to be laid out like the witnesses'


class _Witness(NamedTuple):
    shapes: Inputs
    lengths: list[int]
    fused: Analysis


def free_of_length(family: Family, shapes: Inputs, lengths: list[int]) -> Freed:
    """`shapes` are any at which the network runs, with loops of these `lengths`, of three or more. Raises Tied."""
    timed = [name for name, axes in family.axes.items() if axes.time is not None]
    try:
        base = _short_witness(family, shapes, lengths, timed) or _witness(family, shapes)
        longer = _grown(family, base, timed, _GROWTHS[0])
        if len(longer.lengths) != len(base.lengths) or any(
            new == old for new, old in zip(longer.lengths, base.lengths)
        ):
            raise Tied("Not every loop follows the length of an input.")
        if not _differences(base, longer):
            return Freed(base.fused, measures_inputs=False)
        followers = _followers(family, base, timed)
        if {(each.one, each.attribute) for each in _differences(base, longer)} != {each.place for each in followers}:
            raise Tied("A constant follows the lengths of several inputs.")
        document = following(base.fused.survey().graph, followers, family.axes, base.shapes, family.dtype)
    except matching.Mismatch as mismatch:
        raise Tied(f"Operator {mismatch} is wired otherwise at another length.") from None
    except Obstacle as obstacle:
        raise Tied(str(obstacle)) from None
    return Freed(Analysis(load(document)), measures_inputs=True)


def _witness(family: Family, shapes: Inputs) -> _Witness:
    cells = family.graph_for(shapes)
    fusion = fused_for(cells, shapes, family.use)
    if fusion.left:
        raise Tied(str(fusion.left[0]))
    if fusion.tied:
        raise Tied(f"Operator {fusion.tied[0]} handles the steps one by one.")
    return _Witness(shapes, [source.length for source in loops_of(cells).sources], Analysis(fusion.symbol))


def _short_witness(family: Family, shapes: Inputs, lengths: list[int], timed: list[str]) -> _Witness | None:
    """Any length is as good a witness as the graph's own, and a short one is quicker to fuse."""
    if min(lengths, default=0) <= _SHORT + _GROWTHS[0]:
        return None
    # A crop to the graph's own length shows only beyond it.
    family.graph_for(_shifted(family, shapes, lengths, timed, 1))
    try:
        return _witness(family, _shifted(family, shapes, lengths, timed, _SHORT - min(lengths)))
    except Obstacle:
        return None


def _grown(family: Family, base: _Witness, names: list[str], steps: int) -> _Witness:
    return _witness(family, _shifted(family, base.shapes, base.lengths, names, steps))


def _shifted(family: Family, shapes: Inputs, lengths: list[int], names: list[str], steps: int) -> Inputs:
    shifted = dict(shapes)
    for name in names:
        axis = family.axes[name].time or 0
        extent = shapes[name][axis]
        # An input may hold several values for each step, flattened or ahead of a stride.
        is_near = any(abs(extent - length) <= 2 for length in lengths)
        values = 1 if is_near else max(1, round(extent / max(lengths)))
        shifted[name] = (*shapes[name][:axis], max(1, extent + steps * values), *shapes[name][axis + 1 :])
    return shifted


def _differences(one: _Witness, other: _Witness) -> list[matching.Difference]:
    return matching.differences(one.fused.survey().graph, other.fused.survey().graph)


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
    found = followers_among([Sample(each.fused, each.shapes) for each in witnesses], names[0], family.axes)
    growths = {new - old for new, old in zip(witnesses[-1].lengths, base.lengths)}
    if found and growths - {0, found[0].readings[-1].extent - found[0].readings[0].extent}:
        operator = found[0].readings[0].node.name
        raise Tied(f"Operator {operator} holds the number of steps, which is not the length of {names[0]!r}.")
    return found
