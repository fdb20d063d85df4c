import pickle

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import refused

import mxfix
from mxfix import SequenceIter

SEQUENCES = [[number + 1] * (number % 5 + 1) for number in range(23)]


def order(batches):
    return [each.index.tolist() for each in batches]


@given(
    st.lists(st.integers(1, 6), min_size=1, max_size=30),
    st.integers(1, 7),
    st.sampled_from([1, 3, [6], [9, 2, 4, 6]]),
    st.booleans(),
    st.sampled_from(["NT", "TN"]),
    st.sampled_from([(), (2,)]),
)
def test_every_sequence_comes_once_with_its_labels_and_length(lengths, batch_size, buckets, shuffle, layout, features):
    sequences = [np.random.randint(1, 9, (length, *features)) for length in lengths]
    labels = [np.random.randint(1, 9, length).tolist() for length in lengths]
    options = {"layout": layout, "length_name": "steps", "pad_value": -1, "label_pad_value": -2}
    batches = SequenceIter(sequences, labels, batch_size, buckets, shuffle, **options)
    for _ in range(2):
        seen, ended = [], set()
        for each in batches:
            assert [array.shape for array in each.data + each.label] == [
                described.shape for described in each.provide_data + each.provide_label
            ]
            assert each.pad == 0
            assert each.bucket_key not in ended
            ended |= {each.bucket_key} if len(each.index) < batch_size else set()
            data, label = (array.asnumpy().swapaxes(0, layout.index("N")) for array in (each.data[0], each.label[0]))
            for row, position in enumerate(each.index):
                length = lengths[position]
                assert each.bucket_key == data.shape[1] == min(edge for edge in batches.buckets if edge >= length)
                assert each.data[1].asnumpy()[row] == length
                assert data[row, :length].tolist() == sequences[position].tolist()
                assert (data[row, length:] == -1).all()
                assert label[row].tolist() == labels[position] + [-2] * (each.bucket_key - length)
            seen += each.index.tolist()
        assert sorted(seen) == list(range(len(lengths)))
        batches.reset()


@pytest.mark.parametrize("labels", [np.arange(23), list(range(23)), np.arange(46).reshape(23, 2), mx.nd.arange(23)])
def test_a_label_for_each_sequence_is_batch_first_in_any_layout(labels):
    expected = labels.asnumpy() if isinstance(labels, mx.nd.NDArray) else np.array(labels)
    for each in SequenceIter(SEQUENCES, labels, 4, layout="TN", shuffle=True):
        assert each.provide_label[0].layout[0] == "N"
        assert each.label[0].asnumpy().tolist() == expected[each.index].tolist()


def test_names_and_types_can_be_chosen():
    batches = SequenceIter(iter(SEQUENCES), range(23), 4, [8, 5], data_name="x", label_name="y", dtype="int32")
    described = [(*each, each.dtype, each.layout) for each in batches.provide_data + batches.provide_label]
    assert described == [("x", (4, 8), np.int32, "NT"), ("y", (4,), np.float32, "N")]
    assert (batches.default_bucket_key, next(batches).data[0].dtype, len(batches)) == (8, np.int32, 6)


def test_a_count_picks_the_best_buckets():
    assert SequenceIter([[1] * length for length in (3, 3, 4, 9, 10)], buckets=2).buckets == [4, 10]


def test_mxnet_arrays_and_tuples_are_sequences_too():
    (only,) = SequenceIter([mx.nd.array([1, 2]), (3,), np.array([4])], buckets=1)
    assert only.data[0].asnumpy().tolist() == [[1, 2], [3, 0], [4, 0]]


def test_shuffling_depends_on_the_seed_and_the_epoch_alone():
    before = np.random.get_state()[1].tolist()
    one, same, other = (SequenceIter(SEQUENCES, None, 2, shuffle=True, seed=seed) for seed in (1, 1, 2))
    same.reset()
    first = order(one)
    assert first == order(same) != order(other)
    one.reset()
    next(one)
    copied = pickle.loads(pickle.dumps(one))
    assert order(copied) == order(one) != first[1:]
    assert np.random.get_state()[1].tolist() == before


@given(st.integers(2, 9), st.integers(1, 5), st.booleans())
def test_workers_share_each_epoch_in_equally_many_batches(batch_size, workers, shuffle):
    parts = [
        SequenceIter(SEQUENCES, None, batch_size, 3, shuffle, num_parts=workers, part_index=at) for at in range(workers)
    ]
    for _ in range(2):
        epochs = [order(part) for part in parts]
        assert {len(epoch) for epoch in epochs} == {len(parts[0])}
        assert sorted(position for epoch in epochs for rows in epoch for position in rows) == list(range(23))
        for part in parts:
            part.reset()


@pytest.mark.parametrize(
    ("sequences", "options", "words"),
    [
        ([[1], [2], []], {}, ["Sequence 2", "empty"]),
        ([[1], [1, 2, 3], [2]], {"buckets": [2]}, ["Sequence 1", 3, 2]),
        ([[1], 7], {}, ["Sequence 1"]),
        ([[1], ["cat"]], {}, ["Sequence 1", "numbers"]),
        ([[1]] * 5000 + [[None]], {}, ["Sequence 5000", "numbers"]),
        ([np.ones((2, 3)), np.ones((2, 4))], {}, ["Sequence 1", 3, 4]),
        ([[1], [2**24 + 1]], {}, ["Sequence 1", 2**24 + 1, "float32"]),
        ([[1], [0.5]], {"dtype": "int32"}, ["Sequence 1", "int32"]),
        ([], {}, ["no sequences"]),
        ([[1], [2]], {"labels": [1]}, [2, 1, "labels"]),
        ([[1], [2, 3], [4, 5, 6]], {"labels": [[1], [2, 3], [4, 5]]}, ["Label 2", 3]),
        ([[1], [2]], {"labels": [1, "cat"]}, ["Label 1"]),
    ],
)
def test_a_bad_entry_is_refused_by_its_position(sequences, options, words):
    with refused(*words, error=ValueError) as caught:
        SequenceIter(sequences, **options)
    assert isinstance(caught.value, mxfix.ShapeError)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"buckets": 0}, "buckets"),
        ({"buckets": []}, "buckets"),
        ({"layout": "NCT"}, "layout"),
        ({"num_parts": 2, "part_index": 2}, "part_index"),
        ({"num_parts": 2, "batch_size": 1}, "workers"),
        ({"length_name": "data"}, "names"),
        ({"dtype": "uint8", "pad_value": -1}, "padding"),
    ],
)
def test_a_bad_option_is_named(options, word):
    with refused(word, error=ValueError):
        SequenceIter(SEQUENCES, **options)


@pytest.mark.parametrize(("name", "value"), [("labels", 32), ("buckets", None), ("buckets", [2.5]), ("seed", None)])
def test_an_argument_of_the_wrong_type_is_named(name, value):
    with pytest.raises(TypeError, match=name[:-1]):
        mxfix.SequenceIter([[1, 2]], **{name: value})
