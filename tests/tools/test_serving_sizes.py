"""At another size a predictor is right or refuses, whatever reads the sequence or the image."""

import ast
import re

import mxnet as mx
import numpy as np
import pytest
from composed import fc
from models import draw, needs
from oracles import assert_close, weights_for, written

import mxfix
from mxfix import Predictor

S = mx.sym
pytestmark = [needs(1, 3), pytest.mark.filterwarnings("ignore:NTC layout")]
FRONTS = {
    "cells": lambda x, t: mx.rnn.GRUCell(4, prefix="gru_").unroll(t, x, merge_outputs=True)[0],
    "RNN": lambda x, t: mx.rnn.FusedRNNCell(4, mode="gru", prefix="gru_").unroll(t, x, merge_outputs=True)[0],
    "dense": lambda x, t: S.tanh(fc(x, "front", 4, flatten=False)),
}


def total(steps):
    return S.sum(steps, axis=1)


def running_mean(steps, length):
    steps = steps.swapaxes(0, 1)
    return S.contrib.foreach(lambda x, sum_: (x, sum_ + x / length), steps, S.zeros_like(S.sum(steps, axis=0)))[1]


def text_cnn(steps, length):
    found = S.Convolution(S.expand_dims(steps, 1), kernel=(3, 4), num_filter=2, name="conv")
    return fc(S.Pooling(found, kernel=(length - 2, 1), pool_type="max").reshape((-1, 2)), "out", 2)


def masked(steps, length):
    scores = S.sum(steps, axis=2)
    mask = S.broadcast_lesser(S.arange(length).reshape((1, -1)), 9 + S.max(scores, axis=1, keepdims=True))
    return S.softmax(S.where(mask, scores, S.ones_like(scores) * -1e9))


def masked_total(steps, length):
    result = S.zeros((0, 4))
    for step in S.split(steps, num_outputs=length, axis=1, squeeze_axis=True):
        kept = step > -0.5
        result = (result + step) * kept + result * (1 - kept)
    return result / (2 * length)


def with_positions(steps, _):
    frequencies = S.exp(S.arange(4) * (-np.log(10_000) / 4)).reshape((1, 1, -1))
    positions = S.contrib.arange_like(steps, axis=1) if hasattr(S.contrib, "arange_like") else S.ones((1,))
    return S.broadcast_add(steps, S.sin(S.broadcast_mul(positions.reshape((1, -1, 1)), frequencies)))


def attention(steps, scale):
    return S.batch_dot(S.softmax(S.batch_dot(steps, steps, transpose_b=True) * scale), steps)


HOLD_THE_LENGTH = {
    "perplexity": lambda x, t: S.exp(-total(x) / t),
    "rate": lambda x, t: total(x) / (t * 0.04),
    "mean square": lambda x, t: S.sum(S.square(x), axis=(1, 2)) / (4 * t),
    "scaled before the sum": lambda x, t: total(fc(x / (t + 5), "out", 2, flatten=False)),
    "unnormalised attention": lambda x, t: S.batch_dot(S.batch_dot(x, x, transpose_b=True) / (t + 3), x),
    "attention over the root of the length": lambda x, t: attention(x, t**-0.5),
    "running mean": running_mean,
    "copies of a code": lambda x, t: S.repeat(S.max(x, axis=1, keepdims=True), t, axis=1),
    "copies laid out as channels": lambda x, t: S.Convolution(
        S.repeat(S.max(x, axis=1), t, axis=1).reshape((0, 4, -1)), kernel=(1,), num_filter=2, name="conv"
    ),
    "text CNN": text_cnn,
    "last three": lambda x, t: S.slice_axis(x, axis=1, begin=t - 3, end=None),
    "position of the best": lambda x, t: S.argmax(x, axis=1) / (t - 1),
    "a mean times its count": lambda x, t: S.mean(S.square(x), axis=(1, 2)) * (4 * t),
    "unbiased variance": lambda x, t: S.mean(S.square(x), axis=1) * (t / (t - 1)),
    "a shift in front of exp": lambda x, t: total(S.exp(x - np.log(t))),
    "a branch that stands for a sum": lambda x, t: total(x) - 1.5 * t * S.max(x, axis=1),
    "a product's own factor": lambda x, t: S.linalg.gemm2(x, x, transpose_a=True, alpha=1 / (3 * t)),
    "a masked running sum": masked_total,
    "entropy": lambda x, t: total(S.softmax(x, axis=1) * S.log_softmax(x, axis=1)) / np.log(t),
}
FREE = {
    "halves and tenths": lambda x, t: S.max(x * 0.5 + 2, axis=1) * 0.1,
    "scaled attention": lambda x, t: attention(x, 4**-0.5) * 10,
    "masked mean": lambda x, t: 0.7 * (total(x) / (total(x > -2) + 1e-8)),
    "sines of positions": with_positions,
    "unit length across channels": lambda x, t: S.L2Normalization(x.swapaxes(1, 2), mode="channel") * 0.7,
    "margins": lambda x, t: S.slice_axis(x, axis=1, begin=1, end=None) - S.slice_axis(x, axis=1, begin=0, end=-1),
    "pairs": lambda x, t: S.Pooling(S.expand_dims(x, 1), kernel=(2, 1), stride=(2, 1), pool_type="max"),
}
FOLLOW_THE_SHAPES = {"mask": masked, "unfolded": lambda x, t: fc(x.reshape((-1, 4)), "out", 2).reshape((-1, t, 2))}


