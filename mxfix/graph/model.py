"""A graph as plain Python data, and the JSON in which MXNet reads and writes one."""

from __future__ import annotations

import functools
import json
import re
from typing import Any, Dict, Iterable, Mapping, Sequence, Tuple

from mxfix.graph.op_info import Action, OpInfo, Role, Trait
from mxfix.graph.operators import ALIASES, info_of

Document = Dict[str, Any]  # a graph's JSON, as `json.loads` gives it
Shape = Tuple[int, ...]
Entry = Tuple[int, int]  # a node, and which of its outputs
Shapes = Dict[Entry, Shape]
InputShapes = Dict[str, Shape]

_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|.)")
_ESCAPES_OF_MXNET = ("\\r", "\\n", "\\t", '\\"', "\\\\")


def parse_json(text: str) -> Document:
    """Parse JSON as MXNet writes it, with control characters unescaped."""
    return json.loads(text, strict=False)


def dump_json(document: Document) -> str:
    """Write JSON with only the five escapes that MXNet can read."""
    text = json.dumps(document, ensure_ascii=False, check_circular=False)
    return _ESCAPE.sub(lambda match: match[0] if match[0] in _ESCAPES_OF_MXNET else json.loads(f'"{match[0]}"'), text)


def is_true(text: object) -> bool:
    """Read a flag in any of MXNet's spellings."""
    return str(text).lower() in ("1", "true")


class Operation:
    """An operator with its attributes. The methods read those, with the defaults from the operator's row."""

    __slots__ = ("attrs", "info", "inputs", "is_variable", "name", "op", "subgraphs")
    inputs: list[Any]

    def __init__(self, op: str, name: str, attrs: dict[str, str], subgraphs: Sequence[Graph]) -> None:
        self.op, self.name, self.attrs, self.subgraphs = op, name, attrs, subgraphs
        self.info: OpInfo = info_of(op)
        self.is_variable = op == "null"

    @property
    def action(self) -> Action:
        return self.info.action

    def has(self, trait: Trait) -> bool:
        return trait in self.info.traits

    @property
    def is_merge(self) -> bool:
        """Whether it takes any number of inputs."""
        return Trait.VARIADIC in self.info.traits

    @property
    def may_vary(self) -> bool:
        """Whether it may give two results for one input."""
        return self.has(Trait.RANDOM) or self.op == "Custom"

    @property
    def roles(self) -> list[Role]:
        """What it takes each input for."""
        if not self.info.inputs:
            return [Role.DATA] * len(self.inputs)
        optional = self.info.optional.items()
        absent = [at for at, (name, value) in optional if self.text(name) != value and not self.flag(name)]
        known = [role for at, role in enumerate(self.info.inputs) if at not in absent]
        return (known + [Role.DATA] * len(self.inputs))[: len(self.inputs)]

    def slots(self, *roles: Role) -> list[int]:
        """The positions of its inputs that have one of these roles."""
        is_plain = not self.info.inputs and Role.DATA not in roles
        return [] if is_plain else [slot for slot, role in enumerate(self.roles) if role in roles]

    def text(self, name: str) -> str:
        return self.attrs.get(name, self.info.defaults.get(name, ""))

    def flag(self, name: str) -> bool:
        return is_true(self.text(name))

    def number(self, name: str, default: int) -> int:
        return int(self.attrs.get(name, default))

    def numbers(self, name: str) -> tuple[int | None, ...]:
        return numbers(self.attrs.get(name, ""))

    def axes(self, name: str = "") -> tuple[int, ...]:
        """The axes in this attribute, or in its only one. Empty if it works on all axes."""
        name = name or next(iter(self.info.axes), "axis")
        given = self.numbers(name) if name in self.attrs else (self.info.axes.get(name),)
        return tuple(axis for axis in given if axis is not None)

    @property
    def axis(self) -> int:
        """The axis of an operator that works along exactly one."""
        return self.axes()[0]

    def slice_bounds(self) -> dict[int, tuple[int | None, int | None]]:
        """The begin and end of a slice on each axis that it names."""
        bounds = list(zip(self.numbers("begin"), self.numbers("end")))
        return {self.axis: bounds[0]} if self.op == "slice_axis" else dict(enumerate(bounds))


