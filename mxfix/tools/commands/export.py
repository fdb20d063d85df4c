"""Export a checkpoint to ONNX, with a free batch size and length.

The file is run in ONNX Runtime against MXNet before it is put in place. Exits with 1, and writes nothing, if the
network cannot be exported or the results differ.
"""

from __future__ import annotations

import argparse
import os
import sys

from mxfix.errors import ExportError
from mxfix.tables import printable
from mxfix.tools import onnx
from mxfix.tools.commands.arguments import UsageError, add_layer_options, named_shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="SYMBOL.json", help="the saved graph; it may still have its loss")
    parser.add_argument("--params", required=True, metavar="FILE", help="the saved weights")
    parser.add_argument(
        "--shape",
        type=named_shape,
        action="append",
        required=True,
        metavar="NAME=32,35",
        help="what the graph was trained on; once for each input",
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the ONNX file to write")
    parser.add_argument("--states", action="store_true", help="take initial states, and give final ones")
    parser.add_argument(
        "--continued",
        action="append",
        default=[],
        metavar="NAME",
        help="with --states, the sequence that comes in pieces, if the graph does not show it; repeatable",
    )
    parser.add_argument("--fixed-length", action="store_true", help="export for the length of --shape alone")
    add_layer_options(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        default=onnx.TOLERANCE,
        metavar="SHARE",
        help="the difference allowed, as a share of a value's magnitude plus the typical one (default: %(default)s)",
    )
    parser.add_argument("--check-on", metavar="FILE.npz", help="check on your own data too: an array for each input")


def execute(options: argparse.Namespace) -> int:
    for path in (options.graph, options.params, *filter(None, [options.check_on])):
        if not os.path.isfile(path):
            raise UsageError(f"there is no file {path!r}")
        if os.path.exists(options.output) and os.path.samefile(path, options.output):
            raise UsageError(f"writing to {options.output!r} would destroy a file that it reads")
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")  # MXNet logs a line for each bind
    onnx.require_packages()
    # These load NumPy, which `mxfix run` must leave to the program.
    from mxfix.tools.onnx.users_data import read_arrays
    from mxfix.tools.serving.loading import network_of
    from mxfix.tools.serving.saved_model import LoadOptions, of_arguments

    shapes = dict(options.shape)
    try:
        data = None if options.check_on is None else read_arrays(options.check_on)
        wishes = onnx.ExportOptions(
            options.states, options.fixed_length, options.tolerance, tuple(options.continued), data
        )
        loading = LoadOptions.of(options.layer, shapes, None, options.length_free)
        network = network_of(of_arguments(options.graph, options.params), loading)
        exported = onnx.export(network, options.output, shapes, wishes)
    except ExportError as error:
        print(printable(f"mxfix export: {error}"), file=sys.stderr)
        return 1
    except (TypeError, ValueError) as error:
        raise UsageError(str(error).replace("trained_on", "--shape")) from None
    print(f"Wrote {options.output}")
    for kind, tensors in [("input ", exported.inputs), ("output", exported.outputs)]:
        for tensor in tensors:
            print(printable(f"  {kind} {tensor.name}: {tensor.dtype} ({', '.join(map(str, tensor.axes))})"))
    sizes = " and ".join(f"{name} {', '.join(map(str, each))}" for name, each in exported.checked_at.items())
    own = "" if data is None else f", and on {options.check_on}"
    print(printable(f"Checked in ONNX Runtime against MXNet, at {sizes or 'its one shape'}{own}."))
    print(f"The largest difference is {exported.difference:.2g}.")
    for name in exported.sensitive:
        print(printable(f"Output {name} differs beyond the tolerance, but only through rounding or the order of ties."))
    return 0
