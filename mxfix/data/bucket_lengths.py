"""The buckets that pad a corpus least."""

from __future__ import annotations

import operator
from collections import Counter
from itertools import accumulate
from typing import Iterable, Mapping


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
    sizes = sorted(+sentences)
    if count >= len(sizes):
        return sizes
    before = [0, *accumulate(sentences[size] for size in sizes)]
    # cost[n]: the fewest cells that hold the n shortest sizes, with the buckets allowed so far.
    cost = [before[n] * sizes[n - 1] for n in range(len(before))]
    cuts = []
    for _ in range(count - 1):
        cost, cut = _with_one_more_bucket(cost, sizes, before)
        cuts.append(cut)
    ends = [len(sizes)]
    for cut in reversed(cuts):
        ends.append(cut[ends[-1]])
    return sorted({sizes[end - 1] for end in ends if end})


def _with_one_more_bucket(cost: list[int], sizes: list[int], before: list[int]) -> tuple[list[int], list[int]]:
    """The best start of the last bucket never moves back as its end moves on, so each halving narrows the search."""
    better, cut = [0] * len(cost), [0] * len(cost)
    ranges = [(1, len(sizes), 0, len(sizes))]
    while ranges:
        low, high, first, last = ranges.pop()
        if low <= high:
            end = (low + high) // 2
            starts = range(first, min(last, end - 1) + 1)
            better[end], cut[end] = min((cost[at] + (before[end] - before[at]) * sizes[end - 1], at) for at in starts)
            ranges += [(low, end - 1, first, cut[end]), (end + 1, high, cut[end], last)]
    return better, cut
