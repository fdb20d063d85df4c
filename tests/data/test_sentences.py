import random

import mxnet as mx
import numpy as np
import pytest
from models import mends, needs, refused, warned

import mxfix


def corpus(**counts):
    return [[1] * int(name[1:]) for name, count in counts.items() for _ in range(count)]


def test_empty_buckets_are_skipped_and_the_callers_list_is_sorted_as_on_stock():
    buckets = [30, 10, 20]
    batches = mx.rnn.BucketSentenceIter(corpus(n15=4, n25=4), 4, buckets=buckets)
    assert sorted((each.bucket_key, each.data[0].shape[1]) for each in batches) == [(20, 20), (30, 30)]
    assert buckets == [10, 20, 30]


@pytest.mark.parametrize(
    ("counts", "lost"), [({"n3": 80, "n6": 7}, 7), ({"n3": 15, "n6": 8}, 7), ({"n3": 8, "n11": 2}, 2)]
)
def test_losing_a_bucket_or_a_tenth_of_the_sentences_warns(counts, lost):
    with warned(lost, sum(counts.values())):
        batches = mx.rnn.BucketSentenceIter(corpus(**counts), 8, buckets=[4, 10])
    assert 8 * len(list(batches)) == sum(counts.values()) - lost


def test_a_small_loss_is_only_recorded(mxfix_events):
    with mxfix.strict():
        mx.rnn.BucketSentenceIter(corpus(n3=83), 8, buckets=(4,))
    assert [(event.outcome, "3 of 83" in event.message) for event in mxfix_events] == [("warn", True)]


@mends("BucketSentenceIter.__init__")
def test_no_bucket_is_explained():
    with refused("batch_size", 11, 7, error=ValueError):
        mx.rnn.BucketSentenceIter(corpus(n2=7, n4=7), 11)
    with refused(3, 4):
        mx.rnn.BucketSentenceIter(corpus(n4=7), 2, buckets=[3])
    with refused():
        mx.rnn.BucketSentenceIter([], 2)


@needs(1, 3)
@mends("encode_sentences")
def test_unknown_words_share_one_id_that_no_word_has():
    _, vocab = mx.rnn.encode_sentences([["a", "b", "c"]], start_label=1, invalid_label=0)
    for _ in range(2):
        ids, same = mx.rnn.encode_sentences([["a", "x", "b", "y"]], vocab, 0, start_label=1, unknown_token="?")
        assert same is vocab
        assert ids == [[1, 4, 2, 4]]
    assert mx.rnn.encode_sentences([["a", "b", "a"]], unknown_token="?")[0] == [[0, 1, 0]]


NUMBERED = [[number + 1] * (2 if number % 3 else 4) for number in range(24)] + [[99] * 5]


def first_words(batch, layout="NT"):
    return batch.data[0].asnumpy().take(0, axis=layout.index("T")).tolist()


@mends("BucketSentenceIter.reset", "BucketSentenceIter.next")
@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_batches_say_which_sentences_they_hold(layout):
    batches = mx.rnn.BucketSentenceIter(NUMBERED[::-1], 4, [2, 3, 4], layout=layout)
    for _ in range(3):
        for each in batches:
            assert each.index
            assert [NUMBERED[::-1][position][0] for position in each.index] == first_words(each, layout)
        batches.reset()


class Cropping:
    """Gives other sentences at each reading, in a buffer that it reuses."""

    def __len__(self):
        return 40

    def __iter__(self):
        buffer = []
        for number in range(40):
            buffer[:] = [number] * random.randint(2, 3)
            yield buffer


@pytest.mark.parametrize("buckets", [(), (4, 2)])
@pytest.mark.parametrize("sentences", [NUMBERED, Cropping()], ids=["list", "stream"])
def test_order_and_random_streams_are_those_of_stock(sentences, buckets):
    def run():
        random.seed(1)
        np.random.seed(1)
        batches = mx.rnn.BucketSentenceIter(sentences, 2, list(buckets))
        batches.reset()
        return [each.data[0].asnumpy().tolist() for each in batches], random.random(), np.random.rand()

    with mxfix.disabled():
        expected = run()
    assert run() == expected


def test_a_generator_of_sentences_needs_no_buckets():
    assert len(list(mx.rnn.BucketSentenceIter(iter(corpus(n2=4, n3=2)), 2))) == 3


def test_rows_that_other_code_has_moved_get_no_index():
    class Reversing(mx.rnn.BucketSentenceIter):
        def reset(self):
            for rows in self.data:
                rows[:] = rows[::-1].copy()
            super().reset()

    moved, missed = Reversing(NUMBERED, 4, [2, 4]), mx.rnn.BucketSentenceIter(NUMBERED, 4, [2, 4])
    with mxfix.disabled():
        missed.reset()
    for batches in (moved, missed):
        assert {each.index is None for each in batches} == {True}
        batches.reset()
        assert {each.index is None for each in batches} == {True}


def test_a_subclass_that_makes_its_own_batches_is_not_blamed(mxfix_events):
    class WithRemainders(mx.rnn.BucketSentenceIter):
        def reset(self):
            self.idx = [(bucket, start) for bucket, rows in enumerate(self.data) for start in range(0, len(rows), 5)]
            super().reset()

    WithRemainders(NUMBERED, 5, [2, 4])
    assert mxfix_events == []


@pytest.mark.parametrize(
    "arguments", [(NUMBERED, 0, [2, 4]), (NUMBERED, 2, 4), ([1, 2], 2, [2]), (None, 2), (NUMBERED, "2")]
)
def test_nonsense_raises_what_stock_raises(arguments):
    with mxfix.disabled(), pytest.raises(Exception) as stock:
        mx.rnn.BucketSentenceIter(*arguments)
    with pytest.raises(stock.type):
        mx.rnn.BucketSentenceIter(*arguments)


def test_resizing_gives_no_key_to_arrays_that_a_subclass_has_changed():
    class Shortening(mx.io.ResizeIter):
        def getdata(self):
            return [self.current_batch.data[0][:, :1]]

    resized = next(Shortening(mx.rnn.BucketSentenceIter(NUMBERED, 4, [2, 4]), 1))
    assert (resized.bucket_key, resized.provide_data) == (None, None)


@mends("NDArrayIter.__init__", "NDArrayIter.getdata", "NDArrayIter.getlabel")
@pytest.mark.parametrize("batch_size", [9, 3, 4, 6])
def test_few_rows_are_repeated_to_fill_a_batch(batch_size):
    x = np.arange(4).reshape(2, 2)
    batches = mx.io.NDArrayIter(x, x[:, 0], batch_size)
    for _ in range(2):
        (only,) = batches
        rows = x[np.arange(batch_size) % 2]
        assert (only.data[0].asnumpy().tolist(), only.pad) == (rows.tolist(), batch_size - 2)
        assert only.label[0].asnumpy().tolist() == rows[:, 0].tolist()
        batches.reset()
