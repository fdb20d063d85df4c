"""Seeded random networks: a front end, a cell and a head, each written by hand for any length.

network = compose(seed)
network.build(length), network.shapes(length), network.old, network.new
evaluate(symbol, shapes)  # outputs and gradients, on values that depend only on each variable's name
"""

import math
import random
import zlib
from typing import NamedTuple

import mxnet as mx
import numpy as np
from recurrent import LOOPS, split

S = mx.sym
VOCAB, CLASSES = 11, 7
IDS = ("words", "label", "source")
MASK = S.var("mask")  # one variable, however many parts read it


def fc(x, name, width, **options):
    return S.FullyConnected(x, S.var(name + "_weight"), S.var(name + "_bias"), num_hidden=width, **options)


def embed(n, name="words"):
    return S.Embedding(S.var(name), input_dim=VOCAB, output_dim=n.width, name=name + "_embed")


def project(n, x):
    return fc(x, "front", n.width, flatten=False)


def convolve(n, x, **options):
    return S.swapaxes(S.Convolution(x, num_filter=n.width, name="conv", **options), 1, 2)


def image(n, t):
    maps = S.relu(S.Convolution(S.var("data"), kernel=(3, 3), pad=(1, 1), num_filter=2, name="conv"))
    maps = S.Pooling(maps, kernel=(2, 2), stride=(2, 2), pool_type="avg")
    return project(n, S.swapaxes(S.reshape(maps, (0, -3, 0)), 1, 2))


def causal(n, t):
    padded = S.pad(S.var("data"), mode="constant", pad_width=(0, 0, 0, 0, 0, 0, 2, 0))
    return S.swapaxes(
        S.reshape(S.Convolution(padded, kernel=(1, 3), num_filter=n.width, name="conv"), (0, 0, -1)), 1, 2
    )


def with_table(n, t):
    return S.broadcast_add(embed(n), S.slice_axis(S.var("table_weight", shape=(1, 20, n.width)), 1, 0, t))


def with_positions(n, t):
    positions = S.Embedding(S.arange(t), input_dim=20, output_dim=n.width, name="positions")
    return S.broadcast_add(embed(n), S.expand_dims(positions, 0))


def with_context(n, t):
    context = S.tile(S.expand_dims(S.var("context"), 1), reps=(1, t, 1))
    return project(n, S.concat(S.var("data"), context, dim=2))


def encoded(n, t):
    summary = mx.rnn.GRUCell(n.width, "encoder_").unroll(t + 1, embed(n, "source"), merge_outputs=False)[0][-1]
    return S.broadcast_add(embed(n), S.expand_dims(summary, 1))


def _ids(n, t):
    return {"words": (n.rows, t)}


def _frames(n, t):
    return {"data": (n.rows, t, n.features)}


# Each gives (rows, length, width), and has the shapes of its inputs beside it.
FRONTS = {
    "words": (lambda n, t: embed(n), _ids),
    "words times the root of the width": (lambda n, t: embed(n) * math.sqrt(n.width), _ids),
    "words over the root of the length": (lambda n, t: embed(n) / math.sqrt(t), _ids),
    "words and a table of positions": (with_table, _ids),
    "words and embedded positions": (with_positions, _ids),
    "frames": (lambda n, t: project(n, S.var("data")), _frames),
    "pixels": (lambda n, t: project(n, S.var("data") / 255), _frames),
    "clipped frames": (lambda n, t: project(n, S.clip(S.var("data"), -0.35, 0.35)), _frames),
    "frames projected as rows": (
        lambda n, t: S.reshape(fc(S.reshape(S.var("data"), (-1, n.features)), "front", n.width), (-1, t, n.width)),
        _frames,
    ),
    "flattened frames": (
        lambda n, t: project(n, S.reshape(S.var("data"), (0, -1, n.features))),
        lambda n, t: {"data": (n.rows, t * n.features)},
    ),
    "pairs of frames": (
        lambda n, t: project(n, S.reshape(S.var("data"), (0, -1, 2 * n.features))),
        lambda n, t: _frames(n, 2 * t),
    ),
    "strided convolution": (
        lambda n, t: convolve(n, S.var("data"), kernel=(3,), pad=(1,), stride=(2,)),
        lambda n, t: {"data": (n.rows, n.features, 2 * t)},
    ),
    "unpadded convolution": (
        lambda n, t: convolve(n, S.var("data"), kernel=(3,)),
        lambda n, t: {"data": (n.rows, n.features, t + 2)},
    ),
    "causal convolution": (causal, lambda n, t: {"data": (n.rows, n.features, 1, t)}),
    "image": (image, lambda n, t: {"data": (n.rows, 1, 4, 2 * t)}),
    "many columns": (
        lambda n, t: project(n, S.concat(*[S.var(f"column{i}") for i in range(9)], dim=2)),
        lambda n, t: {f"column{i}": (n.rows, t, 1) for i in range(9)},
    ),
    "tiled context": (with_context, lambda n, t: {**_frames(n, t), "context": (n.rows, n.features)}),
    "encoder": (encoded, lambda n, t: {**_ids(n, t), "source": (n.rows, t + 1)}),
}


