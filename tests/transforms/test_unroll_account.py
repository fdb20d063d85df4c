"""What unrolling accepts and refuses around a loop. The oracle is the network written for the new length."""

import functools
import math
import os
import re
from collections import Counter

import mxnet as mx
import pytest
from composed import compose, evaluate, fc
from models import batch, close, draw, infer, needs, ready, refused, warned
from recurrent import split, structure

import mxfix
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.transforms.unroll import unrolled_for

S = mx.sym
TRIALS = 5_000 if os.environ.get("MXFIX_PROFILE") == "long" else 50


def trial(seed):
    """Graphs that are the same node for node compute the same, so only one such pair in five is also run."""
    network = compose(seed)
    kind = "hidden length" if network.hides_length else "plain"
    shapes, trained_on = network.shapes(network.new), network.shapes(network.old) if seed % 2 else None
    try:
        unrolled = mxfix.unroll(network.build(network.old), trained_on=trained_on, **shapes)
    except mxfix.UnrollError:
        return kind, "refused"
    by_hand = network.build(network.new)
    if seed % 5 == 0 or structure(unrolled) != structure(by_hand):
        actual, expected = evaluate(unrolled, shapes), evaluate(by_hand, shapes)
        assert len(actual) == len(expected), network
        for one, other in zip(actual, expected):
            close(one, other)
    return kind, "right"


def test_composed_networks_are_right_or_refused():
    outcomes = Counter(map(trial, range(TRIALS)))
    print(dict(outcomes))
    assert outcomes["plain", "right"] > 3 * outcomes["plain", "refused"]


def encode(length, sequence, width=4):
    return mx.rnn.GRUCell(width, prefix="gru_").unroll(length, sequence, merge_outputs=False)[0]


@functools.lru_cache(maxsize=None)
def steps(length, width=4):
    """Cached, so that a form that mentions the loop twice has one loop."""
    return encode(length, S.var("data"), width)


@functools.lru_cache(maxsize=None)
def merged(length):
    return S.stack(*steps(length), axis=1)


def maps(length):
    return S.expand_dims(merged(length), 1)


def assert_right(build, old, new, shapes, **options):
    with mx.name.NameManager():
        assert structure(mxfix.unroll(build(old), **options, **shapes)) == structure(build(new))


def widened(length):
    memory = merged(length)
    return memory * S.broadcast_axis(S.max(memory, axis=1, keepdims=True), axis=1, size=length)


def shifted(length):
    memory = merged(length)
    first = S.zeros_like(S.slice_axis(memory, 1, 0, 1))
    return memory - S.concat(first, S.slice_axis(memory, 1, 0, -1), dim=1)


def split_heads(length):
    heads = S.transpose(S.reshape(merged(length), (0, length, 2, 2)), (0, 2, 1, 3))
    heads = S.reshape(heads, (-1, length, 2))
    mixed = S.batch_dot(S.softmax(S.batch_dot(heads, heads, transpose_b=True)), heads)
    return S.reshape(S.transpose(S.reshape(mixed, (-1, 2, length, 2)), (0, 2, 1, 3)), (-1, length, 4))


def weighted_steps(length):
    weights = S.softmax(S.concat(*[S.sum(step, axis=1, keepdims=True) for step in steps(length)]))
    return S.add_n(*map(S.broadcast_mul, steps(length), split(weights, length, 1, squeeze=False)))


def noisy(length):
    return S.stack(*[step + S.random.normal(0, 0.3, (2, 4)) for step in steps(length)])


def text_cnn(length):
    branches = [S.Convolution(maps(length), kernel=(k, 4), num_filter=2, name=f"conv{k}") for k in (1, 2, 3)]
    return S.concat(*[S.max(S.relu(each), axis=2) for each in branches])


def masked_by_lengths(length):
    scores = S.sum(merged(length), axis=2)
    return scores * S.broadcast_lesser(S.arange(length).reshape((1, length)), S.max(scores, axis=1, keepdims=True))


