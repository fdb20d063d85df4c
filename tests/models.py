"""Networks, batches and assertions that the tests share."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import mxfix

ROOT = Path(__file__).parent.parent
VERSION = tuple(int(part) for part in mx.__version__.split(".")[:2])
VOCAB = 12
ONE, TWO = [mx.cpu(0)], [mx.cpu(0), mx.cpu(1)]
on_one_and_two_devices = pytest.mark.parametrize("context", [ONE, TWO], ids=["one device", "two devices"])
mends = pytest.mark.mends


def needs(*version):
    return pytest.mark.skipif(version > VERSION, reason=f"needs MXNet {version}")


def draw(*shape):
    return np.random.uniform(-1, 1, shape).astype("float32")


def arrays(values):
    return {name: mx.nd.array(value) for name, value in values.items()}


def dense(data, name="fc", width=1):
    return mx.sym.FullyConnected(data, num_hidden=width, no_bias=True, name=name)


def regression(score):
    return mx.sym.LinearRegressionOutput(score, mx.sym.var("label"), name="out"), ["data"], ["label"]


def sum_of_steps(length, axis=1):
    """Takes exactly `length` steps."""
    steps = mx.sym.split(mx.sym.var("data"), num_outputs=length, axis=axis, squeeze_axis=True)
    return dense(mx.sym.add_n(*steps)), ["data"], []


def sum_of_slices(length):
    """Takes the first `length` steps of any longer input."""
    data = mx.sym.var("data")
    return dense(mx.sym.add_n(*[mx.sym.slice_axis(data, 1, t, t + 1) for t in range(length)])), ["data"], []


def pooled(_key=None):
    """Takes any length."""
    return regression(dense(mx.sym.mean(mx.sym.var("data"), axis=1)))


def two_heads(key):
    """The bucket "both" has two weights, "left" and "right" one each, and "swapped" both in the other order."""
    names = {"both": ["left", "right"], "swapped": ["right", "left"]}.get(key, [key])
    mean = mx.sym.mean(mx.sym.var("data"), axis=1)
    return regression(mx.sym.add_n(*[dense(mean * mean if name == "right" else mean, name) for name in names]))


def language_model(length):
    embedded = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCAB, output_dim=4, name="embed")
    steps, _ = mx.rnn.LSTMCell(5, prefix="lstm_").unroll(length, embedded, merge_outputs=True)
    scores = mx.sym.FullyConnected(mx.sym.reshape(steps, (-1, 5)), num_hidden=VOCAB, name="out")
    return mx.sym.SoftmaxOutput(scores, mx.sym.reshape(mx.sym.var("label"), (-1,)), name="softmax"), ["data"], ["label"]


def towers():
    """MKLDNN fuses the sum into the right convolution, which moves that tower's inputs to the front."""

    def tower(side):
        return mx.sym.Convolution(mx.sym.var(side), kernel=(1, 1), num_filter=4, no_bias=True, name=side + "_conv")

    return mx.sym.Activation(tower("left"), act_type="relu") + tower("right")


def words(rows, length, seed=0):
    return np.random.RandomState(seed).randint(0, VOCAB, (rows, length))


def batch(x, y=None, key=None, **replaced):
    fields = {
        "pad": 0,
        "provide_data": [("data", x.shape)],
        "provide_label": None if y is None else [("label", y.shape)],
    }
    labels = None if y is None else [mx.nd.array(y)]
    return mx.io.DataBatch([mx.nd.array(x)], labels, bucket_key=key, **{**fields, **replaced})


class Batches(mx.io.DataIter):
    """Describes itself by its first batch."""

    def __init__(self, batches, **attributes):
        super().__init__()
        self.batches = batches
        self.provide_data, self.provide_label = batches[0].provide_data, batches[0].provide_label
        vars(self).update(attributes)
        self.reset()

    def reset(self):
        self.remaining = iter(self.batches)

    def next(self):
        return next(self.remaining)


def ready(module, data, label=None, optimizer=None, **options):
    """Bound, with seeded weights; with an optimizer too, if one is named."""
    data = data if isinstance(data, list) else [("data", data)]
    module.bind(data, [("label", label)] if isinstance(label, tuple) else label, **options)
    module.init_params(mx.init.Zero())
    args, aux = module.get_params()
    seeded = {name: np.random.RandomState(sum(name.encode())).uniform(-0.5, 0.5, a.shape) for name, a in args.items()}
    module.set_params({name: mx.nd.array(value, dtype=args[name].dtype) for name, value in seeded.items()}, aux)
    if optimizer:
        settings = {"learning_rate": 0.1, **({"momentum": 0.9} if optimizer == "sgd" else {})}
        module.init_optimizer(optimizer=optimizer, optimizer_params=settings)
    return module


def infer(module, data_batch):
    module.forward(data_batch, is_train=False)
    return module.get_outputs()[0].asnumpy()


def step(module, data_batch):
    module.forward_backward(data_batch)
    module.update()


def weights(module):
    mx.nd.waitall()  # BatchNorm may still be moving its statistics, unknown to the engine
    return {name: array.asnumpy() for held in module.get_params() for name, array in held.items()}


def close(actual, expected):
    actual = actual.asnumpy() if hasattr(actual, "asnumpy") else actual
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same_weights(actual, expected):
    actual, expected = (each if isinstance(each, dict) else weights(each) for each in (actual, expected))
    assert sorted(actual) == sorted(expected)
    for name in expected:
        close(actual[name], expected[name])


def _assert_names(text, expected_words):
    for word in expected_words:
        assert re.search(rf"(?<!\w){word}(?!\w)", text), f"{word!r} is not in {text!r}"


@contextlib.contextmanager
def refused(*expected_words, error=mxfix.MxfixError):
    with pytest.raises(error) as caught:
        yield caught
    _assert_names(str(caught.value), expected_words)


@contextlib.contextmanager
def warned(*expected_words):
    """Yields the list of mxfix's warnings, of which there has to be one with these words."""
    ours = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield ours
    ours += [warning for warning in caught if warning.category is mxfix.MxfixWarning]
    assert ours, "there was no warning"
    _assert_names(str(ours[0].message), expected_words)


def python(*arguments, timeout=240, cwd=None, **environment):
    """Run a fresh interpreter that can import the checkout."""
    path = os.pathsep.join(filter(None, [environment.pop("PYTHONPATH", None), str(ROOT)]))
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )


def run_code(code, **environment):
    result = python("-c", textwrap.dedent(code), **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout
