"""From a symbol to one whose cells are RNN operators."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.graph import roles
from mxfix.graph.analysis import Analysis, Internals
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import ShapeProbe
from mxfix.graph.model import Shape
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering import ranks
from mxfix.transforms.fuse import selfcheck, support
from mxfix.transforms.fuse.chains import Chain, chain_of, is_running_total, name_of
from mxfix.transforms.fuse.fills import sized_fills
from mxfix.transforms.fuse.levels import FEEDBACK, levels_of
from mxfix.transforms.fuse.loop_graph import LoopGraph
from mxfix.transforms.fuse.reasons import why_not_a_cell
from mxfix.transforms.fuse.replacement import FusedGraph
from mxfix.transforms.fuse.scans import Scan, is_read_on_the_way, reads_no_sequence, scan_of
from mxfix.transforms.fuse.support import FusionUse
from mxfix.transforms.loops.description import Recurrence
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.unroll import checked_shapes

# By name, as operators give them, and by number, as variables do.
_OTHER_FLOATS = frozenset(["float64", "float16", "bfloat16", "1", "2", "12"])


class Layer(NamedTuple):
    """An RNN operator of one layer and one direction. A loop that runs backward gets its data reversed."""

    name: str
    mode: str


class UnfusedLoop(NamedTuple):
    """A loop that stays as it is."""

    operator: str
    reason: str

    def __str__(self) -> str:
        return f"The loop at {self.operator} is not fused, since {self.reason}."


class Fusion(NamedTuple):
    symbol: Symbol  # its arguments may be listed in another order
    layers: list[Layer]
    left: list[UnfusedLoop]
    tied: list[str]  # operators that still cut or list steps one by one, and so hold the length


def fuse(symbol: Symbol, **input_shapes: Any) -> Symbol:
    """The symbol with its LSTM, GRU and plain cells as RNN operators, on the same weights; or itself if it has none.

    Loops that cannot be fused stay as they are, and `mxfix.report()` says why.
    """
    if not isinstance(symbol, mx.sym.Symbol):
        raise TypeError(f"Expected a Symbol, not {type(symbol).__name__}.")
    analysis = Analysis(symbol)
    inputs = checked_shapes(analysis, input_shapes)
    try:
        analysis.shapes(inputs)
        fusion = fused_for(analysis, inputs, FusionUse(gradients=True))
    except InferenceError as rejection:
        message = f"This graph cannot run inputs of shapes {inputs}: {rejection}"
        remedy = "Give the shapes that it was built for, or call mxfix.unroll first."
        raise events.refusal(events.Notice(events.REFUSE, "cannot fuse", message, remedy, ShapeError)) from None
    if fusion.layers:
        ranks.impose(fusion.symbol, symbol.list_inputs())
    return fusion.symbol if is_adopted(fusion, analysis) else symbol


def is_adopted(fusion: Fusion, analysis: Analysis) -> bool:
    """Whether the new symbol has a fused cell and can take the old one's place. The report is told either way."""
    listed = fusion.symbol.list_arguments(), fusion.symbol.list_auxiliary_states()
    if listed != (analysis.arguments, analysis.auxiliary):
        fusion = _given_up(analysis, fusion, "the order of the arguments could not be kept")
    for layer in fusion.layers:
        events.fixed("loop fused", f"The loop of {layer.name} runs as one RNN operator, of mode {layer.mode}.")
    for left in fusion.left:
        events.stood_aside(f"the loop at {left.operator}", f"not fused, since {left.reason}")
    return bool(fusion.layers)


def fused_for(analysis: Analysis, inputs: dict[str, Shape], use: FusionUse = FusionUse()) -> Fusion:  # noqa: B008
    """`inputs` are shapes at the graph's own length. Raises InferenceError if they do not fit, and emits no event."""
    try:
        loops = loops_of(analysis)
    except OperatorError:
        first_output = analysis.symbol.list_outputs()[0]
        return Fusion(
            analysis.symbol, [], [UnfusedLoop(first_output, "the graph cuts too many sequences into steps")], []
        )
    recurrences = [
        each
        for loop in loops.loops
        for each in loop.recurrences()
        if not is_running_total(each) or (use.rolls and is_read_on_the_way(loops.graph, each))
    ]
    unchanged = Fusion(analysis.symbol, [], [], [source.node.name for source in loops.sources])
    if not loops.sources:
        return unchanged
    facts = LoopGraph(loops, analysis.internals().shapes(inputs), inputs)
    objection = support.objection(use) or (_shared_statistics(analysis, facts) if use.gradients else None)
    if objection:
        return unchanged._replace(left=[UnfusedLoop(name_of(facts, each), objection) for each in recurrences])

    found = _Loops(facts, use)
    only_float32 = _names_only_float32(facts, use)
    for recurrence in recurrences:
        try:
            chain = chain_of(facts, recurrence)
            dtype = "float32" if only_float32 else _dtype_of(chain, analysis, inputs, use)
            objection = support.objection_to(facts, chain, dtype)
            if objection:
                raise OperatorError(reason=objection)
            found.kept.append((recurrence, chain))
        except OperatorError as reason:
            found.leave(recurrence, str(reason))
    levels, left = found.settle(), found.left
    if left and not found.kept:
        return unchanged._replace(left=left)

    replacement = FusedGraph(
        facts,
        [loop for _, loop in found.kept],
        levels,
        use,
        sized_fills(facts, analysis.internals(), inputs, use.batch),
    )
    symbol = symbol_of(replacement.graph)
    layers = [Layer(name, chain.cell.mode) for name, chain in replacement.layers]
    fusion = Fusion(symbol, layers, left, replacement.tied)
    if not _is_interchangeable(symbol, analysis, facts, inputs, use):
        return _given_up(analysis, fusion, "the fused graph would not have the same arguments and outputs")
    return fusion


