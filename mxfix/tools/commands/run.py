"""Run an unedited program under mxfix.

The program keeps its arguments, its __main__ and its exit code. Options for mxfix come before the program.
"""

from __future__ import annotations

import argparse
import atexit
import contextlib
import os
import sys
from pathlib import Path
from typing import Callable

import mxfix
from mxfix.compat.failures import advice_on_pickles, missed_by
from mxfix.tools.commands.arguments import INTERRUPTED, UsageError, add_program, program_of
from mxfix.tools.launching import Switches, show_failure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "mxfix run [-h] [--strict] [--legacy] [--fuse] [--exact-scores] [--report FILE] (SCRIPT | -m MODULE) [ARGS ...]"
    )
    parser.add_argument("--strict", action="store_true", help="raise an error in place of each repair and warning")
    parser.add_argument("--legacy", action="store_true", help="put back np.float, its kin and distutils, for old code")
    parser.add_argument("--fuse", action="store_true", help="run unrolled cells as one operator; changes rounding")
    parser.add_argument("--exact-scores", action="store_true", help="leave padding out of your own metrics too")
    parser.add_argument("--report", metavar="FILE", help="write the report as JSON, also if the program fails")
    add_program(parser)


def execute(options: argparse.Namespace) -> int:
    program = program_of(options)
    report = Path(options.report).absolute() if options.report else None  # the program may change directory
    if report and (report.is_dir() or not os.access(report if report.exists() else report.parent, os.W_OK)):
        raise UsageError(f"cannot write the report to {options.report!r}")
    mode = "strict" if options.strict else None
    Switches(mode, legacy=options.legacy, fuse_loops=options.fuse, exact_scores=options.exact_scores).apply()
    process = os.getpid()

    def save_report() -> None:
        if report and os.getpid() == process:  # and not a child that the program forked
            report.write_text(mxfix.report().to_json() + "\n", encoding="utf-8")

    # The program's threads and exit handlers outlast its last line. They may also end it at once, so save twice.
    atexit.register(_unless_it_fails, save_report)
    try:
        program.run()
    except SystemExit:
        raise
    except BaseException as error:
        show_failure(error)
        missed = missed_by(error)
        advice = (
            f"{missed} has been removed. `mxfix run --legacy` puts it back." if missed else advice_on_pickles(error)
        )
        if advice:
            print(f"mxfix: {advice}", file=sys.stderr)
        return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    finally:
        save_report()
    return 0


def _unless_it_fails(save: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):  # the first attempt has said why
        save()
