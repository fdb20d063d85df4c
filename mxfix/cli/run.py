"""Run an unedited program under mxfix.

The program keeps its arguments, its __main__ and its exit code. Options for mxfix come before the program.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
from pathlib import Path

import mxfix
from mxfix import patching
from mxfix.cli.usage import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "mxfix run [-h] [--strict] [--report FILE] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("--strict", action="store_true", help="raise an error in place of each repair and warning")
    parser.add_argument("--report", metavar="FILE", help="write the report as JSON, however the program ends")
    parser.add_argument("-m", dest="as_module", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the program and its arguments")


def execute(options: argparse.Namespace) -> int:
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        raise UsageError("name a script, or a module with -m")
    name = program[0]
    sys.path[0] = os.getcwd() if options.as_module else os.path.dirname(os.path.realpath(name))
    if not (importlib.util.find_spec(name.partition(".")[0] or ".") if options.as_module else os.path.exists(name)):
        raise UsageError(f"there is no {'module' if options.as_module else 'file'} {name!r}")
    report = Path(options.report).absolute() if options.report else None  # the program may change directory
    if report and (report.is_dir() or not os.access(report.parent, os.W_OK)):
        raise UsageError(f"cannot write the report to {options.report!r}")
    if options.strict:
        patching.mode("strict")
    sys.argv, process = list(program), os.getpid()
    try:
        if options.as_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(name, run_name="__main__")
    finally:
        if report and os.getpid() == process:  # and not a child that the program forked
            report.write_text(mxfix.report().to_json() + "\n", encoding="utf-8")
    return 0
