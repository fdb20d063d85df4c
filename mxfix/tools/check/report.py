"""The lines that `mxfix check` prints."""

from __future__ import annotations

import contextlib
import warnings
from typing import Iterable, Iterator

from mxfix import events, patching
from mxfix.checkpoint.reader import Checkpoint
from mxfix.errors import MxfixWarning
from mxfix.graph import roles
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import InputShapes, Shapes
from mxfix.host import mx
from mxfix.host.arrays import shape_semantics
from mxfix.host.types import Symbol
from mxfix.subgraphs.ordering.loading import is_undecided, settle
from mxfix.subgraphs.partitioning.findings import wrongly_fused
from mxfix.tables import table
from mxfix.tools.check.hazards import order_hazards
from mxfix.tools.check.verdict import REFUSED, Examination
from mxfix.tools.serving.free_axes import AxesVerdict, verdicts_on_axes
from mxfix.tools.serving.interface import listed
from mxfix.tools.serving.saved_graph import objection
from mxfix.tools.serving.saved_model import LoadOptions, SavedModel


class CheckReport:
    """`graph_file` is looked at for hazards as stock loads it, if it can."""

    def __init__(
        self, saved: SavedModel, options: LoadOptions, asked: InputShapes, graph_file: str, *, has_weights: bool
    ) -> None:
        with _listening() as notes, shape_semantics(of_numpy=saved.has_numpy_shapes):
            self._examined = found = Examination(saved, options, asked, has_weights=has_weights)
        self.is_refused, self._has_numpy_shapes = found.finding.headline == REFUSED, saved.has_numpy_shapes
        self._repairs = [each for each in notes if each.outcome == events.REPAIR]
        self._asked, self._graph_file = asked, graph_file

    def lines(self, *, with_layers: bool) -> list[str]:
        with _listening(), shape_semantics(of_numpy=self._has_numpy_shapes):
            return [
                *self._verdict(),
                *self._parts(),
                *self._axes(),
                *self._hazards(),
                *(self._layers() if with_layers else ()),
            ]

    def _verdict(self) -> Iterator[str]:
        headline, details, analysis, _ = self._examined.finding
        yield headline
        yield from (f"  {each}" for each in [*details, *_sentences(self._repairs)] if each)
        if analysis:
            graphs = self._examined.whole, self._examined.predicting.graph
            is_cut = len({tuple(graph.nodes[index].name for index, _ in graph.heads) for graph in graphs}) > 1
            outputs = analysis.shapes(self._examined.shapes).outputs
            yield f"  Output shapes{', without the loss' if is_cut else ''}: {outputs}"

    def _parts(self) -> Iterator[str]:
        found, network = self._examined, self._examined.network
        states = list(network.states) if network else roles.states(found.predicting.graph)
        inputs = network.inputs if network else [name for name in found.shapes if name not in states]
        shapes = {**self._asked, **found.shapes}
        for title, names in (
            ("Inputs", [name for name in inputs if name not in found.labels]),
            ("Labels", found.labels),
            ("States", states),
            ("Outputs", found.predicting.symbol.list_outputs()),
        ):
            yield f"{title}: " + (", ".join(f"{name} {shapes.get(name, '')}".strip() for name in names) or "none")

    def _axes(self) -> Iterator[str]:
        network, shapes = self._examined.network, self._examined.shapes
        if network and self._examined.finding.is_served:
            verdicts = list(verdicts_on_axes(network, {name: shapes[name] for name in network.inputs}))
            yield from _section("Free axes", [_axes_of(each) for each in verdicts if not each.reason])
            yield from _section("Fixed axes", [f"{_axes_of(each)}: {each.reason}" for each in verdicts if each.reason])

    def _hazards(self) -> Iterator[str]:
        with _listening() as notes:
            symbol = self._as_stock_loads_it()
        yield from _section("Input-order hazards", [*_sentences(notes), *order_hazards(symbol)])
        inputs = self._examined.network.inputs if self._examined.network else self._asked
        yield from _section("Wrong values on stock MXNet with MKLDNN", list(wrongly_fused(symbol, inputs)))

    def _as_stock_loads_it(self) -> Symbol:
        try:
            symbol = Checkpoint({None: self._graph_file}, "").symbols()[None]
        except mx.base.MXNetError:  # this build lacks its loss
            return self._examined.predicting.symbol
        with contextlib.suppress(mx.base.MXNetError):  # shapes decide how a foreign loop is read
            if is_undecided(symbol):
                settle(symbol, self._examined.shapes)
        return symbol

    def _layers(self) -> Iterator[str]:
        """Those of the graph as it was saved, whose names `--layer` takes."""
        found, network = self._examined, self._examined.network
        weights = network.model.weight_shapes if network else {}
        example = network.with_states(network.example) if network and network.example else {}
        fitting = (
            each for each in (found.shapes, example) if each and not objection(found.predicting, {**weights, **each})
        )
        inputs = next(fitting, None)
        edges: Shapes = {}
        with contextlib.suppress(InferenceError):
            edges = found.predicting.internals().shapes({**weights, **inputs}) if inputs else {}
        operators = {node.name: node.op for node in found.whole.nodes if not node.is_variable}
        rows = []
        for index, node in enumerate(found.predicting.graph.nodes):
            parts = (
                range(max(node.number("num_outputs", 1), 1)) if node.name in operators and not node.is_variable else ()
            )
            names = [f"{node.name}_output{part}" if len(parts) > 1 else node.name for part in parts]
            rows += [(name, operators[node.name], edges.get((index, part), "")) for part, name in enumerate(names)]
        at = f", for {listed(inputs)}" if inputs and inputs != found.shapes else ""
        yield from _section(f"Layers{at}", table(["name", "operator", "shape"], rows).splitlines())


@contextlib.contextmanager
def _listening() -> Iterator[list[events.Event]]:
    """Collects the events, in place of their warnings."""
    seen: list[events.Event] = []
    events.log.listeners.append(seen.append)
    try:
        with patching.mode("on"), warnings.catch_warnings():
            warnings.simplefilter("ignore", MxfixWarning)
            yield seen
    finally:
        events.log.listeners.remove(seen.append)


def _sentences(seen: Iterable[events.Event]) -> list[str]:
    return list(dict.fromkeys(" ".join(f"{each.message} {each.remedy}".split()) for each in seen))


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else [f"{title}: none"]


def _axes_of(verdict: AxesVerdict) -> str:
    axes = ", ".join(f"{axis.name} axis {axis.number}" for axis in verdict.axes)
    return f"{axes} ({verdict.role})" if verdict.role else axes
