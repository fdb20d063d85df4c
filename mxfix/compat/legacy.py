"""Gives the whole process back what NumPy and Python have removed, on request only."""

from __future__ import annotations

import re
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from mxfix.compat.removed import UNEXPORTED, removed_names

# NumPy 1's words, NumPy 2's, and Python's for `from numpy import name`.
_MISSING_NAME = re.compile(
    r"module 'numpy' has no attribute '(\w+)'|`np\.(\w+)` was removed|cannot import name '(\w+)' from 'numpy'"
)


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


def missed_by(error: BaseException) -> str | None:
    """What `legacy()` would have supplied, if this error or one that led to it is about such a thing."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        if isinstance(link, ModuleNotFoundError) and link.name == "distutils":
            return "distutils"
        found = _MISSING_NAME.match(str(link)) if isinstance(link, (AttributeError, ImportError)) else None
        name = "".join(found.groups("")) if found else None
        if name and name in removed_names():
            return f"np.{name}"
        link = link.__cause__ or link.__context__
    return None
