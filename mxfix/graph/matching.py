"""Whether two graphs compute the same, whatever their operators are called and in whichever order they are listed."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, Node

_WIRED_OTHERWISE = "is wired otherwise in the graph for another length"
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


class Difference(NamedTuple):
    one: int
    other: int
    attribute: str


def differences(one: Graph, other: Graph) -> list[Difference]:
    """The attributes in which two graphs of one structure differ. Raises OperatorError if their structures differ."""
    if [output for _, output in one.heads] != [output for _, output in other.heads]:
        raise OperatorError(one.nodes[one.heads[-1][0]].name, _WIRED_OTHERWISE)
    found = []
    waiting = [(left, right) for (left, _), (right, _) in zip(one.heads, other.heads)]
    seen = set(waiting)
    while waiting:
        pair = waiting.pop()
        left, right = one.nodes[pair[0]], other.nodes[pair[1]]
        if _wiring(left) != _wiring(right):
            raise OperatorError(left.name, _WIRED_OTHERWISE)
        if left.attrs != right.attrs and not left.is_variable:
            names = [name for name in {**left.attrs, **right.attrs} if not name.startswith("__")]
            found += [
                Difference(*pair, name) for name in names if not _agree(left.attrs.get(name), right.attrs.get(name))
            ]
        sources = {(ours, theirs) for (ours, _), (theirs, _) in zip(left.inputs, right.inputs)} - seen
        seen |= sources
        waiting += sorted(sources)
    return found


def first_difference(one: Graph, other: Graph) -> str | None:
    """The name of an operator at which the graphs differ, if they do."""
    try:
        return next((one.nodes[difference.one].name for difference in differences(one, other)), None)
    except OperatorError as error:
        return error.operator


def _wiring(node: Node) -> tuple[object, ...]:
    return (
        node.op,
        node.is_variable and node.name,
        [output for _, output in node.inputs],
        list(map(Graph.to_json, node.subgraphs)),
    )


def _agree(one: str | None, other: str | None) -> bool:
    """ "(5,)" and "[5.0]" say the same."""
    if one is None or other is None:
        return False
    words = [re.findall(r"#|\w+", _NUMBER.sub("#", text)) for text in (one, other)]
    numbers = zip(_NUMBER.findall(one), _NUMBER.findall(other))
    return words[0] == words[1] and all(math.isclose(float(a), float(b), rel_tol=1e-7) for a, b in numbers)
