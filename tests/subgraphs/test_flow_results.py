"""Loops and branches give the values and gradients of the same computation in plain Python."""

import os

import mxnet as mx
import numpy as np
import pytest
from models import (
    VERSION,
    arrays,
    batch,
    close,
    draw,
    infer,
    mends,
    needs,
    ready,
    refused,
    regression,
    step,
    warned,
    weights,
)
from nests import WAYS, Trial, error

import mxfix

pytestmark = needs(1, 3)
TRIALS = 5_000 if os.environ.get("MXFIX_PROFILE") == "long" else 120
S, FLOW = mx.sym, mx.sym.contrib
DATA = S.var("data")


@pytest.mark.parametrize("first", range(0, TRIALS, 40))
def test_random_nests_match_plain_python(first):
    for seed in range(first, first + 40):
        trial, way = Trial(seed), WAYS[seed % len(WAYS)]
        assert error(getattr(trial, way)(), trial.in_python()) < 1e-3, (seed, way)


def gradients(symbol, values, wanted, dtype="float32"):
    given = {name: mx.nd.array(value, dtype=dtype) for name, value in values.items()}
    held = {name: given[name].ones_like() * 7 for name in wanted}
    executor = symbol.bind(mx.cpu(), given, held, dict.fromkeys(held, "write"))
    output = executor.forward(is_train=True)[0]
    executor.backward(output.ones_like())
    return [output.asnumpy(), *(each.asnumpy() for each in held.values())]


def test_without_the_group_a_skipped_branch_leaves_an_old_gradient():
    choice = FLOW.cond(S.var("flag"), lambda: S.var("a") * 2, lambda: S.var("b") * 3)
    values = {"flag": [1], "a": [1], "b": [1]}
    assert gradients(choice, values, "ab")[1:] == [2, 0]
    with mxfix.disabled("control_flow"):
        assert gradients(choice, values, "ab")[1:] == [2, 7]


def test_a_loop_that_stock_differentiates_rightly_gives_the_same_bits():
    def advance(row, state):
        mixed = S.tanh(S.FullyConnected(row + state, num_hidden=3, name="fc"))
        return mixed * state, mixed

    graph = FLOW.foreach(advance, DATA, S.var("start"))[0]
    values = {"data": draw(4, 2, 3), "start": draw(2, 3), "fc_weight": draw(3, 3), "fc_bias": draw(3)}
    with mxfix.disabled():
        expected = gradients(graph, values, values)
    assert [each.tobytes() for each in gradients(graph, values, values)] == [each.tobytes() for each in expected]


@needs(1, 5)
def test_a_constant_branch_may_have_any_type():
    choice = FLOW.cond(S.cast(DATA > 0, "float32"), lambda: DATA * DATA, lambda: S.ones((1,), dtype="float64"))
    assert [gradients(choice, {"data": [x]}, ["data"], "float64") for x in (3, -3)] == [[9, 6], [1, 0]]


def test_a_loop_whose_state_is_looked_up_in_an_embedding_is_differentiated():
    def advance(ids, total):
        return [], [ids + 1, total + S.Embedding(ids, S.var("table"), input_dim=3, output_dim=1).reshape((1,))]

    total = FLOW.while_loop(lambda ids, _: ids < 2, advance, [DATA, S.zeros((1,))], 5)[1][1]
    close(gradients(total, {"data": [0], "table": [[1], [2], [4]]}, ["table"])[1], [[1], [1], [0]])


def test_a_random_condition_is_drawn_once_for_each_step():
    start, weight = S.var("start"), S.var("weight")
    loop = FLOW.while_loop(
        lambda x: S.random.uniform(shape=(1,)) < x * 0 + 0.5, lambda x: ([], [x + weight]), [start], 9
    )
    for seed in range(8):
        mx.random.seed(seed)
        with mxfix.disabled():
            steps = mx.nd.CachedOp(loop[1][0])(mx.nd.zeros(1), mx.nd.ones(1)).asscalar()
        mx.random.seed(seed)
        assert gradients(loop[1][0], {"start": [0], "weight": [1]}, ["weight"]) == [steps, steps]


def test_dropout_in_a_loop_drops_in_an_executors_training_pass():
    executor = FLOW.foreach(lambda row, _: (S.Dropout(row), []), DATA, [])[0].bind(mx.cpu(), [mx.nd.ones((3, 40))])
    assert [set(executor.forward(is_train=mode)[0].asnumpy().flat) for mode in (True, False)] == [{0, 2}, {1}]


