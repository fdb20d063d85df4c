"""Makes the one graph that serves every length, where that can be proven.

Unrolling again gives the network's graph at any length, or refuses. In each such graph every loop becomes an RNN
operator or a `foreach`. If what remains is the same at a second length, it is the graph for all. If only numbers
differ, as the T in `total / T`, `dynamic_length` rewrites those operators to measure the length themselves.
"""

from __future__ import annotations

from typing import Callable, Iterable, Iterator, Mapping, NamedTuple

from mxfix.graph import compare
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Edge, make, rebuilt
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import InputAxis, resized
from mxfix.graph.symbols import symbol_of
from mxfix.transforms.dynamic_length import InputLayout, Sample, make_length_dynamic
from mxfix.transforms.fuse.fusing import fused_for
from mxfix.transforms.fuse.support import FusionUse
from mxfix.transforms.loops.description import Fixed, StepRange
from mxfix.transforms.loops.recovery import loops_of

# How many steps are added. Their difference is odd, so that no rounding, as in T // 2, can pass for a straight line.
_GROWTHS = (4, 7)
_SHORT = 5


class LengthFamily(NamedTuple):
    """A network, as its graphs for all lengths."""

    graph_for: Callable[[InputShapes], Analysis]  # with its loops as cells; raises OperatorError
    axes: Mapping[str, InputLayout]
    dtype: str
    use: FusionUse


class Freed(NamedTuple):
    analysis: Analysis
    measures_inputs: bool  # it takes the length from an input, which has to be laid out like the witnesses'
    cells: Sample  # a graph of the network to try it against
    listed: tuple[int, ...]  # the outputs that hold, along axis 0, steps which the network lists one by one


class _Witness(NamedTuple):
    shapes: InputShapes
    lengths: list[int]
    fused: Analysis
    cells: Analysis
    listed: tuple[int, ...]


def free_of_length(family: LengthFamily, shapes: InputShapes, lengths: list[int]) -> Freed:
    """Return the one graph for all lengths, or raise an OperatorError.

    `shapes` are any at which the network runs, with loops of these `lengths`, of three or more.
    """
    timed = [name for name, axes in family.axes.items() if axes.time is not None]
    base = _short_witness(family, shapes, lengths, timed) or _witness(family, shapes, family.graph_for(shapes))
    (longer,) = _witnesses(family, _grown(family, base, timed, _GROWTHS[:1]))
    follows = [new != old for new, old in zip(longer.lengths, base.lengths)]
    if len(longer.lengths) != len(base.lengths) or not (all(follows) or _cut_widths(family, base, timed, follows)):
        raise OperatorError(reason="Not every loop follows the length of an input.")
    cells = Sample(longer.cells, longer.shapes)
    if not compare.first_difference(base.fused.graph, longer.fused.graph):
        return Freed(base.fused, measures_inputs=not all(follows), cells=cells, listed=base.listed)
    witnesses, exact = [base, longer], []
    for names, found in _grown_apart(family, base, timed):
        witnesses += found
        axis = InputAxis(names[0], family.axes[names[0]].time or 0)
        growths = {new - old for new, old in zip(found[-1].lengths, base.lengths)}
        # Behind a stride, the witnesses do not show how a length is rounded.
        exact += [axis] if growths <= {0, axis.size_in(found[-1].shapes) - axis.size_in(base.shapes)} else []
    graph = make_length_dynamic(
        [Sample(each.fused, each.shapes) for each in witnesses], family.axes, exact, family.dtype
    )
    return Freed(Analysis(symbol_of(graph)), measures_inputs=True, cells=cells, listed=base.listed)


def _cut_widths(family: LengthFamily, base: _Witness, timed: list[str], follows: list[bool]) -> bool:
    """Whether the loops that keep their length do so at any length, as one over attention's heads does."""
    if not any(follows):
        return False
    (far,) = _grown(family, base, timed, [2 * max(base.lengths)])
    return [each.length != old for each, old in zip(loops_of(far.analysis).sources, base.lengths)] == follows


def _witness(family: LengthFamily, shapes: InputShapes, cells: Analysis) -> _Witness:
    cells, listed = _with_outputs_stacked(cells)
    fusion = fused_for(cells, shapes, family.use)
    if fusion.left:
        raise OperatorError(reason=str(fusion.left[0]))
    if fusion.tied:
        raise OperatorError(fusion.tied[0], "handles the steps one by one")
    return _Witness(
        shapes, [source.length for source in loops_of(cells).sources], Analysis(fusion.symbol), cells, listed
    )


def _with_outputs_stacked(cells: Analysis) -> tuple[Analysis, tuple[int, ...]]:
    """The graph with one output for each list of steps, and the positions of those."""
    reads = loops_of(cells).reads(None)
    listed = tuple(position for position, read in enumerate(reads) if isinstance(read, StepRange))
    heads: list[Edge] = []
    for read in reads:
        if isinstance(read, StepRange):
            heads.append(make("stack", *read.entries(), axis=0, num_args=len(read.entries())))
        else:
            heads.append(read.entry if isinstance(read, Fixed) else read.series.entry(read.step, read.output))
    return Analysis(symbol_of(rebuilt(cells.graph, {}, heads))) if listed else cells, listed


def _short_witness(family: LengthFamily, shapes: InputShapes, lengths: list[int], timed: list[str]) -> _Witness | None:
    """Any length is as good a witness as the graph's own, and a short one is quicker to fuse."""
    if min(lengths, default=0) <= _SHORT + _GROWTHS[0]:
        return None
    # A crop to the graph's own length shows only beyond it.
    family.graph_for(_shifted(family, shapes, lengths, timed, 1))
    short = _shifted(family, shapes, lengths, timed, _SHORT - min(lengths))
    try:
        cells = family.graph_for(short)
    except OperatorError:
        return None
    return _witness(family, short, cells)


def _grown(family: LengthFamily, base: _Witness, names: list[str], growths: Iterable[int]) -> list[Sample]:
    """The graphs, with their cells, for these inputs made longer by each number of steps."""
    longer = [_shifted(family, base.shapes, base.lengths, names, steps) for steps in growths]
    return [Sample(family.graph_for(shapes), shapes) for shapes in longer]


def _witnesses(family: LengthFamily, samples: list[Sample]) -> list[_Witness]:
    return [_witness(family, dict(each.shapes), each.analysis) for each in samples]


def _shifted(
    family: LengthFamily, shapes: InputShapes, lengths: list[int], names: list[str], steps: int
) -> InputShapes:
    sizes = {}
    for name in names:
        axis = InputAxis(name, family.axes[name].time or 0)
        extent = axis.size_in(shapes)
        # An input may hold several values for each step, flattened or ahead of a stride.
        is_near = not lengths or any(abs(extent - length) <= 2 for length in lengths)
        values = 1 if is_near else max(1, round(extent / max(lengths)))
        sizes[axis] = max(1, extent + steps * values)
    return resized(shapes, sizes)


def _grown_apart(family: LengthFamily, base: _Witness, timed: list[str]) -> Iterator[tuple[list[str], list[_Witness]]]:
    """Each input grows alone if it can. Those that cannot, such as words and their mask, grow together."""
    together = []
    for name in timed:
        try:
            samples = _grown(family, base, [name], _GROWTHS)
        except OperatorError:
            together.append(name)
        else:
            yield [name], _witnesses(family, samples)
    if together:
        yield together, _witnesses(family, _grown(family, base, together, _GROWTHS))