ACCEPTED = {
    "pixels": lambda n: encode(n, S.var("data") / 255)[-1],
    "a floor": lambda n: S.log(merged(n) ** 2 + 1e-8),
    "a mask's penalty": lambda n: S.softmax(merged(n) + (merged(n) < 0) * -1e9, axis=1),
    "the root of the width": lambda n: S.stack(*steps(n, width=17), axis=1) * math.sqrt(17),
    "clipping": lambda n: S.clip(merged(n), -10.5, 10.5),
    "a share": lambda n: 0.35 * (steps(n)[0] + S.mean(merged(n), axis=1)),
    "halves and tenths of each step": lambda n: encode(n, S.var("data") * 0.1 + 10)[-1] * 0.5,
    "a sum over a count": lambda n: 3 * (S.sum(merged(n), axis=1) / (S.sum(merged(n) > -2, axis=1) + 1e-8)),
    "a mask made from lengths": masked_by_lengths,
    "every other step": lambda n: S.slice(merged(n), (None, None), (None, None), (1, 2)),
    "a tagger": lambda n: S.reshape(fc(S.reshape(merged(n), (-1, 4)), "tags", 6), (-1, n, 6)),
    "scores for CTC": lambda n: S.reshape(fc(S.concat(*steps(n), dim=0), "tags", 6), (n, -1, 6)),
    "padded features": lambda n: S.pad(maps(n), mode="constant", pad_width=(0, 0, 0, 0, 0, 0, 0, 9)),
    "the best classes": lambda n: S.topk(fc(steps(n)[-1], "out", 12), k=9),
    "the best step": lambda n: S.topk(merged(n), axis=1, k=1),
    "pooled pairs": lambda n: S.Pooling(maps(n), kernel=(2, 1), stride=(2, 1), pool_type="max"),
    "a summary broadcast to all steps": widened,
    "a shift": shifted,
    "computed constants": lambda n: merged(n) * math.sqrt(2 / math.pi) + math.log(13) + 1 / 255,
    "attention over a list of steps": weighted_steps,
    "heads by reshaping": split_heads,
    "noise in each step": noisy,
    "kernels of three sizes": text_cnn,
    "a width that the length divides": lambda n: S.reshape(S.stack(*steps(n, width=12), axis=1), (-1, 12)),
    "one-hot inputs": lambda n: encode(n, S.one_hot(S.argmax(S.var("data"), axis=2), 6))[-1],
}


@pytest.mark.parametrize("form", ACCEPTED)
def test_common_forms_are_unrolled(form):
    assert_right(ACCEPTED[form], 6, 9, {"data": (2, 9, 3)})


@needs(1, 6)
def test_positions_from_the_shape_are_unrolled():
    assert_right(lambda n: S.contrib.arange_like(merged(n), axis=1), 6, 9, {"data": (2, 9, 3)})


@pytest.mark.parametrize("form", ["a tagger", "scores for CTC"])
def test_a_reshape_follows_a_length_that_equals_the_batch_size(form):
    assert_right(ACCEPTED[form], 6, 9, {"data": (6, 9, 3)})
    assert_right(ACCEPTED[form], 6, 4, {"data": (4, 4, 3)}, trained_on={"data": (6, 6, 3)})


def decoder(derive):
    def build(length):
        weight, state, outputs = derive(S.var("decoder_weight", shape=(4, 4))), steps(length)[-1], []
        for _ in range(length):
            state = S.tanh(S.dot(state, weight))
            outputs.append(state)
        return outputs[-1]

    return build


def repeated_code(length):
    copies = S.tile(S.expand_dims(steps(length)[-1], 1), reps=(1, length, 1))
    return mx.rnn.GRUCell(4, prefix="decoder_").unroll(length, copies, merge_outputs=True)[0]


def iterated(length):
    state = steps(length)[-1]
    for _ in range(length - 1):
        state = state * state * S.cos(state)
    return state


