"""Compares two graphs node by node, whatever their operators are called and in whichever order they are listed."""

from __future__ import annotations

import math
import re
from typing import Iterator, NamedTuple

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, Node
from mxfix.graph.numbers import NUMBER, values

_IN_THE_OTHER = "in the graph for another length"


class Difference(NamedTuple):
    """An attribute in which a node of one graph differs from its counterpart in the other."""

    one: int
    other: int
    attribute: str


def counterparts(one: Graph, other: Graph) -> Iterator[tuple[int, int]]:
    """Pair the nodes that play the same part, from the outputs back. Raises OperatorError if the wiring differs."""
    waiting, seen = [(one.heads, other.heads, "at the outputs")], set()
    while waiting:
        ours, theirs, reader = waiting.pop()
        if len(ours) != len(theirs):
            raise OperatorError(reader, f"has another number of inputs {_IN_THE_OTHER}")
        for (index, output), (other_index, other_output) in zip(ours, theirs):
            node, counterpart = one.nodes[index], other.nodes[other_index]
            is_another_variable = node.is_variable and node.name != counterpart.name
            if (node.op, output) != (counterpart.op, other_output) or is_another_variable:
                raise OperatorError(reader, f"reads {counterpart.name} {_IN_THE_OTHER}, not {node.name}")
            if (index, other_index) not in seen:
                seen.add((index, other_index))
                waiting.append((node.inputs, counterpart.inputs, node.name))
                yield index, other_index


def differences(one: Graph, other: Graph, *, skips_bodies: bool = False) -> list[Difference]:
    """The attributes in which two graphs of one structure differ. Raises OperatorError if their structures differ."""
    found = []
    for pair in counterparts(one, other):
        left, right = one.nodes[pair[0]], other.nodes[pair[1]]
        if not (skips_bodies or have_the_same_bodies(left, right)):
            raise OperatorError(left.name, f"has another body {_IN_THE_OTHER}")
        if left.attrs != right.attrs and not left.is_variable:
            names = [name for name in {**left.attrs, **right.attrs} if not name.startswith("__")]
            found += [
                Difference(*pair, name) for name in names if not _agree(left.attrs.get(name), right.attrs.get(name))
            ]
    return found


def have_the_same_bodies(one: Node, other: Node) -> bool:
    return list(map(_without_names, one.subgraphs)) == list(map(_without_names, other.subgraphs))


def _without_names(body: Graph) -> list[object]:
    """A body reads its variables by position, and MXNet numbers their names anew for each graph."""
    nodes = [
        (node.op, node.inputs, {name: text for name, text in node.attrs.items() if not name.startswith("__")})
        for node in body.nodes
    ]
    return [body.heads, nodes, [_without_names(inner) for node in body.nodes for inner in node.subgraphs]]


def first_difference(one: Graph, other: Graph) -> str | None:
    """The name of an operator at which the graphs differ, if they do."""
    try:
        return next((one.nodes[difference.one].name for difference in differences(one, other)), None)
    except OperatorError as error:
        return error.operator


def _agree(one: str | None, other: str | None) -> bool:
    """Whether two attributes say the same, as "(5,)" and "[5.0]" do."""
    if one is None or other is None:
        return False
    words = [re.findall(r"#|\w+", NUMBER.sub("#", text)) for text in (one, other)]
    return words[0] == words[1] and all(math.isclose(a, b, rel_tol=1e-7) for a, b in zip(values(one), values(other)))