def test_a_module_with_layers_in_and_behind_a_branch_takes_other_batch_sizes():
    def layer(x, name):
        return S.FullyConnected(x, num_hidden=2, no_bias=True, name=name)

    graph = layer(FLOW.cond(S.sum(DATA) > 0, lambda: layer(DATA, "up"), lambda: layer(DATA, "down")), "top")
    assert graph.infer_shape(data=(4, 3))[:2] == ([(4, 3), (2, 3), (2, 3), (2, 2)], [(4, 2)])
    module = ready(mx.mod.Module(graph, label_names=None), (4, 3))
    known = weights(module)
    for rows, sign, name in ((4, 1, "up"), (6, -1, "down"), (1, 1, "up"), (6, 1, "up")):
        x = sign * np.abs(draw(rows, 3))
        close(infer(module, batch(x)), x.dot(known[name + "_weight"].T).dot(known["top_weight"].T))


@needs(1, 5)
def test_branches_of_different_shapes_run_as_on_stock():
    choice = FLOW.cond(S.sum(DATA) > 0, lambda: DATA * 1, lambda: S.concat(DATA, DATA, dim=0))
    assert [mx.nd.CachedOp(choice)(mx.nd.array([x])).shape for x in (1, -1)] == [(1,), (2,)]


def norm(x):
    return S.BatchNorm(x, momentum=0.5, fix_gamma=False, name="norm")


def in_a_scan():
    return FLOW.foreach(lambda row, _: (norm(row), []), S.transpose(DATA, (1, 0, 2)), [])[0].mean(0)


def in_a_branch():
    rows = S.split(DATA, 2, axis=1, squeeze_axis=True)
    return FLOW.cond(S.sum(S.abs(DATA)) > 0, lambda: norm(rows[0]), lambda: rows[1] * 1)


def in_a_while_loop():
    def advance(count, _):
        return [], [count + 1, norm(S.take(S.transpose(DATA, (1, 0, 2)), S.BlockGrad(count)).sum(0)) + 0 * _]

    return FLOW.while_loop(lambda count, _: count < 2, advance, [S.zeros((1,)), DATA.sum(1)], 5)[1][1]


def normalising(place):
    return mx.mod.Module(*regression(S.FullyConnected(place(), num_hidden=1, name="fc")))


@pytest.mark.parametrize(("place", "steps"), [(in_a_scan, 2), (in_a_branch, 1), (in_a_while_loop, 2)])
def test_moving_statistics_follow_the_batches_and_no_optimizer(place, steps):
    module, x = ready(normalising(place), (6, 2, 3), (6, 1)), draw(6, 2, 3) * 3
    module.set_params({}, arrays({"norm_moving_var": np.ones(3)}), allow_missing=True)
    module.init_optimizer(optimizer_params={"learning_rate": 0.5, "wd": 1})
    step(module, batch(x, draw(6, 1)))
    infer(module, batch(x + 5, draw(6, 1)))
    mean, variance = np.zeros(3), np.ones(3)
    for rows in x.transpose(1, 0, 2)[:steps]:
        mean, variance = (mean + rows.mean(0)) / 2, (variance + rows.var(0)) / 2
    states = module.get_params()[1]
    assert list(states) == ["norm_moving_mean", "norm_moving_var"]
    close(states["norm_moving_mean"], mean)
    np.testing.assert_allclose(states["norm_moving_var"].asnumpy(), variance, rtol=1e-3)


def test_a_hybridized_block_trains_a_batch_norm_in_a_loop():
    class Steps(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norm = mx.gluon.nn.BatchNorm(momentum=0)

        def hybrid_forward(self, F, x):
            return F.contrib.foreach(lambda row, _: (self.norm(row), []), x, [])[0]

    block, x = Steps(), draw(3, 5, 2)
    block.initialize()
    block.hybridize()
    with mx.autograd.record():
        normalised = block(mx.nd.array(x))
    normalised.backward()
    close(normalised, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5))
    close(block.norm.beta.grad(), [15, 15])
    close(block.norm.running_mean.data(), x[-1].mean(0))


