"""Checkpoints as they are found: with losses of every kind, from other runs, and from MXNet 0.x."""

import json
import os

import cells
import loops
import mxnet as mx
import numpy as np
import pytest
from models import draw, refused
from oracles import assert_close, weights_for, written
from test_serving import serving, steps_of, tagger, words

import mxfix
from mxfix import Predictor

S = mx.sym
DATA, LABEL = S.var("data"), S.var("label")


def detector():
    """For training, and the boxes for deployment."""

    def head(name, width):
        return S.flatten(S.transpose(S.Convolution(DATA, kernel=(1, 1), num_filter=width, name=name), (0, 2, 3, 1)))

    scores, offsets = S.transpose(S.reshape(head("cls", 3), (0, -1, 3)), (0, 2, 1)), head("loc", 4)
    anchors = S.contrib.MultiBoxPrior(DATA, sizes=(0.4,))
    target, mask, classes = S.contrib.MultiBoxTarget(anchors, LABEL, scores)
    chances = S.SoftmaxOutput(scores, classes, multi_output=True, name="chances")
    shown = [classes, S.contrib.MultiBoxDetection(chances, offsets, anchors)]
    outputs = [chances, S.MakeLoss(mask * (offsets - target)), *(S.MakeLoss(each, grad_scale=0) for each in shown)]
    return S.Group(outputs), S.contrib.MultiBoxDetection(S.softmax(scores, axis=1), offsets, anchors)


def test_a_detector_gives_its_boxes_and_takes_no_label():
    training, deployed = detector()
    weights, data = weights_for(deployed, data=(1, 2, 3, 3)), draw(1, 2, 3, 3)
    chances, boxes = Predictor(training, weights)(data)
    assert chances.shape == (1, 3, 9)
    assert_close(boxes, written(deployed, weights, data=data))


def test_a_module_takes_the_boxes_of_a_detector_for_a_label(tmp_path):
    training, deployed = detector()
    weights, data = weights_for(deployed, data=(1, 2, 3, 3)), draw(2, 2, 3, 3)
    mx.model.save_checkpoint(str(tmp_path / "ssd"), 0, training, weights, {})
    module = mx.mod.Module.load(str(tmp_path / "ssd"), 0, label_names=None)
    module.bind([("data", data.shape)], [("label", (2, 1, 5))], for_training=False)
    module.forward(mx.io.DataBatch([mx.nd.array(data)], [-mx.nd.ones((2, 1, 5))]))
    assert_close(module.get_outputs()[3].asnumpy(), written(deployed, weights, data=data))
    assert sorted(module.get_params()[0]) == sorted(weights)


@pytest.mark.parametrize("show", [lambda x: S.MakeLoss(x, grad_scale=0), lambda x: S.make_loss(S.BlockGrad(x))])
def test_what_is_only_shown_is_returned_unless_it_reads_a_label(show):
    scores = S.FullyConnected(DATA, num_hidden=2, name="score")
    scaled, error = S.broadcast_mul(scores, S.var("scale", shape=(1,))), S.square(scores - LABEL)
    symbol = S.Group([S.MakeLoss(error + scaled), show(error), show(scaled)])
    weights, data = weights_for(symbol, data=(2, 3)), draw(4, 3)
    assert_close(Predictor(symbol, weights)(data), written(scaled, weights, data=data))


def test_a_shown_prediction_may_read_an_input_that_joins_behind_the_last_layer():
    boxes = S.FullyConnected(DATA, num_hidden=2, name="offsets") + S.var("anchors")
    symbol = S.Group([S.MakeLoss(S.square(boxes - LABEL)), S.MakeLoss(boxes, grad_scale=0)])
    weights, inputs = weights_for(boxes, data=(2, 3), anchors=(2, 2)), {"data": draw(4, 3), "anchors": draw(4, 2)}
    assert_close(Predictor(symbol, weights)(**inputs), written(boxes, weights, **inputs))


@pytest.mark.parametrize("fused", [False, True])
def test_beside_final_states_what_the_loss_reads_is_returned(fused):
    if fused and mx.__version__ < "1.3":
        pytest.skip("the RNN operator does not run")
    cell = mx.rnn.FusedRNNCell(3, prefix="lstm_", get_next_state=True) if fused else mx.rnn.LSTMCell(3, prefix="lstm_")
    steps, states = cell.unroll(5, DATA, layout="TNC", merge_outputs=True)
    chances = S.log_softmax(S.FullyConnected(steps, num_hidden=4, flatten=False, name="score"))
    symbol = S.Group([*map(S.BlockGrad, states), S.make_loss(-S.pick(chances, LABEL))])
    weights, data = weights_for(chances, data=(5, 2, 3)), draw(5, 2, 3)
    for found, right in zip(Predictor(symbol, weights)(data), written(S.Group([*states, chances]), weights, data=data)):
        assert_close(found, right)
    assert len(Predictor(symbol, weights)(data)) == 3


