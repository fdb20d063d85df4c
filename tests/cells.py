"""Cells as people wrote them by hand. Each maps an input and its states to new states, the output first."""

import mxnet as mx

WIDTH = 3
S = mx.sym


class Weights:
    """Makes each variable once, as a loop's author would before the loop."""

    def __init__(self, prefix):
        self.prefix, self.made = prefix, {}

    def __call__(self, name, **options):
        return self.made.setdefault(name, S.var(self.prefix + name, **options))

    def dense(self, name, x, gates=1, bias=True):
        biases = [self(name + "_bias")] if bias else []
        return S.FullyConnected(x, self(name + "_weight"), *biases, num_hidden=gates * WIDTH, no_bias=not bias)


def _lstm(gates, c, order="ifgo", forget_bias=None):
    named = dict(zip(order, S.split(gates, num_outputs=4)))
    forget = named["f"] if forget_bias is None else named["f"] + forget_bias
    c = S.sigmoid(named["i"]) * S.tanh(named["g"]) + c * S.sigmoid(forget)
    return S.tanh(c) * S.sigmoid(named["o"]), c


def lstm(w, x, h, c):
    return _lstm(w.dense("x", x, 4) + w.dense("h", h, 4), c)


def lstm_in_another_order(w, x, h, c):
    return _lstm(w.dense("h", h, 4) + w.dense("x", x, 4), c, "goif")


def lstm_of_one_product(w, x, h, c):
    return _lstm(w.dense("all", S.concat(h, x), 4), c, "igfo", forget_bias=1.0)


def lstm_without_biases(w, x, h, c):
    return _lstm(w.dense("x", x, 4, bias=False) + w.dense("h", h, 4, bias=False), c)


def lstm_of_dots(w, x, h, c):
    weight, bias = w("weight", shape=(2 * WIDTH, 4 * WIDTH)), w("bias", shape=(1, 4 * WIDTH))
    return _lstm(S.broadcast_add(S.dot(S.concat(x, h), weight), bias), c, "fiog")


def lstm_with_a_weight_for_each_gate(w, x, h, c):
    i, f, g, o = (w.dense("x" + gate, x) + w.dense("h" + gate, h, bias=False) for gate in "ifgo")
    c = S.add_n(S.sigmoid(f) * c, S.sigmoid(i) * S.tanh(g))
    return S.sigmoid(o) * S.tanh(c), c


def lstm_with_one_sigmoid(w, x, h, c):
    gates = w.dense("x", x, 4) + w.dense("h", h, 4)
    i, f, o = S.split(S.sigmoid(S.slice_axis(gates, 1, 0, 3 * WIDTH)), num_outputs=3)
    c = f * c + i * S.tanh(S.slice_axis(gates, -1, -WIDTH, None))
    return o * S.tanh(c), c


def lstm_with_coupled_gates(w, x, h, c):
    f, g, o = S.split(w.dense("x", x, 3) + w.dense("h", h, 3), num_outputs=3)
    c = S.sigmoid(f) * c + (1 - S.sigmoid(f)) * S.tanh(g)
    return S.sigmoid(o) * S.tanh(c), c


def lstm_with_a_context(w, x, h, c):
    return _lstm(w.dense("all", S.concat(x, w("context", shape=(2, 5)), h), 4), c)


def lstm_on_projected_inputs(w, x, h, c):
    return _lstm(S.tile(x, (1, 4)) + w.dense("h", h, 4), c)


def _gru_parts(w, x, h):
    (xz, xr, xn), (hz, hr, hn) = (S.split(w.dense(*each, 3), num_outputs=3) for each in (("x", x), ("h", h)))
    return S.sigmoid(xz + hz), S.tanh(hn * S.sigmoid(xr + hr) + xn)


def gru(w, x, h):
    z, new = _gru_parts(w, x, h)
    return (new + z * (h - new),)


def gru_that_updates_by_its_gate(w, x, h):
    z, new = _gru_parts(w, x, h)
    return ((1 - z) * h + z * new,)


def scaled_relu(w, x, h):
    return (S.relu(w.dense("x", x) - 0.5 * w.dense("h", h)),)


def peepholes(w, x, h, c):
    return _lstm(w.dense("x", x, 4) + w.dense("h", h, 4) + w.dense("c", c, 4), c)


def lstm_without_its_last_tanh(w, x, h, c):
    i, f, g, o = S.split(w.dense("x", x, 4) + w.dense("h", h, 4), num_outputs=4)
    c = S.sigmoid(f) * c + S.sigmoid(i) * S.tanh(g)
    return S.sigmoid(o) * c, c


def lstm_that_blocks_gradients(w, x, h, c):
    return lstm(w, x, S.BlockGrad(h), c)


def lstm_that_carries_half_its_memory(w, x, h, c):
    h, c = lstm(w, x, h, c)
    return h, c * 0.5


def gru_that_resets_before_the_product(w, x, h):
    z, r = S.split(S.sigmoid(w.dense("x", x, 2) + w.dense("h", h, 2)), num_outputs=2)
    return (z * h + (1 - z) * S.tanh(w.dense("xn", x) + w.dense("hn", r * h)),)


def gru_whose_shares_do_not_add_up(w, x, h):
    z, new = _gru_parts(w, x, h)
    return (z * h + z * new,)


def sigmoid_cell(w, x, h):
    return (S.sigmoid(w.dense("x", x) + w.dense("h", h)),)


def masked(w, x, h):
    mask = S.slice_axis(x, 1, 0, 1) > 0
    return (S.broadcast_mul(mask, gru(w, x, h)[0]) + S.broadcast_mul(1 - mask, h),)


def attention(w, x, h, c):
    return lstm(w, S.concat(x, S.softmax(w.dense("look", h)) * x), h, c)


def input_feeding(w, x, h, c):
    return lstm(w, S.concat(x, S.tanh(w.dense("back", h))), h, c)


FUSABLE = [
    lstm,
    lstm_in_another_order,
    lstm_of_one_product,
    lstm_without_biases,
    lstm_of_dots,
    lstm_with_a_weight_for_each_gate,
    lstm_with_one_sigmoid,
    lstm_with_coupled_gates,
    lstm_with_a_context,
    lstm_on_projected_inputs,
    gru,
    gru_that_updates_by_its_gate,
    scaled_relu,
]
# With a word of the reason that the report gives.
UNFUSABLE = {
    peepholes: "peepholes",
    lstm_without_its_last_tanh: "not that of an LSTM",
    lstm_that_blocks_gradients: "operator BlockGrad",
    lstm_that_carries_half_its_memory: "not that of an LSTM",
    gru_that_resets_before_the_product: "resets its state before the product",
    gru_whose_shares_do_not_add_up: "not that of an LSTM",
    sigmoid_cell: "not that of an LSTM",
    masked: "mask",
    attention: "attention",
    input_feeding: "feedback",
}


def unrolled(cell, steps, prefix="cell_", start=None):
    """The output of each step, and the last states. `start` makes an initial state, given its name."""
    weights, outputs = Weights(prefix), []
    start = start or (lambda name: S.var(name, shape=(2, WIDTH)))
    states = [start(prefix + name) for name in cell.__code__.co_varnames[2 : cell.__code__.co_argcount]]
    for x in steps:
        states = cell(weights, x, *states)
        outputs.append(states[0])
    return outputs, list(states)
