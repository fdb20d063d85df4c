"""Say what a saved graph takes and gives, whether it runs at the given shapes, and how stock MXNet may get it wrong.

Exits with 0 if it runs, as it is or unrolled again, and with 1 if it is refused or a weight is missing.
"""

from __future__ import annotations

import argparse
import os
import warnings
from collections import Counter
from typing import Iterator, NamedTuple

from mxfix import events, host, patching
from mxfix.checkpoint import matching
from mxfix.checkpoint.formats import Params
from mxfix.checkpoint.reader import Checkpoint, parse_graph
from mxfix.errors import CheckpointError, MxfixWarning
from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.inference import Inferred, native_reason
from mxfix.graph.model import Graph, InputShapes, Shape
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.graphs import stock_partition
from mxfix.host.types import Symbol
from mxfix.module.inputs.fitting import UNDECIDED, ShapeMismatch, fit_shapes
from mxfix.module.training import loading
from mxfix.subgraphs.ordering import ranks
from mxfix.subgraphs.partitioning.findings import wrongly_fused
from mxfix.tools.commands.arguments import UsageError, positive
from mxfix.transforms.loops.original_shapes import TELL_OLD_SHAPES
from mxfix.transforms.loops.sources import BUILD_EACH_LENGTH
from mxfix.transforms.losses import without_losses
from mxfix.transforms.unroll import unrolled_for
from mxfix.transforms.verdict.doubts import DoubtError

_UNROLL_IT = "For that graph, call mxfix.unroll."


class Verdict(NamedTuple):
    headline: str
    details: list[str]
    shapes: Inferred | None = None  # None if the graph is refused


