"""Rewrites an operator that holds the length so that it measures the length itself.

total / 35                      becomes  broadcast_div(total, sum(ones_like(one value for each step of the input)))
slice_axis(x, begin=34, end=35) becomes  slice_axis(x, begin=-1, end=None)
reshape(x, (-1, 35, 8))         becomes  reshape(x, (0, 0, 8)), or a reshape_like
"""

from __future__ import annotations

from collections import Counter
from typing import Mapping, NamedTuple

from mxfix.graph import compare
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Edge, Term, Value, make, rebuilt
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.length_rule import number_at, rules_through
from mxfix.graph.model import Graph, Node, Shape
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import InputAxis, resized


class InputLayout(NamedTuple):
    """Which axes of one input are the batch and time."""

    batch: int
    time: int | None


class Sample(NamedTuple):
    """A network's graph at one length, and shapes that it runs."""

    analysis: Analysis
    shapes: Mapping[str, Shape]


class SampledNode(NamedTuple):
    """One operator of a sample."""

    rows: int
    extent: int  # of the input's time axis
    node: Node
    before: Shape
    after: Shape


class LengthAttribute(NamedTuple):
    place: tuple[int, str]  # a node of the first sample, and one of its attributes
    input: str  # whose length it follows
    readings: list[SampledNode]  # more than it takes to settle a rule


def length_attributes(samples: list[Sample], name: str, axes: Mapping[str, InputLayout]) -> list[LengthAttribute]:
    """The attributes that differ between samples for several lengths of the input `name`. Raises OperatorError."""
    graphs = [sample.analysis.graph for sample in samples]
    counterparts = [
        {(each.one, each.attribute): each.other for each in compare.differences(graphs[0], other)}
        for other in graphs[1:]
    ]
    places = sorted(set().union(*counterparts))
    # One more row in the last sample shows which sizes are the batch's.
    samples = [*samples[:-1], _with_another_row(samples[-1], axes)] if places else []
    edges = [sample.analysis.internals().shapes(dict(sample.shapes)) for sample in samples]
    found = []
    for place in places:
        if not all(place in each for each in counterparts):
            raise OperatorError(graphs[0].nodes[place[0]].name, "holds a constant that changes at some lengths only")
        readings = []
        for sample, graph, shapes, index in zip(
            samples, graphs, edges, [place[0], *(each[place] for each in counterparts)]
        ):
            node, shape = graph.nodes[index], sample.shapes[name]
            before = shapes.get(node.inputs[0], ()) if node.inputs else ()
            readings.append(
                SampledNode(
                    shape[axes[name].batch], shape[axes[name].time or 0], node, before, shapes.get((index, 0), ())
                )
            )
        found.append(LengthAttribute(place, name, readings))
    return found


def _with_another_row(sample: Sample, axes: Mapping[str, InputLayout]) -> Sample:
    batch = [InputAxis(name, axes[name].batch) for name in sample.shapes]
    shapes = resized(sample.shapes, {axis: axis.size_in(sample.shapes) + 1 for axis in batch})
    try:
        sample.analysis.shapes(shapes)
    except InferenceError:
        return sample
    return sample._replace(shapes=shapes)


def make_length_dynamic(
    graph: Graph,
    followers: list[LengthAttribute],
    axes: Mapping[str, InputLayout],
    shapes: Mapping[str, Shape],
    dtype: str,
) -> Graph:
    """Replace `x / 35` with `x / length(x)`, and so on. Raises OperatorError at an attribute that has no such form."""
    rewriter = _Rewriter(graph, axes, shapes, dtype)
    inputs = Counter(index for index, _ in {(each.place[0], each.input) for each in followers})
    replaced = {}
    for index, follower in sorted({each.place[0]: each for each in followers}.items()):
        term = rewriter.rewrite(graph.nodes[index], follower) if inputs[index] == 1 else None
        if term is None:
            raise OperatorError(graph.nodes[index].name, f"holds the length in its attribute {follower.place[1]!r}")
        replaced[index] = term
    return rebuilt(graph, replaced)


def ones_along(graph: Graph, kept: InputAxis, rank: int, dtype: str) -> Value:
    """A vector of ones, as long as one axis of an input."""
    entry: Edge = (graph.variables([kept.name])[0], 0)
    for axis in range(rank):
        if axis != kept.number:
            entry = make("slice_axis", entry, axis=axis, begin=0, end=1)
    return make("ones_like", make("Cast", make("Reshape", entry, shape=(-1,)), dtype=dtype))


