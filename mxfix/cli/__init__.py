"""The command line: one file for each command."""

from __future__ import annotations

import argparse
import sys
from typing import Sequence

import mxfix
from mxfix.cli import buckets, check, run, status
from mxfix.cli.usage import UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mxfix",
        description="Run MXNet 1.x programs under mxfix, and check graphs and corpora.",
        epilog="Exit codes: 0 for success, 1 if the answer is no, 2 for bad arguments or input.",
    )
    parser.add_argument("--version", action="version", version=f"mxfix {mxfix.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, command in {"run": run, "status": status, "check": check, "buckets": buckets}.items():
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = commands.add_parser(name, help=summary, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(execute=command.execute)
    options = parser.parse_args(arguments)
    try:
        return options.execute(options)
    except UsageError as error:
        print(f"mxfix {options.command}: {error}", file=sys.stderr)
        return 2