def test_stock_and_mxfix_read_each_others_checkpoints_with_statistics_in_a_loop(tmp_path):
    def loaded():
        module = mx.mod.Module.load(prefix, 1, label_names=["label"])
        module.bind([("data", x.shape)], [("label", (6, 1))], for_training=False)
        return infer(module, example)

    prefix, x = str(tmp_path / "model"), draw(6, 2, 3)
    module, example = ready(normalising(in_a_scan), x.shape, (6, 1), "sgd"), batch(x, draw(6, 1))
    step(module, example)
    expected = infer(module, example)
    for save in (
        module.save_checkpoint,
        lambda *name: mx.model.save_checkpoint(*name, module.symbol, *module.get_params()),
    ):
        save(prefix, 1)
        with mxfix.disabled():
            close(loaded(), expected)
            _, as_on_stock, _ = mx.model.load_checkpoint(prefix, 1)
        close(loaded(), expected)
    fresh = ready(normalising(in_a_scan), x.shape, (6, 1))
    fresh.init_params(arg_params=as_on_stock, aux_params={}, allow_missing=True, force_init=True)
    close(infer(fresh, example), expected)
    close(module.symbol.eval(data=example.data[0], label=example.label[0], **as_on_stock)[0], expected)


@pytest.mark.skipif(VERSION < (1, 5), reason="roles are not followed into bodies there")
def test_loading_warns_of_a_missing_weight_in_a_loop(tmp_path):
    graph = FLOW.foreach(lambda row, _: (S.FullyConnected(row, num_hidden=1, name="fc"), []), DATA, [])[0]
    mx.model.save_checkpoint(str(tmp_path / "model"), 1, graph, arrays({"fc_bias": [0]}), {})
    with warned("fc_weight"):
        mx.mod.Module.load(str(tmp_path / "model"), 1, label_names=None)


def repeated(change, times=2, counter="float32"):
    """`change`, applied to the data several times by a `while_loop`."""
    starts = [S.zeros((1,), dtype=counter), DATA]
    return FLOW.while_loop(lambda count, _: count < times, lambda count, x: ([], [count + 1, change(x)]), starts, 5)[1][
        1
    ]


def assert_same_gradients(graph, plain, values, wanted):
    for result, expected in zip(gradients(graph, values, wanted), gradients(plain, values, wanted)):
        close(result, expected)


@needs(1, 6)
@pytest.mark.parametrize("counter", ["int32", "int64", "float16", "float64"])
def test_a_loop_may_count_in_any_type(counter):
    assert gradients(repeated(lambda x: x * 3, counter=counter), {"data": [1]}, ["data"]) == [9, 9]


@needs(1, 5)
def test_a_fused_rnn_in_a_while_loop_is_differentiated():
    def layer(x):
        return S.RNN(x, weight, state, state_size=2, num_layers=1, mode="gru")

    weight, state = S.var("weight"), S.var("state")
    values = {"data": draw(3, 2, 2), "weight": draw(36), "state": draw(1, 2, 2)}
    assert_same_gradients(repeated(layer), layer(layer(DATA)), values, values)


IDS = S.var("ids")
WITH_INDICES = {
    "take": lambda x: S.take(x, IDS) * x,
    "embedding": lambda x: S.Embedding(IDS, x, input_dim=2, output_dim=2) * x,
    "labels": lambda x: S.broadcast_mul(x, S.softmax_cross_entropy(x, IDS)),
}


@pytest.mark.parametrize("reader", ["take", "embedding", pytest.param("labels", marks=needs(1, 4))])
def test_a_body_may_read_indices_and_labels_from_outside(reader):
    change, values = WITH_INDICES[reader], {"data": draw(2, 2), "ids": [1, 0]}
    scan = FLOW.foreach(lambda zero, x: ([], S.broadcast_add(change(x), zero)), S.zeros((2, 1)), DATA)[1]
    for graph in (repeated(change), scan):
        assert_same_gradients(graph, change(change(DATA)), values, ["data"])


@pytest.mark.parametrize("options", [{}, {"ret_typ": "both"}, {"ret_typ": "mask"}], ids=str)
def test_a_body_may_give_the_places_of_its_largest_values(options):
    def largest(x):
        return list(S.topk(x, **options))[-1]

    doubled, places = FLOW.foreach(lambda row, _: ([row * 2, largest(row)], []), DATA, [])[0]
    graph, plain = S.broadcast_mul(doubled, places), S.broadcast_mul(DATA * 2, S.BlockGrad(largest(DATA)))
    assert_same_gradients(graph, plain, {"data": draw(3, 4)}, ["data"])


def test_a_gradient_after_inference_through_dropout_in_a_loop_drops_nothing():
    gradient, graph = mx.nd.zeros((3, 40)), FLOW.foreach(lambda row, _: (S.Dropout(row * 2), []), DATA, [])[0]
    executor = graph.bind(mx.cpu(), [mx.nd.ones((3, 40))], [gradient])
    executor.backward(executor.forward(is_train=False)[0].ones_like())
    assert set(gradient.asnumpy().flat) == {2}


