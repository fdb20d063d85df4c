"""Random networks of the operators that MKLDNN fuses, and each way to run one."""

import contextlib
import logging
import os
import random

import mxnet as mx
import numpy as np

import mxfix

S, SHAPE = mx.sym, (2, 6, 4, 6)
ACTIVATIONS = ["relu", "relu", "tanh", "sigmoid", "softrelu"]


class Builder:
    """Every value has one shape, so any layer can read any of them."""

    def __init__(self, seed, quantized):
        self.quantized = quantized
        self.draw, self.values, self.outputs = random.Random(seed), [S.var("data")], []

    def other(self):
        return self.draw.choice(self.values[-5:])

    def conv(self, x):
        size, groups = self.draw.choice([1, 3]), self.draw.choice([1, 1, 1, 2, 6])
        window = {"kernel": (size, size), "pad": (size // 2, size // 2)}
        return S.Convolution(x, num_filter=6, num_group=groups, no_bias=self.draw.random() < 0.5, **window)

    def dense(self, x):
        return S.FullyConnected(x, num_hidden=6, flatten=False)

    def norm(self, x):
        return S.BatchNorm(x, fix_gamma=self.draw.random() < 0.3 and not self.quantized)

    def odd_norm(self, x):
        if self.draw.random() < 0.5:
            return S.BatchNorm(x, axis=self.draw.choice([2, 3, -1, -3]), fix_gamma=False)
        return S.BatchNorm(x, output_mean_var=True)[0]

    def relu(self, x):
        return S.Activation(x, act_type="relu")

    def activation(self, x):
        return self.draw.choice(
            [
                lambda: S.Activation(x, act_type=self.draw.choice(ACTIVATIONS)),
                lambda: S.LeakyReLU(x, act_type=self.draw.choice(["leaky", "elu", "gelu"])),
                lambda: S.clip(x, self.draw.choice([0, -1]), 1),
                lambda: S.abs(x),
            ]
        )()

    def add(self, x):
        return S.elemwise_add(*self.draw.sample([x, self.other()], 2))

    def identity(self, x):
        return self.draw.choice([S.Dropout, S.identity, lambda x: S.Dropout(x, p=0, mode="always")])(x)

    def halves(self, x):
        parts = list(S.split(x, 2, axis=1))
        return S.concat(*self.draw.sample([S.Dropout(parts[1]), parts[0]], 2))

    def pool(self, x):
        return S.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type="max")

    def attention(self, x):
        packed = S.FullyConnected(S.transpose(x.reshape((0, -1, 6)), (1, 0, 2)), num_hidden=18, flatten=False)
        scores = S.softmax(S.contrib.interleaved_matmul_selfatt_qk(packed, heads=2))
        scores = S.Dropout(scores) if self.draw.random() < 0.5 else scores
        mixed = S.contrib.interleaved_matmul_selfatt_valatt(packed, scores, heads=2)
        return S.transpose(mixed, (1, 0, 2)).reshape((0, 6, 4, 6))

    def computed_weights(self, x):
        weight = S.tanh(S.mean(self.other(), axis=(0, 2)))
        if self.draw.random() < 0.5:
            return S.FullyConnected(x, weight, num_hidden=6, no_bias=True, flatten=False)
        return S.Convolution(x, weight.reshape((6, 6, 1, 1)), kernel=(1, 1), num_filter=6, no_bias=True)


def network(seed, quantized=False):
    """Eight bits leave too little of a long chain to compare, so those networks are shorter and plainer."""
    build = Builder(seed, quantized)
    layers = [build.conv] * 5 + [build.dense, build.norm, build.relu, build.add] * 3
    layers += [build.identity, build.identity, build.pool, build.attention]
    if not quantized:
        layers += [build.activation] * 3 + [build.odd_norm, build.halves, build.computed_weights]
    with mx.name.NameManager():
        for _ in range(build.draw.randint(3, 7 if quantized else 14)):
            source = build.values[-1] if build.draw.random() < 0.7 else build.other()
            build.values.append(build.draw.choice(layers)(source))
    return S.Group([build.values[-1], *build.draw.sample(build.values[1:-1], seed % 3 == 0)])


class Trial:
    """A network with seeded weights, and two inputs."""

    def __init__(self, symbol):
        draw = np.random.RandomState(0)
        shapes, _, of_states = symbol.infer_shape(data=SHAPE)
        self.symbol, self.inputs = symbol, [mx.nd.array(draw.randn(*SHAPE)) for _ in range(2)]
        named = zip(symbol.list_arguments(), shapes)
        self.weights = {n: mx.nd.array(draw.randn(*s) / np.sqrt(np.prod(s[1:]))) for n, s in named if n != "data"}
        self.states = {n: mx.nd.array(draw.rand(*s) + 0.5) for n, s in zip(symbol.list_auxiliary_states(), of_states)}

    def without_pairs(self):
        """Without VNNI, a CPU adds the 8-bit products of two neighbouring channels in 16 bits, which can overflow."""
        for name, weight in self.weights.items():
            if name.endswith("weight") and weight.shape[1] > 1:
                weight[:, 1::2] = 0
        return self

    def answers(self, call):
        return [output.asnumpy() for x in self.inputs for output in call(x)]

    def executor(self, symbol, weights=None, states=None):
        arguments = {**(weights or self.weights), "data": mx.nd.zeros(SHAPE)}
        return symbol.bind(mx.cpu(), arguments, aux_states=states or self.states)

    def bound(self, *graph):
        executor = self.executor(*(graph or [self.symbol]))
        return self.answers(lambda x: executor.forward(data=x))

    def unfused(self):
        with backend("NONE"), mxfix.disabled():
            return self.bound()

    def reshaped(self):
        first = self.symbol.simple_bind(mx.cpu(), "null", data=(3, *SHAPE[1:]))
        first.copy_params_from(self.weights, self.states)
        executor = first.reshape(data=SHAPE)
        return self.answers(lambda x: executor.forward(data=x))

    def in_module(self, kind=mx.mod.Module):
        graph = self.symbol, ["data"], None
        module = kind(*graph) if kind is mx.mod.Module else kind(lambda _: graph, 0)
        module.bind([("data", (1, *SHAPE[1:]))], for_training=False)
        module.set_params(self.weights, self.states)
        batches = lambda x: mx.io.DataBatch([x], bucket_key=1, provide_data=[("data", SHAPE)])  # noqa: E731
        return self.answers(lambda x: module.forward(batches(x)) or module.get_outputs())

    def in_buckets(self):
        return self.in_module(mx.mod.BucketingModule)

    def on_request(self):
        return self.bound(self.symbol.get_backend_symbol("MKLDNN"))

    def optimized(self):
        return self.bound(
            self.symbol.optimize_for("MKLDNN", {**self.weights, "data": self.inputs[0]}, dict(self.states))
        )

    def in_block(self):
        block = mx.gluon.SymbolBlock(self.symbol, S.var("data"))
        for name, parameter in block.collect_params().items():
            value = {**self.weights, **self.states}[name]
            parameter.shape = value.shape
            parameter.initialize()
            parameter.set_data(value)
        outer = mx.gluon.nn.HybridSequential()
        outer.add(block)
        outer.optimize_for(self.inputs[0], backend="MKLDNN", static_alloc=True, static_shape=True)
        return self.answers(lambda x: outer(x) if len(self.symbol) > 1 else [outer(x)])

    def quantized(self):
        calibration = mx.io.NDArrayIter(mx.nd.concat(*self.inputs, dim=0), batch_size=SHAPE[0])
        options = {"calib_mode": "naive", "calib_data": calibration, "quantized_dtype": "auto", "logger": logging}
        graph = mx.contrib.quant.quantize_model_mkldnn(
            self.symbol, self.weights, self.states, label_names=(), **options
        )
        return self.bound(*graph)


WAYS = ["bound", "reshaped", "in_module", "in_buckets", "on_request", "optimized", "in_block", "quantized"]


@contextlib.contextmanager
def backend(name):
    os.environ["MXNET_SUBGRAPH_BACKEND"] = name
    try:
        yield
    finally:
        del os.environ["MXNET_SUBGRAPH_BACKEND"]


def error(actual, expected):
    """The largest difference in any output, as a share of that output's largest value."""
    assert [each.shape for each in actual] == [each.shape for each in expected]
    return max(np.abs(a - b).max() / max(np.abs(b).max(), 1) for a, b in zip(actual, expected))
