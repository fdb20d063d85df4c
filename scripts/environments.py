"""The virtual environments that mxfix is tested in. Each is built under `.envs` when it is first needed."""

from __future__ import annotations

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SYSTEM_LIBRARIES = {"libgomp.so.1": "libgomp1", "libquadmath.so.0": "libquadmath0"}


class Missing(Exception):
    """Something that pip cannot install is not on this machine."""


class Environment(NamedTuple):
    python: str
    # Installed without their dependencies, whose pins would replace the NumPy under test.
    bare: list[str]
    packages: list[str]


def _with_mxnet(python: str, mxnet: str, numpy: str, *more: str) -> Environment:
    return Environment(python, [f"mxnet=={mxnet}"], [f"numpy{numpy}", "requests", "graphviz<0.9", *more])


_HERE = "{}.{}".format(*sys.version_info)
_OLD = ("==1.14.6", "matplotlib<3.2")
_ONNX = ("onnx", "onnxruntime")
MATRIX = {
    "1.1.0": _with_mxnet("3.7", "1.1.0.post0", *_OLD),
    "1.3.1": _with_mxnet("3.7", "1.3.1", *_OLD),
    "1.4.1": _with_mxnet("3.7", "1.4.1", *_OLD),
    "1.5.1": _with_mxnet("3.7", "1.5.1.post0", "==1.21.6"),
    "1.6.0": _with_mxnet("3.7", "1.6.0", "==1.21.6"),
    "1.8.0": _with_mxnet("3.7", "1.8.0.post0", "==1.21.6"),
    "1.9.1": _with_mxnet("3.7", "1.9.1", "==1.21.6"),
    "numpy1": _with_mxnet("3.12", "1.9.1", "==1.26.4"),
    "numpy2": _with_mxnet("3.13", "1.9.1", ">=2", *_ONNX),
    "py3.14": _with_mxnet("3.14", "1.9.1", ">=2", *_ONNX),
}
ENVIRONMENTS = {
    **MATRIX,
    # What `pip install mxnet` gives on the Python that runs this script.
    "default": _with_mxnet(_HERE, "1.9.1", "<2" if sys.version_info < (3, 13) else ">=2", *_ONNX),
    # Bounded, since a new release of any of these can fail code that has not changed.
    "lint": Environment("3.13", [], ["ruff<0.18", "mypy<2.6", "numpy<2.7"]),
    "gluon-clients": Environment(
        "3.12",
        ["mxnet==1.9.1", "gluoncv==0.10.5.post0", "gluonts==0.14.4", "gluonnlp==0.10.0"],
        [
            "numpy==1.26.4",
            "requests",
            "graphviz<0.9",
            "pandas<2.2",
            "pydantic<2",
            "toolz",
            "typing-extensions",
            "scipy<1.14",
            "opencv-python-headless<4.11",
            "matplotlib<3.10",
            "portalocker",
            "pyyaml",
            "yacs",
            "scikit-learn<1.6",
        ],
    ),
    "clients": Environment(
        "3.7",
        ["mxnet==1.5.1.post0", "sockeye==1.18.106", "keras-mxnet==2.2.4.3"],
        [
            "numpy==1.21.6",
            "requests",
            "graphviz<0.9",
            "pyyaml<6",
            "portalocker",
            "sacrebleu==1.3.6",
            "h5py<3",
            "scipy",
            "six",
            "keras-applications",
            "keras-preprocessing",
        ],
    ),
}


def find_python(version: str) -> str:
    """An interpreter of that version: this one, one on the PATH, or one of pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [sys.executable, shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for candidate in map(str, filter(None, candidates)):
        answer = subprocess.run([candidate, "--version"], capture_output=True, text=True)
        if answer.stdout.startswith(f"Python {version}."):
            return candidate
    raise Missing(
        f"Python {version} was not found on the PATH or under pyenv. Install it with pyenv or from conda-forge."
    )


def check_system_libraries() -> None:
    missing = []
    for library, package in SYSTEM_LIBRARIES.items():
        try:
            ctypes.CDLL(library)
        except OSError:
            missing.append(package)
    if missing and sys.platform == "linux":
        raise Missing(f"MXNet needs system libraries. On Debian or Ubuntu, run `apt-get install {' '.join(missing)}`.")


def prepare(name: str) -> Path:
    """Build the environment unless it is up to date, and return its interpreter."""
    environment, home = ENVIRONMENTS[name], ROOT / ".envs" / name
    python, stamp = home / "bin" / "python", home / "built-from"
    recipe = f"{environment}\n{ROOT}\n{(ROOT / 'setup.py').read_text('utf-8')}"
    check_system_libraries()
    if stamp.exists() and stamp.read_text("utf-8") == recipe:
        return python
    base = find_python(environment.python)
    print(f"Building {home.relative_to(ROOT)}. This happens once.", flush=True)
    if subprocess.run([base, "-m", "venv", "--clear", str(home)]).returncode:
        raise Missing(f"{base} cannot make a virtual environment. On Debian, run `apt-get install python3-venv`.")
    install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--prefer-binary"]
    subprocess.run([*install, "--editable", f"{ROOT}[test]", *environment.packages], check=True)
    if environment.bare:
        subprocess.run([*install, "--no-deps", *environment.bare], check=True)
    stamp.write_text(recipe, "utf-8")
    return python
