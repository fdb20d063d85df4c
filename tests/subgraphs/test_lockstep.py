"""Loops beside convolutions, whose results on stock depend on which thread is faster."""

import contextlib
import time

import mxnet as mx
import numpy as np
import pytest
from models import mends, needs

pytestmark = needs(1, 8)
S, SHAPE = mx.sym, (4, 16, 8, 8)
DATA = S.var("data")


def conv(x, name):
    return S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=16, name=name)


def running_sum(x):
    return S.contrib.foreach(lambda row, total: (row + total, row + total), x, S.zeros(SHAPE[1:]))[0]


def branch(x):
    return S.contrib.cond(S.sum(S.abs(DATA)) > 0, lambda: S.cumsum(x, axis=0), lambda: x * 0)


def network(middle):
    trunk = conv(S.relu(conv(DATA, "first")), "second")
    return conv(middle(conv(middle(trunk), "third")), "last") + trunk


def arrays_for(symbol):
    draw, shapes = np.random.RandomState(0), symbol.infer_shape(data=SHAPE)[0]
    return {name: mx.nd.array(draw.randn(*shape) * 0.1) for name, shape in zip(symbol.list_arguments(), shapes)}


def by_executor(symbol, arrays, watch=False):
    first = symbol.bind(mx.cpu(), arrays)
    executor = first.reshape(data=SHAPE)
    if watch:
        mx.mon.Monitor(1).install(executor)
    return lambda x: [executor.forward(data=x)[0]]


def with_gradients(symbol, arrays):
    gradient = mx.nd.zeros(SHAPE)
    executor = symbol.bind(mx.cpu(), arrays, {"data": gradient})
    return lambda x: [executor.forward(True, data=x)[0], executor.backward(x) or gradient]


def by_cached_op(symbol, arrays, *flags, watch=False):
    names = symbol.list_inputs()
    indices = [("data_indices", [0]), ("param_indices", list(range(1, len(names))))]
    operator = mx.nd.CachedOp(symbol, [*indices, *((flag, True) for flag in flags)])
    if watch:
        operator._register_op_hook(lambda *_: None)
    return lambda x: [operator(*({**arrays, "data": x}[name] for name in names))]


def recorded(symbol, arrays, *flags):
    call = by_cached_op(symbol, arrays, *flags)

    def run(x):
        x.attach_grad()
        with mx.autograd.record():
            (output,) = call(x)
        output.backward(x)
        return [output, x.grad]

    return run


WAYS = {
    "executor": by_executor,
    "monitored": lambda *graph: by_executor(*graph, watch=True),
    "gradients": with_gradients,
    "cached": by_cached_op,
    "static": lambda *graph: by_cached_op(*graph, "static_alloc", "static_shape"),
    "hooked": lambda *graph: by_cached_op(*graph, "static_alloc", watch=True),
    "recorded": recorded,
    "recorded static": lambda *graph: recorded(*graph, "static_alloc"),
}


def assert_always_same(actual, expected):
    for seed in range(30):
        x = mx.nd.array(np.random.RandomState(seed).randn(*SHAPE))
        for result, wanted in zip([each.asnumpy() for each in actual(x)], expected(x)):
            np.testing.assert_allclose(result, wanted.asnumpy(), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("middle", [running_sum, branch])
def test_a_loop_or_branch_waits_for_the_convolutions_around_it(middle, way):
    plain = network(lambda x: S.cumsum(x, axis=0))
    assert_always_same(WAYS[way](network(middle), arrays_for(plain)), WAYS[way](plain, arrays_for(plain)))


def test_a_layer_that_is_hidden_from_fusion_waits_too():
    weight = S.tanh(DATA.mean((0, 2)).reshape((16, 8)).tile((1, 2))).reshape((16, 16, 1, 1))
    trunk = conv(DATA, "first")
    symbol = conv(S.Convolution(trunk, weight, kernel=(1, 1), num_filter=16, no_bias=True), "last") + trunk
    assert_always_same(by_executor(symbol, arrays_for(symbol)), by_cached_op(symbol, arrays_for(symbol)))


def test_an_error_that_is_met_while_waiting_still_reaches_the_program():
    symbol = running_sum(conv(DATA, "first") + S.random.normal(scale=-1, shape=SHAPE))
    with pytest.raises(mx.MXNetError, match="scale parameter"):
        by_executor(symbol, arrays_for(symbol))(mx.nd.ones(SHAPE))[0].asnumpy()
    with contextlib.suppress(mx.MXNetError):  # the engine reports it once more
        mx.nd.waitall()


@mends("Executor.set_monitor_callback")
def test_with_a_monitor_each_operator_still_ends_before_the_next_starts():
    events = []

    class Slow(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            time.sleep(0.2)
            events.append("computed")
            out_data[0][:] = in_data[0]

    @mx.operator.register("slow_copy")
    class SlowProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Slow()

    symbol = S.Group([running_sum(conv(DATA, "first")), S.Custom(DATA, op_type="slow_copy", name="slow")])
    executor = symbol.bind(mx.cpu(), arrays_for(symbol))
    executor.set_monitor_callback(lambda name, _: events.append(name))
    executor.forward()[1].wait_to_read()
    assert events[-2:] == ["computed", b"slow_output"]
