"""What a converter knows of the operator that it converts."""

from __future__ import annotations

import functools
import re
from typing import Any, Callable, List, NamedTuple, Union

import numpy as np

from mxfix.conversion.writer import OnnxOperand, OnnxWriter, Tensor
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Graph, Node, Shape, is_true, numbers
from mxfix.graph.operators import WITHOUT_EFFECT
from mxfix.host.registry import registered

_WORD = re.compile(r"[^\s,()\[\]]+")


class Result(NamedTuple):
    """What MXNet infers for an output, at one batch size and length."""

    shape: Shape
    dtype: Any


class OperatorCall(NamedTuple):
    """One of MXNet's operators, with its inputs. An attribute that the node leaves out reads as MXNet's default."""

    writer: OnnxWriter
    graph: Graph
    position: int  # of the node in the graph
    inputs: list[OnnxOperand]
    results: list[Result]
    # The shape of the first result when the file runs, for an operator that leaves it to its readers.
    inferred_shape: Callable[[], Tensor]

    @property
    def node(self) -> Node:
        return self.graph.nodes[self.position]

    @property
    def data(self) -> OnnxOperand:
        return self.inputs[0]

    @property
    def floats(self) -> OnnxOperand:
        """The data, for a converter that does not round as MXNet does on integers."""
        if self.data.dtype.kind != "f":
            raise OperatorError(reason=f"it cannot be converted for {self.data.dtype}")
        return self.data

    @property
    def dtype(self) -> Any:
        return self.results[0].dtype

    def word(self, name: str) -> str:
        return self.node.attrs.get(name) or _defaults(self.node.op).get(name) or "None"

    def flag(self, name: str) -> bool:
        return is_true(self.word(name))

    def is_set(self, name: str) -> bool:
        return bool(_read(self.word(name)))

    def integers(self, name: str) -> list[int]:
        return [each for each in numbers(self.word(name)) if each is not None]

    def integer(self, name: str) -> int:
        return self.integers(name)[0]

    def reals(self, name: str) -> list[float]:
        return [float(each) for each in _read(self.word(name))]

    def real(self, name: str) -> float:
        return self.reals(name)[0]

    def axis(self, name: str = "axis") -> int:
        """Counted from the first axis of the first input."""
        return self.integer(name) % self.data.rank

    def along_its_axis(self) -> tuple[Tensor, int]:
        """The data and its axis, for an operator that without one works on all values as one vector."""
        return (self.data, self.axis()) if self.is_set("axis") else (self.data.reshape(-1), 0)

    def at_least_a_vector(self, value: Tensor, rank: int) -> Tensor:
        """Where no axis is left, MXNet gives the shape (1,), unless it follows NumPy's rules."""
        return value.unsqueeze(0) if rank < len(self.results[0].shape) else value


Converter = Callable[[OperatorCall], Union[Tensor, List[Tensor]]]
CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    def enter(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return enter


def unhonoured(node: Node) -> list[str]:
    """The attributes that are not at their defaults, though the operator's row does not say that they are honoured."""
    defaults = _defaults(node.op)
    given = [name for name in node.attrs if name in defaults and name not in (*node.info.honours, *WITHOUT_EFFECT)]
    return [name for name in given if _value(node.attrs[name]) != _value(defaults[name] or "")]


@functools.lru_cache(maxsize=1024)
def _defaults(op: str) -> dict[str, str | None]:
    found = registered(op)
    return found.attributes if found else {}


def _read(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if word != "None"]


def _value(text: str) -> list[Any]:
    """The same for all spellings of one value. The registry prints 0.1 as 0.100000001."""
    words = [{"true": "1", "false": "0"}.get(word.lower(), word) for word in _read(text)]
    return [np.float32(word) if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", word) else word for word in words]
