"""Shape inference says no where MXNet's own would say yes, or would end the process."""

import mxnet as mx
import numpy as np
import pytest
from models import batch, close, draw, infer, needs, ready, refused, run_code

from mxfix.graph.errors import InferenceError
from mxfix.graph.inference import ShapeProbe

S = mx.sym

# `empty(shape)` has an empty axis where the shape has -1. On MXNet 1.5 or 1.6, stock dies of each of these.
DEADLY = """
    def empty(*shape):
        return S.reshape(S.var("data"), shape, name="first")

    def in_a_loop(x):
        return S.contrib.foreach(lambda row, _: (row.reshape((0, -1)), []), x, [])[0]

    def in_a_branch(x):
        return S.contrib.cond(S.var("flag", shape=(1,)), lambda: x.reshape((0, -1)), lambda: x * 1)

    label = S.var("label")
    networks = [
        empty(-1, 4).reshape((0, -1)),
        empty(2, -1, 4).reshape((-3, -1)),
        empty(2, -1).reshape((-1, -2)),
        empty(2, -1).reshape((-1, 0), reverse=True),
        S.slice(S.var("data"), begin=(1,), end=(None,)).reshape((0, -1)),
        S.Group([label.reshape((0, -1)), S.LinearRegressionOutput(empty(-1, 4, 2), S.transpose(label, (0, 2, 1)))]),
        S.broadcast_add(empty(2, -1), S.zeros((0, 1))).reshape((4, 2)),
        S.SoftmaxOutput(empty(-1, 4, 2), multi_output=True),
        S.UpSampling(empty(1, 2, -1, 2), scale=2, sample_type="nearest"),
        S.UpSampling(empty(1, 1, 1, 1), empty(1, 1, -1, 2), scale=2, sample_type="nearest", num_args=2),
        S.topk(empty(2, -1)) + S.sort(empty(2, -1)) + S.argsort(empty(2, -1)),
        S.broadcast_to(S.var("data").reshape((1, 1, 1)), (2**16, 2**16, 2)).reshape((0, 0, -1)),
        S.batch_take(empty(2, 2, -1), S.var("index")),
    ]
    if hasattr(S.contrib, "foreach"):
        networks += [in_a_loop(empty(2, -1, 4)), in_a_branch(empty(-1, 4))]
"""


def test_no_empty_axis_ends_the_process():
    code = """
    import mxfix, mxnet as mx
    from mxfix.graph.errors import InferenceError
    from mxfix.graph.inference import ShapeProbe
    S = mx.sym
    """
    asking = """
    for network in networks:
        for symbol, strict in [(network, True), (network.get_internals(), False)]:
            try:
                print(None not in ShapeProbe(symbol).infer({"data": (1,)}, strict=strict).outputs)
            except InferenceError:
                print(False)
    """
    assert set(run_code(code + DEADLY + asking).split()) == {"False"}


def test_a_module_refuses_a_batch_whose_inference_would_end_the_process():
    heads = S.reshape(S.var("data"), (-1, 6, 2), name="heads").reshape((0, -1))
    module, x = ready(mx.mod.Module(heads, label_names=None), (1, 6, 2), for_training=False), draw(1, 6, 2)
    with refused("heads"):
        infer(module, batch(draw(1, 2, 2)))
    close(infer(module, batch(x)), x.reshape(1, 12))


@needs(1, 6)
def test_an_empty_axis_by_which_nothing_divides_is_left_alone():
    with mx.np_shape():
        probe = ShapeProbe(S.var("data").reshape((0, -1)))
        assert probe.infer({"data": (2, 0, 3)}).outputs == [(2, 0)]
        with pytest.raises(InferenceError, match=r"\(0, 2, 3\)"):
            probe.infer({"data": (0, 2, 3)})


def test_guards_let_a_layer_settle_its_weight_before_anything_else_reads_it():
    weight = S.var("weight")
    layer = S.FullyConnected(S.var("data"), weight, num_hidden=3)
    penalties = [each.reshape((0, -1)) for each in (S.repeat(weight, 2), S.dot(weight, weight, transpose_b=True))]
    assert ShapeProbe(S.Group([layer, *penalties])).infer({"data": (2, 4)}).outputs == [(2, 3), (24, 1), (3, 3)]


def test_the_operator_that_objects_is_the_first_in_the_graph():
    first = S.FullyConnected(S.var("a"), S.var("w", shape=(2, 5)), num_hidden=2, name="early")
    second = S.split(S.var("b"), num_outputs=2, name="late")[0].reshape((0, -1))
    with pytest.raises(InferenceError, match="early"):
        ShapeProbe(S.Group([first, second])).infer({"a": (1, 3), "b": (1, 3)})


@pytest.mark.parametrize("name", ["own", "shared"])
def test_a_reshape_may_not_lose_values_whatever_else_has_its_name(name):
    network = S.reshape(S.tanh(S.var("data"), name="shared"), (-1, 4), name=name)
    assert ShapeProbe(network).infer({"data": (2, 6)}).outputs == [(3, 4)]
    with pytest.raises(InferenceError, match=name):
        ShapeProbe(network).infer({"data": (2, 7)})


@pytest.mark.parametrize(
    "make", [S.BatchNorm, S.InstanceNorm, lambda x, name: S.LeakyReLU(x, act_type="prelu", name=name)]
)
def test_a_weight_is_not_resized(make):
    probe = ShapeProbe(make(S.var("data"), name="layer"))
    assert probe.infer({"data": (2, 3, 4), "layer_gamma": (3,)}).outputs == [(2, 3, 4)]
    with pytest.raises(InferenceError):
        probe.infer({"data": (2, 5, 4), "layer_gamma": (3,)})


def test_a_condition_that_would_be_read_out_of_bounds_is_refused_and_a_column_is_not():
    x, mask = S.var("data"), S.var("mask")
    network, values = S.where(mask, x, -x, name="choice"), draw(2, 3)
    with pytest.raises(InferenceError, match="choice"):
        ShapeProbe(network).infer({"data": (2, 7), "mask": (2, 5)})
    assert ShapeProbe(network).infer({"data": (2, 3), "mask": (2, 1)}).outputs == [(2, 3)]
    result = network.eval(data=mx.nd.array(values), mask=mx.nd.array([[1], [0]]))[0]
    close(result.asnumpy(), values * np.array([[1], [-1]]))


def test_asking_numbers_no_layer():
    with mx.name.NameManager():
        network = S.var("data").reshape((0, -1))
        ShapeProbe(network).infer({"data": (2, 3)})
        assert S.max(network).name == "max0"