def test_a_second_backward_pass_is_refused_and_the_executor_goes_on():
    executor, ones = repeated(lambda x: x * 3).simple_bind(mx.cpu(), data=(2,)).reshape(data=(1,)), mx.nd.ones(1)
    for _ in range(2):
        executor.forward(is_train=True)
        executor.backward(ones)
        with refused("one backward pass"):
            executor.backward(ones)
        close(executor.grad_dict["data"], [9])


@pytest.mark.parametrize("place", [in_a_scan, in_a_branch, lambda: repeated(lambda x: x * 3)])
def test_a_reshaped_executor_shares_its_arrays(place):
    large = place().simple_bind(mx.cpu(), data=(6, 2, 3))
    small = large.reshape(data=(4, 2, 3))
    small.arg_dict["data"][:], small.grad_dict["data"][:] = 1, 2
    assert [each["data"].sum().asscalar() for each in (large.arg_dict, large.grad_dict)] == [24, 48]
    assert small.forward(is_train=True)[0].shape[0] == 4


def test_an_executor_takes_the_statistics_wherever_stock_does_and_never_runs_without_them():
    graph, x = in_a_scan(), draw(4, 2, 3)
    stored = {"data": x, "norm_gamma": 3, "norm_beta": 0, "norm_moving_mean": 1, "norm_moving_var": 4}
    executor = graph.simple_bind(mx.cpu(), grad_req="null", data=x.shape)
    for name, array in zip(graph.list_arguments(), executor.arg_arrays):
        array[:] = stored[name]
    with refused("not the moving statistics"):
        executor.forward()
    with refused("No arrays were given for the moving statistics"):
        graph.bind(mx.cpu(), executor.arg_arrays)
    for name, array in executor.arg_dict.items():
        array[:] = stored[name]
    close(executor.forward()[0], (x.mean(1) - 1) * 3 / np.sqrt(4.001))
    close(executor.forward(norm_moving_mean=mx.nd.zeros(3))[0], x.mean(1) * 3 / np.sqrt(4.001))


@mends("_check_input_names", raises=ValueError)
def test_the_statistics_may_be_listed_as_fixed_weights():
    module = mx.mod.Module(in_a_scan(), label_names=None, fixed_param_names=["norm_moving_var"])
    assert infer(ready(module, (4, 2, 3)), batch(draw(4, 2, 3))).shape == (4, 3)


@mends("HybridBlock.export")
def test_an_exported_block_has_the_statistics_where_stock_looks_for_them(tmp_path):
    block = mx.gluon.nn.HybridSequential()
    layer = mx.gluon.nn.BatchNorm(in_channels=3)
    block.add(mx.gluon.nn.HybridLambda(lambda F, x: F.contrib.foreach(lambda row, _: (layer(row), []), x, [])[0]))
    block.collect_params = layer.collect_params
    block.initialize()
    block.hybridize()
    block(mx.nd.ones((2, 4, 3)))
    block.export(str(tmp_path / "model"))
    assert [name[:4] for name in mx.nd.load(str(tmp_path / "model-0000.params"))] == ["arg:"] * 4


def twice(x):
    return S.tanh(S.tanh(x * S.var("weight", shape=(2,))) * x)


PASSED_THROUGH = {
    "foreach": lambda: FLOW.foreach(lambda row, x: (row * 1, twice(x)), S.zeros((1, 1)), DATA)[1],
    "cond": lambda: FLOW.cond(S.sum(DATA) > 0, lambda: twice(DATA), lambda: DATA * 1),
    "while_loop": lambda: FLOW.while_loop(lambda x: S.sum(x) > 2, lambda x: ([], [twice(x)]), [DATA], 1)[1][0],
}
VALUES = {"data": [1, 2], "weight": [0.3, 0.4]}


def after_another_pass(symbol, is_train):
    given, gradient = {name: mx.nd.array(value) for name, value in VALUES.items()}, mx.nd.zeros(2)
    executor = symbol.bind(mx.cpu(), given, {"weight": gradient}, {"weight": "write"})
    executor.forward(is_train, data=mx.nd.array([3, 0.1]))[0].wait_to_read()
    executor.forward(True, data=mx.nd.array(VALUES["data"]))
    executor.backward(mx.nd.ones(2))
    return gradient


