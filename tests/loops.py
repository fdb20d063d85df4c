"""Networks whose loops the RNN operator cannot compute, each written by hand for any length.

A network takes its length and gives a symbol with one output, which has the rows on axis 0 and the steps on axis 1.
"""

import cells
import mxnet as mx
import numpy as np
from cells import WIDTH, Weights
from models import VOCAB, draw

S = mx.sym
SOURCE = 5  # the length of the encoder's input, in training


def steps_of(length, name="data"):
    return list(S.split(S.var(name), num_outputs=length, axis=1, squeeze_axis=True))


def zeros(_name=None):
    return S.zeros((0, WIDTH))


def run(cell, steps, prefix="cell_"):
    return cells.unrolled(cell, steps, prefix, zeros)[0]


def of_cell(cell):
    return lambda length: S.stack(*run(cell, steps_of(length)), axis=1)


def zoneout(length):
    cell = mx.rnn.ZoneoutCell(mx.rnn.LSTMCell(WIDTH, prefix="lstm_"), 0.2, 0.3)
    return cell.unroll(length, S.var("data"), merge_outputs=True)[0]


def masked_states(length):
    """The outputs are taken before the mask, so the last step has none."""
    w, h, c, outputs = Weights("cell_"), zeros(), zeros(), []
    for x, mask in zip(steps_of(length), S.split(S.var("mask"), num_outputs=length, axis=1)):
        new = cells.lstm(w, x, h, c)
        outputs.append(new[0])
        h, c = (S.broadcast_mul(mask, one) + S.broadcast_mul(1 - mask, old) for one, old in zip(new, (h, c)))
    return S.stack(*outputs, axis=1)


def projection(length):
    w, h, c, outputs = Weights("cell_"), zeros(), zeros(), []
    for x in steps_of(length):
        h, c = cells.lstm(w, x, h, c)
        h = w.dense("down", h, bias=False)
        outputs.append(h)
    return S.stack(*outputs, axis=1)


def normalised(length):
    w, h, outputs = Weights("cell_"), zeros(), []
    statistics = [w(name) for name in ("gamma", "beta", "moving_mean", "moving_var")]
    for x in steps_of(length):
        h = S.tanh(S.BatchNorm(w.dense("x", x) + w.dense("h", h), *statistics, fix_gamma=False))
        outputs.append(h)
    return S.stack(*outputs, axis=1)


def zeros_in_each_step(length):
    padded = [S.concat(x, S.zeros((0, WIDTH))) + S.ones((0, 2 * WIDTH)) for x in steps_of(length)]
    return S.stack(*run(cells.peepholes, padded), axis=1)


def dropout_that_all_steps_share(length):
    w, h, outputs, steps = Weights("cell_"), zeros(), [], steps_of(length)
    kept = S.Dropout(S.ones_like(steps[0]), p=0.5)
    for x in steps:
        h = S.tanh(w.dense("x", x * kept) + w.dense("h", h * kept))
        outputs.append(h)
    return S.stack(*outputs, axis=1)


def running_total(length):
    totals = [zeros()]
    for x in run(cells.gru, steps_of(length)):
        totals.append(totals[-1] + x)
    return S.stack(*map(S.tanh, totals[1:]), axis=1)


def decaying_gain(length):
    """Its second state reads no sequence."""
    w, h, gain, outputs = Weights("cell_"), zeros(), S.ones((0, WIDTH)), []
    for x in steps_of(length):
        gain = gain * 0.9
        h = S.tanh(w.dense("x", x) + w.dense("h", h) * gain)
        outputs.append(h)
    return S.stack(*outputs, axis=1)


def final_state_added_to_a_step(length):
    steps = run(cells.peepholes, steps_of(length))
    cell, h, outputs = Weights("last_"), zeros(), []
    for x in steps:
        h = S.sigmoid(cell.dense("x", x)) * h + x
        outputs.append(h)
    return S.broadcast_add(S.stack(*outputs, axis=1), S.expand_dims(h + cell.dense("end", steps[-1]), 1))


def _without_a_first_state(steps, prefix):
    w, h, outputs = Weights(prefix), None, []
    for x in steps:
        h = S.sigmoid(w.dense("x", x) if h is None else w.dense("x", x) + w.dense("h", h))
        outputs.append(h)
    return outputs


def first_step_apart(length):
    return S.stack(*_without_a_first_state(_without_a_first_state(steps_of(length), "a_"), "b_"), axis=1)


