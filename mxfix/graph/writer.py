"""Writes the JSON of a graph that is a copy of another, with some nodes replaced."""

from __future__ import annotations

from typing import Any, Dict, Iterable

from mxfix.graph.model import Entry, Graph

Document = Dict[str, Any]


def document_of(nodes: list[dict[str, Any]], heads: Iterable[Entry], attrs: dict[str, Any]) -> Document:
    return {
        "nodes": nodes,
        "arg_nodes": [index for index, raw in enumerate(nodes) if raw["op"] == "null"],
        "heads": [[*head, 0] for head in heads],
        "attrs": attrs,
    }


class Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[dict[str, Any]] = []
        self.places: dict[int, int] = {}  # for each old node, the new one that stands for it

    @classmethod
    def extending(cls, graph: Graph) -> Writer:
        """Begins with all the graph's nodes, in their places."""
        writer = cls(graph)
        writer.nodes = [node.raw for node in graph.nodes]
        writer.places = {index: index for index in range(len(graph.nodes))}
        return writer

    def moved(self, entry: Entry) -> Entry:
        return self.places[entry[0]], entry[1]

    def add(self, op: str, name: str, inputs: Iterable[Entry], **attrs: object) -> Entry:
        texts = {key: str(value) for key, value in attrs.items()}
        self.nodes.append({"op": op, "name": name, "attrs": texts, "inputs": [[*entry, 0] for entry in inputs]})
        return len(self.nodes) - 1, 0

    def copy(self, index: int, attrs: dict[str, str] | None = None, inputs: dict[int, Entry] | None = None) -> None:
        """Once only. Its inputs must have their places; `inputs` has new ones for some of its slots."""
        if index not in self.places:
            raw = {key: value for key, value in self.graph.nodes[index].raw.items() if key != "control_deps"}
            raw["inputs"] = [[self.places[source], *rest] for source, *rest in raw["inputs"]]
            for slot, entry in (inputs or {}).items():
                raw["inputs"][slot] = [*entry, 0]
            self.places[index] = len(self.nodes)
            self.nodes.append(raw if attrs is None else {**raw, "attrs": attrs})

    def document(self, heads: Iterable[Entry]) -> Document:
        """`heads` are edges of the old graph."""
        return document_of(self.nodes, map(self.moved, heads), self.graph.attrs)