@pytest.mark.parametrize("is_train", [False, True])
@pytest.mark.parametrize("kind", PASSED_THROUGH)
def test_a_pass_without_a_gradient_leaves_nothing_for_the_next(kind, is_train):
    if VERSION >= (1, 4):
        close(after_another_pass(PASSED_THROUGH[kind](), is_train), gradients(twice(DATA), VALUES, ["weight"])[1])
    else:
        with pytest.raises(mxfix.GraphError, match="first of 2 forward passes"):
            after_another_pass(PASSED_THROUGH[kind](), is_train)


@needs(1, 6)
def test_that_is_refused_for_a_branch_whose_shape_varies():
    with pytest.raises(mxfix.GraphError, match="first of 2 forward passes"):
        after_another_pass(FLOW.cond(S.sum(DATA) > 0, lambda: twice(DATA), lambda: S.sum(twice(DATA))), True)


def test_nor_does_a_recorded_call_with_static_memory():
    symbol = PASSED_THROUGH["foreach"]()
    operator = mx.nd.CachedOp(symbol, [("static_alloc", True), ("static_shape", True), ("data_indices", [0, 1])])
    weight = mx.nd.array(VALUES["weight"])
    weight.attach_grad()
    for data in ([3, 0.1], VALUES["data"]):
        output = None  # its record is freed, and the next call takes over that memory
        with mx.autograd.record():
            output = operator(*map({"data": mx.nd.array(data), "weight": weight}.get, symbol.list_inputs()))
        output.wait_to_read()
    output.backward()
    close(weight.grad, gradients(twice(DATA), VALUES, ["weight"])[1])


def test_shapes_are_inferred_for_a_scan_over_the_results_of_a_branch():
    rows = FLOW.cond(S.sum(DATA) > 0, lambda: DATA * 2, lambda: DATA * 3)
    scan = FLOW.foreach(lambda row, _: (S.FullyConnected(row, num_hidden=5, no_bias=True), []), rows, [])[0]
    assert scan.infer_shape(data=(4, 2, 3)) == ([(4, 2, 3), (5, 3)], [(4, 2, 5)], [])


def test_shapes_are_inferred_for_a_scan_behind_one_that_holds_a_branch():
    def choose(row, _):
        return FLOW.cond(S.sum(row) > 0, lambda: row * 2, lambda: row * 3), []

    scan = FLOW.foreach(lambda row, _: (row * 2, []), FLOW.foreach(choose, DATA, [])[0], [])[0]
    assert scan.infer_shape(data=(4, 2, 3)) == ([(4, 2, 3)], [(4, 2, 3)], [])


@needs(1, 6)
@mends("CachedOp._register_op_hook")
def test_a_blocks_hook_sees_a_recorded_call():
    operator, seen, data = (
        mx.nd.CachedOp(FLOW.cond(DATA > 0, lambda: DATA * 2, lambda: DATA * 3) + 1),
        [],
        mx.nd.ones(1),
    )
    operator._register_op_hook(lambda name, op, array: seen.append(op))
    data.attach_grad()
    with mx.autograd.record():
        operator(data).wait_to_read()
    assert b"_plus_scalar" in seen


def by_foreach(cell, steps, starts):
    return FLOW.foreach(cell, steps, starts)[1][0]


def by_while_loop(cell, steps, starts):
    def advance(count, *states):
        return [], [count + 1, *cell(S.take(steps, count).sum(0), list(states))[1]]

    return FLOW.while_loop(lambda count, *_: count < 5, advance, [S.zeros((1,)), *starts], 5)[1][1]


def unrolled(cell, steps, starts):
    return cell.unroll(5, steps, starts, layout="TNC")[1][0]


@pytest.mark.parametrize("loop", [by_foreach, by_while_loop])
def test_a_cell_in_a_loop_learns_what_it_does_unrolled_with_validation_between_epochs(loop):
    def trained(loop, validation):
        last = loop(mx.rnn.LSTMCell(3), S.transpose(DATA, (1, 0, 2)), [S.zeros((0, 3)), S.zeros((0, 3))])
        module = mx.mod.Module(S.LinearRegressionOutput(last, S.var("softmax_label")))
        module.fit(mx.io.NDArrayIter(x, y, 2), validation, "mse", num_epoch=3, initializer=mx.init.Constant(0.3))
        return weights(module)

    x, y = draw(4, 5, 2), draw(4, 3)
    expected = trained(unrolled, None)
    for name, weight in trained(loop, mx.io.NDArrayIter(x * -3, y, 2) if VERSION >= (1, 4) else None).items():
        close(weight, expected[name])