def by_hand(update):
    """A loop from a state of zeros with a fixed shape, as programs before mx.rnn had."""

    def unroll(sequence, length, width, layout, merge, prefix, n):
        variables = {name: S.var(prefix + name) for name in ("in_weight", "state_weight")}
        state, outputs = S.zeros((n.rows, width)), []
        masks = split(MASK, length, 1, squeeze=False)
        for x, mask in zip(split(sequence, length, layout.index("T")), masks):
            into, across = (
                S.FullyConnected(value, weight, num_hidden=width, no_bias=True)
                for value, weight in zip((x, state), variables.values())
            )
            state = update(S.tanh(into + across), state, mask, length)
            outputs.append(state)
        return outputs

    return unroll


OWN_CELLS = {
    "masked": by_hand(lambda new, old, mask, t: S.broadcast_mul(new, mask) + S.broadcast_mul(old, 1 - mask)),
    "leaky": by_hand(lambda new, old, mask, t: 0.7 * old + 0.3 * new),
    "clipped": by_hand(lambda new, old, mask, t: S.clip(new + old, -0.9, 0.9)),
    "steps of one over the length": by_hand(lambda new, old, mask, t: old + new * (1 / t)),
}
CELLS = [*LOOPS, *OWN_CELLS]


def merged(steps):
    return S.stack(*steps, axis=1)


def rows_of_scores(steps):
    return fc(S.concat(*steps, dim=0), "out", CLASSES)


def tagger(n, t, steps):
    scores = fc(S.reshape(merged(steps), (-3, -2)), "out", CLASSES)
    return S.softmax(S.reshape(scores, (-1, t, CLASSES)))


def ctc(n, t, steps):
    scores = S.reshape(rows_of_scores(steps), (t, n.rows, CLASSES))
    return S.MakeLoss(S.contrib.ctc_loss(scores, S.ones((n.rows, 1)))[0])


def attention(n, t, steps, scale=1):
    memory = merged(steps)
    scores = S.batch_dot(memory, S.expand_dims(steps[-1], 2)) * scale
    return S.sum(S.broadcast_mul(memory, S.softmax(scores, axis=1)), axis=1)


def masked_attention(n, t, steps):
    memory = merged(steps)
    scores = S.reshape(fc(memory, "score", 1, flatten=False), (-1, t)) + (MASK < -1) * -1e9
    return S.batch_dot(S.expand_dims(S.softmax(scores), 1), memory)


def heads(n, t, steps):
    parts = S.split(S.tanh(fc(merged(steps), "keys", 8, flatten=False)), num_outputs=4, axis=2)
    mixed = [S.batch_dot(S.softmax(S.batch_dot(part, part, transpose_b=True)), part) for part in parts]
    return S.concat(*mixed, dim=2)


