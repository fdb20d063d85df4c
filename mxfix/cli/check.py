"""Say whether a saved graph runs at the given shapes, and list its input-order hazards.

Exits with 0 if it runs, as it is or unrolled again, and with 1 if it is refused.
"""

from __future__ import annotations

import argparse
import json
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, Iterator

from mxfix import events, host, patching
from mxfix.cli.usage import UsageError, positive
from mxfix.errors import MxfixWarning
from mxfix.graph import subgraphs
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.ordering import ranks
from mxfix.rebind.planning import plan_shapes
from mxfix.rebind.variants import Variants
from mxfix.shapes.fitting import Misfit, Target
from mxfix.shapes.inference import Analysis, native_reason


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


def execute(options: argparse.Namespace) -> int:
    seen: list[events.Event] = []
    events.log.listeners.append(seen.append)
    try:
        with patching.mode("on"), warnings.catch_warnings():
            warnings.simplefilter("ignore", MxfixWarning)
            symbol, weights = _load(options.graph, options.params)
            runs = _print_verdict(Analysis(symbol), dict(options.shape), weights)
            hazards = [*dict.fromkeys(f"{event.message} {event.remedy}".strip() for event in seen), *_hazards(symbol)]
    finally:
        events.log.listeners.remove(seen.append)
    print("Input-order hazards:" + ("".join(f"\n  {hazard}" for hazard in hazards) or " none"))
    return 0 if runs else 1


def _load(graph: str, params: str | None) -> tuple[Any, dict[str, Shape]]:
    for path in filter(None, [graph, params]):
        if not os.path.isfile(path):
            raise UsageError(f"there is no file {path!r}")
    try:
        host.load()
    except ImportError as error:
        raise UsageError(str(error)) from None
    try:
        # MXNet follows the edges of a graph unchecked, and here a second parse costs nothing.
        subgraphs.depth_first_variables(json.loads(Path(graph).read_text("utf-8-sig"), strict=False))
    except (subgraphs.Malformed, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"{graph} is not a graph in UTF-8 JSON: {type(error).__name__}: {error}") from None
    try:
        saved = mx.nd.load(params) if params else {}
        weights = (
            {name.split(":", 1)[-1]: array.shape for name, array in saved.items()} if isinstance(saved, dict) else {}
        )
        return mx.sym.load(graph), weights
    except mx.base.MXNetError as error:
        raise UsageError(native_reason(error)) from None


def _print_verdict(analysis: Analysis, shapes: dict[str, Shape], weights: dict[str, Shape]) -> bool:
    unknown = sorted(set(shapes) - analysis.names)
    if unknown:
        raise UsageError(f"the graph has no input {unknown[0]!r}; its arguments are {', '.join(analysis.arguments)}")
    # No layout is known, so no axis is taken for the batch's.
    data = [mx.io.DataDesc(name, shape, layout="") for name, shape in shapes.items()]
    try:
        plan = plan_shapes(Target(analysis, list(shapes), [], {}, weights, [1]), data, [], Variants())
    except Misfit as misfit:
        print("Refused.", *misfit.reason.splitlines(), misfit.remedy, sep="\n  ")
        return False
    print("Would be unrolled again." if plan.unrolled else "Runs.")
    for notice in plan.notices:
        print(f"  {notice.text()}")
    print(f"  Output shapes: {plan.fitted.devices[0].outputs if plan.fitted else 'unknown'}")
    return True


def _hazards(symbol: Any) -> Iterator[str]:
    names = symbol.list_inputs()
    for name, count in Counter(names).items():
        if count > 1:
            yield f"{count} inputs are named {name!r}; a dict gives all of them the same array."
    with ranks.native_order():
        native = symbol.list_inputs()
        fused = symbol.get_backend_symbol("MKLDNN").list_inputs() if host.fuses_by_default() else native
    if native != names:
        yield f"The graph was partitioned under mxfix. Stock MXNet lists its inputs as {native}, not {names}."
    if fused != native:
        yield f"MKLDNN fusion reorders {native} to {fused}. Stock MXNet then swaps arrays; mxfix does not."
