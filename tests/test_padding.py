import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxfix


def cells(lengths, buckets):
    return sum(min(bucket for bucket in buckets if bucket >= length) for length in lengths)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=40).filter(any), st.integers(1, 5))
def test_no_other_choice_pads_less(lengths, count):
    buckets, longest = mxfix.suggest_buckets(lengths, count), max(lengths)
    others = [inner for size in range(count) for inner in itertools.combinations(range(1, longest), size)]
    assert len(buckets) <= count
    assert buckets == sorted(set(buckets))
    assert cells(lengths, buckets) == min(cells(lengths, [*inner, longest]) for inner in others)


def test_lengths_may_be_a_stream_an_array_or_counts():
    lengths = [3, 3, 3, 4, 9, 10, 10]
    for form in (iter(lengths), np.array(lengths), Counter(lengths)):
        assert repr(mxfix.suggest_buckets(form, 2)) == "[4, 10]"


@pytest.mark.parametrize(("lengths", "count"), [([], 2), ([0], 2), ([3, -1], 2), ([3], 0)])
def test_nonsense_is_refused(lengths, count):
    with pytest.raises(ValueError, match="must"):
        mxfix.suggest_buckets(lengths, count)