def decoder(derive, count=lambda t: t):
    def head(n, t, steps):
        weight = derive(S.var("decoder_weight", shape=(n.width, n.width)))
        state, outputs = fc(steps[-1], "bridge", n.width), []
        for _ in range(count(t)):
            state = S.tanh(S.FullyConnected(state, weight, num_hidden=n.width, no_bias=True))
            outputs.append(state)
        return S.add_n(*outputs, state)

    return head


def decayed(n, t, steps):
    state = steps[-1]
    for _ in range(t):
        state = S.sin(state)
    return state


def pooled(steps, kernel, stride):
    return S.Pooling(S.expand_dims(merged(steps), 1), kernel=(kernel, 1), stride=(stride, 1), pool_type="avg")


def padded(steps, before, after):
    return S.pad(S.expand_dims(merged(steps), 1), mode="constant", pad_width=(0, 0, 0, 0, before, after, 0, 0))


def scaled(factor):
    return lambda n, t, steps: S.add_n(*steps) * factor(n, t)


def language_model(n, t, steps, **options):
    return S.SoftmaxOutput(
        fc(S.concat(*steps, dim=0), "out", VOCAB), S.reshape(S.var("label").transpose(), -1), **options
    )


# A correct repair exists for each of these, though a coincidence of sizes may hide it.
PLAIN_HEADS = {
    "merged": lambda n, t, steps: merged(steps),
    "last": lambda n, t, steps: fc(steps[-1], "out", CLASSES),
    "each step": lambda n, t, steps: S.Group(steps),
    "sum": lambda n, t, steps: sum(steps),
    "mean": lambda n, t, steps: S.mean(merged(steps), axis=1),
    "language model": language_model,
    "tagger": tagger,
    "ctc": ctc,
    "time-major scores": lambda n, t, steps: S.reshape(rows_of_scores(steps), (t, -1, CLASSES)),
    "attention": attention,
    "scaled attention": lambda n, t, steps: attention(n, t, steps, 1 / math.sqrt(n.width)),
    "masked attention": masked_attention,
    "attention heads": heads,
    "masked mean": lambda n, t, steps: S.broadcast_div(
        S.sum(S.broadcast_mul(merged(steps), S.expand_dims(MASK, 2)), axis=1),
        S.sum(S.abs(MASK), axis=1, keepdims=True) + 1e-8,
    ),
    "squared": lambda n, t, steps: S.MakeLoss(S.sum(merged(steps) ** 2)),
    "leaky": lambda n, t, steps: S.LeakyReLU(merged(steps), slope=0.2),
    "best classes": lambda n, t, steps: S.topk(rows_of_scores(steps), k=3, ret_typ="value"),
    "padded": lambda n, t, steps: padded(steps, 1, 1),
    "pooled features": lambda n, t, steps: S.Pooling(S.expand_dims(merged(steps), 1), kernel=(1, 2), pool_type="avg"),
    "one-hot class": lambda n, t, steps: S.concat(steps[-1], S.one_hot(S.argmax(steps[0], axis=1), 23)),
}
# Each of these holds the length where one graph cannot show it.
HIDING_HEADS = {
    "over the length": lambda n, t, steps: S.add_n(*steps) / t,
    "times one over the length": scaled(lambda n, t: 1 / t),
    "over all words": scaled(lambda n, t: 1 / (t * n.rows)),
    "over all words of another batch size": scaled(lambda n, t: 1 / (t * 32)),
    "over the next length": scaled(lambda n, t: 1 / ((t + 1) * n.rows)),
    "a tenth over the length": scaled(lambda n, t: 0.1 / t),
    "root": scaled(lambda n, t: (t * n.width) ** -0.5),
    "logarithm": scaled(lambda n, t: math.log(t)),
    "discount": scaled(lambda n, t: 0.9**t),
    "loss scale": lambda n, t, steps: language_model(n, t, steps, grad_scale=1 / t),
    "pointer": lambda n, t, steps: S.concat(steps[-1], S.one_hot(S.argmax(S.sum(merged(steps), axis=2), axis=1), t)),
    "last by its number": lambda n, t, steps: S.slice_axis(merged(steps), 1, t - 1, t),
    "pooled over all steps": lambda n, t, steps: pooled(steps, t, 1),
    "padded to twelve": lambda n, t, steps: padded(steps, 0, 12 - t),
    "zeros up to twelve": lambda n, t, steps: merged(steps + [S.zeros_like(steps[0])] * (12 - t)),
    "all steps sorted": lambda n, t, steps: S.topk(merged(steps), axis=1, k=t, ret_typ="value"),
    "summary repeated": lambda n, t, steps: S.tile(steps[-1], reps=(1, t)),
    "summary listed": lambda n, t, steps: S.concat(*[steps[-1]] * t),
    "decoder": decoder(lambda weight: weight),
    "decoder on a transposed weight": decoder(S.transpose),
    "shorter decoder on a normalised weight": decoder(S.L2Normalization, lambda t: max(1, t - 1)),
    "decay without weights": decayed,
}
HEADS = {**PLAIN_HEADS, **HIDING_HEADS}


