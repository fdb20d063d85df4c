"""The buckets that pad a corpus least."""

from __future__ import annotations

import operator
from collections import Counter, deque
from itertools import accumulate
from typing import Iterable, List, Mapping

# Places in the ascending list of lengths, from 0 to its end. A bucket holds the lengths between two neighbours.
Cuts = List[int]


def suggest_buckets(lengths: Iterable[int] | Mapping[int, int], count: int) -> list[int]:
    """At most `count` bucket lengths that hold every sentence with the least padding, in ascending order.

    `lengths` has one entry for each sentence, or maps each length to its number of sentences.
    """
    if operator.index(count) < 1:
        raise ValueError(f"count must be at least 1, not {count}.")
    sentences = Counter({operator.index(length): number for length, number in (+Counter(lengths)).items()})
    if min(sentences, default=0) < 0 or max(sentences, default=0) == 0:
        raise ValueError("Lengths must not be negative, and at least one must be positive.")
    sentences[1] += sentences.pop(0, 0)  # no bucket is shorter
    return best_buckets(_whole_counts(+sentences), count, min_size=1)


def _whole_counts(sentences: Mapping[int, float]) -> dict[int, int]:
    """Python's own integers keep the search exact; NumPy's overflow, and shares of a corpus round."""
    ratios = {length: float(number).as_integer_ratio() for length, number in sentences.items()}
    scale = max(below for _, below in ratios.values())  # each is a power of 2
    return {length: above * scale // below for length, (above, below) in ratios.items()}


def best_buckets(sentences: Mapping[int, int], count: int, min_size: int) -> list[int]:
    """The least padding with at most `count` buckets, each of which holds at least `min_size` sentences.

    Each further bucket saves less than the one before. So there is a price for a bucket at which `count` of them
    are the best buy, and finding the best buy at one price takes a single pass, whatever `count` is.
    """
    corpus = _Corpus(sentences, min_size)
    few, many = [0, len(corpus.lengths)], corpus.best_buy(price=0, per=1)
    while len(few) < count + 1 < len(many):
        # At this price, `few` and `many` cost the same.
        price, per = corpus.cells(few) - corpus.cells(many), len(many) - len(few)
        best = corpus.best_buy(price, per)
        if per * (corpus.cells(few) - corpus.cells(best)) <= price * (len(best) - len(few)):
            few = _spliced(few, many, count)
        elif len(best) <= count + 1:
            few = best
        else:
            many = best
    return [corpus.lengths[cut - 1] for cut in (many if len(many) <= count + 1 else few)[1:]]


def _spliced(few: Cuts, many: Cuts, count: int) -> Cuts:
    """Of two best buys, the start of one and the end of the other make a third, where their buckets nest."""
    extra = count + 1 - len(few)
    at = next(at for at in range(len(few) - 1) if many[at + extra + 1] <= few[at + 1])
    return many[: at + extra + 1] + few[at + 1 :]


class _Corpus:
    def __init__(self, sentences: Mapping[int, int], min_size: int) -> None:
        self.lengths = sorted(sentences)
        self.before = [0, *accumulate(sentences[length] for length in self.lengths)]
        self.min_size = min(min_size, self.before[-1])

    def cells(self, cuts: Cuts) -> int:
        """Words and padding together."""
        return sum((self.before[end] - self.before[at]) * self.lengths[end - 1] for at, end in zip(cuts, cuts[1:]))

    def best_buy(self, price: int, per: int) -> Cuts:
        """The cuts with the least cost, if `per` buckets cost as much as `price` cells.

        The cost of a last bucket that starts at a given cut is a straight line in the bucket's length. `starts`
        holds the cuts whose line can still be the lowest.
        """
        before = self.before
        cost, previous = {0: 0}, {}
        starts: deque[int] = deque()
        start = 0
        for end, length in enumerate(self.lengths, 1):
            while start < end and before[end] - before[start] >= self.min_size:
                if start in cost:
                    while len(starts) > 1 and self._is_hidden(starts[-2], starts[-1], start, cost):
                        starts.pop()
                    starts.append(start)
                start += 1
            rate = length * per
            while len(starts) > 1:
                first, second = starts[0], starts[1]
                if cost[second] - cost[first] >= (before[second] - before[first]) * rate:
                    break
                starts.popleft()
            if starts:
                previous[end] = starts[0]
                cost[end] = cost[starts[0]] + (before[end] - before[starts[0]]) * rate + price
        cuts = [len(self.lengths)]
        while cuts[-1]:
            cuts.append(previous[cuts[-1]])
        return cuts[::-1]

    def _is_hidden(self, first: int, middle: int, last: int, cost: dict[int, int]) -> bool:
        """The last line passes below the middle one before that passes below the first."""
        early, late = self.before[middle] - self.before[first], self.before[last] - self.before[middle]
        return (cost[last] - cost[middle]) * early <= (cost[middle] - cost[first]) * late
