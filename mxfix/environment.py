"""The environment variable MXFIX."""

from __future__ import annotations

import os
import sys


def starting_mode() -> str:
    """A value that is not understood fails `import mxfix`. The command has no chance to catch that, so it ends here."""
    mode = os.environ.get("MXFIX") or "on"
    if mode in ("on", "off", "strict"):
        return mode
    problem = f"MXFIX={mode!r} is not understood. Use MXFIX=on, MXFIX=off or MXFIX=strict."
    if _is_the_command():
        print(f"mxfix: {problem}", file=sys.stderr)
        raise SystemExit(2)
    raise ValueError(problem)


def _is_the_command() -> bool:
    """Under `python -m mxfix` the package is imported before `sys.argv` names it; only runpy's frame does."""
    outermost = sys._getframe()
    while outermost.f_back:
        outermost = outermost.f_back
    if outermost.f_globals.get("__name__") == "runpy" and outermost.f_locals.get("mod_name") == "mxfix":
        return True
    return any(os.path.basename(script) in ("mxfix", "mxfix.exe") for script in getattr(sys, "argv", [])[:1])