class Node(Operation):
    """A variable or an operator of a Graph. Its `control_deps` are computed before it, though it reads none."""

    __slots__ = ("control_deps",)
    inputs: list[Entry]

    def __init__(
        self,
        op: str,
        name: str,
        inputs: list[Entry],
        attrs: dict[str, str],
        subgraphs: Sequence[Graph] = (),
        control_deps: Sequence[int] = (),
    ) -> None:
        super().__init__(op, name, attrs, subgraphs)
        self.inputs, self.control_deps = inputs, control_deps

    @classmethod
    def from_document(cls, fields: Document, graph_attrs: Mapping[str, Any]) -> Node:
        attrs = fields.get("attrs")
        if attrs is None:  # before MXNet 1.0 they had two other keys
            attrs = {**fields.get("param", {}), **fields.get("attr", {})}
        inputs = [(entry[0], entry[1]) for entry in fields["inputs"]]
        # A body names no version of its own, and MXNet would load it alone as one from 0.8.
        subgraphs = [Graph.from_document({"attrs": graph_attrs, **each}) for each in fields.get("subgraphs", ())]
        spelled: str = fields["op"]
        op = ALIASES.get(spelled, spelled)
        attrs = _with_shape(attrs) if op == "Reshape" and "target_shape" in attrs else attrs
        return cls(op, fields["name"], inputs, attrs, subgraphs, fields.get("control_deps", ()))

    def to_document(self) -> Document:
        fields: Document = {"op": self.op, "name": self.name, "attrs": self.attrs, "inputs": self.inputs}
        if self.control_deps:
            fields["control_deps"] = self.control_deps
        if self.subgraphs:
            fields["subgraphs"] = [each.to_document() for each in self.subgraphs]
        return fields


def _with_shape(attrs: dict[str, str]) -> dict[str, str]:
    """Spell a Reshape's old `target_shape` as `shape`. In the old form, 0 is the size that is left to inference."""
    sizes = [each or -1 for each in numbers(attrs["target_shape"])]
    if is_true(attrs.get("keep_highest")):
        sizes[:1] = [0]
    if numbers(attrs.get("shape", "")) or not sizes or sizes.count(-1) > 1:
        return attrs
    kept = {name: text for name, text in attrs.items() if name not in ("target_shape", "keep_highest", "reverse")}
    return {**kept, "shape": str(tuple(sizes))}


@functools.lru_cache(maxsize=4096)
def numbers(text: str) -> tuple[int | None, ...]:
    """The integers in an attribute such as "(0, None, -1)"."""
    return tuple(None if word == "None" else int(word) for word in re.findall(r"None|-?\d+", text))


class Graph:
    """Nodes, each after its inputs, and the edges that are the outputs. `builder` makes changed copies of one."""

    def __init__(self, nodes: list[Node], heads: list[Entry], attrs: Mapping[str, Any]) -> None:
        self.nodes, self.heads, self.attrs = nodes, heads, attrs
        self._readers: list[list[int]] | None = None

    @classmethod
    def from_json(cls, text: str) -> Graph:
        return cls.from_document(parse_json(text))

    @classmethod
    def from_document(cls, document: Document) -> Graph:
        heads = [(head[0], head[1]) for head in document["heads"]]
        attrs = document.get("attrs", {})
        return cls([Node.from_document(fields, attrs) for fields in document["nodes"]], heads, attrs)

    def to_json(self) -> str:
        return dump_json(self.to_document())

    def to_document(self) -> Document:
        return {
            "nodes": [node.to_document() for node in self.nodes],
            "arg_nodes": [index for index, node in enumerate(self.nodes) if node.is_variable],
            "heads": self.heads,
            "attrs": self.attrs,
        }

    def with_heads(self, heads: Iterable[Entry]) -> Graph:
        """The same nodes with other outputs. MXNet loads only what those need."""
        return Graph(self.nodes, list(heads), self.attrs)

    @property
    def has_numpy_shapes(self) -> bool:
        """Whether it was written under NumPy's shape semantics, where 0 is a size and -1 is unknown."""
        return isinstance(self.attrs, dict) and self.attrs.get("is_np_shape") == ["int", 1]

    @property
    def readers(self) -> list[list[int]]:
        """For each node, those that read any of its outputs."""
        if self._readers is None:
            self._readers = [[] for _ in self.nodes]
            for index, node in enumerate(self.nodes):
                for source in dict(node.inputs):
                    self._readers[source].append(index)
        return self._readers

    def variables(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [index for index, node in enumerate(self.nodes) if node.is_variable and node.name in wanted]

    def downstream(self, starts: Iterable[int]) -> set[int]:
        """The given nodes, and all that are computed from them."""
        reached, readers = set(starts), self.readers
        waiting = list(reached)
        while waiting:
            for reader in readers[waiting.pop()]:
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
