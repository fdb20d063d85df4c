"""The entry point of the command line."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from typing import Sequence

import mxfix
from mxfix.tables import printable
from mxfix.tools.commands.arguments import INTERRUPTED, PIPE_CLOSED, UsageError

# Each is a module in `tools.commands`, with a docstring for its help, `add_arguments(parser)`, and
# `execute(options)`, which returns the exit code.
COMMANDS = ("run", "compare", "report", "status", "check", "buckets", "export")


def main(arguments: Sequence[str] | None = None) -> int:
    """Whatever goes wrong in a command ends here, in a message and an exit code."""
    prefix = "mxfix"
    try:
        try:
            words = sys.argv[1:] if arguments is None else arguments
            # Only the command that was named is loaded: a program that is run should find little imported for it.
            options = _parser([word for word in words[:1] if word in COMMANDS] or COMMANDS).parse_args(words)
            prefix = f"mxfix {options.command}"
            if options.command != "run" and isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(errors="backslashreplace")  # the user's names may not fit the terminal
            return options.execute(options)
        finally:
            _flush()
    except BrokenPipeError:
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if "dev" in sys._xoptions:
            raise
        print(f"{prefix}: {printable(_explain(error))}", file=sys.stderr)
        return 2


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mxfix",
        description="Run MXNet 1.x programs under mxfix, and check graphs and corpora.",
        epilog="Exit codes: 0 for success, 1 if the answer is no, 2 for bad arguments or input.",
    )
    parser.add_argument("--version", action="version", version=f"mxfix {mxfix.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name in names:
        command = importlib.import_module(f"mxfix.tools.commands.{name}")
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = commands.add_parser(name, help=summary, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(execute=command.execute)
    return parser


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename is None else f"{error.filename}: {error.strerror}"
    if isinstance(error, (UsageError, mxfix.MxfixError, ImportError, OSError)):
        return str(error)
    return f"{type(error).__name__}: {error}\n  `python -X dev -m mxfix ...` shows where this happened."


def _flush() -> None:
    """A closed pipe or a full disk may show only now. A program that was run may have closed the stream."""
    if sys.stdout is not sys.__stdout__ or not sys.stdout or sys.stdout.closed:
        return
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes once more as it exits, and would complain again.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        raise
