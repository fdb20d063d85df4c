"""What the commands share."""

from __future__ import annotations

import argparse

from mxfix.tools.launching import Program

LARGEST_SIZE = 2**31 - 1  # MXNet passes sizes as 32-bit integers
# As a shell reports the two signals.
INTERRUPTED, PIPE_CLOSED = 130, 141


class UsageError(Exception):
    """Bad arguments or input: reported in one line, with exit code 2."""


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    if int(text) > LARGEST_SIZE:
        raise argparse.ArgumentTypeError(f"{text} is too large; the limit is {LARGEST_SIZE}")
    return int(text)


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=32,78")
    return name, tuple(map(positive, sizes.strip("(), ").split(",")))


def add_layer_options(parser: argparse.ArgumentParser) -> None:
    """What a Predictor takes as `outputs` and `length_free`."""
    parser.add_argument(
        "--layer", action="append", metavar="NAME", help="take this layer's output in place of the graph's; repeatable"
    )
    parser.add_argument(
        "--length-free",
        action="append",
        default=[],
        metavar="NAME",
        help="vouch that this operator's constants do not depend on the length; repeatable",
    )


def add_program(parser: argparse.ArgumentParser) -> None:
    """The arguments `(SCRIPT | -m MODULE) [ARGS ...]`."""
    parser.add_argument("-m", dest="as_module", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the program and its arguments")


def program_of(options: argparse.Namespace) -> Program:
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words:
        raise UsageError("name a script, or a module with -m")
    name, *arguments = words
    program = Program(name, arguments, is_module=options.as_module)
    problem = program.problem()
    if problem:
        raise UsageError(problem)
    return program
