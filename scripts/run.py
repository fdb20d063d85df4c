"""Runs the example, the tests or the benchmarks, and first builds the environment that they need."""

from __future__ import annotations

import argparse
import subprocess
import sys

from environments import MATRIX, ROOT, Missing, prepare

PYTEST = ["-m", "pytest", "--quiet", "--numprocesses", "auto", "--maxprocesses", "4"]


def python(environment: str, *arguments: str, at_root: bool = True) -> int:
    return subprocess.run([str(prepare(environment)), *arguments], cwd=ROOT if at_root else None).returncode


def example(*arguments: str) -> int:
    """train a language model through wrong bucket keys; name a text file to train on that"""
    return python("default", str(ROOT / "docs" / "examples" / "language_model.py"), *arguments, at_root=False)


def test(*arguments: str) -> int:
    """run the tests on MXNet 1.9.1 and this Python; further arguments go to pytest"""
    return python("default", *PYTEST, *arguments)


def matrix(*arguments: str) -> int:
    """run the tests on the named environments, or on all; further arguments go to pytest"""
    names = [name for name in arguments if name in MATRIX] or list(MATRIX)
    results = {}
    for name in names:
        print(f"== {name}", flush=True)
        try:
            failed = python(name, *PYTEST, *(each for each in arguments if each not in MATRIX))
            results[name] = "FAILED" if failed else "passed"
        except (Missing, subprocess.CalledProcessError) as problem:
            results[name] = f"NOT RUN: {problem}"
    print("", *(f"{name:8}{result}" for name, result in results.items()), sep="\n")
    return int(set(results.values()) != {"passed"})


def clients(*arguments: str) -> int:
    """run Sockeye, keras-mxnet, GluonTS, GluonCV and GluonNLP with and without mxfix"""
    return max(python(name, *PYTEST, "tests/clients", *arguments) for name in ("clients", "gluon-clients"))


def benchmarks(*arguments: str) -> int:
    """compare time and memory with stock MXNet; first name a file in benchmarks, such as serving or images"""
    # `memory` is a part of the main run, which starts the file of that name once for each workload.
    files = {path.stem for path in (ROOT / "benchmarks").glob("*.py")} - {"memory"}
    name, *rest = arguments if arguments and arguments[0] in files else ("run", *arguments)
    return python("default", str(ROOT / "benchmarks" / f"{name}.py"), *rest, at_root=False)


def lint() -> int:
    """run ruff on all code, and mypy on the source"""
    checks = (["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"])
    return max(python("lint", "-m", *check) for check in checks)


def main() -> int:
    jobs = {job.__name__: job for job in (example, test, matrix, clients, benchmarks, lint)}
    listing = "\n".join(f"  {name:12}{job.__doc__}" for name, job in jobs.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"jobs:\n{listing}\n\nenvironments of the matrix: {', '.join(MATRIX)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    try:
        return jobs[options.job](*options.arguments)
    except (Missing, subprocess.CalledProcessError) as problem:
        print(problem, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
