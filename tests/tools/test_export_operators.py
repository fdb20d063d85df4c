"""Each converter of our own, against MXNet's operator."""

import sys

import mxnet as mx
import pytest
from models import VERSION, arrays, close, draw, needs

import mxfix

sym = mx.sym
X = sym.var("data")
WEIGHTS = {"w": draw(6, 3), "slopes": draw(4), **{name: draw(6) + 2 for name in ("gamma", "beta", "mean", "var")}}


def weight(name):
    return sym.var(name, shape=WEIGHTS[name].shape)


def steps_of(lengths):
    return {"sequence_length": sym.ones_like(sym.sum(X, axis=lengths)) * 2, "use_sequence_length": True}


# The data is (batch, 4, 2, 6).
OPERATORS = {
    "rest": lambda: X.reshape((0, -3, -2)),
    "merge": lambda: X.reshape((-3, -3)),
    "split": lambda: X.reshape((0, -4, -1, 2, 0, -4, 2, -1)),
    "reshape from the right": lambda: X.reshape((-1, 0, 0), reverse=True),
    "swap": lambda: sym.SwapAxis(X, 1, 3),
    "reverse": lambda: sym.reverse(X, axis=(1, 3)),
    "step backward": lambda: sym.slice(X, (None, None, 1, 4), (None, None, None, 1), (None, -1, 1, -2)),
    "deconvolution": lambda: sym.Deconvolution(X, weight("slopes").reshape((4, 1, 1, 1)), kernel=(1, 1), num_filter=1),
    "reverse steps": lambda: sym.SequenceReverse(X.swapaxes(0, 1)),
    "reverse by length": lambda: sym.SequenceReverse(X.swapaxes(0, 1), **steps_of((1, 2, 3))),
    "last": lambda: sym.SequenceLast(X, axis=1),
    "last by length": lambda: sym.SequenceLast(X.swapaxes(0, 1), **steps_of((1, 2, 3))),
    "mask": lambda: sym.SequenceMask(X, axis=1, value=-3, **steps_of((1, 2, 3))),
    "broadcast": lambda: sym.broadcast_to(X.max(axis=1, keepdims=True), (0, 3, 0, 0)),
    "pick": lambda: sym.pick(X, sym.floor(X.sum(axis=1) * 3), axis=1),
    "one hot": lambda: sym.one_hot(sym.floor(X * 4), 3, on_value=2, off_value=-1),
    "scalars first": lambda: sym.Group([sym._internal._rminus_scalar(X, scalar=2, name="a"), 2 / (X + 2), 2**X]),
    "comparisons": lambda: sym.Group([X > 0.1, X >= 0.1, X < 0.1, X <= 0.1, X.sign() != 1, X.sign() == 1, X > X * X]),
    "plain": lambda: sym.Group([sym.erf(X), sym.softsign(X), sym.rsqrt(X + 2), sym.broadcast_maximum(X, -X)]),
    "excluding": lambda: sym.Group([each(X, axis=0, exclude=True) for each in (sym.sum, sym.mean, sym.min, sym.prod)]),
    "whole sums": lambda: sym.Group([X.sum(axis=(1, -1), keepdims=True), X.mean(), X.sum(keepdims=True)]),
    "dot": lambda: sym.Group([sym.dot(X, weight("w")), sym.dot(X, weight("w").transpose(), transpose_b=True)]),
    "softmax": lambda: sym.Group([sym.SoftmaxActivation(X), sym.SoftmaxActivation(X, mode="channel")]),
    "unit length": lambda: sym.Group([sym.L2Normalization(X, mode=m) for m in ("instance", "channel", "spatial")]),
    "norm": lambda: sym.BatchNorm(X, *map(weight, ("gamma", "beta", "mean", "var")), axis=3),
    "prelu": lambda: sym.LeakyReLU(X, weight("slopes"), act_type="prelu"),
    "zeros of the batch's size": lambda: sym.concat(X, sym.ones((0, 1, 2, 6)), sym.zeros((0, 2, 2, 6))),
    "weights alone": lambda: sym.dot(X, sym.cbrt(weight("w")) + sym.arange(18).reshape((6, 3))),
    "flags as numbers": lambda: sym.Pooling(sym.LRN(X, nsize=3), kernel=(1, 1), global_pool=1),
}


@needs(1, 9)
@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_computes_what_it_does_in_mxnet(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    net, path, x = OPERATORS[name](), str(tmp_path / "m.onnx"), draw(5, 4, 2, 6)
    weights = {name: array for name, array in WEIGHTS.items() if name in net.list_inputs()}
    mxfix.Predictor(net, arrays(weights)).to_onnx(path, fixed_length=True, data=(2, 4, 2, 6))
    given = arrays({**weights, "data": x})
    expected = net.bind(mx.cpu(), given, aux_states=given).forward()
    results = onnxruntime.InferenceSession(path).run(None, {"data": x})
    assert len(results) == len(expected)
    for result, output in zip(results, expected):
        close(result, output.asnumpy())


@pytest.mark.parametrize("missing", ["onnx", "onnxruntime"])
def test_it_says_what_to_install(missing, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=r"pip install (mxnet==1.9.1 )?onnx onnxruntime") as caught:
        mxfix.Predictor(sym.relu(X), {}).to_onnx(tmp_path / "m.onnx", data=(2, 3))
    assert ("mxnet==1.9.1" in str(caught.value)) == (VERSION < (1, 9))
