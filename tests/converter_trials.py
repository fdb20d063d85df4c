"""Builds the graphs and the inputs that `converter_examples` describes."""

import random

import mxnet as mx
import numpy as np
from converter_examples import EXAMPLES

from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.symbols import graph_of, symbol_of

SIZES = [{"b": 2, "h": 5, "w": 6, "n": 30}, {"b": 3, "h": 8, "w": 7, "n": 21}]
VALUES = {
    "signed": lambda x: x,
    "large": lambda x: x * 60,
    "small": lambda x: x / 1000,
    "tied": lambda x: np.round(x * 2) / 2 + 0.0,  # without negative zeros
    "empty": np.zeros_like,
}


def settings(attributes, rounds):
    """Combinations in which each value of each attribute appears at least `rounds` times, without repeats."""
    shuffler, count = random.Random(0), rounds * max(map(len, attributes.values()), default=1)
    columns = {name: shuffler.sample((values * count)[:count], count) for name, values in attributes.items()}
    found = [{name: column[at] for name, column in columns.items()} for at in range(count)]
    return list({repr(each): each for each in found}.values())


class Trial:
    """One operator with one value for each attribute. MXNet's objections to those are raised as they come."""

    def __init__(self, op, inputs, attributes):
        self.op, self.attributes = op, attributes
        is_unsized = not inputs and "random" not in op and not attributes.get("stop")
        inputs = inputs or ["n" if op == "_arange" else "b 3"]
        self.inputs = {f"x{at}": each.rpartition(":")[::2] for at, each in enumerate(inputs)}
        variables = {name: Value(Term("null", name)) for name in self.inputs}
        read = [
            each.then("cast_storage", stype="row_sparse") if self.inputs[name][0] == "sparse" else each
            for name, each in variables.items()
        ]
        term = Term(op, "tried", read if EXAMPLES[op][0][0] else [], **attributes)
        layer = symbol_of(graph_from([Value(term)], graph_of(mx.sym.var("x")).attrs))
        if not term.inputs:
            reader = mx.sym.zeros_like(mx.sym.cast(mx.sym.var("x0"), attributes["dtype"]))
            layer = layer + reader if is_unsized else mx.sym.broadcast_add(layer, reader.sum())
        self.symbol = mx.sym.Group([layer.get_internals()[name] for name in _visible(layer)])
        self.weights = [name for name, (_, sizes) in self.inputs.items() if sizes == "?"]

    def __repr__(self):
        return f"{self.op}{tuple(':'.join(each) for each in self.inputs.values())} with {self.attributes}"

    def arrays(self, sizes, values="signed", dtype="float32"):
        given = {
            name: tuple(int(sizes.get(word, word)) for word in words.split())
            for name, (_, words) in self.inputs.items()
            if name not in self.weights
        }
        arguments, _, statistics = self.symbol.infer_shape(**given)
        shapes = dict(zip(self.symbol.list_arguments() + self.symbol.list_auxiliary_states(), arguments + statistics))
        found, state = {}, np.random.RandomState(0)
        for name in [*self.weights, *given]:  # the weights first, so that all sizes get the same
            change = VALUES["signed" if name in self.weights else values]
            found[name] = _drawn(self.inputs[name][0], shapes[name], sizes, change, state, dtype)
        if "dtype" in self.attributes and "Embedding" in self.op:
            found["x1"] = found["x1"].astype(self.attributes["dtype"])
        return found

    def expected(self, arrays):
        given = {name: mx.nd.array(each, dtype=each.dtype) for name, each in arrays.items()}
        executor = self.symbol.bind(mx.cpu(), given, aux_states=given, grad_req="null")
        return [each.asnumpy() for each in executor.forward()]


def _visible(layer):
    """All the outputs that the last operator shows, but for the slopes that rrelu draws in training."""
    names = layer.get_internals().list_outputs()
    return [name for name in names if name.startswith(layer.name + "_") and not name.endswith("_mask")]


def _drawn(kind, shape, sizes, change, state, dtype):
    normal = change(state.randn(*shape))
    if kind in ("lengths", "steps"):
        lengths = np.clip(np.round(np.abs(normal) * 3), kind == "steps", sizes["w"])
        return lengths.astype("int32" if len(shape) > 1 else dtype)
    if kind == "whole":
        return (normal * 3).astype("int32")
    if kind == "boxes":
        low = state.uniform(0, 0.5, (*shape[:-1], 2))
        normal[..., -4:] = np.concatenate([low, low + state.uniform(0.2, 0.5, low.shape)], -1)
        normal[..., :-5] = state.randint(-1, 3, normal[..., :-5].shape)
    if kind == "rois":
        normal = np.concatenate([state.randint(0, sizes["b"], (shape[0], 1)), state.uniform(-2, 9, (shape[0], 4))], 1)
    plain = {"ids": normal * 3, "places": normal > 0, "positive": np.abs(normal) + 0.1}.get(kind, normal)
    if kind == "chances":
        plain = np.exp(np.arange(shape[1])) / np.exp(np.arange(shape[1])).sum() + np.zeros(shape)
    if np.dtype(dtype).kind != "f":  # small, so that nothing overflows; and no divisor is zero
        plain = plain if kind else np.clip(np.round(plain * 2), -5, 5) + (np.round(plain * 2) == 0)
        plain = np.abs(plain) if dtype == "uint8" else plain
    return plain.astype(dtype)