DOUBTED = {
    "a transposed weight": decoder(S.transpose),
    "a cast weight": decoder(lambda weight: S.cast(weight, "float32")),
    "a dropped weight": decoder(S.Dropout),
    "a decoder on copies of the code": repeated_code,
    "iteration without weights": iterated,
    "a depth": lambda n: S.one_hot(S.argmax(S.sum(merged(n), axis=2), axis=1), n),
    "outputs that are copies": lambda n: S.Group([S.tanh(S.sum(merged(n), axis=1))] * n),
    "a head for each step": lambda n: S.concat(*[fc(steps(n)[-1], f"head{t}", 2) for t in range(n)]),
    "two constants": lambda n: S.sqrt(merged(n) ** 2 + (n - 1)) / n,
    "a running sum": lambda n: sum(step * (n * 0.04) for step in steps(n)),
    "a gated sum": lambda n: functools.reduce(lambda t, h: t * S.sigmoid(h) + h, steps(n), S.zeros((0, 4))) / (n + 5),
    "a layer behind the sum": lambda n: S.exp(-fc(S.add_n(*steps(n)), "out", 2) * (n + 5)),
    "a position": lambda n: S.argmax(merged(n), axis=1) * (n * 0.11),
    "a divisor built in the graph": lambda n: S.broadcast_div(S.sum(merged(n), axis=1), S.ones((1, 1)) * (n + 11)),
    "a geometric mean": lambda n: S.prod(S.abs(merged(n)), axis=1) ** (1 / n),
    "three over the length": lambda n: S.sum(merged(n), axis=1) * (3 / n),
    "a third of the length": lambda n: S.sum(merged(n), axis=1) * (n / 3),
    "the length and a width": lambda n: S.sum(S.stack(*steps(n, width=17), axis=1), axis=1) / (n + 17),
    "the root of their sum": lambda n: S.sum(S.stack(*steps(n, width=17), axis=1), axis=1) * math.sqrt(6 / (n + 17)),
    "what is left of a hundred": lambda n: S.sum(merged(n), axis=1) * (100 - n),
    "a power": lambda n: merged(n) ** (n + 1),
    "a depth with two more places": lambda n: S.one_hot(S.argmax(S.sum(merged(n), axis=2), axis=1), n + 2),
    "a window over all steps": lambda n: S.Convolution(maps(n), kernel=(2, 1), dilate=(n - 1, 1), num_filter=2),
    "a rate": lambda n: S.sum(merged(n), axis=1) * (1 - 1 / n),
    "a share of the width": lambda n: S.sum(S.stack(*steps(n, width=5), axis=1), axis=1) * (5 / n),
    "an angle": lambda n: S.sum(merged(n), axis=1) * (2 * math.pi / n),
    "a length penalty": lambda n: S.sum(merged(n), axis=1) / ((5 + n) / 6) ** 0.6,
    "padding to twenty": lambda n: S.pad(maps(n), mode="constant", pad_width=(0, 0, 0, 0, 20 - n, 0, 0, 0)),
    "a class for each step": lambda n: S.topk(fc(steps(n)[-1], "out", 12), k=n),
    "the better half": lambda n: S.topk(merged(n), axis=1, k=n // 2),
    "pooled halves": lambda n: S.Pooling(maps(n), kernel=(n // 2, 1), stride=(n // 2, 1), pool_type="max"),
    "the second half": lambda n: S.slice_axis(merged(n), 1, n // 2, None),
    "part of a table": lambda n: S.broadcast_add(
        steps(n)[-1], S.sum(S.slice_axis(S.var("table", shape=(20, 4)), 0, 0, n), axis=0, keepdims=True)
    ),
}


@pytest.mark.parametrize("form", DOUBTED)
@pytest.mark.parametrize("old", [4, 6])
def test_what_may_hold_the_length_is_refused_with_a_remedy_that_works(form, old):
    symbol = DOUBTED[form](old)
    with pytest.raises(mxfix.UnrollError) as error:
        mxfix.unroll(symbol, data=(2, 9, 3))
    vouched = re.findall(r"'(.*?)'", re.search(r"length_free=\[(.*?)\]", str(error.value)).group(1))
    assert mxfix.unroll(symbol, length_free=vouched, data=(2, 9, 3)).infer_shape(data=(2, 9, 3))[1]


def test_vouching_is_not_offered_where_it_would_not_help():
    with pytest.raises(mxfix.UnrollError, match="out_weight") as error:
        mxfix.unroll(fc(merged(6), "out", 2), data=(2, 9, 3))
    assert "length_free" not in str(error.value)
    assert_right(ACCEPTED["scores for CTC"], 6, 7, {"data": (2, 7, 3)}, length_free=["Reshape"])


def projected_as_rows(length):
    return encode(length, S.reshape(fc(S.reshape(S.var("data"), (-1, 3)), "front", 5), (-1, length, 5)))[-1]


def with_table(length):
    return encode(length, S.broadcast_add(S.var("data"), S.var("table", shape=(1, length, 3))))[-1]


def test_the_old_graph_is_not_handed_back_because_its_length_was_restored():
    with refused("trained_on", error=mxfix.UnrollError):
        mxfix.unroll(projected_as_rows(6), data=(2, 9, 3))
    assert_right(projected_as_rows, 6, 9, {"data": (2, 9, 3)}, trained_on={"data": (2, 6, 3)})
    assert_right(projected_as_rows, 6, 6, {"data": (2, 6, 3)})
    with refused("keeps the size 6", error=mxfix.UnrollError):
        mxfix.unroll(with_table(6), data=(2, 1, 3))
    with refused("trained_on", error=mxfix.UnrollError):
        mxfix.unroll(encode(6, S.reshape(S.var("data"), (-1, 6, 30)))[-1], data=(2, 360))


@pytest.mark.parametrize(
    "crop",
    [
        lambda data: S.slice_axis(data, 1, 1, 7),
        lambda data: S.slice_axis(data, 1, -6, None),
        lambda data: S.slice_axis(data, 1, -7, -1),
        lambda data: S.slice(data, (None, 0), (None, 6)),
    ],
)
def test_an_input_that_is_cropped_to_the_old_length_is_refused(crop):
    symbol = encode(6, crop(S.var("data")))[-1]
    with refused("slices", error=mxfix.UnrollError):
        mxfix.unroll(symbol, data=(2, 9, 3))
    assert mxfix.unroll(symbol, trained_on={"data": (2, 9, 3)}, data=(2, 9, 3)) is symbol


def chunks(length):
    return encode(length, [S.mean(chunk, axis=1) for chunk in split(S.var("data"), length, 1, squeeze=False)])[-1]


def test_the_size_of_a_step_is_told_or_stated():
    for length in (6, 9):
        assert_right(chunks, 6, length, {"data": (2, 4 * length, 3)}, trained_on={"data": (8, 24, 3)})
    with refused("trained_on", error=mxfix.UnrollError):
        mxfix.unroll(chunks(6), data=(2, 36, 3))
    with refused("no shapes like", error=mxfix.UnrollError):
        mxfix.unroll(chunks(6), trained_on={"data": (2, 25, 3)}, data=(2, 36, 3))


def test_a_declared_shape_tells_the_size_of_a_step():
    def build(length):
        return encode(length, split(S.var("data", shape=(2, 3 * length)), length, 1, squeeze=False))[-1]

    assert_right(build, 4, 7, {"data": (2, 21)})


@pytest.mark.parametrize("name", ["trained_on", "length_free"])
def test_an_input_may_have_the_name_of_an_option(name):
    assert_right(lambda n: encode(n, S.var(name))[-1], 5, 8, {name: (2, 8, 3)})


def test_trained_on_is_checked():
    with pytest.raises(TypeError, match="dict"):
        mxfix.unroll(merged(5), trained_on=(2, 5, 3), data=(2, 8, 3))
    with pytest.raises(ValueError, match="date"):
        mxfix.unroll(merged(5), trained_on={"date": (2, 5, 3)}, data=(2, 8, 3))


def test_a_module_follows_a_reshape_when_batch_size_and_length_both_change():
    build = ACCEPTED["scores for CTC"]
    module = ready(mx.mod.Module(build(6), label_names=None), (6, 6, 3), for_training=False)
    with warned("unrolled again"):
        for rows, length in ((6, 4), (3, 4), (4, 9), (2, 12)):
            x = draw(rows, length, 3)
            right = ready(mx.mod.Module(build(length), label_names=None), x.shape, for_training=False)
            close(infer(module, batch(x)), infer(right, batch(x)))


def test_labels_that_are_cut_and_joined_follow_without_a_shape():
    def build(length):
        labels = S.concat(*split(S.var("label"), length, 1, squeeze=False), dim=0)
        return S.SoftmaxOutput(fc(S.concat(*steps(length), dim=0), "out", 5), S.reshape(labels, (-1,)))

    assert_right(build, 6, 12, {"data": (2, 12, 3)})


def test_sentences_of_words_follow_their_own_length():
    def build(length):
        words = mx.rnn.RNNCell(4).unroll(5, S.reshape(S.var("data"), (-1, 5, 3)), merge_outputs=False)[0]
        return encode(length, S.reshape(words[-1], (-1, length, 4)))[-1]

    assert_right(build, 6, 9, {"data": (2, 9, 5, 3)}, trained_on={"data": (2, 6, 5, 3)})
    with refused("trained_on", error=mxfix.UnrollError):
        mxfix.unroll(build(6), data=(2, 9, 5, 3))


def test_a_table_of_positions_has_to_be_long_enough():
    def build(length):
        positions = S.Embedding(S.arange(length), S.var("table"), input_dim=8, output_dim=3)
        return encode(length, S.broadcast_add(S.var("data"), S.expand_dims(positions, 0)))[-1]

    assert_right(build, 6, 8, {"data": (2, 8, 3)})
    with refused("8 positions", error=mxfix.UnrollError):
        mxfix.unroll(build(6), data=(2, 9, 3))


@needs(1, 3)
def test_a_table_that_is_cut_like_the_input_follows_it():
    def build(length):
        data = S.var("data")
        positions = S.slice_like(S.var("table", shape=(1, 20, 3)), data, axes=(1,))
        return encode(length, S.broadcast_add(data, positions))[-1]

    assert_right(build, 6, 9, {"data": (2, 9, 3)})


@pytest.mark.parametrize("new", [3, 12])
def test_a_stated_batch_size_is_not_taken_for_time(new):
    def build(length):
        rows = fc(S.reshape(S.var("data"), (-3, 0)), "front", 5)
        return encode(length, S.reshape(rows, (4, -1, 5)))[-1]

    assert_right(build, 6, new, {"data": (4, new, 7)})


def from_graphs(build, lengths, new):
    old, *others = (Analysis(build(length)) for length in lengths)
    return unrolled_for(old, {"data": (2, new, 3)}, None, others=others)[0]


@pytest.mark.parametrize(
    "build",
    [
        lambda n: S.add_n(*steps(n)) / n,
        lambda n: merged(n) * (0.3 / (2 * (n + 1))) + 6,
        lambda n: merged(n) / math.sqrt(n),
        lambda n: S.Pooling(maps(n), kernel=(n, 1), pool_type="avg"),
        lambda n: S.slice_axis(merged(n), 1, n - 1, n),
        DOUBTED["a depth"],
    ],
)
@pytest.mark.parametrize("new", [1, 11])
def test_two_graphs_of_a_network_settle_its_constants(build, new):
    shapes = {"data": (2, new, 3)}
    for actual, expected in zip(evaluate(from_graphs(build, (6, 9), new), shapes), evaluate(build(new), shapes)):
        close(actual, expected)


@pytest.mark.parametrize(
    ("build", "lengths"),
    [
        (lambda n: merged(n) * 0.9**n, (6, 9)),
        (lambda n: S.add_n(*steps(n)) * (n // 2), (6, 7)),
        (lambda n: merged(n) if n < 8 else S.tanh(merged(n)), (6, 9)),
        (decoder(S.transpose), (6, 9)),
    ],
)
def test_two_graphs_that_show_no_one_rule_are_refused(build, lengths):
    with pytest.raises(OperatorError):
        from_graphs(build, lengths, 11)
