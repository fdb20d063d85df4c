"""Decides which runs to make, and what they show.

The first run, on stock, leaves a file of summaries. Each later run is checked against that file as it goes, so only a
few observations are ever in memory. Stock's arrays at a difference come from running it again, which also shows
whether the program repeats itself.
"""

from __future__ import annotations

import itertools
import tempfile
from collections import Counter
from typing import IO, Callable, NamedTuple

from mxfix.events import LABELS_PAIRED, PADDING_LEFT_OUT, Event
from mxfix.settings import GROUPS, SWITCHABLE
from mxfix.tools.compare import runs
from mxfix.tools.compare.child import Job
from mxfix.tools.compare.observations import END, FORWARD, METRIC, UPDATE, Observation, Summary
from mxfix.tools.launching import Program, Switches

Progress = Callable[[str, "Counter[str]"], None]


class Run:
    """What is kept of one run. It stays the same size however long the run is."""

    def __init__(self) -> None:
        self.latest = Observation(END)
        self.counts: Counter[str] = Counter()
        self.last_of_kind: dict[str, Observation] = {}
        self.events: dict[str, Event] = {}  # the latest of each cause
        # The first observation that does not match the first run's, and how things stood then.
        self.departure: Departure | None = None
        # The metrics before it that differ since padded rows were left out: how many, and the first.
        self.corrected = 0
        self.first_correction: Correction | None = None

    def add(self, observation: Observation) -> None:
        self.latest = observation
        self.counts[observation.kind] += 1
        self.events.update({event.cause: event for event in observation.events})
        if observation.kind in (FORWARD, UPDATE, METRIC):
            self.last_of_kind[observation.kind] = observation

    def check(self, on_stock: Summary) -> None:
        """Compare the latest observation with the first run's."""
        ours = self.latest.summary()
        if on_stock.is_matched_by(ours):
            return
        # The outputs have matched so far, so a metric can differ only through one of these two causes.
        is_corrected = PADDING_LEFT_OUT in self.events and LABELS_PAIRED not in self.events
        pairs = list(zip(on_stock.scores, ours.scores)) if len(on_stock.scores) == len(ours.scores) else []
        changed = [(name, old, new) for (name, old), (_, new) in pairs if repr(old) != repr(new)]
        if is_corrected and changed and all(one[0] == other[0] for one, other in pairs):
            self.corrected += 1
            self.first_correction = self.first_correction or Correction(*changed[0], self.latest.place)
        else:
            self.departure = Departure(self.latest, self.counts.copy(), list(self.events.values()))


class Correction(NamedTuple):
    name: str
    on_stock: float
    patched: float
    place: str


class Departure(NamedTuple):
    observation: Observation
    counts: Counter[str]  # up to and with this observation
    events: list[Event]


class Identical(NamedTuple):
    stock: Run
    patched: Run


class NotRepeatable(NamedTuple):
    departure: Departure


class Different(NamedTuple):
    on_stock: Observation
    departure: Departure
    patched: Run
    # The group of patches that brings the difference about, where no event tells of it.
    group: str | None
    # With fused loops both runs go on to the end, to show how far apart they come.
    whole_runs: tuple[Run, Run] | None


class Comparison:
    def __init__(self, program: Program, switches: Switches, steps: int | None, progress: Progress) -> None:
        self._patched = Job(program, switches, SWITCHABLE)
        self._stock = Job(program, Switches(legacy=switches.legacy), frozenset())
        self._steps, self._progress = steps, progress

    def verdict(self) -> Identical | Different | NotRepeatable:
        fuses = self._patched.switches.fuse_loops
        with tempfile.TemporaryFile("w+", encoding="utf-8") as summaries:
            stock = self._record(summaries)
            patched = self._check("under mxfix", self._patched, summaries, to_the_end=fuses)
            if patched.departure is None:
                return Identical(stock, patched)
            length = sum(patched.departure.counts.values())
            again = self._check("on stock again", self._stock, summaries, length=length)
            if again.departure:
                return NotRepeatable(again.departure)
            explained = fuses or patched.departure.observation.events
            group = None if explained else self._group_behind(summaries, length)
        return Different(again.latest, patched.departure, patched, group, (stock, patched) if fuses else None)

    def _record(self, summaries: IO[str]) -> Run:
        run = Run()
        with runs.started(self._stock, self._steps) as observations:
            self._progress("on stock", run.counts)
            for observation in observations:
                run.add(observation)
                summaries.write(observation.summary().to_line())
                self._progress("on stock", run.counts)
        return run

    def _check(
        self, title: str, job: Job, summaries: IO[str], *, length: int | None = None, to_the_end: bool = False
    ) -> Run:
        """Run until an observation differs from the first run's, or for `length` observations."""
        run = Run()
        summaries.seek(0)
        with runs.started(job, self._steps) as observations:
            self._progress(title, run.counts)
            for observation in itertools.islice(observations, length):
                run.add(observation)
                self._progress(title, run.counts)
                if not run.departure:
                    run.check(Summary.from_line(next(summaries)))
                if run.departure and not to_the_end:
                    break
        return run

    def _group_behind(self, summaries: IO[str], length: int) -> str:
        """Bisects: with none of the groups the program matches stock, and with all of them it does not."""
        groups = [group for group in GROUPS if group in SWITCHABLE]
        matching, differing = 0, len(groups)
        while differing - matching > 1:
            middle = (matching + differing) // 2
            job = self._patched._replace(groups=frozenset(groups[:middle]))
            if self._check(f"with {middle} of {len(groups)} groups", job, summaries, length=length).departure:
                differing = middle
            else:
                matching = middle
        return groups[differing - 1]
