"""The working part of the pytest plugin, loaded only when a suite asks for mxfix."""

from __future__ import annotations

from collections import Counter
from typing import Any, Iterator

import pytest

from mxfix import events, patching
from mxfix.host import mx
from mxfix.settings import settings

_KEY: pytest.StashKey[Plugin] = pytest.StashKey()


def of(config: Any) -> Plugin:
    if _KEY not in config.stash:
        config.stash[_KEY] = Plugin(config)
    return config.stash[_KEY]


class Plugin:
    def __init__(self, config: Any) -> None:
        self._config = config
        # A test may have imported mxfix by itself, and used it, before we hear of it.
        self._unreported = Counter(events.log.counts)
        self._binds, self._budget = 0, None
        events.log.listeners.append(self._note)
        config.add_cleanup(lambda: events.log.listeners.remove(self._note))

    def _note(self, event: events.Event) -> None:
        self._unreported[event] += 1

    def set_mode(self, mode: str) -> None:
        self._unreported.clear()  # of an earlier run in this process
        self._config.add_cleanup(patching.mode(mode).__exit__)

    def in_mode(self, mode: str | None, value: Any = None) -> Iterator[Any]:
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

    def marked(self, marker: Any) -> Iterator[None]:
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

    def _count_binds(self, budget: Any) -> Iterator[None]:
        create = mx.executor.Executor.__init__

        def counted(*args: Any, **kwargs: Any) -> None:
            self._binds += 1
            create(*args, **kwargs)

        self._budget, mx.executor.Executor.__init__ = budget, counted
        yield
        self._budget, mx.executor.Executor.__init__ = None, create

    def annotate(self, report: Any) -> None:
        """Plain data on the report is what reaches the controller under pytest-xdist."""
        if report.when == "call" and report.passed and self._budget is not None and self._binds > self._budget:
            report.outcome = "failed"
            report.longrepr = f"mxfix: the test bound {self._binds} executors, and max_binds is {self._budget}."
        self._binds = 0
        causes: dict[tuple[str, str], list[Any]] = {}
        for event, count in self._unreported.items():
            if event.outcome in (events.REPAIR, events.WARN):
                first = [event.outcome, event.cause, " ".join(event.message.split()), 0]
                causes.setdefault(event[:2], first)[-1] += count
        report.mxfix = list(causes.values())
        self._unreported.clear()

    def summarise(self, terminal: Any, reports: list[Any]) -> None:
        terminal.section("mxfix repairs and warnings")
        last = None
        for report in sorted(reports, key=lambda report: report.nodeid):
            if report.nodeid != last:
                last = report.nodeid
                terminal.line(last)
            for outcome, cause, message, count in report.mxfix:
                terminal.line(f"  {outcome}, {count} x {cause}: {message}")