class _Rewriter:
    def __init__(self, graph: Graph, axes: Mapping[str, InputLayout], shapes: Mapping[str, Shape], dtype: str) -> None:
        self.graph, self.axes, self.shapes, self.dtype = graph, axes, shapes, dtype

    def rewrite(self, node: Node, follower: LengthAttribute) -> Term | None:
        if node.info.scalar and node.info.arithmetic in ("add", "sub", "mul", "div"):
            return self._arithmetic(node, follower)
        if node.action is Action.SLICE:
            return self._slice(node, follower.readings)
        return self._reshape(node, follower) if node.op == "Reshape" else None

    def _ones_along(self, name: str, kept: int | None) -> Value:
        return ones_along(self.graph, InputAxis(name, kept or 0), len(self.shapes[name]), self.dtype)

    def _arithmetic(self, node: Node, follower: LengthAttribute) -> Term | None:
        """Replace the scalar by the one rule that gives it at every length."""
        points = [(each.extent, float(each.node.attrs["scalar"])) for each in follower.readings]
        rules = [rule for rule in rules_through(points) if rule.can_be_written]
        # Half of an even length is whole, and the program may have rounded that of an odd one either way.
        longest = max(points)[0]
        if len(rules) != 1 or any(number_at(points, longest + more) is None for more in (1, 2, 3)):
            return None
        length = make("sum", self._ones_along(follower.input, self.axes[follower.input].time), axis=0, keepdims=True)
        operands: list[Edge] = [node.inputs[0], rules[0].written(length)]
        return Term(
            f"broadcast_{node.info.arithmetic}", node.name, operands[:: -1 if node.info.scalar == "left" else 1]
        )

    def _slice(self, node: Node, readings: list[SampledNode]) -> Term | None:
        """A bound that keeps its distance from the end counts from there."""
        attrs = {}
        for name in ("begin", "end"):
            bounds: list[int | None] = []
            for axis, values in zip(node.slice_bounds(), zip(*(each.node.numbers(name) for each in readings))):
                gaps = {None if value is None else each.before[axis] - value for value, each in zip(values, readings)}
                if len(set(values)) == 1:
                    bounds.append(values[0])
                elif len(gaps) == 1 and (values[0] or 0) > 0 and set(node.numbers("step")) <= {None, 1}:
                    bounds.append(-(gaps.pop() or 0) or None)
                else:
                    return None
            attrs[name] = str(bounds[0] if node.op == "slice_axis" else tuple(bounds))
        return Term.like(node, None, **attrs)

    def _reshape(self, node: Node, follower: LengthAttribute) -> Term | None:
        readings, data = follower.readings, node.inputs[0]
        specs = [each.node.numbers("shape") for each in readings]
        if node.flag("reverse") or not specs[0] or any(code is None or code < -1 for code in specs[0]):
            return None
        spec = [codes[0] if len(set(codes)) == 1 else -1 for codes in zip(*specs)]
        shows_rows = len({each.rows for each in readings}) > 1
        for axis, code in enumerate(specs[0]):
            is_kept = all(each.before[axis : axis + 1] == each.after[axis : axis + 1] for each in readings)
            if spec[axis] == -1 and is_kept and (shows_rows or code != -1):
                spec[axis] = 0
        if spec.count(-1) <= 1:
            return Term("Reshape", node.name, [data], shape=tuple(spec))
        like = self._grid(follower, spec) if shows_rows else None
        return like and Term("reshape_like", node.name, [data, like])

    def _grid(self, follower: LengthAttribute, spec: list[int | None]) -> Value | None:
        """An array of the result's shape, if its two open sizes are the batch size and the length."""
        name, readings = follower.input, follower.readings
        open_axes = [axis for axis, code in enumerate(spec) if code == -1]
        times = [axis for axis in open_axes if all(each.after[axis] == each.extent for each in readings)]
        batches = [axis for axis in open_axes if all(each.after[axis] == each.rows for each in readings)]
        if 0 in spec or len(open_axes) != 2 or len(times) != 1 or len(batches) != 1:
            return None
        lines = [
            make(
                "Reshape",
                self._ones_along(name, along),
                shape=tuple(-1 if at == axis else 1 for at in range(len(spec))),
            )
            for axis, along in [(times[0], self.axes[name].time), (batches[0], self.axes[name].batch)]
        ]
        rest = make("_ones", shape=tuple(1 if code == -1 else code for code in spec), dtype=self.dtype)
        return make("broadcast_mul", make("broadcast_mul", *lines), rest)
