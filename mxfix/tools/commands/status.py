"""Show the versions, and whether each patch applies here.

Exits with 1 if MXNet does not import, or if a patch failed.
"""

from __future__ import annotations

import argparse
import importlib
import platform

import mxfix
from mxfix import host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def execute(options: argparse.Namespace) -> int:
    print(f"mxfix {mxfix.__version__}\nPython {platform.python_version()}")
    healthy = True
    for label, name in {"NumPy": "numpy", "wrapt": "wrapt", "MXNet": "mxnet"}.items():
        try:
            print(label, (host.load() if name == "mxnet" else importlib.import_module(name)).__version__)
        except Exception as error:
            print(f"{label} does not import: {type(error).__name__}: {error}")
            healthy = False
    patches = mxfix.status()
    print(f"\n{patches}")
    return 0 if healthy and not any(patch.state.startswith("failed") for patch in patches) else 1
