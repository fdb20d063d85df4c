import os
import random

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

import hypothesis
import pytest

import mxfix
from mxfix import events, patching

# isort: split
import mxnet as mx
import numpy as np

QUICK = {"deadline": None, "database": None, "derandomize": True, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("quick", max_examples=60, **QUICK)
hypothesis.settings.register_profile("long", max_examples=5_000, **QUICK)
hypothesis.settings.load_profile(os.environ.get("MXFIX_PROFILE", "quick"))


def pytest_generate_tests(metafunc):
    """A test marked `mends` runs again with each named patch taken out, and has to fail then."""
    markers = list(metafunc.definition.iter_markers("mends"))
    if not markers:
        return
    states = {row.name: row.state for row in mxfix.status()}
    names = [name for marker in markers if marker.kwargs.get("when", True) for name in marker.args]
    must_fail = pytest.mark.xfail(strict=True, reason="the patch is taken out")
    without = [pytest.param(name, marks=must_fail, id=f"without {name}") for name in names if states[name] == "applied"]
    metafunc.parametrize("taken_out", [pytest.param(None, id="patched"), *without], indirect=True)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    """Without its patch a test has to show MXNet's fault. A slip in the test or in mxfix proves nothing."""
    report = (yield).get_result()
    if hasattr(report, "wasxfail") and item.get_closest_marker("mends") and not shows_a_fault(item, call):
        report.outcome = "failed"
        report.sections.append(("mends", "If this error is MXNet's fault, name its class with `raises=`."))
        del report.wasxfail


def shows_a_fault(item, call):
    """A check that failed, an error that arose inside MXNet, or one that the marker names."""
    if call.when != "call":
        return False
    named = [marker.kwargs["raises"] for marker in item.iter_markers("mends") if "raises" in marker.kwargs]
    if call.excinfo.errisinstance((pytest.fail.Exception, mxfix.MxfixError, mxfix.MxfixWarning, *named)):
        return True
    for entry in reversed(call.excinfo.traceback):
        module = entry.frame.f_globals["__name__"]
        if module.startswith(("mxnet", "mxfix")) and not module.startswith("mxfix.testing"):
            return module.startswith("mxnet")
    return call.excinfo.errisinstance(AssertionError)


def pytest_collection_modifyitems(items):
    """Without its patch, a parametrized test runs only in its first form."""
    first = {}
    for item in items:
        name = item.callspec.params.get("taken_out") if hasattr(item, "callspec") else None
        first.setdefault((item.function, name) if name else item, item)
    items[:] = first.values()


def pytest_runtest_logreport(report):
    report.mxfix = None  # this suite provokes hundreds of repairs, and needs no summary of them


@pytest.fixture(autouse=True)
def empty_log(monkeypatch):
    """The log is bounded, and earlier tests would have filled it."""
    monkeypatch.setattr(events.log, "counts", {})


@pytest.fixture(autouse=True)
def taken_out(request):
    random.seed(0)
    np.random.seed(0)
    mx.random.seed(0)
    name = getattr(request, "param", None)
    rows = [row for row in patching.TABLE if row.name == name]
    for row in rows:
        row.undo()
        row.state = "taken out"
    yield name
    for row in rows:
        row.apply()
