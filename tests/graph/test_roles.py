"""Roles are read from the graph, and losses are cut off it. No name here hints at a role."""

import mxnet as mx
import numpy as np
import pytest
from models import needs

from mxfix.graph import roles
from mxfix.graph.model import Graph
from mxfix.transforms.losses import without_losses

S = mx.sym
X, Y, Z = S.var("x"), S.var("y"), S.var("z")


def graph_of(*symbols):
    return Graph.from_json(S.Group(symbols).tojson())


def cut(*symbols):
    return S.load_json(without_losses(graph_of(*symbols)).to_json())


def run(symbol, x):
    return symbol.simple_bind(mx.cpu(), grad_req="null", x=x.shape).forward(x=x)[0].asnumpy()


def test_a_label_is_known_through_reshapes_splits_and_casts():
    steps = S.split(S.cast(S.transpose(Y), dtype="float32"), num_outputs=2)
    graph = graph_of(*(S.SoftmaxOutput(X, S.reshape(step, (-1,))) for step in steps), S.SVMOutput(X, Z), X + 1)
    assert roles.labels(graph) == roles.unread_labels(graph) == ["y", "z"]
    assert [output.labels for output in roles.outputs(graph)] == [("y",), ("y",), ("z",), ()]


def test_what_is_also_read_as_data_is_no_label():
    assert roles.labels(graph_of(S.LinearRegressionOutput(X * 2, X))) == []
    assert roles.labels(graph_of(S.LinearRegressionOutput(X, S.FullyConnected(Y, num_hidden=2)))) == []
    assert roles.labels(graph_of(S.SoftmaxOutput(X, Y), S.BlockGrad(Y))) == []


@needs(1, 6)
def test_the_value_of_some_losses_needs_the_label():
    ctc = S.contrib.ctc_loss(X, Y, Z, S.var("n"), use_data_lengths=True, use_label_lengths=True)
    entropy = S.softmax_cross_entropy(X, S.var("c"))
    graph = graph_of(S.MakeLoss(ctc), entropy, S.SoftmaxOutput(X, S.var("s")))
    assert roles.labels(graph) == ["y", "n", "c", "s"]
    assert roles.unread_labels(graph) == ["s"]
    assert [output.needs_label for output in roles.outputs(graph)] == [True, True, False]


@pytest.mark.parametrize("library", [mx.rnn, mx.gluon.rnn])
@pytest.mark.parametrize(("kind", "count"), [("LSTMCell", 2), ("GRUCell", 1), ("RNNCell", 1)])
def test_the_states_of_cells_and_word_ids(library, kind, count):
    words = S.Embedding(S.reshape(X, (0, -1)), input_dim=7, output_dim=3)
    steps = [Y, *S.split(words, num_outputs=3, squeeze_axis=True)]
    outputs, _ = getattr(library, kind)(3).unroll(4, steps, begin_state=[S.var(name) for name in "ab"[:count]])
    graph = graph_of(outputs[-1])
    assert sorted(roles.states(graph)) == list("ab"[:count])
    assert roles.word_ids(graph) == {"x": 7}


def test_the_states_of_the_rnn_operator_and_of_a_loop_by_hand():
    assert roles.states(graph_of(S.RNN(X, S.var("w"), Y, Z, state_size=2, num_layers=1, mode="lstm"))) == ["y", "z"]
    state, weight = Y, S.var("w")
    for step in [S.var(name) for name in "abc"]:
        state = S.tanh(S.FullyConnected(S.concat(step, state), weight, num_hidden=2, no_bias=True))
    assert roles.states(graph_of(state)) == ["y"]


def test_a_layer_that_is_applied_twice_has_no_state():
    weight = S.var("w")
    once = S.FullyConnected(X, weight, num_hidden=2, no_bias=True)
    assert roles.states(graph_of(S.FullyConnected(once, weight, num_hidden=2, no_bias=True))) == []


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("SoftmaxOutput", {}),
        ("SoftmaxOutput", {"multi_output": True}),
        ("SoftmaxOutput", {"preserve_shape": True}),
        ("SVMOutput", {}),
        ("LinearRegressionOutput", {}),
        ("MAERegressionOutput", {}),
        ("LogisticRegressionOutput", {}),
        ("MakeLoss", {}),
    ],
)
def test_a_cut_loss_computes_what_it_did(op, options):
    whole, x = getattr(S, op)(X, name="out", **options), mx.nd.array(np.random.randn(2, 3, 4))
    assert (cut(whole).list_arguments(), cut(whole).list_outputs()) == (["x"], ["out_output"])
    np.testing.assert_allclose(run(cut(whole), x), run(whole, x), rtol=1e-5)


def test_the_value_of_a_loss_gives_way_to_predictions():
    loss, x = S.MakeLoss(S.contrib.ctc_loss(X, Y)), mx.nd.array(np.random.randn(2, 3, 4))
    assert cut(loss, S.BlockGrad(X * 2, name="twice"), S.BlockGrad(Y)).list_outputs() == ["twice_output"]
    np.testing.assert_allclose(run(cut(loss), x), mx.nd.softmax(x).asnumpy(), rtol=1e-5)