def leaky(w, x, h, c):
    c = 0.9 * c + S.tanh(w.dense("x", x) + w.dense("h", h))
    return S.tanh(c), c


@pytest.mark.parametrize("cell", [cells.peepholes, cells.masked, leaky])
@pytest.mark.parametrize("is_saved", [False, True])
def test_the_states_of_hand_written_cells_start_at_zero(cell, is_saved):
    def network(length):
        return S.stack(*cells.unrolled(cell, loops.steps_of(length), start=S.var)[0], axis=1)

    names = [f"cell_{name}" for name in cell.__code__.co_varnames[2 : cell.__code__.co_argcount]]
    starts, data = {name: np.zeros((4, 3)) for name in names}, draw(4, 8, 3)
    weights = weights_for(network(6), data=(2, 6, 3), **dict.fromkeys(names, (2, 3)))
    stored = {name: mx.nd.zeros((2, 3)) for name in names if is_saved}
    assert_close(Predictor(network(6), {**weights, **stored})(data), written(network(8), weights, data=data, **starts))


@pytest.mark.parametrize("start", [S.var, lambda name: S.zeros((0, 3))])
@pytest.mark.parametrize("contexts", [[], ["context"]])
def test_inputs_that_are_joined_to_a_state_are_no_states(start, contexts):
    def network(length):
        w, h, steps, context = cells.Weights("cell_"), start("h"), [], list(map(S.var, contexts))
        masks = S.split(S.var("mask"), num_outputs=length, axis=1)
        for x, mask in zip(loops.steps_of(length), masks):
            gate = S.sigmoid(
                w.dense("gate", S.concat(x, *context, h)) + S.broadcast_mul(h, w("peep_weight", shape=(1, 3)))
            )
            new = S.tanh(w.dense("new", S.concat(x, *context, gate * h)))
            h = S.broadcast_mul(mask, new) + S.broadcast_mul(1 - mask, h)
            steps.append(h)
        return S.stack(*steps, axis=1)

    inputs = {"data": draw(2, 6, 3), "mask": draw(2, 6), **{name: draw(2, 4) for name in contexts}}
    starts = {name: np.zeros((2, 3)) for name in ["h"] if name in network(6).list_arguments()}
    weights = weights_for(network(6), **{name: each.shape for name, each in {**inputs, **starts}.items()})
    predictor = Predictor(network(6), weights, trained_on={name: each.shape for name, each in inputs.items()})
    assert f"inputs={['mask', 'data', *contexts]}" in repr(predictor)
    assert_close(predictor(**inputs), written(network(6), weights, **inputs, **starts))


def small_cnn():
    first = S.BatchNorm(S.Convolution(DATA, kernel=(3, 3), num_filter=4, name="first"), name="norm")
    second = S.Convolution(S.relu(first), kernel=(1, 1), num_filter=2, name="second")
    return S.FullyConnected(S.FullyConnected(second, num_hidden=6, name="hidden"), num_hidden=2, name="score")


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("first_weight", (4, 1, 5, 5)),
        ("norm_moving_var", (5,)),
        ("second_weight", (2, 3, 1, 1)),
        ("hidden_bias", (7,)),
        ("score_weight", (2, 5)),
    ],
)
def test_a_weight_that_cannot_fit_is_refused_at_loading(name, shape):
    weights = weights_for(small_cnn(), data=(1, 1, 5, 5))
    with refused(name, error=mxfix.CheckpointError):
        Predictor(small_cnn(), {**weights, name: mx.nd.ones(shape)})


def test_a_weight_that_only_this_request_contradicts_is_named():
    with refused("hidden_weight"):
        Predictor(small_cnn(), weights_for(small_cnn(), data=(1, 1, 5, 5)))(draw(1, 1, 6, 6))


def test_files_may_have_any_names(tmp_path):
    _, weights = serving(tagger)
    graph, params, ids = tmp_path / "réseau.txt", tmp_path / "权重.bin", words(2, 7)
    tagger(5).save(str(graph))
    mx.nd.save(str(params), weights)
    for arguments in [(graph, params), (str(graph), weights), (tagger(5), params), ({5: graph, 6: tagger(6)}, params)]:
        assert_close(Predictor(*arguments)(ids), written(tagger(7), weights, data=ids))
    with pytest.raises(FileNotFoundError, match="absent"):
        Predictor(tmp_path / "absent.json", params)


def ending_in(activation):
    return lambda length: S.Activation(S.Activation(steps_of(length), activation) + 1, "softrelu")


