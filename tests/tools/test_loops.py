"""A loop that cannot be fused is one graph for every length, in the predictor and in ONNX."""

import importlib.util
import re

import loops
import mxnet as mx
import numpy as np
import pytest
from composed import IDS, VOCAB, compose
from hypothesis import settings
from loops import NETWORKS, inputs_for, shapes_of
from models import VERSION, draw, refused
from oracles import assert_close, weights_for, written

import mxfix
from mxfix import Predictor
from mxfix.graph.analysis import Analysis
from mxfix.tools.serving.saved_graph import objection

S = mx.sym
pytestmark = pytest.mark.skipif(VERSION < (1, 3), reason="there is no foreach")
EXPORTS = VERSION >= (1, 9) and importlib.util.find_spec("onnxruntime") is not None
exports = pytest.mark.skipif(not EXPORTS, reason="needs MXNet 1.9 and ONNX Runtime")


def trained(network, length=6):
    shapes = shapes_of(inputs_for(network(length), 4, length))
    weights = weights_for(network(length), **shapes)
    return Predictor(network(length), weights, trained_on=shapes), weights, shapes


def exported(predictor, folder, shapes, **options):
    import onnxruntime

    predictor.to_onnx(folder / "model.onnx", **options, **shapes)
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"))
    types = {each.name: "int64" if "int" in each.type else "float32" for each in session.get_inputs()}
    return lambda **arrays: session.run(None, {name: arrays[name].astype(types[name]) for name in types})


def operators(predictor):
    network = predictor._network
    return [node.op for node in network.free(network.example).analysis.graph.nodes]


@pytest.mark.parametrize("name", NETWORKS)
def test_one_graph_serves_every_length(name):
    network = NETWORKS[name]
    predictor, weights, _ = trained(network)
    assert "length: free" in repr(predictor) and "_foreach" in operators(predictor)
    for rows, length in [(1, 1), (3, 2), (2, 13)]:
        arrays = inputs_for(network(6), rows, length)
        assert_close(predictor(**arrays), written(network(length), weights, **arrays))
    assert len(predictor._runner._programs) == 1 or name == "running_maximum"


@exports
@pytest.mark.parametrize("name", NETWORKS)
def test_the_file_takes_every_length(name, tmp_path):
    network = NETWORKS[name]
    predictor, weights, shapes = trained(network)
    run = exported(predictor, tmp_path, shapes)
    for rows, length in [(1, 1), (3, 2), (2, 13)]:
        arrays = inputs_for(network(6), rows, length)
        assert_close(run(**arrays)[0], written(network(length), weights, **arrays))


@pytest.mark.parametrize("name", ["attention by product", "attention by a layer"])
def test_a_decoder_and_its_encoder_have_lengths_of_their_own(name, tmp_path):
    network = NETWORKS[name]
    predictor, weights, shapes = trained(network, loops.SOURCE)
    runs = [predictor, *([exported(predictor, tmp_path, shapes)] if EXPORTS else [])]
    for length, source in [(3, 11), (9, 1), (4, 4)]:
        arrays = inputs_for(network(6), 2, length, source)
        for run in runs:
            assert_close(
                np.reshape(run(**arrays), (2, length, -1)), written(network(length, source), weights, **arrays)
            )
    assert len(predictor._runner._programs) == 1


def test_cells_are_still_fused_and_a_step_s_own_work_is_done_outside_the_loop():
    predictor, _, _ = trained(loops.stack_with_a_fused_layer)
    found = operators(predictor)
    assert (found.count("RNN"), found.count("_foreach"), found.count("FullyConnected")) == (1, 2, 3)


def test_outputs_that_are_listed_step_by_step_come_from_one_graph(tmp_path):
    def network(length):
        return S.Group([S.softmax(step) for step in loops.run(loops.cells.peepholes, loops.steps_of(length))])

    predictor, weights, shapes = trained(network)
    assert "length: free" in repr(predictor)
    data = draw(2, 9, 3)
    assert_close(predictor(data), written(network(9), weights, data=data))
    assert_close(predictor.each(list(data))[1], np.array(written(network(9), weights, data=data))[:, 1])
    if EXPORTS:
        with refused("one output for each step", error=mxfix.ExportError):
            exported(predictor, tmp_path, shapes)


def test_each_runs_rows_together_through_a_loop_that_keeps_them_apart():
    predictor, weights, _ = trained(loops.zoneout)
    data = draw(3, 8, 3)
    assert_close(predictor.each(list(data)), written(loops.zoneout(8), weights, data=data))
    assert [program.keeps_rows_apart for program in predictor._runner._programs.values()] == [True]


def test_each_runs_rows_alone_through_a_loop_that_mixes_them():
    def centred(w, x, h):
        new = S.tanh(w.dense("x", x) + w.dense("h", h))
        return (S.broadcast_sub(2 * new, S.mean(new, axis=0, keepdims=True)),)

    predictor, weights, _ = trained(loops.of_cell(centred))
    data = draw(3, 8, 3)
    assert_close(predictor.each(list(data))[2], written(loops.of_cell(centred)(8), weights, data=data[2:])[0])


