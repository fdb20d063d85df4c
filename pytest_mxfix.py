"""The pytest entry point. It lies outside the package, so that a suite which never asks for mxfix never loads it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable, Generator, Iterator

import pytest

if TYPE_CHECKING:
    from mxfix.events import Event
    from mxfix.testing.plugin import Plugin

MODES = ("on", "strict", "off")


def _plugin(config: pytest.Config) -> Plugin:
    from mxfix.testing import plugin

    return plugin.of(config)


def _assertions() -> Any:
    from mxfix import testing

    return testing


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "import mxfix before any conftest.py, and run in this mode"
    parser.getgroup("mxfix").addoption("--mxfix", choices=MODES, help=text)
    parser.addini("mxfix", f"{text}: {', '.join(MODES)}")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    mode = early_config.known_args_namespace.mxfix or early_config.getini("mxfix")
    if mode and mode not in MODES:
        raise pytest.UsageError(f"The ini key mxfix must be one of {', '.join(MODES)}, not {mode!r}.")
    if mode:
        _plugin(early_config).set_mode(mode)


def pytest_configure(config: pytest.Config) -> None:
    text = "run this test under mxfix; strictly, or with at most so many executor binds"
    config.addinivalue_line("markers", f"mxfix(strict=None, max_binds=None): {text}")


def pytest_collection_modifyitems(items: list[Any]) -> None:
    for item in items:
        if item.get_closest_marker("mxfix") and "_mxfix_marker" not in getattr(item, "fixturenames", ["_mxfix_marker"]):
            item.fixturenames.insert(0, "_mxfix_marker")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    if sys.modules.get("mxfix") is not None:
        _plugin(item.config).annotate(outcome.get_result())


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = [each for group in terminalreporter.stats.values() for each in group if getattr(each, "mxfix", None)]
    if reports:
        _plugin(terminalreporter.config).summarise(terminalreporter, reports)


@pytest.fixture
def _mxfix_marker(request: pytest.FixtureRequest) -> Iterator[None]:
    yield from _plugin(request.config).marked(request.node.get_closest_marker("mxfix"))


@pytest.fixture
def mxfix_events(pytestconfig: pytest.Config) -> Iterator[list[Event]]:
    """A live list of this test's events."""
    yield from _plugin(pytestconfig).events()


@pytest.fixture
def mxfix_strict(pytestconfig: pytest.Config) -> Iterator[None]:
    """Every repair and warning is an error in this test."""
    yield from _plugin(pytestconfig).in_mode("strict", None)


@pytest.fixture
def mxfix_off(pytestconfig: pytest.Config) -> Iterator[None]:
    """MXNet behaves as stock in this test."""
    yield from _plugin(pytestconfig).in_mode("off", None)


@pytest.fixture(params=["patched", "stock"])
def mxfix_variant(request: pytest.FixtureRequest) -> Iterator[str]:
    """Runs the test twice; its value is "patched" or "stock"."""
    yield from _plugin(request.config).in_mode("off" if request.param == "stock" else None, request.param)


@pytest.fixture
def check_buckets() -> Callable[..., None]:
    """`check_buckets(sym_gen, data_iter, default_bucket_key=None)`, as in mxfix.testing."""
    return _assertions().check_buckets


@pytest.fixture
def assert_input_order() -> Callable[..., None]:
    """`assert_input_order(original, transformed)`, as in mxfix.testing."""
    return _assertions().assert_input_order


@pytest.fixture
def assert_same_outputs() -> Callable[..., None]:
    """`assert_same_outputs(original, transformed, **input_shapes)`, as in mxfix.testing."""
    return _assertions().assert_same_outputs