def _shared_statistics(analysis: Analysis, facts: LoopGraph) -> str | None:
    """A moving average depends on the order of its updates, and that follows the shape of the whole graph."""
    for index in facts.graph.variables(analysis.auxiliary):
        if len(facts.graph.readers[index]) > 1:
            return f"several operators update {facts.graph.nodes[index].name!r}, and their order could change"
    return None


class _Loops:
    """Sorts the recurrences into those that become one operator and those that stay as they are."""

    def __init__(self, facts: LoopGraph, use: FusionUse) -> None:
        self.facts, self.use = facts, use
        self.kept: list[tuple[Recurrence, Chain | Scan]] = []
        self.left: list[UnfusedLoop] = []

    def leave(self, recurrence: Recurrence, reason: str) -> None:
        """The RNN operator cannot stand for this one. A `foreach` still may."""
        if self.use.rolls:
            try:
                self.kept.append((recurrence, scan_of(self.facts, recurrence)))
                return
            except OperatorError as error:
                reason = str(error)
            if reads_no_sequence(recurrence.body[0]):  # a counter, say, which becomes a state of the loop that reads it
                return
        self.left.append(UnfusedLoop(name_of(self.facts, recurrence), reason))

    def settle(self) -> dict[int, int]:
        """Drop loops until the rest can be replaced together, and return the levels."""
        while True:
            try:
                levels = levels_of(self.facts.graph, [loop.block(self.facts) for _, loop in self.kept])
            except OperatorError as error:
                self._drop(error.node, error.reason)
                continue
            for position, (_, loop) in enumerate(self.kept):
                objection = selfcheck.objection(self.facts, loop, self.use) if isinstance(loop, Chain) else None
                if objection:
                    self._drop(position, objection)
                    break
            else:
                return levels

    def _drop(self, position: int, reason: str) -> None:
        recurrence, loop = self.kept.pop(position)
        if isinstance(loop, Chain):
            self.leave(recurrence, why_not_a_cell(self.facts, recurrence, reason) if reason == FEEDBACK else reason)
        else:
            self.left.append(UnfusedLoop(loop.name, reason))


def _names_only_float32(facts: LoopGraph, use: FusionUse) -> bool:
    """Most graphs name no other floating-point type, and need no inference of types."""
    named = {node.attrs.get("dtype") or node.attrs.get("__dtype__") for node in facts.graph.nodes if node.attrs}
    return _OTHER_FLOATS.isdisjoint([*named, *use.dtypes.values()])


def _dtype_of(chain: Chain, analysis: Analysis, inputs: dict[str, Shape], use: FusionUse) -> str:
    nodes = analysis.graph.nodes
    output = analysis.internals().nodes()[chain.steps[-1].output[0]]
    declared = {node.name for node in nodes if node.is_variable and "__dtype__" in node.attrs}
    known = {**dict.fromkeys(inputs.keys() - declared, "float32"), **use.dtypes}
    # A state that is made in another type decides it, and inference would print its objection.
    made = {
        nodes[at].attrs.get("dtype", "float32")
        for at, _ in chain.steps[0].previous
        if roles.is_constant_fill(nodes[at])
    }
    if made - {"float32"}:
        return min(made - {"float32"})
    try:
        found = output.infer_type(**{name: known[name] for name in output.list_arguments() if name in known})[1]
    except mx.base.MXNetError:
        found = None
    return np.dtype(found[0]).name if found else "an unknown type"


def _is_interchangeable(
    symbol: Symbol, analysis: Analysis, facts: LoopGraph, inputs: dict[str, Shape], use: FusionUse
) -> bool:
    """The same variables and outputs, and from the same inputs the same shapes for them."""
    arguments, auxiliary = symbol.list_arguments(), symbol.list_auxiliary_states()
    # A `foreach` takes the statistics of its body as arguments.
    keeps_statistics = use.rolls or sorted(auxiliary) == sorted(analysis.auxiliary)
    if sorted(arguments + auxiliary) != sorted(analysis.arguments + analysis.auxiliary) or not keeps_statistics:
        return False
    try:
        shapes, of_outputs = ShapeProbe(symbol).infer(inputs, strict=False)
    except InferenceError:
        return False
    variables = facts.graph.variables(arguments + auxiliary)
    if use.rolls and not _infers_its_fills(symbol, inputs):
        return False
    return (
        symbol.list_outputs() == analysis.symbol.list_outputs()
        and of_outputs == [facts.shapes.get(head) for head in facts.graph.heads]
        and all(shapes.get(facts.graph.nodes[index].name) == facts.shapes.get((index, 0)) for index in variables)
    )


def _infers_its_fills(symbol: Symbol, inputs: dict[str, Shape]) -> bool:
    internals = Internals(symbol)
    fills = [index for index, node in enumerate(internals.graph.nodes) if roles.is_constant_fill(node)]
    return not fills or internals.shapes(inputs).keys() >= {(index, 0) for index in fills}


def _given_up(analysis: Analysis, fusion: Fusion, reason: str) -> Fusion:
    left = [*fusion.left, *(UnfusedLoop(layer.name, reason) for layer in fusion.layers)]
    return Fusion(analysis.symbol, [], left, [source.node.name for source in loops_of(analysis).sources])
