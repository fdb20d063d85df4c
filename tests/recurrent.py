"""Recurrent networks as people wrote them, each built by hand for any length."""

import json
from typing import NamedTuple

import mxnet as mx
from models import VOCAB

CLASSIC, GLUON = mx.rnn, mx.gluon.rnn


def structure(symbol):
    """Each output as a number that stands for all that it is computed from; dropout is covered this way too."""
    document = json.loads(symbol.tojson())
    hashes = []
    for node in document["nodes"]:
        attrs = node["name"] if node["op"] == "null" else sorted(node.get("attrs", {}).items())
        hashes.append(hash(repr((node["op"], attrs, [(hashes[index], output) for index, output, _ in node["inputs"]]))))
    dropouts = sum(node["op"] == "Dropout" for node in document["nodes"])
    return [(hashes[index], output) for index, output, _ in document["heads"]], dropouts


def _stack(library, *cells):
    stack = library.SequentialRNNCell()
    for cell in cells:
        stack.add(cell)
    return stack


def _cells(library):
    def lstm(width, prefix):
        return library.LSTMCell(width, prefix=prefix)

    def both_ways(width, prefix):
        return library.BidirectionalCell(lstm(width, prefix + "l_"), library.GRUCell(width, prefix=prefix + "r_"))

    return {
        "rnn": lambda width, prefix: library.RNNCell(width, prefix=prefix),
        "lstm": lstm,
        "gru": lambda width, prefix: library.GRUCell(width, prefix=prefix),
        "stacked": lambda width, prefix: _stack(
            library, lstm(width, prefix + "a_"), library.GRUCell(width, prefix=prefix + "b_")
        ),
        "bidirectional": both_ways,
        "stacked bidirectional": lambda width, prefix: _stack(
            library, both_ways(width, prefix + "a_"), both_ways(width, prefix + "b_")
        ),
        "residual": lambda width, prefix: _stack(
            library, *(library.ResidualCell(lstm(width, prefix + n)) for n in ("a_", "b_"))
        ),
        "dropout": lambda width, prefix: _stack(
            library, lstm(width, prefix + "a_"), library.DropoutCell(0.3), lstm(width, prefix + "b_")
        ),
        "zoneout": lambda width, prefix: library.ZoneoutCell(lstm(width, prefix), 0.3, 0.3),
    }


def _from_cell(make):
    def unroll(sequence, length, width, layout, merge, prefix):
        return make(width, prefix).unroll(length, sequence, layout=layout, merge_outputs=merge)[0]

    return unroll


def _by_hand(cut):
    def unroll(sequence, length, width, layout, merge, prefix):
        axis = layout.index("T")
        into, across = mx.sym.var(prefix + "in_weight"), mx.sym.var(prefix + "across_weight", shape=(width, width))
        state, outputs = None, []
        for x in sequence if isinstance(sequence, list) else cut(sequence, length, axis):
            total = mx.sym.FullyConnected(mx.sym.reshape(x, (-1, width)), into, num_hidden=width, no_bias=True)
            state = mx.sym.tanh(total if state is None else mx.sym.dot(state, mx.sym.transpose(across)) + total)
            outputs.append(state)
        return mx.sym.concat(*[mx.sym.expand_dims(each, axis) for each in outputs], dim=axis) if merge else outputs

    return unroll


def split(sequence, length, axis, squeeze=True):
    return list(mx.sym.split(sequence, num_outputs=length, axis=axis, squeeze_axis=squeeze))


def _elman(cut):
    """As _by_hand, but with a state of zeros before the first step, and gates cut by slices."""

    def unroll(sequence, length, width, layout, merge, prefix):
        axis = layout.index("T")
        weight, bias = mx.sym.var(prefix + "weight"), mx.sym.var(prefix + "bias")
        state, outputs = None, []
        for x in sequence if isinstance(sequence, list) else cut(sequence, length, axis):
            x = mx.sym.reshape(x, (-1, width))
            state = mx.sym.zeros_like(x) if state is None else state
            gates = mx.sym.FullyConnected(mx.sym.concat(x, state), weight, bias, num_hidden=2 * width)
            keep = mx.sym.sigmoid(mx.sym.slice_axis(gates, 1, 0, width))
            state = keep * state + (1 - keep) * mx.sym.tanh(mx.sym.slice_axis(gates, 1, width, 2 * width))
            outputs.append(state)
        return mx.sym.stack(*outputs, axis=axis) if merge else outputs

    return unroll