def named_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=32,78")
    return name, tuple(map(positive, sizes.strip("(), ").split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="SYMBOL.json", help="the saved graph")
    parser.add_argument(
        "--shape", type=named_shape, action="append", required=True, metavar="NAME=32,78", help="once for each input"
    )
    parser.add_argument("--params", metavar="FILE", help="saved weights, whose shapes have to fit too")
    parser.add_argument(
        "--trained-on",
        type=named_shape,
        action="append",
        default=[],
        metavar="NAME=32,47",
        help="the shape that the graph was written for; once for each input",
    )


def execute(options: argparse.Namespace) -> int:
    seen: list[events.Event] = []
    events.log.listeners.append(seen.append)
    try:
        with patching.mode("on"), warnings.catch_warnings():
            warnings.simplefilter("ignore", MxfixWarning)
            symbol, saved = _load(options.graph, options.params)
            loading_events = list(seen)
            runs = _report(Analysis(symbol), dict(options.shape), dict(options.trained_on), saved)
            ambiguous = dict.fromkeys(f"{event.message} {event.remedy}".strip() for event in loading_events)
            hazards = [*ambiguous, *_hazards(symbol)]
            fusions = list(wrongly_fused(symbol, [name for name, _ in options.shape]))
    finally:
        events.log.listeners.remove(seen.append)
    for title, findings in (("Input-order hazards", hazards), ("Wrong values on stock MXNet with MKLDNN", fusions)):
        print(f"{title}:" + ("".join(f"\n  {finding}" for finding in findings) or " none"))
    return 0 if runs else 1


def _load(graph: str, params: str | None) -> tuple[Symbol, Params | None]:
    for path in filter(None, [graph, params]):
        if not os.path.isfile(path):
            raise UsageError(f"there is no file {path!r}")
    try:
        host.load()
    except ImportError as error:
        raise UsageError(str(error)) from None
    checkpoint = Checkpoint({graph: graph}, params or "")
    try:
        parse_graph(graph)
        return checkpoint.symbols()[graph], checkpoint.params() if params else None
    except CheckpointError as error:
        raise UsageError(str(error)) from None
    except mx.base.MXNetError as error:
        raise UsageError(native_reason(error)) from None


def _report(analysis: Analysis, inputs: InputShapes, trained_on: InputShapes, saved: Params | None) -> bool:
    unknown = sorted({*inputs, *trained_on} - analysis.names)
    if unknown:
        raise UsageError(f"the graph has no input {unknown[0]!r}; its arguments are {', '.join(analysis.arguments)}")
    graph = analysis.graph
    labels, states = _labels(graph), roles.states(graph)
    judged = _as_far_as_shapes_go(analysis, inputs)
    own = [name for name in analysis.arguments + analysis.auxiliary if name not in [*inputs, *labels]]
    as_written = _shapes_if_it_runs(judged, {**inputs, **trained_on})
    in_file = {} if saved is None else _in_packing_of(analysis.symbol, saved, as_written)
    # A state that is in the file was learned.
    states = [name for name in states if name not in in_file]
    weight_names = [name for name in own if name not in states]
    weights = {**(as_written if trained_on else {}), **in_file}
    weights = {name: weights[name] for name in weight_names if name in weights}
    verdict = _verdict(judged, *(_read_by(judged, shapes) for shapes in (inputs, trained_on, weights)))
    named = verdict.shapes.named if verdict.shapes else {}
    if saved is not None:
        given = {name: shape for name, shape in in_file.items() if name not in [*inputs, *labels]}
        mismatch = matching.compare({name: named.get(name) for name in weight_names}, given)
        headline = "Refused." if mismatch.missing else verdict.headline
        details = [] if mismatch.missing and verdict.shapes else verdict.details
        verdict = Verdict(headline, details + mismatch.lines(), None if mismatch.missing else verdict.shapes)
    print(verdict.headline, *verdict.details, sep="\n  ")
    if verdict.shapes:
        without = "" if judged is analysis else ", without the loss"
        print(f"  Output shapes{without}: {verdict.shapes.outputs}")
    data = [name for name in analysis.arguments if name in inputs or name in roles.word_ids(graph)]
    for title, names in (
        ("Inputs", [name for name in data if name not in labels + states]),
        ("Labels", labels),
        ("States", states),
        ("Outputs", analysis.symbol.list_outputs()),
    ):
        shapes = {**named, **inputs}
        print(f"{title}:", ", ".join(f"{name} {shapes.get(name, '')}".strip() for name in names) or "none")
    return verdict.shapes is not None


def _labels(graph: Graph) -> list[str]:
    """A loss that is written by hand picks each label's score."""
    picks = [node.inputs for node in graph.nodes if node.op == "pick"]
    picked = roles.carried(graph, [index for _, index in picks]) - graph.upstream(scores[0] for scores, _ in picks)
    return list(dict.fromkeys([*roles.labels(graph), *(graph.nodes[index].name for index in sorted(picked))]))


def _as_far_as_shapes_go(analysis: Analysis, inputs: InputShapes) -> Analysis:
    """CTC can neither infer the shape of its label nor do without it, so the graph is then judged up to its loss."""
    graph = analysis.graph
    labels = roles.carried(graph, [node.inputs[1] for node in graph.nodes if node.op.endswith("CTCLoss")])
    if all(graph.nodes[index].name in inputs for index in labels):
        return analysis
    cut = Analysis(symbol_of(without_losses(graph)))
    return cut if cut.names & set(inputs) else analysis


def _read_by(analysis: Analysis, shapes: InputShapes) -> InputShapes:
    return {name: shape for name, shape in shapes.items() if name in analysis.names}


def _shapes_if_it_runs(analysis: Analysis, inputs: InputShapes) -> InputShapes:
    try:
        return analysis.shapes(inputs).named
    except InferenceError:
        return {}


def _in_packing_of(symbol: Symbol, saved: Params, shapes: InputShapes) -> InputShapes:
    """The shapes of the saved weights, with gates joined or parted as the graph has them."""
    arranged = loading.arranged(symbol, saved, shapes)
    return {name: array.shape for name, array in {**arranged.arguments, **arranged.auxiliary}.items()}


def _verdict(analysis: Analysis, inputs: InputShapes, trained_on: InputShapes, weights: InputShapes) -> Verdict:
    try:
        shapes = _fit(analysis, inputs, weights)
    except ShapeMismatch as misfit:
        return _unrolled_verdict(analysis, inputs, trained_on, weights, misfit)
    try:
        unrolled = unrolled_for(analysis, inputs, None, trained_on=trained_on, weights=weights)
    except OperatorError as error:
        if isinstance(error, DoubtError) and not trained_on:
            remedy = "If it was trained on these very sizes, give them as --trained-on too."
            return Verdict("Runs.", [f"But it may be written for another size. {error}", remedy], shapes)
        if isinstance(error, InferenceError):
            raise UsageError(f"the graph does not run {trained_on}: {error}") from None
        return Verdict("Refused.", [f"It runs, but is not right for these sizes. {error}"])
    if unrolled is None:
        return Verdict("Runs.", [], shapes)
    details = [f"But only with {unrolled[1].changes()} would it read all of its input as it should.", _UNROLL_IT]
    return Verdict("Runs.", details, shapes)


def _unrolled_verdict(
    analysis: Analysis, inputs: InputShapes, trained_on: InputShapes, weights: InputShapes, misfit: ShapeMismatch
) -> Verdict:
    reasons = misfit.reason.splitlines()
    try:
        unrolled = unrolled_for(analysis, inputs, None, trained_on=trained_on, weights=weights)
        if unrolled is None:
            return Verdict("Refused.", [*reasons, misfit.remedy])
        symbol, rerolled = unrolled
        shapes = _fit(Analysis(symbol), inputs, weights)
    except (OperatorError, ShapeMismatch) as obstacle:
        is_untold = obstacle.remedy.endswith(TELL_OLD_SHAPES)
        remedy = "Give --params, or the shapes that it was trained on with --trained-on." if is_untold else ""
        reasons += [f"Nor can it be unrolled again. {obstacle}", remedy or obstacle.remedy or BUILD_EACH_LENGTH]
        return Verdict("Refused.", reasons)
    details = [f"It would have {rerolled.changes()}."]
    return Verdict("Would be unrolled again.", details, shapes)


def _fit(analysis: Analysis, inputs: InputShapes, weights: InputShapes) -> Inferred:
    """The shapes of labels may stay unknown."""
    try:
        return fit_shapes(analysis, inputs, weights)
    except ShapeMismatch as misfit:
        if misfit.kind != UNDECIDED:
            raise
        found = analysis.shapes({**weights, **inputs})
        unknown = analysis.names - set(found.named)
        if not unknown or not unknown <= set(_labels(analysis.graph)):
            raise
        return found


def _hazards(symbol: Symbol) -> Iterator[str]:
    names = symbol.list_inputs()
    for name, count in Counter(names).items():
        if count > 1:
            yield f"{count} inputs are named {name!r}; a dict gives all of them the same array."
    with ranks.native_order():
        native = symbol.list_inputs()
        fused = stock_partition(symbol, "MKLDNN").list_inputs() if host.fuses_by_default() else native
    if native != names:
        yield f"The graph was partitioned under mxfix. Stock MXNet lists its inputs as {native}, not {names}."
    if fused != native and sorted(fused) == sorted(native):
        yield f"MKLDNN fusion reorders {native} to {fused}. Stock MXNet then swaps arrays; mxfix does not."
