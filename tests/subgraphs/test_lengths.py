"""An RNN with `use_sequence_length` gives each sequence what it gets alone."""

import mxnet as mx
import numpy as np
import pytest
from models import close, draw, mends, needs, refused

import mxfix

pytestmark = needs(1, 7)
LENGTHS = [5, 2, 1]
KINDS = [("gru", 1, False), ("lstm", 1, False), ("lstm", 3, True), ("gru", 2, True), ("rnn_tanh", 2, False)]


def padded():
    data = draw(5, 3, 2)
    for row, length in enumerate(LENGTHS):
        data[length:, row] = np.nan
    return mx.nd.array(data)


def layers(mode, count, both_ways):
    kind = {"gru": mx.gluon.rnn.GRU, "lstm": mx.gluon.rnn.LSTM}.get(mode)
    make = kind or (lambda *args, **kwargs: mx.gluon.rnn.RNN(*args, activation="tanh", **kwargs))
    layer = make(4, count, bidirectional=both_ways, use_sequence_length=True)
    layer.initialize(mx.init.Uniform(0.7))
    return layer, make(4, count, bidirectional=both_ways, params=layer.collect_params())


@mends("RNN", "symbol.RNN")
@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_gluon_layer_never_reads_the_padding(kind, hybridized):
    (layer, plain), data = layers(*kind), padded()
    layer.hybridize(hybridized)
    starts = layer.begin_state(3, mx.nd.random.uniform)
    with mx.autograd.record():
        outputs, ends = layer(data, starts, sequence_length=mx.nd.array(LENGTHS, dtype="int32"))
        loss = outputs.sum() + sum(end.sum() for end in ends)
    loss.backward()
    gradients = [each.grad().asnumpy() for each in layer.collect_params().values()]
    for row, length in enumerate(LENGTHS):
        with mx.autograd.record():
            alone, last = plain(data[:length, row : row + 1], [start[:, row : row + 1] for start in starts])
            loss = alone.sum() + sum(end.sum() for end in last)
        loss.backward()
        close(outputs.asnumpy()[:length, row], alone.asnumpy()[:, 0])
        assert not outputs.asnumpy()[length:, row].any()
        for end, expected in zip(ends, last):
            close(end.asnumpy()[:, row], expected.asnumpy()[:, 0])
        gradients = [rest - each.grad().asnumpy() for rest, each in zip(gradients, plain.collect_params().values())]
    assert max(np.abs(rest).max() for rest in gradients) < 1e-3


def test_an_executor_and_a_predictor_never_read_the_padding():
    data, zeros = padded(), mx.sym.var("zeros")
    graph = mx.sym.RNN(
        *map(mx.sym.var, ["data", "weight"]), zeros, sequence_length=mx.sym.var("lengths"),
        state_size=4, num_layers=1, mode="gru", bidirectional=True, use_sequence_length=True,
    )  # fmt: skip
    first = graph.simple_bind(mx.cpu(), "null", data=(9, 4, 2), lengths=(4,))
    weight = first.arg_dict["weight"]
    weight[:] = draw(*weight.shape)
    executor = first.reshape(partial_shaping=True, data=data.shape, lengths=(3,))
    outputs = executor.forward(data=data, lengths=mx.nd.array(LENGTHS))[0].asnumpy()
    alone = mx.nd.RNN(
        data[:2, 1:2], weight, mx.nd.zeros((2, 1, 4)), state_size=4, num_layers=1, mode="gru", bidirectional=True
    )
    close(outputs[:2, 1], alone.asnumpy()[:, 0])
    predictor, given = mxfix.Predictor(graph, {"weight": weight}), {"data": draw(5, 3, 2), "zeros": np.zeros((2, 3, 4))}
    close(predictor(lengths=LENGTHS, **given), executor.forward(data=given["data"])[0].asnumpy())
    with refused("length 6"):
        predictor(lengths=[6, 1, 1], **given)


def test_what_the_sequence_operators_cannot_do_is_refused():
    layer = mx.gluon.rnn.LSTM(4, input_size=2, state_clip_min=-1, state_clip_max=1, use_sequence_length=True)
    layer.initialize()
    with refused("lstm_state_clip_min", error=mxfix.GraphError):
        layer(padded(), layer.begin_state(3), sequence_length=mx.nd.array(LENGTHS))


@mends("rnn", "numpy_extension.rnn")
def test_numpy_style_arrays_too():
    data, lengths = padded().as_np_ndarray(), mx.np.array(LENGTHS, dtype="int32")
    with mx.util.np_shape(), mx.util.np_array():
        layer, plain = layers("gru", 1, False)
        _, (end,) = layer(data, [mx.np.zeros((1, 3, 4))], sequence_length=lengths)
        close(end.asnumpy()[0, 1], plain(data[:2, 1:2]).asnumpy()[-1, 0])


@pytest.mark.parametrize("hybridized", [False, True])
def test_an_empty_sequence_keeps_its_state_and_a_length_ends_with_the_data(hybridized):
    (layer, plain), data = layers("lstm", 2, True), mx.nd.array(draw(5, 2, 2))
    layer.hybridize(hybridized)
    starts = layer.begin_state(2, mx.nd.random.uniform)
    outputs, ends = layer(data, starts, sequence_length=mx.nd.array([0, 9]))
    whole, last = plain(data, starts)
    for result, *rows in zip([outputs, *ends], [whole * 0, *starts], [whole, *last]):
        close(result, np.stack([each.asnumpy()[:, row] for row, each in enumerate(rows)], 1))


@pytest.mark.parametrize("hybridized", [False, True])
def test_float64_is_refused(hybridized):
    layer = layers("gru", 1, False)[0]
    layer.cast("float64")
    layer.hybridize(hybridized)
    with pytest.raises(mx.MXNetError, match="float32"):
        layer(mx.nd.ones((5, 3, 2), dtype="float64"), layer.begin_state(3, dtype="float64"), mx.nd.array(LENGTHS))
