"""Reads a graph from the listing of `debug_str`, which MXNet writes ten times as fast as JSON."""

from __future__ import annotations

import re
from typing import Collection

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