def composed(front, head):
    def network(length):
        with mx.name.NameManager():
            return head(FRONTS[front](S.var("data"), length), length)

    return network, weights_for(network(20), data=(5, 20, 3))


def assert_right(predictor, network, weights, *lengths):
    for length in lengths:
        data = draw(2, length, 3)
        assert_close(predictor(data), written(network(length), weights, data=data))


def remedy(error, option):
    found = re.search(rf"{option}=([\[{{].*?[\]}}])\.", str(error))
    return {option: ast.literal_eval(found[1])} if found else {}


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("head", HOLD_THE_LENGTH)
@pytest.mark.parametrize("told", [{}, {"trained_on": {"data": (5, 20, 3)}}])
def test_what_holds_the_length_is_refused_and_each_remedy_leads_on(front, head, told):
    network, weights = composed(front, HOLD_THE_LENGTH[head])
    predictor, data = Predictor(network(20), weights, **told), draw(2, 27, 3)
    with pytest.raises(mxfix.ShapeError) as error:
        predictor(data)
    assert not (told and "trained_on" in str(error.value))
    vouched, shapes = remedy(error.value, "length_free"), remedy(error.value, "trained_on")
    assert vouched
    for options in filter(None, [vouched, shapes]):
        Predictor(network(20), weights, **told, **options)(data)
    if told or front == "cells":
        assert_right(predictor, network, weights, 20)


def test_a_second_refusal_keeps_the_names_that_were_vouched_for():
    network, weights = composed("RNN", lambda x, t: total(x) / t * 0.3)
    with pytest.raises(mxfix.ShapeError) as error:
        Predictor(network(20), weights, length_free=["_divscalar0"])(draw(2, 27, 3))
    assert remedy(error.value, "length_free") == {"length_free": ["_divscalar0", "_mulscalar0"]}


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("head", FREE)
@pytest.mark.parametrize("told", [{}, {"trained_on": {"data": (5, 20, 3)}}])
def test_constants_on_one_steps_values_pass(front, head, told):
    network, weights = composed(front, FREE[head])
    assert_right(Predictor(network(20), weights, **told), network, weights, 27, 2, 20)


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("head", FOLLOW_THE_SHAPES)
def test_a_size_that_the_shapes_force_follows_the_request(front, head):
    network, weights = composed(front, FOLLOW_THE_SHAPES[head])
    assert_right(Predictor(network(20), weights, trained_on=(5, 20, 3)), network, weights, 27, 40, 10, 20)


@pytest.mark.parametrize("front", ["RNN", "dense"])
@pytest.mark.parametrize("head", ["perplexity", "text CNN", "running mean"])
def test_a_graph_without_loops_serves_the_length_that_it_shows(front, head):
    network, weights = composed(front, HOLD_THE_LENGTH[head])
    assert_right(Predictor(network(20), weights), network, weights, 20)


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("head", ["perplexity", "text CNN", "copies of a code"])
def test_buckets_whose_keys_are_their_lengths_settle_the_doubts(front, head):
    network, weights = composed(front, HOLD_THE_LENGTH[head])
    predictor = Predictor({length: network(length) for length in (10, 15, 20)}, weights)
    assert_right(predictor, network, weights, 10, 13, 20, 27)


