"""Runs an unedited program in this process as `python` would, and hands mxfix on to its children."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import PathFinder, SourceFileLoader, SourcelessFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NamedTuple, Sequence

from mxfix import patching
from mxfix.compat.legacy import legacy
from mxfix.settings import configure

# Runs as `python -c THIS -c PROGRAM ...`, before multiprocessing has given the child its parent's `sys.path`.
_CHILD = (
    "import sys; sys.path.append({root!r}); from mxfix.tools.launching import Switches; sys.path.pop(); "
    "{switches!r}.apply(); del Switches, sys.argv[0]; exec(sys.argv.pop(1))"
)


class Switches(NamedTuple):
    """What a program is started with. Without a `mode`, the variable MXFIX decides."""

    mode: str | None = None
    legacy: bool = False
    fuse_loops: bool = False
    exact_scores: bool = False

    def apply(self) -> None:
        """Holds for this process, and for all that multiprocessing starts from it."""
        import wrapt

        if self.mode:
            patching.mode(self.mode)
        if self.legacy:
            legacy()
        configure(fuse_loops=self.fuse_loops or None, exact_scores=self.exact_scores or None)
        # Importing that module here would change the order of the program's exit handlers.
        wrapt.register_post_import_hook(self._hand_on, "multiprocessing.util")

    def _hand_on(self, util: ModuleType) -> None:
        """`spawn` and the fork server both start Python with these flags, followed by `-c PROGRAM`."""
        from subprocess import _args_from_interpreter_flags as flags  # type: ignore[attr-defined]

        first = _CHILD.format(root=str(Path(__file__).absolute().parents[2]), switches=self)
        vars(util)["_args_from_interpreter_flags"] = lambda: [*flags(), "-c", first]


class Program(NamedTuple):
    """A script, a folder or archive with a `__main__.py`, or a module; and its arguments."""

    name: str
    arguments: Sequence[str] = ()
    is_module: bool = False

    def problem(self) -> str | None:
        """Why it cannot be started, if that shows without running any of it."""
        if self.is_module:
            return None if self._module_exists() else f"there is no module {self.name!r} that can be run"
        if not os.path.exists(self.name):
            return f"there is no file {self.name!r}"
        if not os.access(self.name, os.R_OK):
            return f"cannot read {self.name!r}"
        if self._is_container() and not PathFinder.find_spec("__main__", [os.path.abspath(self.name)]):
            return f"{self.name!r} is no script, and holds no __main__.py"
        return None

    def run(self) -> None:
        """It stays `__main__` afterwards, since its threads and exit handlers may still pickle what it defined."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=builtins)
        if sys.version_info < (3, 14):  # from then on, annotations are evaluated when they are asked for
            main.__annotations__ = {}
        sys.argv = [self.name, *self.arguments]
        run_as_main = vars(runpy)["_run_module_as_main"]  # what `python -m` itself calls
        if self.is_module:
            _search_first(os.getcwd())
            run_as_main(self.name)
        elif self._is_container():
            sys.path[:1] = [os.path.abspath(self.name), *_first_entry_to_keep()]
            run_as_main("__main__", alter_argv=False)
        else:
            _search_first(os.path.dirname(os.path.realpath(self.name)))
            _run_script(self.name, main)

    def _is_container(self) -> bool:
        return pkgutil.get_importer(os.path.abspath(self.name)) is not None

    def _module_exists(self) -> bool:
        top, *inner = self.name.split(".")
        if not top:
            return False
        spec = PathFinder.find_spec(top, [os.getcwd()]) or find_spec(top)
        if spec is None or spec.submodule_search_locations is None:
            return spec is not None and not inner
        # What lies inside a package shows only once the package has run; Python then says so in one line.
        return True


def _first_entry_to_keep() -> list[str]:
    """Python put mxfix's own folder first on the path, unless -I or -P told it to put none there."""
    return sys.path[:1] if sys.flags.isolated or getattr(sys.flags, "safe_path", False) else []


def _search_first(folder: str) -> None:
    sys.path[:1] = _first_entry_to_keep() or [folder]


def _run_script(name: str, main: ModuleType) -> None:
    path = os.path.join(os.getcwd(), name) if sys.version_info >= (3, 9) else name
    vars(main).update(__file__=path, __cached__=None)
    if path.endswith(".pyc"):
        compiled = main.__loader__ = SourcelessFileLoader("__main__", path)
        code = compiled.get_code("__main__")
    else:
        source = main.__loader__ = SourceFileLoader("__main__", path)
        code = compile(source.get_data(path), path, "exec", dont_inherit=True)
    assert code is not None
    exec(code, vars(main))


def show_failure(error: BaseException) -> None:
    """Print what ended the program as Python would, without the frames that started it."""
    trace: TracebackType | None = error.__traceback__
    while trace and str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0] in ("mxfix", "runpy"):
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)
