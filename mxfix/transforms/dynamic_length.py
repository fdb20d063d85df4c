"""Rewrites an operator that holds the length so that it measures the length itself.

total / 35                      becomes  broadcast_div(total, sum(ones_like(one value for each step of the input)))
slice_axis(x, begin=34, end=35) becomes  slice_axis(x, begin=-1, end=None)
reshape(x, (-1, 35, 8))         becomes  reshape(x, (0, 0, 8)), or a reshape_like
tile(query, (1, 35, 1))         becomes  a product with ones, and slice_axis(table, end=35) a slice_like
"""

from __future__ import annotations

from typing import Iterable, Mapping, NamedTuple, Sequence, Tuple

from mxfix.graph import compare
from mxfix.graph.analysis import Analysis
from mxfix.graph.bodies import body_of
from mxfix.graph.builder import Edge, Term, Value, make, rebuilt
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.length_rule import number_at, rules_through
from mxfix.graph.model import Entry, Graph, Node, Shape, Shapes
from mxfix.graph.op_info import Action
from mxfix.graph.operators import FOREACH
from mxfix.graph.sizes import InputAxis, resized
from mxfix.subgraphs.control_flow import terms

Sizes = Tuple[int, ...]  # of one axis, in each sample


class InputLayout(NamedTuple):
    """Which axes of one input are the batch and time."""

    batch: int
    time: int | None


class Sample(NamedTuple):
    """A network's graph at one length, and shapes that it runs."""

    analysis: Analysis
    shapes: Mapping[str, Shape]


def make_length_dynamic(
    samples: Sequence[Sample], axes: Mapping[str, InputLayout], lengths: Iterable[InputAxis], dtype: str
) -> Graph:
    """Replace `x / 35` with `x / length(x)`, and so on. Raises OperatorError at an attribute that has no such form.

    There have to be more samples than it takes to settle a rule. A scalar may follow one of the `lengths`.
    """
    more = _with_another_row(samples[-1], axes)
    samples = [*samples, *filter(None, [more])]
    extents = {tuple(axis.size_in(each.shapes) for each in samples) for axis in lengths}
    graphs = [each.analysis.graph for each in samples]
    edges = [each.analysis.internals().shapes(dict(each.shapes)) for each in samples]
    return _Rewriter(graphs, edges, _Measures(extents, more is not None, dtype)).graph()


def _with_another_row(sample: Sample, axes: Mapping[str, InputLayout]) -> Sample | None:
    """One more row shows which sizes are the batch's."""
    batch = [InputAxis(name, axes[name].batch) for name in sample.shapes]
    shapes = resized(sample.shapes, {axis: axis.size_in(sample.shapes) + 1 for axis in batch})
    try:
        sample.analysis.shapes(shapes)
    except InferenceError:
        return None
    return sample._replace(shapes=shapes)


def ones_along(edge: Edge, kept: int, rank: int, dtype: str) -> Value:
    """A vector of ones, as long as one axis of an edge."""
    for axis in range(rank):
        if axis != kept:
            edge = make("slice_axis", edge, axis=axis, begin=0, end=1)
    return make("ones_like", make("Cast", make("Reshape", edge, shape=(-1,)), dtype=dtype))


class _Measures(NamedTuple):
    lengths: set[Sizes]
    shows_rows: bool
    dtype: str