class Network(NamedTuple):
    front: str
    cell: str
    head: str
    layout: str
    rows: int
    width: int
    features: int
    old: int
    new: int

    @property
    def hides_length(self):
        return self.head in HIDING_HEADS or "the length" in self.front + self.cell

    def build(self, length):
        with mx.name.NameManager():
            sequence = FRONTS[self.front][0](self, length)
            sequence = sequence if self.layout == "NTC" else S.swapaxes(sequence, 0, 1)
            arguments = (sequence, length, self.width, self.layout, False, "cell_")
            steps = LOOPS[self.cell](*arguments) if self.cell in LOOPS else OWN_CELLS[self.cell](*arguments, self)
            return HEADS[self.head](self, length, list(steps))

    def shapes(self, length):
        shapes = FRONTS[self.front][1](self, length)
        if self.cell == "masked" or self.head.startswith("masked"):
            shapes["mask"] = (self.rows, length)
        if self.head in ("language model", "loss scale"):
            shapes["label"] = (self.rows, length)
        return shapes


def compose(seed):
    """Sizes are drawn from one small range, so that lengths often equal widths and batch sizes."""
    draw = random.Random(seed)
    old = draw.randint(4, 8)
    head = draw.choice(list(HIDING_HEADS if draw.random() < 0.25 else PLAIN_HEADS))
    parts = draw.choice(list(FRONTS)), draw.choice(CELLS), head, draw.choice(["NTC", "TNC"])
    sizes = [old if draw.random() < 0.2 else draw.randint(2, 8) for _ in range(3)]
    return Network(*parts, *sizes, old, draw.choice([length for length in range(1, 11) if length != old]))


def evaluate(symbol, shapes):
    """Outputs, then gradients by name. A graph with dropout is run for inference only."""
    trained = sorted({name for name in symbol.list_arguments() if name not in IDS})
    executor = symbol.simple_bind(mx.cpu(), dict.fromkeys(trained, "write"), **shapes)
    for name, array in zip(symbol.list_arguments(), executor.arg_arrays):
        values = np.random.RandomState(zlib.crc32(name.encode()))
        array[:] = values.randint(0, VOCAB, array.shape) if name in IDS else values.uniform(-0.5, 0.5, array.shape)
    listing = symbol.debug_str()
    # Up to 1.5, MXNet fails when it has to add to the gradient of a transposed weight.
    trains = "Op:Dropout" not in listing and not (mx.__version__ < "1.6" and "Op:transpose" in listing)
    outputs = executor.forward(is_train=trains)
    if trains:
        executor.backward([mx.nd.ones(output.shape) for output in outputs])
    gradients = [array for _, array in sorted(zip(symbol.list_arguments(), executor.grad_arrays), key=lambda x: x[0])]
    return [each.asnumpy() for each in outputs + [array for array in gradients if trains and array is not None]]
