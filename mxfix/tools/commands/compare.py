"""Show whether mxfix changes what an unedited program computes.

The program runs more than once: on stock MXNet, then under mxfix, and several times more if the two differ. Whatever
else it does, such as writing files, it does each time. Its own output is not shown.
Exit codes: 0 if identical, 1 if different, 2 if the program is not repeatable or computes nothing.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import time
from collections import Counter

from mxfix.progress import bar_class, is_on_a_terminal
from mxfix.tools.commands.arguments import add_program, positive, program_of
from mxfix.tools.compare import wording
from mxfix.tools.compare.observations import END
from mxfix.tools.compare.verdict import Comparison, Different, NotRepeatable
from mxfix.tools.launching import Switches

_MOST_FILES_SEARCHED = 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "mxfix compare [-h] [--steps N] [--legacy] [--fuse] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("--steps", type=positive, metavar="N", help="stop each run after N forward passes")
    parser.add_argument("--legacy", action="store_true", help="give every run np.float, its kin and distutils")
    parser.add_argument("--fuse", action="store_true", help="fuse loops under mxfix, and show how far results move")
    add_program(parser)


def execute(options: argparse.Namespace) -> int:
    program, start = program_of(options), time.time()
    # A log gets two updates a minute.
    with bar_class()(
        bar_format="{desc}", miniters=1, mininterval=0.1 if is_on_a_terminal() else 30, leave=False
    ) as bar:

        def show(title: str, counts: Counter[str]) -> None:
            text = f"Running {title}" + (f": {wording.counted(counts)}" if counts else "")
            bar.set_description_str(text, refresh=not counts)
            bar.update()

        switches = Switches(legacy=options.legacy, fuse_loops=options.fuse)
        verdict = Comparison(program, switches, options.steps, show).verdict()
    if isinstance(verdict, Different):
        print(wording.different(verdict))
        return 1
    if isinstance(verdict, NotRepeatable):
        print(wording.not_repeatable(verdict, _written_since(start)))
        return 2
    if set(verdict.stock.counts) == {END}:
        print(wording.nothing_compared(verdict.stock))
        return 2
    print(wording.identical(verdict))
    return 0


def _written_since(start: float) -> list[str]:
    """Files and folders under this one. What one run leaves behind is the usual reason that the next one differs."""
    paths = (os.path.join(folder, name) for folder, inner, files in os.walk(".") for name in files + inner)
    written = []
    for path in itertools.islice(paths, _MOST_FILES_SEARCHED):
        with contextlib.suppress(OSError):
            if "__pycache__" not in path and os.path.getmtime(path) >= start:
                written.append(os.path.normpath(path))
    return sorted(written)
