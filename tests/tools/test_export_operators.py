"""Operators whose export depends on the graph around them. `test_converters` tries each by itself."""

import sys

import mxnet as mx
import pytest
from models import VERSION, arrays, close, draw, needs

import mxfix

sym = mx.sym
X = sym.var("data")
WEIGHTS = {"w": draw(6, 3)}
W = sym.var("w", shape=(6, 3))
NAMED = sym._internal._rminus_scalar(X, scalar=2, name="a")


def chosen(limit):
    return sym.contrib.cond(X.max() > limit, lambda: [sym.dot(X, W), X + 1], lambda: [sym.dot(-X, W * 2), X])


def stepwise_choice():
    def step(x, total):
        total = sym.contrib.cond(x.sum() > 0, lambda: total + x, lambda: total * 0.5)
        return total, total

    return sym.contrib.foreach(step, X.swapaxes(0, 1), sym.zeros_like(X.sum(axis=1)))[0]


# The data is (batch, 4, 2, 6).
OPERATORS = {
    "a scalar first": lambda: sym.Group([NAMED, 1 / (X + 9) * (X + 0), X]),
    "zeros of the batch's size": lambda: sym.concat(X, sym.ones((0, 1, 2, 6)), sym.zeros((0, 2, 2, 6))),
    "weights alone": lambda: sym.dot(X, sym.gamma(W * W + 1) + sym.arange(18).reshape((6, 3))),
    "flags as numbers": lambda: sym.Pooling(sym.LRN(X, nsize=3), kernel=(1, 1), global_pool=1, cudnn_off="true"),
    "zeros around a maximum": lambda: sym.Pooling(sym.pad(X, "constant", (0, 0, 0, 0, 1, 1, 1, 1)), kernel=(2, 2)),
    "small probabilities": lambda: sym.Group([sym.sigmoid(X - 20).log(), sym.Activation(X - 30, "sigmoid").log()]),
    "the first branch": lambda: sym.Group(chosen(-1e4)),
    "the second branch": lambda: sym.Group(chosen(1e4)),
    "a choice in each step": stepwise_choice,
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
