"""C++ keys arrays and edges by name. Nodes that share one get names of their own while it looks."""

from __future__ import annotations

import copy
import ctypes
from typing import Any, Iterable

from mxfix.host import mx
from mxfix.shapes.inference import Survey

ALL, ARGUMENTS, AUXILIARY = 0, 1, 2


def variables(symbol: Any, kind: int = ALL) -> list[Any]:
    """The symbol's own variable nodes, in the order of C++. Changing one changes the symbol."""
    count, handles = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)()
    listing = mx.base._LIB.NNSymbolListInputVariables
    mx.base.check_call(listing(symbol.handle, kind, ctypes.byref(count), ctypes.byref(handles)))
    return [mx.sym.Symbol(ctypes.c_void_p(handle)) for handle in handles[: count.value]]


def unused_name(name: str, taken: Any) -> str:
    number = len(taken)
    while f"{name}_namesake{number}" in taken:
        number += 1
    return f"{name}_namesake{number}"


class Distinct:
    """The symbol, or a copy of it in which no two variables, and if asked no two operators, share a name."""

    def __init__(self, symbol: Any, operators: bool = False) -> None:
        self.symbol = symbol
        self.renamed: dict[str, str] = {}  # new name to old
        names = symbol.list_inputs()
        if operators or len(set(names)) < len(names):
            self.symbol = copy.copy(symbol)
            self._rename(Survey(self.symbol).nodes() if operators else variables(self.symbol))

    def _rename(self, nodes: Iterable[Any]) -> None:
        nodes = list(nodes)
        taken, seen = {node.name for node in nodes}, set()
        for node in nodes:
            name = node.name
            if name in seen:
                new = unused_name(name, taken)
                taken.add(new)
                self.renamed[new] = name
                node._set_attr(name=new)
            seen.add(name)

    def spread(self, by_name: Any) -> Any:
        """What was given for a name holds for all its bearers."""
        if not isinstance(by_name, dict) or not self.renamed:
            return by_name
        return {**by_name, **{new: by_name[old] for new, old in self.renamed.items() if old in by_name}}

    def restore(self, result: Any) -> None:
        for node in Survey(result).nodes() if self.renamed else ():
            if node.name in self.renamed:
                node._set_attr(name=self.renamed[node.name])
