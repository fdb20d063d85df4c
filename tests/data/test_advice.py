"""Choosing buckets: suggest_buckets and `mxfix buckets`."""

import itertools
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxfix
from mxfix import cli
from mxfix.data.bucket_lengths import best_buckets
from mxfix.tools.commands import buckets as buckets_command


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


@given(st.dictionaries(st.integers(1, 12), st.integers(1, 3), min_size=1), st.integers(1, 8), st.integers(1, 6))
def test_no_other_choice_of_buckets_that_are_full_enough_pads_less(counts, count, min_size):
    lengths = list(Counter(counts).elements())
    min_size, (*shorter, longest) = min(min_size, len(lengths)), sorted(counts)

    def full_enough(buckets):
        return min(np.bincount(np.searchsorted(buckets, lengths))) >= min_size

    others = [[*inner, longest] for size in range(count) for inner in itertools.combinations(shorter, size)]
    buckets = best_buckets(counts, count, min_size)
    assert len(buckets) <= count
    assert full_enough(buckets)
    assert cells(lengths, buckets) == min(cells(lengths, each) for each in others if full_enough(each))


def test_a_thousand_buckets_for_ten_thousand_lengths():
    assert mxfix.suggest_buckets(range(1, 10_001), 1000) == list(range(10, 10_001, 10))


def test_counts_may_be_shares_or_huge():
    assert mxfix.suggest_buckets({3: 0.3, 4: 0.1, 9: 0.1, 10: 0.5}, 2) == [4, 10]
    assert mxfix.suggest_buckets({size: np.int64(2**60) for size in (3, 4, 9, 10)}, 2) == [4, 10]


CORPUS = "".join("wörd " * length + "\n" for length in [2, 2, 2, 3, 9, 9, 10])


@pytest.fixture
def propose(capsys, tmp_path):
    def run(content, *options):
        (tmp_path / "corpus.txt").write_bytes(content)
        arguments = ["buckets", tmp_path / "corpus.txt", "--count", 2, "--batch-size", 2, *options]
        return cli.main(list(map(str, arguments))), "".join(capsys.readouterr())

    return run


def test_buckets_are_proposed_beside_evenly_spaced_ones(propose):
    code, text = propose(CORPUS.encode())
    assert code == 0
    assert [" ".join(line.split()) for line in text.splitlines()] == [
        "7 sentences, 37 words, 2 to 10 words long",
        "",
        "padding sentences left out buckets",
        "proposed 5 (11.9%) 1 [3, 10]",
        "evenly spaced 13 (26.0%) 1 [5, 10]",
        "",
        "BucketSentenceIter leaves out what does not fill a bucket's last batch. mxfix.SequenceIter yields it.",
    ]


def test_an_outlier_need_not_get_a_bucket(propose):
    corpus = (CORPUS + "word " * 200).encode()
    assert "Buckets [200] cannot fill one batch. Try --min-size 2" in propose(corpus)[1]
    assert "proposed 217 (47.8%) 0 [9, 200]" in " ".join(propose(corpus, "--min-size", 2)[1].split())
    text = " ".join(propose(corpus, "--max-length", 50)[1].split())
    assert "proposed 5 (11.9%) 2 [3, 10]" in text
    assert "over --max-length: 1." in text


@pytest.mark.parametrize("option", [("--max-length", 1), ("--min-size", 8)])
def test_limits_that_leave_nothing_are_explained(propose, option):
    code, text = propose(CORPUS.encode(), *option)
    assert (code, option[0] in text) == (2, True)


def test_a_corpus_as_people_save_it_gives_the_same_result(propose):
    untidy = "\n" + CORPUS.replace(" ", " \t").replace("\n", "\r\n  \r\n").rstrip()
    assert propose(untidy.encode("utf-8-sig")) == propose(CORPUS.encode())


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"\n \n", "no sentence"),
        (CORPUS.encode("latin-1"), "not UTF-8"),
        (CORPUS.encode("utf-16"), "not UTF-8"),
        ("a b".encode("utf-16-le"), "NUL"),
        (b"a\n" + b"a " * buckets_command.LONGEST_LINE, "line 2 has over"),
    ],
    ids=["blank", "latin-1", "utf-16", "utf-16 unmarked", "one long line"],
)
def test_a_bad_corpus_is_explained(propose, content, named):
    code, text = propose(content)
    assert (code, named in text) == (2, True)


def test_progress_is_shown_on_a_terminal_only(propose, monkeypatch):
    assert " lines" not in propose(b"a b\n" * 100_000)[1]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\r0 lines" in propose(b"a b\n" * 100_000)[1]


def test_the_plot_is_drawn_or_its_failure_explained(propose, tmp_path, monkeypatch):
    assert propose(CORPUS.encode(), "--plot", tmp_path / "lengths.png")[0] == 0
    assert (tmp_path / "lengths.png").read_bytes().startswith(b"\x89PNG")
    assert "cannot write" in propose(CORPUS.encode(), "--plot", tmp_path / "no" / "lengths.png")[1]
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "extra `plot`" in propose(CORPUS.encode(), "--plot", tmp_path / "lengths.png")[1]
