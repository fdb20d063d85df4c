"""The nodes and edges of a graph that MXNet wrote."""

from __future__ import annotations

import functools
import operator
import re
from typing import Any, Dict, Iterable, Tuple

Shape = Tuple[int, ...]
Entry = Tuple[int, int]  # a node, and which of its outputs
Shapes = Dict[Entry, Shape]

SLICES = frozenset(["slice_axis", "slice"])
MERGES = frozenset(["Concat", "stack", "add_n"])
_ENTRY = operator.itemgetter(0, 1)


class Node:
    __slots__ = ("attrs", "inputs", "is_variable", "name", "op", "raw")

    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw
        self.op: str = raw["op"]
        self.name: str = raw["name"]
        self.attrs: dict[str, str] = raw.get("attrs", {})
        self.inputs: list[Entry] = list(map(_ENTRY, raw["inputs"]))
        self.is_variable = self.op == "null"

    @property
    def is_merge(self) -> bool:
        """Whether it takes any number of inputs."""
        return self.op in MERGES

    def flag(self, name: str, default: bool = False) -> bool:
        return self.attrs[name].lower() in ("1", "true") if name in self.attrs else default

    def number(self, name: str, default: int) -> int:
        return int(self.attrs.get(name, default))

    def numbers(self, name: str) -> tuple[int | None, ...]:
        return numbers(self.attrs.get(name, ""))

    def slice_bounds(self) -> dict[int, tuple[int | None, int | None]]:
        """The begin and end of a slice on each axis that it names."""
        bounds = list(zip(self.numbers("begin"), self.numbers("end")))
        return {self.number("axis", 0): bounds[0]} if self.op == "slice_axis" else dict(enumerate(bounds))


@functools.lru_cache(maxsize=4096)
def numbers(text: str) -> tuple[int | None, ...]:
    """The integers in an attribute such as "(0, None, -1)"."""
    return tuple(None if word == "None" else int(word) for word in re.findall(r"None|-?\d+", text))


class Graph:
    """Every node comes after its inputs."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.nodes = list(map(Node, document["nodes"]))
        self.heads: list[Entry] = list(map(_ENTRY, document["heads"]))
        self.attrs: dict[str, Any] = document.get("attrs", {})
        self.readers: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for source in dict(node.inputs):
                self.readers[source].append(index)

    def variables(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [index for index, node in enumerate(self.nodes) if node.is_variable and node.name in wanted]

    def downstream(self, starts: Iterable[int]) -> set[int]:
        """The given nodes, and all that are computed from them."""
        reached = set(starts)
        waiting = list(reached)
        while waiting:
            for reader in self.readers[waiting.pop()]:
                if reader not in reached:
                    reached.add(reader)
                    waiting.append(reader)
        return reached

    def upstream(self, starts: Iterable[int]) -> set[int]:
        """The given nodes, and all that they are computed from."""
        reached = set(starts)
        waiting = list(reached)
        while waiting:
            for source, _ in self.nodes[waiting.pop()].inputs:
                if source not in reached:
                    reached.add(source)
                    waiting.append(source)
        return reached


def size(shape: Iterable[int]) -> int:
    total = 1
    for extent in shape:
        total *= extent
    return total