@pytest.mark.parametrize("front", FRONTS)
def test_a_rule_that_was_whole_in_every_bucket_has_to_stay_whole(front):
    network, weights = composed(front, lambda x, t: total(x) / ((t + 1) // 2))
    predictor = Predictor({length: network(length) for length in (10, 20, 30)}, weights, trained_on=(5, 30, 3))
    assert_right(predictor, network, weights, 10, 14)
    with pytest.raises(mxfix.ShapeError):
        predictor(draw(2, 13, 3))


@pytest.mark.parametrize("told", [None, (1, 3, 32, 32)])
def test_a_classifier_never_reads_only_the_corner_of_a_larger_image(told):
    maps = S.Convolution(S.var("data") / 255, kernel=(4, 4), stride=(4, 4), num_filter=2, name="conv")
    network = fc(S.Pooling(S.clip(maps, 0, 6), kernel=(8, 8), stride=(8, 8), pool_type="avg"), "out", 3)
    weights, image = weights_for(network, data=(1, 3, 32, 32)), draw(2, 3, 32, 32)
    predictor = Predictor(network, weights, trained_on=told)
    assert_close(predictor(image), written(network, weights, data=image))
    for shape in [(41, 41), (32, 44), (63, 32)]:
        with pytest.raises(mxfix.ShapeError, match="fixed kernel"):
            predictor(draw(2, 3, *shape))


def test_an_operator_that_the_table_lacks_is_refused_at_another_size_only():
    network, data = S.diag(S.var("data"), k=1, name="band"), draw(4, 4)
    predictor = Predictor(network, {}, trained_on=(4, 4))
    assert_close(predictor(data), np.diag(data, 1))
    with pytest.raises(mxfix.ShapeError, match="band is a diag"):
        predictor(draw(4, 6))


@pytest.mark.parametrize("told", [None, (1, 8, 5)])
@pytest.mark.parametrize("spelling", [{"shape": (1, -1, 4)}, {"target_shape": (1, 0, 4)}])
def test_a_batch_size_of_one_in_a_reshape_never_joins_rows(told, spelling):
    network = S.Reshape(fc(S.var("data").reshape((-3, 0)), "score", 4), **spelling)
    predictor = Predictor(network, weights_for(network, data=(1, 8, 5)), trained_on=told)
    assert predictor(draw(1, 8, 5)).shape == (1, 8, 4)
    with pytest.raises(mxfix.ShapeError, match="batch size"):
        predictor(draw(2, 8, 5))


def test_a_reshape_that_states_rows_and_steps_takes_no_other_pair_with_their_product():
    network = S.max(S.var("data").reshape((4, 6, 3)), axis=1)
    predictor, data = Predictor(network, {}), draw(4, 6, 3)
    with pytest.raises(mxfix.ShapeError):
        predictor(draw(2, 12, 3))
    for rows in (4, 3):
        assert_close(predictor(data[:rows]), data[:rows].max(1))


@pytest.mark.parametrize("stretch", [lambda h, n: S.tile(h, (n, 1)), lambda h, n: S.broadcast_to(h, (n, 4))])
@pytest.mark.parametrize("told", [None, (5, 20, 3)])
def test_a_learned_state_follows_the_batch_size(stretch, told):
    def network(length, rows):
        start = stretch(S.var("start", shape=(1, 4)), rows)
        return mx.rnn.GRUCell(4, prefix="gru_").unroll(length, S.var("data"), [start], merge_outputs=True)[0]

    weights = weights_for(network(20, 5), data=(5, 20, 3))
    predictor = Predictor(network(20, 5), weights, trained_on=told)
    for rows, length in [(1, 20), (2, 7)]:
        data = draw(rows, length, 3)
        assert_close(predictor(data), written(network(length, rows), weights, data=data))


def test_weights_and_masks_are_never_read_past_their_end():
    network, weights = composed("RNN", lambda x, t: S.BatchNorm(x, fix_gamma=False, name="norm"))
    with pytest.raises(mxfix.ShapeError, match="norm_"):
        Predictor(network(20), weights)(draw(2, 27, 3))
    chosen = Predictor(S.where(S.var("mask"), S.var("x"), -S.var("x"), name="choice"), {})
    with pytest.raises(mxfix.ShapeError, match="choice"):
        chosen(x=draw(2, 6), mask=np.ones((2, 3)))


def test_the_size_of_a_step_is_never_assumed():
    def network(length):
        chunks = S.split(S.var("data"), num_outputs=length, axis=1)
        return mx.rnn.GRUCell(4, prefix="gru_").unroll(length, [S.max(chunk, axis=1) for chunk in chunks])[0][-1]

    weights, data = weights_for(network(5), data=(2, 20, 3)), draw(2, 28, 3)
    for length in (20, 28):
        with pytest.raises(mxfix.ShapeError, match="trained_on"):
            Predictor(network(5), weights)(data[:, :length])
    assert_close(Predictor(network(5), weights, trained_on=(2, 20, 3))(data), written(network(7), weights, data=data))


def test_each_finds_the_rows_of_a_time_major_convolution_or_refuses():
    found = S.Convolution(S.var("data").transpose((1, 2, 0)), kernel=(3,), pad=(1,), num_filter=4, name="conv")
    network, sequences = found.transpose((2, 0, 1)), [draw(9, 3), draw(9, 3), draw(1, 3)]
    weights = weights_for(network, data=(20, 5, 3))
    for sequence, result in zip(sequences, Predictor(network, weights).each(sequences)):
        assert_close(result, written(network, weights, data=sequence[:, None])[:, 0])
    both_ways = S.softmax(S.softmax(S.var("data"), axis=0), axis=1)
    with pytest.raises(mxfix.ShapeError, match="axis 0 or axis 1"):
        Predictor(both_ways, {}).each(sequences)


def test_each_tries_rows_alone_against_rows_together(monkeypatch):
    """A wrong row in the table stands for whatever the analysis misses."""
    from mxfix.graph import batch_axes

    monkeypatch.setattr(batch_axes, "_keeps_apart", lambda *_: True)
    network, sequences = S.dot(S.softmax(S.var("data"), axis=0), S.var("weight")), [draw(3) for _ in range(3)]
    assert_close(Predictor(network, {"weight": np.eye(3)}).each(sequences), np.ones((3, 3)))


def test_a_reshape_that_fits_by_chance_does_not_vouch_for_the_window_in_front():
    network, weights = composed("dense", text_cnn)
    for length in range(21, 26):
        with pytest.raises(mxfix.ShapeError):
            Predictor(network(20), weights)(draw(3, length, 3))


def test_one_request_does_not_decide_for_the_next():
    network = S.sigmoid(S.Convolution(S.var("data"), kernel=(1, 1), num_filter=2)) * 26
    predictor = Predictor(network, weights_for(network, data=(1, 3, 26, 26)))
    assert predictor(draw(1, 3, 26, 26)).shape == (1, 2, 26, 26)
    with pytest.raises(mxfix.ShapeError, match="constant 26"):
        predictor(draw(1, 3, 38, 38))


@pytest.mark.parametrize("told", [None, (5, 20, 3)])
@pytest.mark.parametrize(
    "head",
    [
        lambda y: S.tile(S.mean(y, axis=0, keepdims=True), (5, 1)),
        lambda y: S.repeat(y, 5, axis=0) - S.tile(y, (5, 1)),
        lambda y: S.Group([y, S.arange(5)]),
    ],
)
def test_a_count_of_rows_is_not_kept_for_another_batch_size(head, told):
    network = head(S.max(S.var("data"), axis=1))
    with pytest.raises(mxfix.ShapeError):
        Predictor(network, {}, trained_on=told)(draw(2, 20, 3))


def test_a_sequence_without_a_batch_axis_is_judged_as_a_sequence():
    data = S.var("data")
    network = S.dot(S.softmax(S.dot(data, data, transpose_b=True) / 20**0.5), data)
    with pytest.raises(mxfix.ShapeError, match=r"constant 4\.47"):
        Predictor(network, {}, trained_on=(20, 3))(draw(27, 3))


@pytest.mark.parametrize(
    ("head", "keys", "length"),
    [
        (lambda x, t: total(x) / ((t - 5) // 2 + 1), (15, 25, 35), 22),
        (lambda x, t: total(x) / ((t + 3) // 4), (5, 8), 13),
        (lambda x, t: S.slice_axis(x, axis=1, begin=t // 2, end=t // 2 + 1), (16, 32, 64), 33),
        (lambda x, t: total(x) / min(t, 15), (10, 15, 20), 13),
    ],
)
def test_buckets_that_leave_a_length_open_refuse_it(head, keys, length):
    network, weights = composed("dense", head)
    with pytest.raises(mxfix.ShapeError):
        Predictor({key: network(key) for key in keys}, weights)(draw(2, length, 3))
