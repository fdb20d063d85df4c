"""Say what a checkpoint takes and gives, at which sizes it runs, and how stock MXNet may get it wrong.

Exits with 0 if it runs, as it is or unrolled again, and with 1 if it is refused or a weight is missing.
"""

from __future__ import annotations

import argparse
import os

from mxfix import host
from mxfix.errors import CheckpointError, GraphError
from mxfix.tables import printable
from mxfix.tools.commands.arguments import UsageError, add_layer_options, named_shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="SYMBOL.json", help="the saved graph; of a BucketingModule, any bucket's")
    parser.add_argument("--params", metavar="FILE", help="saved weights, whose shapes have to fit too")
    parser.add_argument(
        "--shape", type=named_shape, action="append", default=[], metavar="NAME=32,78", help="once for each input"
    )
    parser.add_argument(
        "--trained-on",
        type=named_shape,
        action="append",
        default=[],
        metavar="NAME=32,47",
        help="the shape that the graph was written for; once for each input",
    )
    parser.add_argument("--layers", action="store_true", help="list the layers with their shapes")
    add_layer_options(parser)


def execute(options: argparse.Namespace) -> int:
    for path in filter(None, [options.graph, options.params]):
        if not os.path.isfile(path):
            raise UsageError(f"there is no file {path!r}")
    asked, trained_on = dict(options.shape or options.trained_on), dict(options.trained_on)
    if not (asked or options.params):
        raise UsageError("give --shape for each input, or --params, or both")
    host.load()
    # These load NumPy, which `mxfix run` must leave to the program.
    from mxfix.tools.check.report import CheckReport
    from mxfix.tools.serving.saved_model import LoadOptions, of_arguments, without_weights

    try:
        saved = of_arguments(options.graph, options.params) if options.params else without_weights(options.graph)
        names = dict.fromkeys(node.name for graph in saved.graphs.values() for node in graph.nodes if node.is_variable)
        for name in sorted({*asked, *trained_on}.difference(names)):
            raise UsageError(f"the graph has no input {name!r}; its arguments are {', '.join(names)}")
        loading = LoadOptions.of(options.layer, trained_on, None, options.length_free)
        report = CheckReport(saved, loading, asked, options.graph, has_weights=bool(options.params))
    except (CheckpointError, GraphError) as error:
        raise UsageError(str(error)) from None
    print(printable("\n".join(report.lines(with_layers=options.layers))))
    return int(report.is_refused)
