"""Loads a checkpoint as a Predictor does, and asks it about some shapes. Nothing is run."""

from __future__ import annotations

import contextlib
import re
from typing import NamedTuple

from mxfix.checkpoint import matching, packing
from mxfix.errors import CheckpointError, ShapeError
from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.early_pooling import rounding_up
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.model import Graph, InputShapes
from mxfix.graph.op_info import Role
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.types import Weights
from mxfix.module.inputs.fitting import UNDECIDED, ShapeMismatch, fit_shapes
from mxfix.tools.check.stand_ins import stand_ins
from mxfix.tools.serving.loading import loaded, network_of, predicting_graphs
from mxfix.tools.serving.network import Network
from mxfix.tools.serving.saved_graph import objection
from mxfix.tools.serving.saved_model import LoadOptions, SavedModel
from mxfix.transforms.loops.original_shapes import TELL_OLD_SHAPES
from mxfix.transforms.loops.recovery import loops_of
from mxfix.transforms.losses import hand_written_labels, read_by_losses

RUNS, UNROLLED, LOADS, REFUSED = "Runs.", "Would be unrolled again.", "Loads.", "Refused."


class Finding(NamedTuple):
    headline: str
    details: list[str]
    analysis: Analysis | None = None  # the graph that runs
    is_served: bool = False  # by a Predictor too


class Examination:
    """`asked` are the shapes that the user gave, which may name labels and states too.

    Afterwards `shapes` are those of the inputs and states, as far as they are known.
    """

    def __init__(self, saved: SavedModel, options: LoadOptions, asked: InputShapes, *, has_weights: bool) -> None:
        self.whole = max(saved.graphs.values(), key=lambda graph: len(graph.nodes))
        self.labels = _labels(self.whole, saved, asked)
        saved = saved._replace(
            graphs={key: _without_unshaped_labels(each, saved, asked) for key, each in saved.graphs.items()}
        )
        graph = max(predicting_graphs(saved, options.outputs).values(), key=lambda each: len(each.nodes))
        self.predicting = Analysis(loaded(graph))
        self.network: Network | None = None
        self.shapes = {name: shape for name, shape in asked.items() if name in self.predicting.names}
        try:
            if not has_weights:
                given = {**self.shapes, **options.trained_on}
                saved = saved._replace(weights=self._stand_ins(saved, given))
            # What is given a shape is an input, whatever the file holds under its name.
            saved = saved._replace(weights={name: each for name, each in saved.weights.items() if name not in asked})
            trained_on = options.trained_on and {**self.shapes, **options.trained_on}
            self.network = network_of(saved, options._replace(trained_on=trained_on))
            self.finding = self._with_its_labels(self._judged(self.network), asked)
        except OperatorError as error:
            untold = "Give --params, or the shapes that it was trained on with --trained-on."
            remedy = untold if error.remedy.endswith(TELL_OLD_SHAPES) else error.remedy
            self.finding = Finding(REFUSED, [str(error), remedy])
        except (CheckpointError, ShapeError) as error:
            self.finding = Finding(REFUSED, _lines(error))
        if has_weights and self.network:
            self.finding.details.extend(self._strays(saved))

    def _stand_ins(self, saved: SavedModel, shapes: InputShapes) -> Weights:
        try:
            return stand_ins(self.predicting, shapes, self.labels)
        except OperatorError:
            if not saved.may_round_up:
                raise
            return stand_ins(Analysis(symbol_of(rounding_up(self.predicting.graph))), shapes, self.labels)

    def _judged(self, network: Network) -> Finding:
        if not self.shapes and not network.example:
            return Finding(LOADS, ["The graph does not show the shapes of its inputs. Give them with --shape."])
        self.shapes = self.shapes or dict(network.example or {})
        missing = self._complete(network)
        if missing:
            return Finding(REFUSED, missing)
        self.shapes = shapes = network.with_states(self.shapes)
        known = {**network.model.weight_shapes, **shapes}
        as_saved = self.predicting if not objection(self.predicting, known) else None
        try:
            analysis = network.analysis_for(shapes)
        except ShapeError as error:
            if as_saved and not network.trained_on and len(network.graphs) == 1:
                return Finding(
                    RUNS, ["But it may be written for another size.", *_lines(error)[1:]], network.longest.analysis
                )
            return Finding(REFUSED, _lines(error))
        return self._served(network, analysis, runs_as_saved=as_saved is not None)

    def _served(self, network: Network, analysis: Analysis, *, runs_as_saved: bool) -> Finding:
        if network.reading_for(self.shapes) is not network:
            return Finding(RUNS, [], analysis, is_served=True)
        if any(analysis is each.analysis for each in network.graphs):
            holds_rows = not runs_as_saved and len(network.graphs) == 1
            details = ["But only in a Predictor or an export, which take the batch size out of the graph."]
            return Finding(RUNS, details if holds_rows else [], analysis, is_served=True)
        lengths = zip([source.length for source in loops_of(analysis).sources], network.longest.lengths)
        changes = " and ".join(dict.fromkeys(f"{new} steps in place of {old}" for new, old in lengths if new != old))
        if not runs_as_saved:
            return Finding(UNROLLED, [f"It would have {changes or 'other sizes'}."], analysis, is_served=True)
        partly = f"But only with {changes or 'other sizes'} would it read all of its input as it should."
        return Finding(RUNS, [partly, "A Predictor uses that graph. For a Module, call mxfix.unroll."], analysis, True)

    def _complete(self, network: Network) -> list[str]:
        """Infer the shapes of the inputs that were given none. Returns a sentence for each that is left."""
        absent = [name for name in network.inputs if name not in self.shapes]
        inferred: InputShapes = {}
        with contextlib.suppress(InferenceError):
            inferred = network.longest.analysis.shapes(self.shapes).named if absent else {}
        rows = dict.fromkeys(size for shape in self.shapes.values() for size in shape[:2])
        # One that has no rows is a weight in plain arithmetic.
        self.shapes.update({name: inferred[name] for name in absent if rows.keys() & inferred.get(name, ())[:2]})
        unknown = [name for name in absent if name not in inferred]
        guesses = ({**self.shapes, **dict.fromkeys(unknown, (each,))} for each in (rows if unknown else ()))
        # A label with one class for each row may also steer the network.
        if set(unknown) <= _indices(self.whole):
            self.shapes = next((each for each in guesses if not objection(network.longest.analysis, each)), self.shapes)
        left = {name: inferred.get(name) for name in absent if name not in self.shapes}
        remedy = ["Give an input its --shape, and a weight in --params."] if left else []
        return [*matching.compare(left, {}).lines(), *remedy]

    def _with_its_labels(self, finding: Finding, asked: InputShapes) -> Finding:
        """A label that is given a shape has to fit the loss."""
        if finding.headline != RUNS or asked.keys() <= self.shapes.keys() or not self.network:
            return finding
        try:
            whole, weights = Analysis(symbol_of(self.whole)), self.network.model.weight_shapes
            if not objection(self.predicting, {**weights, **self.shapes}):
                fit_shapes(whole, {**self.shapes, **asked}, weights)
        except ShapeMismatch as misfit:
            return finding if misfit.kind == UNDECIDED else Finding(REFUSED, misfit.reason.splitlines())
        except mx.base.MXNetError:  # this build lacks the loss
            pass
        return finding

    def _strays(self, saved: SavedModel) -> list[str]:
        """A sentence on each weight in the file that no graph reads."""
        read = {
            node.name: None
            for graph in [self.whole, *saved.graphs.values()]
            for node in graph.nodes
            if node.is_variable
        }
        repacked = {name for names in packing.sources(self.whole, saved.weights).values() for name in names}
        given = {name: array.shape for name, array in saved.weights.items() if name not in repacked}
        return matching.compare(read, given)._replace(missing=[]).lines()