def test_a_graph_that_another_run_left_is_not_mixed_in(tmp_path):
    prefix, ours, theirs, ids = str(tmp_path / "model"), ending_in("tanh"), ending_in("sigmoid"), words(2, 6)
    _, weights = serving(ours)
    mx.nd.save(f"{prefix}.buckets", [mx.nd.array([5, 7])])
    for length in (5, 7):
        ours(length).save(f"{prefix}-{length}-symbol.json")
    wider = S.Embedding(DATA, input_dim=3, output_dim=99, name="embed")
    for harmless in (ours(7), wider, small_cnn()):
        mx.model.save_checkpoint(prefix, 1, harmless, weights, {})
        assert_close(Predictor.load(prefix, 1)(ids), written(ours(6), weights, data=ids))
    theirs(6).save(f"{prefix}-symbol.json")
    with refused("model-symbol.json", "different runs", error=mxfix.CheckpointError):
        Predictor.load(prefix, 1)
    for name, network in [("model-symbol.json", theirs), ("model-5-symbol.json", ours)]:
        assert_close(Predictor(tmp_path / name, f"{prefix}-0001.params")(ids), written(network(6), weights, data=ids))


@pytest.mark.parametrize("earlier", ["tanh", "sigmoid"])
def test_weights_from_before_the_last_save_may_belong_to_other_buckets(tmp_path, earlier):
    prefix, ours, ids = str(tmp_path / "model"), ending_in("tanh"), words(2, 6)
    _, weights = serving(ours)
    for time, (epoch, network, lengths) in enumerate([(20, ending_in(earlier), (4, 8)), (1, ours, (5, 7))]):
        mx.nd.save(f"{prefix}.buckets", [mx.nd.array(lengths)])
        mx.nd.save(f"{prefix}-{epoch:04}.params", {f"arg:{name}": array for name, array in weights.items()})
        os.utime(f"{prefix}-{epoch:04}.params", (time, time))
        for length in lengths:
            network(length).save(f"{prefix}-{length}-symbol.json")
    for epoch in (1, 20) if earlier == "tanh" else (1,):
        assert_close(Predictor.load(prefix, epoch)(ids), written(ours(6), weights, data=ids))
    if earlier != "tanh":
        with refused("different runs", error=mxfix.CheckpointError):
            Predictor.load(prefix, 20)
        os.utime(f"{prefix}-0020.params", (2**31 - 1,) * 2)  # as after a copy from a backup
        with refused("different runs", error=mxfix.CheckpointError):
            Predictor.load(prefix, 20)


@pytest.fixture
def early(tmp_path):
    """Saves a pooled branch beside a strided convolution, as MXNet 0.7 wrote it."""

    def node(op, name, inputs=(), **param):
        return {"op": op, "param": param, "name": name, "inputs": [[at, 0] for at in inputs], "backward_source_id": -1}

    def save(pool_type):
        window = {"kernel": "(3,3)", "stride": "(2,2)"}
        nodes = [
            node("null", "data"),
            node("null", "conv_weight"),
            node("Convolution", "conv", [0, 1], pad="(1,1)", num_filter="1", no_bias="True", **window),
            node("Pooling", "pool", [0], pool_type=pool_type, **window),
            node("Concat", "both", [2, 3], num_args="2"),
        ]
        document = {"nodes": nodes, "arg_nodes": [0, 1], "heads": [[4, 0]]}
        (tmp_path / "early-symbol.json").write_text(json.dumps(document))
        mx.nd.save(str(tmp_path / "early-0000.params"), {"arg:conv_weight": mx.nd.ones((1, 1, 3, 3))})
        return str(tmp_path / "early")

    return save


def in_a_module(prefix, data):
    module = mx.mod.Module.load(prefix, 0, label_names=None)
    module.bind([("data", data.shape)], for_training=False)
    module.forward(mx.io.DataBatch([mx.nd.array(data)]))
    return module.get_outputs()[0].asnumpy()


RUNNERS = [
    in_a_module,
    lambda prefix, data: Predictor.load(prefix, 0)(data),
    lambda prefix, data: Predictor.load(prefix, 0, trained_on=data.shape)(data),
    lambda prefix, data: Predictor(S.load(f"{prefix}-symbol.json"), f"{prefix}-0000.params")(data),
]


@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize(("pool_type", "pool"), [("max", np.max), ("avg", lambda window: window.sum() / 9)])
def test_early_pooling_rounds_up_where_only_that_fits(early, run, pool_type, pool):
    prefix, data = early(pool_type), np.random.rand(1, 1, 8, 8)
    with pytest.warns(mxfix.MxfixWarning, match="pooling rounded up"):
        found = run(prefix, data)
    assert_close(found[0, 1], [[pool(data[0, 0, i : i + 3, j : j + 3]) for j in (0, 2, 4, 6)] for i in (0, 2, 4, 6)])
    with refused("both"):
        run(prefix, np.random.rand(1, 1, 9, 9))


@pytest.mark.parametrize("run", RUNNERS)
def test_a_later_graph_never_rounds_up(early, run):
    prefix = early("max")
    S.load(f"{prefix}-symbol.json").save(f"{prefix}-symbol.json")
    with refused("both"):
        run(prefix, np.random.rand(1, 1, 8, 8))