class _Rewriter:
    """Rewrites the first of several graphs that differ only in attributes. `edges` are the shapes in each."""

    def __init__(self, graphs: list[Graph], edges: list[Shapes], measures: _Measures) -> None:
        self.graphs, self.edges, self.measures, self.own = graphs, edges, measures, graphs[0]
        self.counterparts = [dict(compare.counterparts(self.own, each)) for each in graphs]

    def graph(self) -> Graph:
        found = (each for other in self.graphs[1:] for each in compare.differences(self.own, other, skips_bodies=True))
        replaced: dict[int, Term] = {}
        for index, attribute in sorted({each.one: each.attribute for each in found}.items()):
            term = self._rewritten(index)
            if term is None:
                raise OperatorError(self.own.nodes[index].name, f"holds the length in its attribute {attribute!r}")
            replaced[index] = term
        for index in self.counterparts[0]:
            if not all(compare.have_the_same_bodies(self.own.nodes[index], each) for each in self._nodes(index)):
                replaced[index] = self._loop(index)
        return rebuilt(self.own, replaced)

    def _nodes(self, index: int) -> list[Node]:
        return [graph.nodes[pairs[index]] for graph, pairs in zip(self.graphs, self.counterparts)]

    def _shapes(self, entry: Entry) -> list[Shape]:
        return [edges.get((pairs[entry[0]], entry[1]), ()) for edges, pairs in zip(self.edges, self.counterparts)]

    def _sizes(self, entry: Entry) -> list[Sizes]:
        return list(zip(*self._shapes(entry)))

    def _ruler(self, sizes: Sizes, index: int) -> Value | None:
        """Ones along an axis that has these sizes: of an input, or else of what comes shortly before this node."""
        nodes = self.own.nodes
        for at in sorted(self.counterparts[0], key=lambda at: (not nodes[at].is_variable, -at)):
            axes = self._sizes((at, 0)) if nodes[at].is_variable or at < index else []
            if sizes in axes:
                return ones_along((at, 0), axes.index(sizes), len(axes), self.measures.dtype)
        return None

    def _grid(self, shape: list[Sizes], index: int) -> Value | None:
        """Ones in this shape."""
        fixed = tuple(sizes[0] if len(set(sizes)) == 1 else 1 for sizes in shape)
        grid = make("_ones", shape=fixed, dtype=self.measures.dtype)
        for axis, sizes in enumerate(shape):
            if len(set(sizes)) > 1:
                ruler = self._ruler(sizes, index)
                if ruler is None:
                    return None
                line = make("Reshape", ruler, shape=tuple(-1 if at == axis else 1 for at in range(len(shape))))
                grid = make("broadcast_mul", grid, line)
        return grid

    def _loop(self, index: int) -> Term:
        loops, node = self._nodes(index), self.own.nodes[index]
        if node.op != FOREACH:
            raise OperatorError(node.name, "has another body in the graph for another length")
        bodies = list(map(body_of, loops))
        edges = [body.shapes(list(map(its.get, loop.inputs))) for body, loop, its in zip(bodies, loops, self.edges)]
        body = terms.read(_Rewriter([each.graph for each in bodies], edges, self.measures).graph())
        body.slots = {term: bodies[0].names.index(term.name) for term in body.slots}
        flow = terms.Flow(FOREACH, node.name, node.inputs, [body])
        flow.scanned, flow.states = bodies[0].scanned, list(bodies[0].states)
        return flow

    def _rewritten(self, index: int) -> Term | None:
        node = self.own.nodes[index]
        if node.info.scalar and node.info.arithmetic in ("add", "sub", "mul", "div"):
            return self._arithmetic(index)
        if node.action is Action.SLICE and set(node.numbers("step")) <= {None, 1}:
            return self._from_the_end(index) or self._cropped(index)
        if node.action in (Action.EXPAND, Action.REPEAT):
            return self._stretched(index)
        return self._reshape(index) if node.op == "Reshape" else None

    def _arithmetic(self, index: int) -> Term | None:
        """Replace the scalar by the one rule that gives it at every length."""
        node, scalars = self.own.nodes[index], [float(each.attrs["scalar"]) for each in self._nodes(index)]
        fitted = {lengths: list(dict.fromkeys(zip(lengths, scalars))) for lengths in self.measures.lengths}
        rules = [
            (each, rule) for each, points in fitted.items() for rule in rules_through(points) if rule.can_be_written
        ]
        if len(rules) != 1:
            return None
        ((lengths, rule),) = rules
        ruler = self._ruler(lengths, index)
        # Half of an even length is whole, and the program may have rounded that of an odd one either way.
        if ruler is None or any(number_at(fitted[lengths], max(lengths) + more) is None for more in (1, 2, 3)):
            return None
        operands: list[Edge] = [node.inputs[0], rule.written(make("sum", ruler, axis=0, keepdims=True))]
        return Term(
            f"broadcast_{node.info.arithmetic}", node.name, operands[:: -1 if node.info.scalar == "left" else 1]
        )

    def _from_the_end(self, index: int) -> Term | None:
        """A bound that keeps its distance from the end counts from there."""
        node, attrs = self.own.nodes[index], {}
        before = self._shapes(node.inputs[0])
        for name in ("begin", "end"):
            bounds: list[int | None] = []
            for axis, values in zip(node.slice_bounds(), zip(*(each.numbers(name) for each in self._nodes(index)))):
                gaps = {None if value is None else shape[axis] - value for value, shape in zip(values, before)}
                if len(set(values)) == 1:
                    bounds.append(values[0])
                elif len(gaps) == 1 and (values[0] or 0) > 0:
                    bounds.append(-(gaps.pop() or 0) or None)
                else:
                    return None
            attrs[name] = str(bounds[0] if node.op == "slice_axis" else tuple(bounds))
        return Term.like(node, None, **attrs)

    def _cropped(self, index: int) -> Term | None:
        """The beginning of a table, as of positions."""
        node = self.own.nodes[index]
        before, after = self._sizes(node.inputs[0]), self._sizes((index, 0))
        cut = [axis for axis, (was, now) in enumerate(zip(before, after)) if was != now]
        if (
            len(cut) != 1
            or len(set(before[cut[0]])) > 1
            or any(any(each.numbers("begin")) for each in self._nodes(index))
        ):
            return None
        like = self._grid([sizes if axis in cut else (1,) for axis, sizes in enumerate(after)], index)
        return like and Term("slice_like", node.name, [node.inputs[0], like], axes=tuple(cut))

    def _stretched(self, index: int) -> Term | None:
        """Copies along axes of size 1."""
        node = self.own.nodes[index]
        before, after = self._sizes(node.inputs[0]), self._sizes((index, 0))
        if len(before) != len(after) or any(was != now and set(was) != {1} for was, now in zip(before, after)):
            return None
        ones = self._grid([(1,) if was == now else now for was, now in zip(before, after)], index)
        return ones and Term("broadcast_mul", node.name, [node.inputs[0], ones])

    def _reshape(self, index: int) -> Term | None:
        node, specs = self.own.nodes[index], [each.numbers("shape") for each in self._nodes(index)]
        before, after = self._sizes(node.inputs[0]), self._sizes((index, 0))
        if not node.flag("reverse") and specs[0] and all(code is not None and code >= -1 for code in specs[0]):
            spec = [codes[0] if len(set(codes)) == 1 else -1 for codes in zip(*specs)]
            for axis, code in enumerate(specs[0]):
                is_kept = before[axis : axis + 1] == after[axis : axis + 1]
                if spec[axis] == -1 and is_kept and (self.measures.shows_rows or code != -1):
                    spec[axis] = 0
            if spec.count(-1) <= 1:
                return Term("Reshape", node.name, node.inputs, shape=tuple(spec))
        like = self._grid(after, index) if self.measures.shows_rows and after else None
        return like and Term("reshape_like", node.name, [node.inputs[0], like])
