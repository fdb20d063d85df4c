"""The working part of the pytest plugin, loaded only when a suite asks for mxfix."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any, Iterator, TypeVar

import pytest

from mxfix import events, patching
from mxfix.host import mx
from mxfix.settings import settings

if TYPE_CHECKING:  # pytest 6 has none of these names
    from pytest import Config, Mark, TerminalReporter, TestReport

Value = TypeVar("Value")

# By pytest's configuration, of which there are several when it is run from within a test. Pytest 6 has no stash.
_plugins: dict[Config, Plugin] = {}


def of(config: Config) -> Plugin:
    if config not in _plugins:
        _plugins[config] = Plugin(config)
    return _plugins[config]


class Plugin:
    def __init__(self, config: Config) -> None:
        self._config = config
        # A test may have imported mxfix by itself, and used it, before we hear of it.
        self._unreported = Counter(events.log.counts)
        self._binds = 0
        self._budget: int | None = None
        events.log.listeners.append(self._note)
        config.add_cleanup(self._close)

    def _close(self) -> None:
        events.log.listeners.remove(self._note)
        del _plugins[self._config]

    def _note(self, event: events.Event) -> None:
        self._unreported[event] += 1

    def set_mode(self, mode: str) -> None:
        self._unreported.clear()  # of an earlier run in this process
        self._config.add_cleanup(patching.mode(mode).__exit__)

    def in_mode(self, mode: str | None, value: Value) -> Iterator[Value]:
        """With no mode, the patches are on, and as strict as they were."""
        with patching.mode(mode or ("strict" if settings.strict else "on")):
            yield value

    def events(self) -> Iterator[list[events.Event]]:
        seen: list[events.Event] = []

        def listen(event: events.Event) -> None:
            seen.append(event)

        events.log.listeners.append(listen)
        yield seen
        events.log.listeners.remove(listen)

    def marked(self, marker: Mark | None) -> Iterator[None]:
        if marker is None:  # parametrized tests share one list of fixtures
            yield
            return
        options = dict(marker.kwargs)
        strict, budget = options.pop("strict", None), options.pop("max_binds", None)
        if marker.args or options or not (budget is None or (isinstance(budget, int) and budget >= 0)):
            pytest.fail("The marker is mxfix(strict=True or False, max_binds=a count), by keyword.", pytrace=False)
        with patching.mode("strict" if (settings.strict if strict is None else strict) else "on"):
            if budget is None:
                yield
            else:
                yield from self._count_binds(budget)

    def _count_binds(self, budget: int) -> Iterator[None]:
        create = mx.executor.Executor.__init__

        def counted(*args: Any, **kwargs: Any) -> None:
            self._binds += 1
            create(*args, **kwargs)

        self._budget, mx.executor.Executor.__init__ = budget, counted
        yield
        self._budget, mx.executor.Executor.__init__ = None, create

    def annotate(self, report: TestReport) -> None:
        """Plain data on the report is what reaches the controller under pytest-xdist."""
        if report.when == "call" and report.passed and self._budget is not None and self._binds > self._budget:
            report.outcome = "failed"
            report.longrepr = f"mxfix: the test bound {self._binds} executors, and max_binds is {self._budget}."
        self._binds = 0
        counts: Counter[tuple[str, str]] = Counter()
        messages: dict[tuple[str, str], str] = {}
        for event, count in self._unreported.items():
            if event.outcome in (events.REPAIR, events.WARN):
                counts[event.outcome, event.cause] += count
                messages.setdefault((event.outcome, event.cause), " ".join(event.message.split()))
        vars(report)["mxfix"] = [
            f"{outcome}, {count} x {cause}: {messages[outcome, cause]}" for (outcome, cause), count in counts.items()
        ]
        self._unreported.clear()

    def summarise(self, terminal: TerminalReporter, reports: list[TestReport]) -> None:
        terminal.section("mxfix repairs and warnings")
        last = None
        for report in sorted(reports, key=lambda report: report.nodeid):
            if report.nodeid != last:
                last = report.nodeid
                terminal.line(last)
            for line in report.mxfix:
                terminal.line(f"  {line}")
