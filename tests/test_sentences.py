import mxnet as mx
import pytest
from models import mends, needs, refused, warned


def corpus(**counts):
    return [[1] * int(name[1:]) for name, count in counts.items() for _ in range(count)]


@mends("BucketSentenceIter.__init__")
def test_empty_buckets_are_skipped_and_the_arguments_left_alone():
    buckets = [30, 10, 20]
    batches = mx.rnn.BucketSentenceIter(corpus(n15=4, n25=4), 4, buckets=buckets)
    assert sorted((each.bucket_key, each.data[0].shape[1]) for each in batches) == [(20, 20), (30, 30)]
    assert buckets == [30, 10, 20]


@pytest.mark.parametrize(
    ("counts", "lost"), [({"n3": 80, "n6": 7}, 7), ({"n3": 15, "n6": 8}, 7), ({"n3": 8, "n11": 2}, 2)]
)
def test_losing_a_bucket_or_a_tenth_of_the_sentences_warns(counts, lost):
    with warned(lost, sum(counts.values())):
        batches = mx.rnn.BucketSentenceIter(corpus(**counts), 8, buckets=[4, 10])
    assert 8 * len(list(batches)) == sum(counts.values()) - lost


def test_a_small_loss_is_only_recorded(mxfix_events):
    mx.rnn.BucketSentenceIter(corpus(n3=83), 8, buckets=(4,))
    assert [(event.outcome, "3 of 83" in event.message) for event in mxfix_events] == [("fix", True)]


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
