"""C++ keys arrays and edges by name. Nodes that share one get names of their own while it looks."""

from __future__ import annotations

import copy
from typing import Collection, TypeVar

from mxfix.graph.analysis import Internals
from mxfix.host.graphs import native_names, rename, variables
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering import ranks

Given = TypeVar("Given")


def another_name(name: str, taken: Collection[str]) -> str:
    number = len(taken)
    while f"{name}_namesake{number}" in taken:
        number += 1
    return f"{name}_namesake{number}"


def has_namesakes(symbol: Symbol) -> bool:
    names = native_names(symbol)
    return len(set(names)) < len(names)


class Distinct:
    """The symbol itself; after `separate_...`, a copy in which no two of those nodes share a name."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol
        self.renamed: dict[str, str] = {}  # new name to old

    def separate_variables(self) -> Distinct:
        if has_namesakes(self.symbol):
            self.symbol = copy.copy(self.symbol)
            self._rename(variables(self.symbol))
        return self

    def separate_all_nodes(self) -> Distinct:
        self.symbol = copy.copy(self.symbol)
        self._rename(Internals(self.symbol).nodes())
        return self

    def _rename(self, nodes: list[Symbol]) -> None:
        taken, seen = {node.name for node in nodes}, set()
        for node in nodes:
            name = node.name
            if name in seen:
                new = another_name(name, taken)
                taken.add(new)
                self.renamed[new] = name
                rename(node, new)
                ranks.watch_renamed(name, new)
            seen.add(name)

    def spread(self, by_name: Given) -> Given | dict[str, object]:
        """What a dict gives for a name holds for all its bearers."""
        if not isinstance(by_name, dict) or not self.renamed:
            return by_name
        return {**by_name, **{new: by_name[old] for new, old in self.renamed.items() if old in by_name}}

    def restore(self, result: Symbol) -> None:
        for node in Internals(result).nodes() if self.renamed else ():
            if node.name in self.renamed:
                rename(node, self.renamed[node.name])
