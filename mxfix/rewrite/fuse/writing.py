"""New nodes, and the graph that they form with the old ones."""

from __future__ import annotations

import json
from typing import Any, Callable, Dict, Iterable, Sequence, Tuple, Union

from mxfix.graph.model import Entry, Graph
from mxfix.host import mx
from mxfix.host.types import Symbol

Document = Dict[str, Any]  # a symbol's JSON


class New:
    """A node to be written. Its name is a wish, and is numbered if it is taken."""

    def __init__(self, op: str, inputs: Iterable[Value], attrs: dict[str, str], name: str = "") -> None:
        self.op, self.inputs, self.attrs = op, list(inputs), attrs
        self.name = name or f"fused_{op.lstrip('_').lower()}"
        self.holds_length = False


# An output of a new node, or an edge of the old graph, which stands for whatever replaces it.
Value = Tuple[Union[int, New], int]


def load(document: Document) -> Symbol:
    return mx.sym.load_json(json.dumps(document, ensure_ascii=False, check_circular=False))


def make(op: str, *inputs: Value, **attrs: object) -> Value:
    return New(op, inputs, {name: str(value) for name, value in attrs.items()}), 0


def holding_length(value: Value) -> Value:
    """Marks a new node whose attributes would differ at another length."""
    assert isinstance(value[0], New)
    value[0].holds_length = True
    return value


def reshape(value: Value, *codes: int | None) -> Value:
    """A reshape of a reshape is one, unless it refers to the axes in between."""
    node = value[0]
    if isinstance(node, New) and node.op == "Reshape" and all(code and code >= -1 for code in codes):
        value = node.inputs[0]
    return make("Reshape", value, shape=codes)


def concat(values: Sequence[Value], axis: int) -> Value:
    return values[0] if len(values) == 1 else make("Concat", *values, dim=axis, num_args=len(values))


def total(values: Sequence[Value]) -> Value:
    return values[0] if len(values) == 1 else make("add_n", *values, num_args=len(values))


def reverse_time(value: Value) -> Value:
    """`reverse` overwrites a gradient that it should add to, so it gets an input of its own."""
    return _undone(value, "reverse", axis="0") or make("reverse", make("_copy", value), axis=0)


def move_axis(value: Value, source: int, target: int) -> Value:
    """By swaps, since in old versions `transpose` cannot add to a gradient."""
    axes = range(source, target) if source < target else reversed(range(target, source))
    for axis in axes:
        swap = {"dim1": str(axis), "dim2": str(axis + 1)}
        value = _undone(value, "SwapAxis", **swap) or make("SwapAxis", value, **swap)
    return value


def _undone(value: Value, op: str, **attrs: str) -> Value | None:
    """The input of a new node, if it is this operator."""
    node = value[0]
    return node.inputs[0] if isinstance(node, New) and (node.op, node.attrs) == (op, attrs) else None


class Writer:
    """Writes what the given outputs need, and nothing else. `replace` gives the value that stands for an old edge."""

    def __init__(self, graph: Graph, replace: Callable[[Entry], Value]) -> None:
        self.graph, self._replace = graph, replace
        self.nodes: list[dict[str, Any]] = []
        self.written: dict[int | New, int] = {}
        self._taken = {node.name for node in graph.nodes}
        self._last_numbers: dict[str, int] = {}
        self.fixed_names: dict[New, str] = {}

    def as_output(self, head: Entry) -> Value:
        """The value for an output of the old graph, under that output's name."""
        node, output = self._resolve(head)
        if (node, output) == head:
            return head
        old = self.graph.nodes[head[0]]
        if not isinstance(node, New) or node.op in ("RNN", "SliceChannel") or node in self.fixed_names:
            node = New("_copy", [(node, output)], {})
        self.fixed_names[node] = old.name
        if "__layout__" in old.attrs:  # by which a Module joins the outputs of its devices
            node.attrs["__layout__"] = old.attrs["__layout__"]
        return node, 0

    def document(self, outputs: Sequence[Value]) -> Document:
        heads = [self._resolve(value) for value in outputs]
        # An explicit stack, since a loop that stays may be thousands of steps long.
        stack = [node for node, _ in reversed(heads)]
        while stack:
            node = stack.pop()
            if node not in self.written:
                reads: Sequence[Value] = node.inputs if isinstance(node, New) else self.graph.nodes[node].inputs
                inputs = [self._resolve(value) for value in reads]
                missing = [each for each, _ in reversed(inputs) if each not in self.written]
                if missing:
                    stack += [node, *missing]
                else:
                    self._write(node, inputs)
        return {
            "nodes": self.nodes,
            "arg_nodes": [index for index, node in enumerate(self.nodes) if node["op"] == "null"],
            "heads": self._entries(heads),
            "attrs": self.graph.attrs,
        }

    def name_of(self, node: int | New) -> str:
        return self.nodes[self.written[node]]["name"]

    def _resolve(self, value: Value) -> Value:
        node, output = value
        replaced = value if isinstance(node, New) else self._replace((node, output))
        return value if replaced == value else self._resolve(replaced)

    def _entries(self, values: Iterable[Value]) -> list[list[int]]:
        return [[self.written[node], output, 0] for node, output in values]

    def _write(self, node: int | New, inputs: list[Value]) -> None:
        if isinstance(node, New):
            raw = {"op": node.op, "name": self.fixed_names.get(node) or self._unused(node.name), "attrs": node.attrs}
        else:
            raw = {key: value for key, value in self.graph.nodes[node].raw.items() if key != "control_deps"}
        self.written[node] = len(self.nodes)
        self.nodes.append({**raw, "inputs": self._entries(inputs)})

    def _unused(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._last_numbers[wish] = self._last_numbers.get(wish, 0) + 1
            name = f"{wish}_{self._last_numbers[wish]}"
        self._taken.add(name)
        return name
