"""The predictor gives the answers of the network written for the request, or a refusal."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from composed import IDS, compose
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from models import VERSION, VOCAB, draw, needs
from oracles import assert_close, weights_for, written
from recurrent import ENDINGS, FRONTS, LOOPS, Recipe

import mxfix
from mxfix import Predictor

S = mx.sym
FUSES = VERSION >= (1, 3)


def words(*shape):
    return np.random.randint(0, VOCAB, shape)


def steps_of(length, layout="NTC", merge=True, **options):
    embedded = S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=3, name="embed")
    return mx.rnn.LSTMCell(4, prefix="lstm_").unroll(length, embedded, layout=layout, merge_outputs=merge, **options)[0]


def tagger(length, layout="NTC"):
    scores = S.FullyConnected(S.reshape(steps_of(length, layout), (-1, 4)), num_hidden=5, name="score")
    return S.SoftmaxOutput(scores, name="softmax")


def serving(network, length=5, shape=None, **options):
    weights = weights_for(network(length), data=shape or (2, length))
    return Predictor(network(length), weights, **options), weights


def assert_serves(predictor, network, weights, shapes):
    for rows, length in shapes:
        data = words(rows, length)
        assert_close(predictor(data), written(network(length), weights, data=data))


recipes = st.builds(
    Recipe,
    loop=st.sampled_from(sorted(LOOPS)),
    layout=st.sampled_from(["NTC", "TNC"]),
    ending=st.sampled_from([ending for ending in ENDINGS if ending != "summed losses"]),
    front=st.sampled_from(FRONTS),
    rows=st.integers(1, 5),
    width=st.integers(2, 5),
)


@settings(max_examples=settings().max_examples // 8, phases=[Phase.generate])
@given(recipes, st.integers(4, 6), st.lists(st.tuples(*[st.integers(1, 8)] * 3), min_size=2, max_size=2))
def test_random_networks_answer_as_if_written_for_the_request(recipe, trained, requests):
    symbol = recipe.build(trained, 4)
    weights = weights_for(symbol, **recipe.shapes(trained, 4))
    # Such a split may cut frames or chunks, and the weights do not always tell which.
    predictor = Predictor(
        symbol, weights, trained_on=recipe.shapes(trained, 4) if "unsqueezed" in recipe.loop else None
    )
    for rows, length, encoded in requests:
        shapes = recipe._replace(rows=rows).shapes(length, encoded)
        arrays = {name: draw(*shape) if name == "image" else words(*shape) for name, shape in shapes.items()}
        right = written(recipe.build(length, encoded), weights, **arrays)
        arrays.pop("label", None)
        found = predictor(**arrays)
        assert_close(found[0] if recipe.ending in ("group", "loss per step") and len(found) == 1 else found, right)


@pytest.mark.parametrize("seed", range(settings().max_examples // 10))
def test_a_network_that_may_hide_its_length_is_served_rightly_or_refused(seed):
    """Half come with a second bucket, and some with `trained_on`. The batch size changes too, mostly."""
    trained = compose(seed)
    divides_by_rows = trained.head.startswith(("over all words", "over the next length"))
    asked = trained if divides_by_rows or seed % 3 == 0 else trained._replace(rows=1 + seed % 4)
    if trained.head == "ctc":  # whose loss the predictor would cut off
        trained, asked = (each._replace(head="time-major scores") for each in (trained, asked))
    lengths = [trained.old, trained.old + 3][: 1 + seed % 2]
    weights = weights_for(trained.build(trained.old), **trained.shapes(trained.old))
    told = trained.shapes(trained.old) if seed % 4 == 2 else None
    predictor = Predictor({length: trained.build(length) for length in lengths}, weights, trained_on=told)
    for network, length in [(asked, asked.new), (asked, asked.old), (trained, trained.old)]:
        shapes = network.shapes(length)
        arrays = {name: words(*shape) % 11 if name in IDS else draw(*shape) for name, shape in shapes.items()}
        try:
            found = predictor(**{name: array for name, array in arrays.items() if name != "label"})
        except mxfix.ShapeError:
            assert network is not trained or length != trained.old
        else:
            assert_close(
                found[0] if network.head == "each step" and length == 1 else found,
                written(network.build(length), weights, **arrays),
            )


def test_a_checkpoint_is_served_at_any_batch_size_and_length(tmp_path):
    weights = weights_for(tagger(5), data=(2, 5))
    mx.model.save_checkpoint(str(tmp_path / "tagger"), 3, tagger(5), weights, {})
    predictor = Predictor.load(tmp_path / "tagger", 3)
    assert_serves(predictor, tagger, weights, [(1, 1), (3, 2), (2, 5), (5, 9), (1, 5)])
    assert "inputs=['data'], outputs=['softmax_output']" in repr(predictor)
    assert ("length: free" in repr(predictor)) == FUSES


@pytest.mark.parametrize("layout", ["NTC", "TNC"])
@pytest.mark.parametrize("folded", [True, False])
def test_each_sequence_gets_its_own_result(layout, folded):
    def network(length):
        return (tagger if folded else steps_of)(length, layout)

    axis = layout.index("N")
    predictor, weights = serving(network, shape=(5, 2) if axis else (2, 5))
    sequences = [words(length).tolist() for length in (3, 1, 6, 3, 1, 3)]
    for sequence, result in zip(sequences, predictor.each(iter(sequences))):
        alone = written(network(len(sequence)), weights, data=np.expand_dims(sequence, axis))
        assert_close(result, alone.reshape(len(sequence), -1))
    assert predictor.each([]) == []


def test_rows_that_affect_each_other_run_alone():
    data = S.var("data")
    centred = S.broadcast_sub(data * 2, S.mean(data, axis=0, keepdims=True))
    predictor = Predictor(S.dot(centred, S.var("weight")), {"weight": np.eye(3)})
    sequences = [draw(3) for _ in range(4)]
    assert_close(predictor.each(sequences), sequences)


def test_each_takes_several_inputs_and_shows_progress_on_a_terminal(capsys, monkeypatch):
    predictor = Predictor(S.broadcast_mul(S.var("x"), S.var("y")), {})
    assert_close(predictor.each([{"x": [1, 2], "y": [3]}, {"y": [2], "x": [4, 5]}]), [[3, 6], [8, 10]])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    predictor.each([{"x": [1], "y": [1]}] * 3)
    assert "0/3" in capsys.readouterr().err
    assert "Monitor" not in str(threading.enumerate())
    with pytest.raises(mxfix.MxfixError, match=r"Sequence 1: .*\['x', 'y'\]"):
        predictor.each([{"x": [1], "y": [1]}, {"x": [1]}])


def test_only_the_last_input_left_may_go_without_its_name():
    predictor = Predictor(S.var("second") - S.var("first"), {})
    with pytest.raises(mxfix.MxfixError, match="by its name"):
        predictor([[1]], [[5]])
    assert_close(predictor([[1]], second=[[5]]), [[4]])


@pytest.mark.parametrize("saved_as_weights", [False, True])
def test_states_start_at_zero_unless_they_are_passed(saved_as_weights):
    def network(length):
        return steps_of(length, begin_state=[S.var("h"), S.var("c")])

    weights = weights_for(network(5), data=(2, 5), h=(2, 4), c=(2, 4))
    zeros = {name: mx.nd.zeros((2, 4)) for name in "hc" if saved_as_weights}
    predictor, data, state = Predictor(network(5), {**weights, **zeros}), words(3, 7), draw(3, 4)
    assert "inputs=['data'], states=[" in repr(predictor)
    assert_close(predictor(data), written(network(7), weights, data=data, h=0 * state, c=0 * state))
    assert_close(predictor(data, h=mx.nd.array(state)), written(network(7), weights, data=data, h=state, c=0 * state))


def test_outputs_names_inner_layers():
    predictor, weights = serving(tagger, outputs=["embed", "score_output", "softmax"])
    data = words(2, 3)
    embedded, scores, shares = predictor(data=data)
    assert_close(embedded, weights["embed_weight"].asnumpy()[data])
    assert_close(shares, np.exp(scores) / np.exp(scores).sum(1, keepdims=True))
    with pytest.raises(mxfix.GraphError, match=r"no layer 'scores'[\s\S]*'score'"):
        serving(tagger, outputs="scores")


def test_a_loss_that_this_build_lacks_is_cut_from_the_json(tmp_path):
    weights, prefix = weights_for(tagger(5), data=(2, 5)), str(tmp_path / "ocr")
    mx.model.save_checkpoint(prefix, 0, tagger(5), weights, {})
    document = json.loads(tagger(5).tojson())
    document["nodes"][-1].update(op="WarpCTC", attrs={"label_length": "4", "input_length": "5"})
    (tmp_path / "ocr-symbol.json").write_text(json.dumps(document), "utf-8-sig")
    assert_serves(Predictor.load(prefix, 0), tagger, weights, [(3, 8)])


def test_a_loop_over_slices_reads_the_whole_request_or_none():
    def network(length, scale=1):
        embedded = S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=3, name="embed")
        return LOOPS["hand-written slice_axis"](embedded, length, 3, "NTC", False, "cell_")[-1] * scale

    predictor, weights = serving(network)
    assert_serves(predictor, network, weights, [(2, 9)])
    for fixed in (Predictor(network(5, scale=5), weights), Predictor(network(2), weights)):
        with pytest.raises(mxfix.ShapeError):
            fixed(words(2, 9))


def test_a_crop_to_the_old_length_never_cuts_a_request_short():
    def network(length):
        return mx.rnn.GRUCell(2).unroll(length, S.slice(S.var("data"), (0, 0), (None, length)), merge_outputs=True)[0]

    weights = weights_for(network(12), data=(2, 12, 3))
    with pytest.raises(mxfix.ShapeError):
        Predictor(network(12), weights)(draw(2, 15, 3))


def mean_of_steps(length):
    return S.sum(steps_of(length), axis=1) / length


def test_a_constant_that_may_be_the_length_is_refused_with_the_reason():
    predictor, weights = serving(mean_of_steps)
    assert "length: fixed at 5 steps" in repr(predictor)
    with pytest.raises(mxfix.UnrollError, match=r"applies the constant 5[\s\S]*saved for 5 steps"):
        predictor(words(2, 10))
    assert_serves(predictor, mean_of_steps, weights, [(3, 5)])
    vouched = Predictor(mean_of_steps(5), weights, length_free="_div_scalar")
    assert_serves(vouched, lambda length: S.sum(steps_of(length), axis=1) / 5, weights, [(1, 8)])


FOLLOWERS = {
    "mean": mean_of_steps,
    "root": lambda length: S.sum(steps_of(length), axis=1) * (3 / np.sqrt(length)),
    "last": lambda length: S.slice_axis(steps_of(length), axis=1, begin=length - 1, end=length),
    "unfolded": lambda length: S.reshape(tagger(length), (-1, length, 5)),
    "flattened": lambda length: S.reshape(steps_of(length), (-1, 4 * length)),
    "agreed": lambda length: S.clip(steps_of(length), -0.1, 0.1),
}


@pytest.mark.parametrize("name", FOLLOWERS)
def test_buckets_show_which_constants_follow_the_length(name):
    network = FOLLOWERS[name]
    weights = weights_for(network(5), data=(2, 5))
    predictor = Predictor({f"key {length}": network(length) for length in (2, 4, 6)}, weights)
    assert ("length: free" in repr(predictor)) == FUSES
    assert_serves(predictor, network, weights, [(3, 1), (1, 2), (2, 5), (4, 9)])


@needs(1, 6)
def test_the_checkpoint_of_a_bucketing_module(tmp_path):
    module = mx.mod.BucketingModule(lambda length: (mean_of_steps(length), ["data"], []), default_bucket_key=6)
    module.bind([("data", (2, 6))])
    module.init_params(mx.init.Normal(0.5))
    module.switch_bucket(4, [("data", (2, 4))])
    module.save_checkpoint(str(tmp_path / "buckets"), 1)
    assert_serves(Predictor.load(tmp_path / "buckets", 1), mean_of_steps, module.get_params()[0], [(1, 4), (3, 9)])


def test_the_length_is_measured_only_on_inputs_that_are_laid_out_as_expected():
    def network(length):
        pairs = S.reshape(S.var("data"), (0, -1, 6))
        return S.add_n(*mx.rnn.GRUCell(2).unroll(length, pairs, merge_outputs=False)[0]) / length

    weights = weights_for(network(4), data=(2, 4, 6))
    predictor = Predictor({length: network(length) for length in (4, 6)}, weights)
    for data in (draw(2, 7, 6), draw(2, 14, 3)):
        assert_close(predictor(data), written(network(7), weights, data=data))


def test_buckets_that_are_not_one_network_serve_only_their_own_lengths():
    def network(length):
        return S.Activation(steps_of(length), act_type="tanh" if length > 5 else "relu")

    weights = weights_for(network(5), data=(2, 5))
    predictor = Predictor({length: network(length) for length in (4, 6, 7)}, weights)
    assert_serves(predictor, network, weights, [(3, 4), (1, 6)])
    with pytest.raises(mxfix.UnrollError, match="saved for 4, 6, 7 steps"):
        predictor(words(2, 5))


def test_buckets_without_loops_need_trained_on_unless_they_hold_their_keys():
    def network(length):
        return S.sum(S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=3, name="embed"), axis=1) / length

    weights, shapes = weights_for(network(5), data=(2, 5)), [(1, 1), (2, 3), (3, 8), (2, 11)]
    assert_serves(Predictor({length: network(length) for length in (3, 8)}, weights), network, weights, shapes)
    by_length_plus_one = {length + 1: network(length) for length in (3, 7, 8)}
    with pytest.raises(mxfix.ShapeError, match="trained_on"):
        Predictor(by_length_plus_one, weights)(words(2, 8))
    assert_serves(Predictor(by_length_plus_one, weights, trained_on=(2, 8)), network, weights, shapes)
    with pytest.raises(mxfix.ShapeError, match="constant 8"):
        Predictor(network(8), weights, trained_on={"data": (2, 8)})(words(2, 3))


def operator_steps(length):
    embedded = S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=3, name="embed")
    return mx.rnn.FusedRNNCell(4, prefix="fused_").unroll(length, embedded, merge_outputs=True)[0]


def unfolded(steps, shape):
    return S.reshape(S.FullyConnected(S.reshape(steps, (-1, 4)), num_hidden=3, name="score"), shape)


HOLD_THE_LENGTH = {
    "mean": lambda steps, length: S.sum(steps, axis=1) / length,
    "root": lambda steps, length: S.sum(steps * length**-0.5, axis=1),
    "last": lambda steps, length: S.max(steps, axis=1, keepdims=True) + S.slice_axis(steps, 1, length - 1, length),
    "taken": lambda steps, length: S.take(steps, S.full((1,), length - 1), axis=1),
    "attention": lambda steps, length: S.softmax(S.sum(steps.reshape((-1, 4)), 1, keepdims=True).reshape((-1, length))),
    "unfolded": lambda steps, length: unfolded(steps, (-1, length, 3)),
}


@needs(1, 3)
@pytest.mark.filterwarnings("ignore:NTC layout")
@pytest.mark.parametrize("name", HOLD_THE_LENGTH)
def test_the_length_shows_behind_an_operator_that_takes_any(name):
    def network(length):
        return HOLD_THE_LENGTH[name](operator_steps(length), length)

    predictor, weights = serving(network)
    with pytest.raises(mxfix.ShapeError, match="length_free="):
        predictor(words(2, 10))
    assert_serves(predictor, network, weights, [(3, 5)])
    if name != "taken":  # an index has no form that follows the length
        buckets = Predictor({length: network(length) for length in (5, 6)}, weights)
        assert_serves(buckets, network, weights, [(1, 1), (3, 5), (2, 10)])


def test_a_window_as_long_as_the_training_never_cuts_a_request_short():
    def network(length):
        channels = S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=3, name="embed").transpose((0, 2, 1))
        pooled = S.Pooling(S.expand_dims(channels, 3), kernel=(length, 1), stride=(length, 1), pool_type="max")
        return S.FullyConnected(pooled, num_hidden=2, name="score")

    for length in (6, 9):
        predictor, weights = serving(network)
        with pytest.raises(mxfix.ShapeError, match="length_free="):
            predictor(words(2, length))
        assert_serves(predictor, network, weights, [(3, 5)])


@pytest.mark.parametrize("time", [0, 1])
def test_a_mean_over_vectors_shows_its_time_axis_and_its_length(time):
    def network(length):
        return S.sum(S.FullyConnected(S.var("data"), num_hidden=2, flatten=False, name="dense"), axis=time) / length

    weights, sequences = weights_for(network(5), data=(5, 5, 3)), [draw(length, 3) for length in (7, 1, 7)]
    with pytest.raises(mxfix.ShapeError, match="length_free="):
        Predictor(network(5), weights).each(sequences)
    results = Predictor({length: network(length) for length in (4, 5)}, weights).each(sequences)
    for sequence, result in zip(sequences, results):
        assert_close(result, written(network(len(sequence)), weights, data=np.expand_dims(sequence, 1 - time))[0])


@needs(1, 3)
@pytest.mark.filterwarnings("ignore:NTC layout")
def test_a_divisor_can_be_shown_not_to_be_the_length():
    def network(length):
        return S.sum(operator_steps(length), axis=1) / 10

    weights = weights_for(network(5), data=(2, 5))
    with pytest.raises(mxfix.ShapeError, match="constant 10"):
        Predictor(network(5), weights, trained_on=(2, 5))(words(3, 8))
    for predictor in [
        Predictor(network(5), weights, length_free="_div_scalar"),
        Predictor({length: network(length) for length in (5, 6)}, weights),
    ]:
        assert_serves(predictor, network, weights, [(3, 8)])


@pytest.mark.filterwarnings("ignore:NTC layout")
@pytest.mark.parametrize("steps", [steps_of, pytest.param(operator_steps, marks=needs(1, 3))])
def test_rows_are_unfolded_by_the_batch_size_of_the_request(steps):
    predictor, weights = serving(lambda length: unfolded(steps(length), (4, -1, 3)), 8, (4, 8))
    assert_serves(predictor, lambda length: unfolded(steps(length), (-1, length, 3)), weights, [(2, 8), (1, 1), (3, 4)])


def test_features_as_many_as_the_steps_are_no_mask():
    def network(length):
        masked = S.broadcast_mul(steps_of(length), S.expand_dims(S.var("mask"), 2))
        return S.FullyConnected(S.concat(S.max(masked, axis=1), S.var("extra")), num_hidden=2, name="score")

    weights = weights_for(network(5), data=(2, 5), mask=(2, 5), extra=(2, 5))
    predictor = Predictor(network(5), weights, trained_on={"data": (2, 5), "mask": (2, 5), "extra": (2, 5)})
    arrays = {"data": words(3, 9), "mask": draw(3, 9), "extra": draw(3, 5)}
    assert_close(predictor(**arrays), written(network(9), weights, **arrays))
    assert "length: fixed" not in repr(predictor)


@needs(1, 5)
def test_a_gluon_export_with_the_rnn_operator(tmp_path):
    block = mx.gluon.nn.HybridSequential()
    block.add(mx.gluon.rnn.LSTM(4, 2, bidirectional=True, input_size=3), mx.gluon.nn.Dense(2, flatten=False))
    block.initialize(mx.init.Normal(0.5))
    block.hybridize()
    block(mx.nd.ones((5, 2, 3)))
    block.export(str(tmp_path / "gluon"))
    predictor, sequences = Predictor.load(tmp_path / "gluon", 0), [draw(length, 3) for length in (1, 7, 7)]
    assert "length: free" in repr(predictor)
    for sequence, result in zip(sequences, predictor.each(sequences)):
        assert_close(result, block(mx.nd.array(sequence[:, None])).asnumpy()[:, 0])


@pytest.mark.parametrize("trained_on", [None, [mx.io.DataDesc("data", (6, 5))]])
def test_a_batch_size_that_is_written_into_the_graph(trained_on):
    def network(length, rows):
        steps = steps_of(length, begin_state=[S.zeros((rows, 4))] * 2, merge=False)
        return S.FullyConnected(S.reshape(steps[-1], (rows, -1)), num_hidden=2, name="score")

    weights, data = weights_for(network(5, 6), data=(6, 5)), words(3, 7)
    predictor = Predictor(network(5, 6), weights, trained_on=trained_on)
    assert_close(predictor(data), written(network(7, 3), weights, data=data))


def test_a_convolutional_network_at_any_image_size_on_its_own_copy_of_the_weights():
    features = S.BatchNorm(S.Convolution(S.var("data"), kernel=(3, 3), num_filter=2))
    network = S.SoftmaxOutput(S.Dropout(features), multi_output=True)
    weights, image = weights_for(network, data=(1, 3, 5, 5)), draw(2, 3, 6, 9)
    predictor, right = Predictor(network, weights), written(network, weights, data=image)
    for weight in weights.values():
        weight[:] = 0
    predictor(image)[:] = 0
    with mx.autograd.record():
        assert_close(predictor(image), right)
    assert_close(predictor.each(image), right)
    with pytest.raises(mxfix.ShapeError, match="convolution"):
        predictor(draw(1, 4, 5, 5))


@pytest.fixture(scope="module")
def served_tagger():
    return serving(tagger)


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ([], {}, r"takes \['data'\]"),
        ([[[1]]], {"data": [[1]]}, r"takes \['data'\]"),
        ([], {"words": [[1]]}, "words"),
        ([[[1, 2], [3]]], {}, "not an array of numbers"),
        ([[["a"]]], {}, "not an array of numbers"),
        ([np.zeros((2, 0))], {}, "empty axis"),
        ([3], {}, "single number"),
        ([[1, 2, 3]], {}, r"cannot run 'data' of shape \(3,\)"),
        ([np.zeros((2, 5, 2))], {}, r"for instance, 'data' of shape \(2, 5\)"),
        ([[[1, VOCAB]]], {}, f"word id {VOCAB}"),
        ([[[np.nan]]], {}, "word id nan"),
    ],
)
@pytest.mark.filterwarnings("ignore:Creating an ndarray from ragged")
def test_a_bad_request_is_refused_and_the_next_one_runs(served_tagger, arrays, named, message):
    predictor, weights = served_tagger
    with pytest.raises(mxfix.MxfixError, match=message):
        predictor(*arrays, **named)
    assert_serves(predictor, tagger, weights, [(2, 3)])


def test_features_of_another_width_are_refused_by_the_fused_graph():
    def network(length):
        return mx.rnn.GRUCell(2).unroll(length, S.var("data"), merge_outputs=True)[0]

    predictor, _ = serving(network, shape=(2, 5, 3))
    with pytest.raises(mxfix.ShapeError, match=r"\(2, 7, 4\)"):
        predictor(draw(2, 7, 4))
    assert predictor(draw(2, 7, 3)).shape == (2, 7, 2)


def test_a_length_beyond_the_sequence_is_refused():
    predictor, data = Predictor(S.SequenceLast(S.var("x"), S.var("n"), use_sequence_length=True), {}), draw(3, 2, 4)
    with pytest.raises(mxfix.ShapeError, match="length 4"):
        predictor(data, n=[1, 4])
    assert_close(predictor(data, n=[1, 3]), [data[0, 0], data[2, 1]])


@pytest.mark.parametrize(
    "cell",
    [
        lambda x, h, gate: S.tanh(x + S.log_softmax(h)),
        lambda x, h, gate: S.tanh(x + S.concat(*(S.slice_axis(h, axis=1, begin=at, end=at + 2) for at in (2, 0)))),
        lambda x, h, gate: S.tanh(S.broadcast_mul(S.relu(gate), h) + x),
    ],
)
def test_the_state_of_a_hand_written_cell_starts_at_zero(cell):
    weights = {"wide": mx.nd.array(draw(4, 3)), "narrow": mx.nd.array(draw(1, 3)), "back": mx.nd.array(draw(4, 4))}
    state, variables = S.var("start"), {name: S.var(name) for name in weights}

    def layer(x, name):
        return S.FullyConnected(x, variables[name], num_hidden=len(weights[name]), no_bias=True)

    for step in S.split(S.var("data"), num_outputs=5, axis=1, squeeze_axis=True):
        state = cell(layer(step, "wide") + layer(state, "back"), state, layer(step, "narrow"))
    data = draw(2, 5, 3)
    assert_close(Predictor(state, weights)(data), written(state, weights, data=data, start=np.zeros((2, 4))))


def test_files_that_do_not_make_a_model_are_refused_by_name(tmp_path):
    prefix = str(tmp_path / "model")
    with pytest.raises(FileNotFoundError, match=r"model-symbol\.json"):
        Predictor.load(prefix, 0)
    mx.model.save_checkpoint(prefix, 0, tagger(5), {"other_weight": mx.nd.ones((1,))}, {})
    with pytest.raises(mxfix.CheckpointError, match="embed_weight"):
        Predictor.load(prefix, 0)
    (tmp_path / "model-symbol.json").write_text(tagger(5).tojson()[:100])
    with pytest.raises(mxfix.CheckpointError, match=r"model-symbol\.json is not a graph"):
        Predictor.load(prefix, 0)


@needs(1, 6)
def test_a_graph_runs_under_the_shape_semantics_that_it_was_written_for(tmp_path):
    classic, weights = serving(tagger)
    data, features = words(3, 7), draw(2, 3)
    mx.npx.set_np()
    try:
        block = mx.gluon.nn.Dense(2)
        block.initialize()
        block.hybridize()
        right = block(mx.np.array(features)).asnumpy()
        block.export(str(tmp_path / "dense"))
        found = classic(data)
    finally:
        mx.npx.reset_np()
    assert_close(found, written(tagger(7), weights, data=data))
    assert_close(Predictor.load(tmp_path / "dense", 0)(features), right)


def test_an_edge_that_would_end_the_process_is_refused(tmp_path):
    document = json.loads(tagger(5).tojson())
    document["heads"][0][1] = 7
    (tmp_path / "model-symbol.json").write_text(json.dumps(document))
    with pytest.raises(mxfix.CheckpointError, match="has no output 7"):
        Predictor.load(tmp_path / "model", 0)
    document["heads"][0][1] = 0
    document["nodes"][-1]["inputs"][0][0] = len(document["nodes"]) - 1
    (tmp_path / "model-symbol.json").write_text(json.dumps(document))
    with pytest.raises(mxfix.CheckpointError, match="in a circle"):
        Predictor.load(tmp_path / "model", 0)
    document["nodes"][0]["name"] = None
    (tmp_path / "model-symbol.json").write_text(json.dumps(document))
    with pytest.raises(mxfix.CheckpointError, match="name is not plain text"):
        Predictor.load(tmp_path / "model", 0)


def test_threads_get_their_own_answers():
    predictor, weights = serving(tagger)
    requests = [words(1 + each % 3, 1 + each % 5) for each in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor, requests))
    for data, result in zip(requests, results):
        assert_close(result, written(tagger(data.shape[1]), weights, data=data))


def test_what_is_kept_stays_within_bounds(monkeypatch):
    monkeypatch.setattr("mxfix.tools.serving.runner.MOST_SHAPES", 3)
    monkeypatch.setattr("mxfix.tools.serving.runner.MOST_OPERATORS", 500)

    def network(length):
        return S.Group(steps_of(length, merge=False))

    predictor, weights = serving(network)
    assert_serves(predictor, network, weights, [(2, 3), (2, 4), (2, 6), (2, 3), (1, 3), (2, 4)])
    assert len(predictor._runner._plans) == 3
    assert len(predictor._runner._programs) <= 2


class Doubling(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)


@mx.operator.register("serving_doubling")
class DoublingProperties(mx.operator.CustomOpProp):
    def __init__(self, **_of_a_loop):
        super().__init__()

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Doubling()


def convolved(data, weight):
    return mx.sym.Convolution(data, weight, num_filter=16, kernel=(3, 3), no_bias=True, name="conv")


def in_a_loop(double, data, weight):
    return mx.sym.contrib.foreach(lambda x, _: (double(convolved(x, weight)), []), data.expand_dims(0), [])[0]


BESIDE_A_CONVOLUTION = {
    "behind it": lambda double, data, weight: double(convolved(data, weight)),
    "on its weight": lambda double, data, weight: mx.sym.broadcast_add(
        convolved(data, weight), double(weight)[0].sum()
    ),
    "in a loop": in_a_loop,
    "fused": lambda double, data, weight: double(convolved(data, weight)).get_backend_symbol("MKLDNN"),
}


@needs(1, 8)
@pytest.mark.parametrize("name", BESIDE_A_CONVOLUTION)
def test_a_custom_operator_reads_the_values_that_mkldnn_has_laid_out(name):
    weights = {"weight": draw(16, 16, 3, 3)}
    custom, plain = (
        mxfix.Predictor(
            BESIDE_A_CONVOLUTION[name](double, mx.sym.var("data"), mx.sym.var("weight", shape=(16, 16, 3, 3))),
            weights,
            trained_on={"data": (2, 16, 12, 12)},
        )
        for double in (lambda x: mx.sym.Custom(x, op_type="serving_doubling"), lambda x: x * 2)
    )
    for image in (draw(2, 16, 12, 12) + at for at in range(20)):
        np.testing.assert_allclose(custom(image), plain(image), rtol=1e-3, atol=1e-3)
