"""Reads a graph from the listing of `debug_str`, which MXNet writes ten times as fast as JSON."""

from __future__ import annotations

import functools
import re
from typing import Collection, Pattern

from mxfix.graph.model import Graph, Node

_NODE = re.compile(r"(\n(?:Variable:(.*)|-{20}\nOp:(.*?), Name=(.*)\nInputs:((?:\n\t.*)*)(?:\nAttrs:((?:\n\t.*)*))?))")
_ENTRY = re.compile(r"\]=(.*)\((\d+)\)")
_ATTRIBUTE = re.compile(r"\t(.*?)=(.*)")


def outline(listing: str, with_attributes: Collection[str]) -> Graph | None:
    """The graph without subgraphs, and with attributes only on the given operators.

    The listing refers to nodes by name, so the result is None if two share one. It is None too if a line cannot be
    read, as when a name holds a line break.
    """
    nodes: list[Node] = []
    places: dict[str, int] = {}

    def entries(text: str) -> list[tuple[int, int]]:
        return [(places[name], int(output)) for name, output in _ENTRY.findall(text)]

    first, found = _NODE.search(listing), _NODE.findall(listing)
    if first is None or first.start() + sum(len(match[0]) for match in found) != len(listing) - 1:
        return None
    try:
        for _, variable, op, name, inputs, attributes in found:
            attrs = dict(_ATTRIBUTE.findall(attributes)) if op in with_attributes else {}
            nodes.append(Node(op or "null", name or variable, entries(inputs) if op else [], attrs))
            places[name or variable] = len(nodes) - 1
        heads = entries(listing[: first.start()])
    except KeyError:
        return None
    return Graph(nodes, heads, {}) if len(places) == len(nodes) else None


def operators(listing: str, ops: tuple[str, ...]) -> list[Node]:
    """The nodes of these operators in the graph's order, with their attributes but without their inputs."""
    found = _of_operators(ops).findall(listing)
    return [Node(op, name, [], dict(_ATTRIBUTE.findall(attributes))) for op, name, attributes in found]


def last_operator(listing: str) -> str:
    """The operator that gives a symbol's only output; empty for a variable."""
    return listing.partition("\nOp:")[1] and listing.rpartition("\nOp:")[2].partition(",")[0]


@functools.lru_cache(maxsize=None)
def _of_operators(ops: tuple[str, ...]) -> Pattern[str]:
    return re.compile(rf"\nOp:({'|'.join(ops)}), Name=(.*)\nInputs:(?:\n\t.*)*(?:\nAttrs:((?:\n\t.*)*))?")