def _slices(sequence, length, axis):
    return [mx.sym.slice_axis(sequence, axis, t, t + 1) for t in range(length)]


def _crops(sequence, length, axis):
    return [mx.sym.slice(sequence, (None,) * axis + (t,), (None,) * axis + (t + 1,)) for t in range(length)]


LOOPS = {
    **{name: _from_cell(make) for name, make in _cells(CLASSIC).items()},
    **{f"gluon {name}": _from_cell(make) for name, make in _cells(GLUON).items()},
    "hand-written split": _elman(split),
    "hand-written unsqueezed split": _elman(lambda *cut: split(*cut, squeeze=False)),
    "hand-written slice_axis": _elman(_slices),
    "hand-written slice": _elman(_crops),
    "hand-written, no first state": _by_hand(split),
}
ENDINGS = [
    "merged",
    "flattened",
    "pooled",
    "last",
    "add_n",
    "sum",
    "running sum",
    "group",
    "loss per step",
    "summed losses",
]
FRONTS = ["words", "image joined", "image listed", "encoder"]


class Recipe(NamedTuple):
    loop: str
    layout: str
    ending: str
    front: str
    rows: int
    width: int

    def shapes(self, length, encoded):
        def sequence(steps):
            return (self.rows, steps) if self.layout == "NTC" else (steps, self.rows)

        shapes = {"words": sequence(length)}
        if self.front.startswith("image"):
            shapes["image"] = (self.rows, 5)
        if self.front == "encoder":
            shapes["source"] = sequence(encoded)
        if self.ending in ("flattened", "loss per step", "summed losses"):
            shapes["label"] = sequence(length + self.front.startswith("image"))
        return shapes

    def build(self, length, encoded):
        with mx.name.NameManager():
            sequence, steps = self._front(length, encoded)
            merge = self.ending in ("merged", "flattened", "pooled")
            return self._end(LOOPS[self.loop](sequence, steps, self.width, self.layout, merge, "cell_"), steps)

    def _embed(self, name):
        return mx.sym.Embedding(mx.sym.var(name), input_dim=VOCAB, output_dim=self.width, name=name + "_embed")

    def _front(self, length, encoded):
        sequence, axis = self._embed("words"), self.layout.index("T")
        if self.front == "encoder":
            summary = LOOPS[self.loop](self._embed("source"), encoded, self.width, self.layout, False, "encoder_")[-1]
            summary = mx.sym.FullyConnected(summary, num_hidden=self.width, name="bridge")
            return mx.sym.broadcast_add(sequence, mx.sym.expand_dims(summary, axis)), length
        if self.front == "words":
            return sequence, length
        image = mx.sym.FullyConnected(mx.sym.var("image"), num_hidden=self.width, name="image_embed")
        if self.front == "image listed":
            return [image, *split(sequence, length, axis)], length + 1
        return mx.sym.concat(mx.sym.expand_dims(image, axis), sequence, dim=axis), length + 1

    def _end(self, outputs, steps):
        axis, weight, label = self.layout.index("T"), mx.sym.var("out_weight"), mx.sym.var("label")

        def scores(x):
            return mx.sym.FullyConnected(x, weight, num_hidden=VOCAB, no_bias=True)

        if self.ending == "flattened":
            width = self.width * (2 if "bidirectional" in self.loop else 1)
            return mx.sym.SoftmaxOutput(scores(mx.sym.reshape(outputs, (-1, width))), mx.sym.reshape(label, (-1,)))
        if self.ending in ("loss per step", "summed losses"):
            pairs = zip(outputs, split(label, steps, axis))
            if self.ending == "loss per step":
                return mx.sym.Group([mx.sym.SoftmaxOutput(scores(x), y) for x, y in pairs])
            return mx.sym.MakeLoss(sum(-mx.sym.pick(mx.sym.log_softmax(scores(x)), y) for x, y in pairs))
        return {
            "merged": lambda: outputs,
            "pooled": lambda: scores(mx.sym.mean(outputs, axis=axis)),
            "last": lambda: scores(outputs[-1]),
            "add_n": lambda: mx.sym.add_n(*outputs),
            "sum": lambda: scores(sum(outputs)),
            "running sum": lambda: sum(outputs[1:], outputs[0]),
            "group": lambda: mx.sym.Group(outputs),
        }[self.ending]()
