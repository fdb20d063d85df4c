"""Gives the whole process back what NumPy and Python have removed, on request only."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from mxfix.compat.removed import UNEXPORTED, removed_names


def legacy() -> None:
    """Put NumPy's removed aliases, such as `np.float`, and `distutils` back, for every module of this process.

    Call it before importing the old code. Nothing that NumPy or Python still has is replaced.
    """
    import wrapt

    if find_spec("distutils") is None:
        # setuptools supplies it from the start, unless its folder was only put on the path.
        import_module("setuptools")
    # NumPy reads variables such as OMP_NUM_THREADS as it loads, and the program may yet set them.
    wrapt.register_post_import_hook(_restore_names, "numpy")


def _restore_names(numpy: ModuleType) -> None:
    names = removed_names()
    vars(numpy).update(names)
    vars(numpy)["__all__"] += sorted(names.keys() - UNEXPORTED.keys())
    vars(numpy.lib).setdefault("pad", numpy.pad)