def test_a_length_that_a_step_reads_is_checked():
    lengths = S.var("lengths")

    def cell(w, x, h):
        both = S.stack(S.tanh(w.dense("x", x) + w.dense("h", h)), x)
        return (S.SequenceLast(both, lengths, use_sequence_length=True),)

    symbol = loops.of_cell(cell)(5)
    shapes = {"data": (4, 5, 3), "lengths": (4,)}
    predictor = Predictor(symbol, weights_for(symbol, **shapes), trained_on=shapes)
    assert "length: free" in repr(predictor)
    with refused("lengths", "7", error=mxfix.ShapeError):
        predictor(data=draw(2, 8, 3), lengths=[1, 7])


def test_a_reshape_inside_a_loop_may_not_change_the_number_of_values():
    data = S.var("data")
    symbol = S.contrib.foreach(lambda x, states: (S.reshape(x, (4, 3)), states), data, [])[0]
    assert objection(Analysis(symbol), {"data": (7, 2, 6)}) is None
    assert re.search("6 values|Target shape size", objection(Analysis(symbol), {"data": (7, 2, 3)}))


def test_a_loop_that_gives_other_results_on_a_trial_is_not_used(monkeypatch):
    monkeypatch.setattr("mxfix.transforms.fuse.rolling.reverse_time", lambda value: value)
    predictor, weights, _ = trained(loops.both_directions)
    assert "other results on a trial" in repr(predictor)
    data = draw(2, 9, 3)
    assert_close(predictor(data), written(loops.both_directions(9), weights, data=data))


@exports
@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), (2, False), (2, True)])
def test_an_lstm_with_a_projection_is_exported(layers, bidirectional, tmp_path):
    block = mx.gluon.rnn.LSTM(5, layers, "NTC", bidirectional=bidirectional, projection_size=2, input_size=3)
    block.initialize(mx.init.Uniform(0.8))
    for parameter in block.collect_params(".*bias").values():
        parameter.set_data(mx.nd.array(draw(*parameter.shape)))
    run = exported(Predictor(block(S.var("data")), block.collect_params()), tmp_path, {"data": (4, 6, 3)})
    for shape in [(1, 1, 3), (3, 11, 3)]:
        data = draw(*shape)
        assert_close(run(data=data)[0], block(mx.nd.array(data)).asnumpy())


@exports
def test_a_foreach_may_hold_another_look_up_words_and_scan_a_vector(tmp_path):
    table, words = S.var("table", shape=(VOCAB, 3)), S.var("words")

    def outer(step, states):
        ids, weight = step
        vectors = S.broadcast_mul(S.Embedding(ids, table, input_dim=VOCAB, output_dim=3), weight)
        _, (total,) = S.contrib.foreach(
            lambda x, inner: ([], [S.tanh(inner[0] + x)]), S.stack(vectors, -vectors), states
        )
        return S.broadcast_add(total, S.sum(table, axis=0)), [total]

    start = S.broadcast_mul(S.sum(S.zeros_like(words), axis=0).expand_dims(1), S.ones((1, 3)))
    symbol = S.contrib.foreach(outer, [words, S.mean(words > 3, axis=1)], [start])[0]
    weights = weights_for(symbol, words=(6, 4))
    run = exported(Predictor(symbol, weights), tmp_path, {"words": (6, 4)})
    ids = np.random.randint(0, VOCAB, (9, 2))
    assert_close(run(words=ids)[0], written(symbol, weights, words=ids))


@pytest.mark.parametrize("seed", range(settings().max_examples // 5))
def test_seeded_networks_give_the_same_numbers_as_loops(seed, tmp_path):
    cell = ["zoneout", "gluon zoneout", "masked", "leaky", "clipped", "hand-written slice"][seed % 6]
    network = compose(seed)._replace(cell=cell)
    if network.hides_length or network.head == "ctc":
        network = network._replace(front="words", head="tagger")
    shapes = {name: shape for name, shape in network.shapes(network.old).items() if name != "label"}
    weights = weights_for(network.build(network.old), **network.shapes(network.old))
    predictor = Predictor(network.build(network.old), weights, trained_on=shapes)
    if "length: free" not in repr(predictor):
        assert "not fused" not in repr(predictor) and "trial" not in repr(predictor)
        return
    arrays = {
        name: np.random.randint(0, VOCAB, shape) if name in IDS else draw(*shape)
        for name, shape in network.shapes(network.new).items()
    }
    right = np.array(written(network.build(network.new), weights, **arrays))
    arrays.pop("label", None)
    assert_close(np.reshape(predictor(**arrays), right.shape), right)
    if EXPORTS and network.head != "each step":
        try:
            run = exported(predictor, tmp_path, shapes)
        except mxfix.ExportError as error:  # a mask may be shorter than the frames, and a reshape may hold a size
            assert "cannot be freed" in str(error)
        else:
            assert_close(run(**arrays)[0], right)


def test_a_slice_that_begins_past_the_end_is_refused():
    symbol = S.slice(S.var("data"), (None, 2), (None, None), name="skip")
    predictor = Predictor(symbol, {}, trained_on={"data": (2, 6)})
    with refused("skip|empty", error=mxfix.ShapeError):
        predictor(draw(2, 2))
