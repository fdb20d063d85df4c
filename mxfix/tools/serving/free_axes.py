"""Says which axes of a network's inputs may have other sizes, and what holds the rest."""

from __future__ import annotations

from collections import defaultdict
from typing import Hashable, Iterator, NamedTuple

from mxfix.errors import ShapeError
from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import InputAxis, all_axes, resized
from mxfix.tools.serving.network import Network

_MOST_TRIED_ALONE = 4


class AxesVerdict(NamedTuple):
    """On axes that change together."""

    axes: list[InputAxis]
    role: str  # "batch", "length" or ""
    reason: str  # why they are fixed; empty if they are free


def verdicts_on_axes(network: Network, shapes: InputShapes) -> Iterator[AxesVerdict]:
    """`shapes` are those of the inputs in a request that is served."""
    roles = dict.fromkeys(network.layout.times(shapes), "length")
    roles.update(dict.fromkeys(network.layout.batch(network.with_states(shapes)), "batch"))
    groups: dict[Hashable, list[InputAxis]] = defaultdict(list)
    for axis in all_axes(shapes):
        groups[roles.get(axis, axis.number), axis.size_in(shapes)].append(axis)
    for axes in groups.values():
        role, reason = roles.get(axes[0], ""), _obstacle(network, shapes, axes)
        if reason and role != "batch" and 1 < len(axes) <= _MOST_TRIED_ALONE:  # they may be alike by chance
            yield from (AxesVerdict([axis], role, _obstacle(network, shapes, [axis])) for axis in axes)
        else:
            yield AxesVerdict(axes, role, reason)


def _obstacle(network: Network, shapes: InputShapes, axes: list[InputAxis]) -> str:
    """Strides may ask for a multiple of the size, and a table of positions for a smaller one."""
    size, reasons = axes[0].size_in(shapes), []
    for other in filter(None, dict.fromkeys([2 * size, size + size // 2 + 1, size // 2])):
        try:
            network.analysis_for(resized(shapes, dict.fromkeys(axes, other)))
            return ""
        except ShapeError as refusal:
            reasons.append("".join(str(refusal).splitlines()[1:2]).strip() or str(refusal))
    return reasons[0]