def stack_with_a_fused_layer(length):
    lower = run(cells.lstm, run(cells.peepholes, steps_of(length), "a_"), "b_")
    return S.stack(*run(cells.gru_that_resets_before_the_product, lower, "c_"), axis=1)


def convolutional(length):
    w, h, outputs = Weights("cell_"), None, []
    for x in steps_of(length):
        x = S.reshape(x, (0, 1, WIDTH, 1))
        both = S.concat(x, S.zeros_like(x) if h is None else h)
        h = S.tanh(S.Convolution(both, w("weight"), w("bias"), kernel=(3, 1), pad=(1, 0), num_filter=1))
        outputs.append(S.flatten(h))
    return S.stack(*outputs, axis=1)


def running_maximum(length):
    outputs = []
    for x in run(cells.gru, steps_of(length)):
        outputs.append(S.maximum(outputs[-1], x) if outputs else x)
    return S.stack(*outputs, axis=1)


def _scores_by_product(w, memory, h, source):
    return S.batch_dot(memory, S.expand_dims(h, 2))


def _scores_by_a_layer(w, memory, h, source):
    """This one has the encoder's length written into each step."""
    both = S.concat(memory, S.broadcast_axis(S.expand_dims(h, 1), axis=1, size=source), dim=2)
    hidden = S.tanh(w.dense("both", S.reshape(both, (-1, 2 * WIDTH))))
    return S.reshape(S.FullyConnected(hidden, w("v_weight"), num_hidden=1, no_bias=True), (-1, source, 1))


def translator(scores):
    def network(length, source=SOURCE):
        words = S.Embedding(S.var("source"), input_dim=VOCAB, output_dim=WIDTH, name="embed")
        encoded = run(cells.gru, S.split(words, num_outputs=source, axis=1, squeeze_axis=True), "encoder_")
        memory, w, h, fed, outputs = S.stack(*encoded, axis=1), Weights("decoder_"), encoded[-1], zeros(), []
        for x in steps_of(length):
            (h,) = cells.gru(w, S.concat(x, fed), h)
            context = S.sum(S.broadcast_mul(memory, S.softmax(scores(w, memory, h, source), axis=1)), axis=1)
            fed = S.tanh(w.dense("out", S.concat(h, context)))
            outputs.append(fed)
        return S.stack(*outputs, axis=1)

    return network


def users_foreach(length):
    w = Weights("cell_")

    def body(x, states):
        new = cells.peepholes(w, x, *states)
        return new[0], list(new)

    data = S.var("data")
    start = S.sum(S.zeros_like(data), axis=1)
    return S.swapaxes(S.contrib.foreach(body, S.swapaxes(data, 0, 1), [start, start + 1])[0], 0, 1)


def both_directions(length):
    steps = steps_of(length)
    sides = zip(run(cells.peepholes, steps, "left_"), run(cells.masked, steps[::-1], "right_")[::-1])
    return S.stack(*[S.concat(*each) for each in sides], axis=1)


def backward_with_its_first_step_apart(length):
    return S.stack(*_without_a_first_state(steps_of(length)[::-1], "a_")[::-1], axis=1)


FORWARD = {
    **{cell.__name__: of_cell(cell) for cell in cells.UNFUSABLE},
    **{
        each.__name__: each
        for each in [
            zoneout,
            masked_states,
            projection,
            normalised,
            first_step_apart,
            stack_with_a_fused_layer,
            convolutional,
            users_foreach,
            zeros_in_each_step,
            dropout_that_all_steps_share,
            running_total,
            decaying_gain,
        ]
    },
    "attention by product": translator(_scores_by_product),
    "attention by a layer": translator(_scores_by_a_layer),
}
NETWORKS = {
    **FORWARD,
    **{
        each.__name__: each
        for each in [running_maximum, both_directions, backward_with_its_first_step_apart, final_state_added_to_a_step]
    },
}


def inputs_for(symbol, rows, length, source=SOURCE):
    arrays = {
        "data": draw(rows, length, WIDTH),
        "mask": (draw(rows, length) > -0.2).astype("float32"),
        "source": np.random.randint(0, VOCAB, (rows, source)),
    }
    return {name: array for name, array in arrays.items() if name in symbol.list_arguments()}


def shapes_of(arrays):
    return {name: array.shape for name, array in arrays.items()}
