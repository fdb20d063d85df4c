"""How much each BucketingModule used its buckets, for the report."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Hashable

from mxfix.recent import Recent


class Tally:
    """Batches and binds of one bucket."""

    def __init__(self) -> None:
        self.batches = self.binds = 0


class Usage:
    """What the report shows of one BucketingModule; it outlives the module."""

    _numbers = itertools.count(1)

    def __init__(self) -> None:
        self.number = next(self._numbers)
        self.tallies: Recent[Tally] = Recent(4096)
        self.most_bound = 0

    def tally(self, key: Hashable) -> Tally:
        return self.tallies.get(key) or self.tallies.add(key, Tally())


usages: deque[Usage] = deque(maxlen=32)