def _indices(graph: Graph) -> set[str]:
    """The variables by which an operator picks among values that the network computes."""
    picking = [node for node in graph.nodes if not roles.is_embedding(node)]
    found = roles.carried(graph, [node.inputs[slot] for node in picking for slot in node.slots(Role.INDEX)])
    return {graph.nodes[index].name for index in found}


def _labels(graph: Graph, saved: SavedModel, asked: InputShapes) -> list[str]:
    # Without a file of weights, most labels of a hand-written loss look like weights in plain arithmetic.
    certain = _indices(graph).union(asked)
    by_hand = [name for name in hand_written_labels(graph, saved.weights) if saved.weights or name in certain]
    return list(dict.fromkeys([*roles.labels(graph), *by_hand]))


def _without_unshaped_labels(graph: Graph, saved: SavedModel, asked: InputShapes) -> Graph:
    """A graph that gives only a hand-written loss is judged up to it, unless its labels have shapes."""
    only_losses = all(graph.nodes[index].op in ("MakeLoss", "make_loss") for index, _ in graph.heads)
    unshaped = set(_labels(graph, saved, asked)).difference(asked, roles.labels(graph)) if only_losses else ()
    heads = read_by_losses(graph, graph.variables(unshaped)) if unshaped else []
    return graph.with_heads(heads) if heads else graph


def _lines(error: Exception) -> list[str]:
    """A Predictor's refusal, with its remedies spelled as options of the command."""
    text = re.sub(r"say so: trained_on=\{.*?\}", "give them as --trained-on too", str(error))
    text = re.sub(
        r"length_free=\[(.*?)\]", lambda match: "--length-free " + match[1].replace(", ", " --length-free "), text
    )
    return [line.strip() for line in text.replace("trained_on", "--trained-on").splitlines()]
