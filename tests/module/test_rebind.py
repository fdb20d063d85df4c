import mxnet as mx
import numpy as np
import pytest
from models import (
    ONE,
    TWO,
    VERSION,
    Batches,
    arrays,
    assert_same_weights,
    batch,
    close,
    dense,
    draw,
    infer,
    language_model,
    mends,
    on_one_and_two_devices,
    pooled,
    ready,
    refused,
    regression,
    step,
    warned,
    weights,
    words,
)

import mxfix

FUSES = VERSION >= (1, 8)


def chain(graph, **options):
    # MXNet cannot make a kvstore for a module without weights.
    unused = mx.sym.sum(mx.sym.var("idle_weight", shape=(1,))) * 0
    first = mx.mod.Module(mx.sym.broadcast_add(mx.sym.var("data"), unused), label_names=None, **options)
    return (
        mx.mod.SequentialModule().add(first).add(mx.mod.Module(*graph(), **options), take_labels=True, auto_wiring=True)
    )


KINDS = {
    "plain": lambda graph, **options: mx.mod.Module(*graph(), **options),
    "bucketing": lambda graph, **options: mx.mod.BucketingModule(lambda key: graph(), 1, **options),
    "sequential": chain,
}
of_every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
plain_and_bucketing = pytest.mark.parametrize("make", [KINDS["plain"], KINDS["bucketing"]], ids=["plain", "bucketing"])


def examples(rows, length=5, key=1):
    random = np.random.RandomState(rows)
    return batch(random.rand(rows, length, 3), random.rand(rows, 1), key)


def expected(module, data_batch):
    return data_batch.data[0].asnumpy().mean(axis=1).dot(weights(module)["fc_weight"].T)


def gradient(module, data_batch):
    return (expected(module, data_batch) - data_batch.label[0].asnumpy()).T.dot(
        data_batch.data[0].asnumpy().mean(axis=1)
    )


def normalised():
    return regression(dense(mx.sym.BatchNorm(mx.sym.mean(mx.sym.var("data"), axis=1), name="norm")))


@mends("Module.forward")
@of_every_kind
@on_one_and_two_devices
def test_any_size_runs_with_stale_descriptions_and_with_or_without_labels(make, context):
    module = ready(make(pooled, context=context), (4, 5, 3), (4, 1))
    for rows, labelled in ((6, True), (3, False), (3, True), (9, False), (4, True)):
        data_batch = examples(rows)
        data_batch.provide_data = [("data", [4, 5, 3])]
        if not labelled:
            data_batch.label = None
        close(infer(module, data_batch), expected(module, data_batch))


@of_every_kind
@pytest.mark.parametrize("bound_label", [None, (4, 1)])
def test_labels_that_arrive_after_an_unlabelled_use_are_used(make, bound_label):
    module = ready(make(pooled), (4, 5, 3), bound_label, "sgd")
    data_batch = examples(4, length=7, key=2)
    infer(module, batch(data_batch.data[0].asnumpy(), key=2))
    after = weights(module)["fc_weight"] - 0.1 * gradient(module, data_batch) / 4
    step(module, data_batch)
    close(weights(module)["fc_weight"], after)


def test_a_predictor_still_ignores_labels_that_do_not_fit():
    module = ready(mx.mod.Module(*pooled()), (4, 5, 3), for_training=False)
    data_batch = batch(draw(4, 5, 3), draw(4, 9))
    close(infer(module, data_batch), expected(module, data_batch))


def test_a_flattened_label_may_be_absent_at_a_new_size_and_length():
    module = ready(mx.mod.BucketingModule(language_model, 6), (4, 6), (4, 6))
    for rows, length in ((3, 6), (2, 4), (5, 4)):
        x = words(rows, length)
        close(infer(module, batch(x, key=length)), infer(module, batch(x, x, length)))


def test_the_label_width_may_change_alone():
    loss = mx.sym.MakeLoss(mx.sym.sum(mx.sym.var("data"), axis=1) - mx.sym.sum(mx.sym.var("label"), axis=1))
    module = ready(mx.mod.Module(loss, label_names=["label"]), (2, 3), (2, 6))
    x, y = draw(2, 3), draw(2, 4)
    close(infer(module, batch(x, y)), x.sum(1) - y.sum(1))


def test_a_loaded_predictor_without_label_names_takes_any_batch_size(tmp_path):
    trained = ready(mx.mod.Module(*pooled()), (4, 5, 3), (4, 1))
    trained.save_checkpoint(str(tmp_path / "model"), 0)
    served = mx.mod.Module.load(str(tmp_path / "model"), 0, label_names=None)
    served.bind([("data", (4, 5, 3))], for_training=False)
    for rows in (2, 7):
        close(infer(served, examples(rows)), expected(trained, examples(rows)))


@pytest.mark.parametrize("layout", ["NTC", "TNC"])
@plain_and_bucketing
def test_a_list_holds_one_batch_for_each_device(make, layout):
    axis = layout.index("T")

    def graph():
        return mx.sym.sum(mx.sym.var("data"), axis=axis), ["data"], []

    module = ready(make(graph, context=TWO), [mx.io.DataDesc("data", (4, 4, 3), layout=layout)], for_training=False)
    parts = [draw(*((3, 5, 3) if axis else (5, 3, 3))) for _ in TWO]
    close(infer(module, [batch(x, key=1) for x in parts]), np.concatenate([x.sum(axis) for x in parts]))
    with refused("list"):
        infer(module, [batch(parts[0], key=1)] * 3)


@mends("BaseModule.predict", "BaseModule.iter_predict")
def test_an_unset_pad_is_zero():
    module = ready(mx.mod.Module(*pooled()), (4, 5, 3), (4, 1))
    data_batch = examples(4)
    data_batch.pad = None
    close(module.predict(Batches([data_batch])), expected(module, data_batch))
    assert [each[2] for each in module.iter_predict(Batches([data_batch]))] == [data_batch]
    assert data_batch.pad is None


@mends("Module.bind")
@of_every_kind
@on_one_and_two_devices
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_training_goes_on_through_forced_binds_as_if_there_were_none(make, context, optimizer):
    undisturbed, rebound = (ready(make(normalised, context=context), (4, 5, 3), (4, 1), optimizer) for _ in range(2))
    for rows in (4, 6, 4):
        for module in (undisturbed, rebound):
            step(module, examples(rows))
        mx.nd.waitall()  # on 1.3, BatchNorm is still moving its statistics, unknown to the engine
        rebound.bind([("data", (2, 5, 3))], [("label", (2, 1))], for_training=False, force_rebind=True)
        rebound.bind([("data", (8, 5, 3))], [("label", (8, 1))], force_rebind=True)
    assert_same_weights(rebound, undisturbed)


@plain_and_bucketing
def test_gradients_accumulate_across_sizes_and_buckets_and_start_anew_at_a_forced_bind(make):
    module = ready(make(pooled), (4, 5, 3), (4, 1), "sgd", grad_req="add")
    module.forward_backward(examples(5))
    module.bind([("data", (3, 5, 3))], [("label", (3, 1))], force_rebind=True, grad_req="add")
    batches = [examples(4), examples(2, 4, key=2), examples(6), examples(3)]
    after = weights(module)["fc_weight"] - 0.1 * sum(gradient(module, each) for each in batches) / 4
    for data_batch in batches:
        module.forward_backward(data_batch)
    module.update()
    close(weights(module)["fc_weight"], after)


@plain_and_bucketing
def test_a_forced_bind_takes_the_dtype_that_it_is_given_and_keeps_the_trained_weights(make):
    module = ready(
        make(pooled),
        [mx.io.DataDesc("data", (4, 5, 3), np.float64)],
        [mx.io.DataDesc("label", (4, 1), np.float64)],
        "sgd",
    )
    after = weights(module)["fc_weight"] - 0.1 * gradient(module, examples(4)) / 4
    step(module, examples(4))
    module.bind([("data", (4, 5, 3))], for_training=False, force_rebind=True)
    output = infer(module, examples(4))
    assert output.dtype == np.float32
    close(output, examples(4).data[0].asnumpy().mean(axis=1).dot(after.T))


@plain_and_bucketing
@pytest.mark.parametrize("devices", [2, 3])
def test_a_forced_bind_starts_every_device_alike_as_on_stock(make, devices):
    def graph():
        return regression(dense(mx.sym.BatchNorm(mx.sym.mean(mx.sym.var("data"), axis=1), name="norm")))

    def outputs(data_batch):
        module = ready(make(graph, context=[mx.cpu(n) for n in range(devices)]), (6, 5, 3), (6, 1), "sgd")
        step(module, data_batch)
        weights(module)
        module.bind([("data", (6, 5, 3))], for_training=False, force_rebind=True)
        return infer(module, batch(data_batch.data[0].asnumpy(), key=1))

    data_batch = examples(6)
    with mxfix.disabled():
        expected = outputs(data_batch)
    np.testing.assert_array_equal(outputs(data_batch), expected)


def test_a_forced_bind_keeps_a_lender_lending_and_lets_a_borrower_go():
    owner = ready(mx.mod.Module(*pooled()), (4, 5, 3), (4, 1), "sgd")
    borrower = mx.mod.Module(*pooled())
    borrower.bind([("data", (2, 5, 3))], [("label", (2, 1))], for_training=False, shared_module=owner)
    owner.bind([("data", (6, 5, 3))], [("label", (6, 1))], force_rebind=True)
    step(owner, examples(6))
    trained = infer(borrower, examples(2))
    close(trained, infer(owner, examples(2)))
    borrower.bind([("data", (2, 5, 3))], for_training=False, force_rebind=True)
    step(owner, examples(6))
    close(infer(borrower, examples(2)), trained)


@plain_and_bucketing
def test_layout_and_fixed_weights_survive(make):
    def graph():
        return mx.sym.MakeLoss(dense(dense(mx.sym.sum(mx.sym.var("data"), axis=0), "frozen", 2))), ["data"], []

    module = make(graph, context=TWO, fixed_param_names=["frozen_weight"])
    ready(module, [mx.io.DataDesc("data", (5, 4, 3), layout="TNC")], optimizer="sgd")
    before = weights(module)
    module.bind([("data", (5, 2, 3))], force_rebind=True)
    step(module, mx.io.DataBatch([mx.nd.array(draw(7, 6, 3))], None, bucket_key=1))
    assert module.get_outputs()[0].shape == (6, 1)
    assert (weights(module)["frozen_weight"] == before["frozen_weight"]).all()
    assert (weights(module)["fc_weight"] != before["fc_weight"]).all()


@mends("Module.install_monitor")
@plain_and_bucketing
def test_a_monitor_reports_each_batch_once(make):
    module = ready(make(lambda: (mx.sym.square(mx.sym.var("data"), name="layer"), ["data"], [])), (4, 3))
    for rows in (2, 6):
        infer(module, batch(draw(rows, 3), key=1))
    monitor = mx.mon.Monitor(1, stat_func=mx.nd.sum, sort=True)
    module.install_monitor(monitor)
    for rows in (6, 2, 4, 8, 0, 2):
        if not rows:
            module.bind([("data", (3, 3))], force_rebind=True)
            continue
        x = draw(rows, 3)
        monitor.tic()
        infer(module, batch(x, key=1))
        close([float(value) for _, _, value in monitor.toc()], [x.sum(), (x**2).sum()])


def stateful():
    return mx.sym.sum(mx.sym.var("data"), axis=1) + mx.sym.var("hidden"), ["data"], []


@plain_and_bucketing
@on_one_and_two_devices
def test_a_state_is_carried_over_or_refused_but_never_lost(make, context):
    module = ready(make(stateful, state_names=["hidden"], context=context), (4, 5, 3), for_training=False)
    for rows in (2, 6):
        x = draw(rows, 5, 3)
        close(infer(module, batch(x, key=1)), x.sum(1))
    module.set_states(value=2)
    with refused("hidden", "set_states"):
        infer(module, batch(draw(4, 5, 3), key=1))
    x = draw(6, 9, 3)
    close(infer(module, batch(x, key=1)), x.sum(1) + 2)


@plain_and_bucketing
@pytest.mark.parametrize("set_by_stock", [False, True])
def test_a_state_that_stock_bound_in_the_meantime_is_carried_over(make, set_by_stock):
    module = ready(make(stateful, state_names=["hidden"]), (4, 5, 3), for_training=False)
    with mxfix.disabled():
        module.bind([("data", (4, 5, 3))], for_training=False, force_rebind=True)
        module.set_states(value=2 if set_by_stock else 0)
    if not set_by_stock:
        module.set_states(value=2)
    x = draw(4, 9, 3)
    close(infer(module, batch(x, key=1)), x.sum(1) + 2)
    close(infer(module, batch(x[:, :2], key=2)), x[:, :2].sum(1) + 2)


@plain_and_bucketing
def test_a_layout_that_stock_bound_in_the_meantime_is_kept(make):
    def graph():
        return mx.sym.square(mx.sym.var("data")), ["data"], []

    module = ready(make(graph), (4, 5, 3), for_training=False)
    with mxfix.disabled():
        module.bind([mx.io.DataDesc("data", (5, 4, 3), np.float64, "TNC")], for_training=False, force_rebind=True)
    module.bind([("data", (5, 2, 3))], for_training=False, force_rebind=True)
    assert module.data_shapes[0].layout == "TNC"


@mends("BucketingModule.set_states")
def test_buckets_with_equal_states_see_the_same_values_in_any_order():
    module = ready(KINDS["bucketing"](stateful, state_names=["hidden"]), (4, 5, 3), for_training=False)
    for key, rows in ((2, 8), (3, 4), (4, 2), (4, 8)):
        infer(module, batch(draw(rows, 5, 3), key=key))
    module.switch_bucket(3, None)
    state = draw(4, 3)
    module.set_states([[mx.nd.array(state)]])
    with warned("hidden"):
        infer(module, batch(np.zeros((8, 5, 3)), key=2))
    for key in (1, 3, 4, 5):
        close(infer(module, batch(np.zeros((4, 5, 3)), key=key)), state)


@plain_and_bucketing
@pytest.mark.parametrize("rows", [4, 2])
def test_a_forced_bind_starts_states_from_zero(make, rows):
    module = ready(make(stateful, state_names=["hidden"]), (4, 5, 3), for_training=False)
    module.set_states(value=2)
    module.bind([("data", (rows, 5, 3))], for_training=False, force_rebind=True)
    for key, size in ((1, rows), (2, 4)):
        close(infer(module, batch(np.zeros((size, 5, 3)), key=key)), np.zeros((size, 3)))


def fixed_rows():
    return regression(dense(mx.sym.reshape(mx.sym.mean(mx.sym.var("data"), axis=1), (4, 3), name="fixed")))


def flattened():
    return regression(dense(mx.sym.var("data")))


@of_every_kind
@pytest.mark.parametrize(
    ("graph", "context", "data", "label", "named"),
    [
        (pooled, ONE, (4, 5, 9), (4, 1), ["data", "Axis 2", 3, 9, "fc"]),
        (flattened, ONE, (4, 7, 3), (4, 1), ["data", "Axis 1", 5, 7, "fc_weight"]),
        (fixed_rows, ONE, (11, 5, 3), (11, 1), ["data", "Axis 0", 4, 11, "fixed"]),
        (fixed_rows, ONE, (2, 5, 3), (2, 1), ["data", "Axis 0", 4, 2, "fixed"]),
        (pooled, ONE, (4, 5, 3), (11, 1), ["label", 4, 11]),
        (pooled, TWO, (1, 5, 3), (1, 1), ["data", 1, "2 devices"]),
        (pooled, ONE, (4,), (4, 1), ["data", "3 axes"]),
    ],
)
def test_a_bad_batch_is_refused_twice_and_changes_nothing(make, graph, context, data, label, named):
    module, twin = (ready(make(graph, context=context), (4, 5, 3), (4, 1), "sgd") for _ in range(2))
    for _ in range(2):
        with refused(*named, "unchanged", error=mxfix.ShapeError):
            step(module, batch(draw(*data), draw(*label), 1))
    assert module.data_shapes[0].shape == (4, 5, 3)
    for each in (module, twin):
        step(each, examples(4))
    assert_same_weights(module, twin)


@mends("Module.reshape")
def test_a_refused_reshape_leaves_the_shapes():
    module = ready(mx.mod.Module(*pooled()), (4, 5, 3), (4, 1))
    for shape, named in (((0, 5, 3), "empty"), ((4, 5, 9), "fc_weight")):
        with refused(named):
            module.reshape([("data", shape)], [("label", (shape[0], 1))])
        assert module.data_shapes[0].shape == (4, 5, 3)
    module.reshape([("data", [2, 7, 3])])
    assert (module.data_shapes[0].shape, module.label_shapes) == ((2, 7, 3), None)


def test_an_empty_batch_is_refused():
    module = ready(mx.mod.Module(*pooled()), (4, 5, 3), (4, 1))
    empty = mx.nd.empty((0, 5, 3))
    with refused("data", "empty"):
        module.forward(mx.io.DataBatch([empty], None))


@mends("SequentialModule.forward")
def test_a_chain_refuses_before_its_first_module_runs():
    first = mx.mod.Module(mx.sym.BatchNorm(mx.sym.var("data"), name="norm"), label_names=None)
    module = mx.mod.SequentialModule().add(first).add(mx.mod.Module(*flattened()), take_labels=True, auto_wiring=True)
    ready(module, (4, 5, 3), (4, 1))
    with refused("fc_weight"):
        module.forward_backward(batch(draw(4, 5, 7), draw(4, 1)))
    assert module.data_shapes[0].shape == (4, 5, 3)
    assert not first._exec_group.aux_arrays[0][0].asnumpy().any()


@mends("BucketingModule.bind", "SequentialModule.bind")
def test_a_failed_bind_can_be_followed_by_a_good_one():
    for make in KINDS.values():
        module = make(fixed_rows)
        for bad in ([("misspelt", (4, 5, 3))], [("data", (4, 5, 7))]):
            with pytest.raises(ValueError, match=bad[0][0]):
                module.bind(bad, [("label", (4, 1))])
            assert not module.binded
        ready(module, (4, 5, 3), (4, 1))
        with refused("fixed"):
            module.bind([("data", (6, 5, 3))], [("label", (6, 1))], force_rebind=True)
        close(infer(module, examples(4)), expected(module, examples(4)))


def test_sharing_what_the_lender_lacks_is_refused():
    lender = ready(mx.mod.Module(*pooled()), (4, 5, 3), (4, 1), for_training=False)
    for graph, named in ((normalised, "norm_gamma"), (pooled, "gradient")):
        with refused(named):
            mx.mod.Module(*graph()).bind([("data", (4, 5, 3))], [("label", (4, 1))], shared_module=lender)


def layer():
    return mx.sym.Activation(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=16, name="fc"), act_type="relu")


def through_layer(module, x):
    held = weights(module)
    return np.maximum(x.dot(held["fc_weight"].T) + held["fc_bias"], 0)


@plain_and_bucketing
def test_a_predictor_uses_new_weights_and_stays_fused(make):
    module = ready(make(lambda: (layer(), ["data"], [])), (4, 16), for_training=False)
    for partial in (False, False, True):
        module.set_params(arrays({"fc_weight": draw(16, 16), "fc_bias": draw(16)}), {}, allow_missing=partial)
        for rows, key in ((4, 1), (2, 1), (4, 2), (4, 1)):
            x = draw(rows, 16)
            close(infer(module, batch(x, key=key)), through_layer(module, x))
    assert ("_sg_mkldnn" in getattr(module, "_curr_module", module)._exec_group.execs[0].debug_str()) == FUSES


@mends("Module.update", when=FUSES)
def test_a_predictor_follows_the_trainer_that_it_shares_with():
    trainer = ready(mx.mod.Module(mx.sym.MakeLoss(layer()), label_names=None), (4, 16), optimizer="sgd")
    predictor = mx.mod.Module(layer(), label_names=None)
    predictor.bind([("data", (4, 16))], for_training=False, shared_module=trainer)
    x = draw(4, 16)
    for _ in range(3):
        close(infer(predictor, batch(x)), through_layer(trainer, x))
        step(trainer, batch(x))


@mends("Executor.reshape", when=VERSION != (1, 3))  # there, stock aborts the process
def test_an_executor_refuses_what_cannot_run_and_takes_lists():
    executor = dense(mx.sym.var("data")).simple_bind(mx.cpu(), grad_req="null", data=(4, 3))
    weight, x, seen = draw(1, 3), draw(2, 3), []
    executor.arg_dict["fc_weight"][:] = weight
    executor.set_monitor_callback(lambda name, array: seen.append(name))
    close(executor.reshape(data=[3, 3]).reshape(data=[2, 3]).forward(data=mx.nd.array(x))[0], x.dot(weight.T))
    assert len(seen) == 1
    with refused("data", "fc_weight", 3, 2):
        executor.reshape(data=(4, 2))
    with refused("data", "allow_up_sizing"):
        executor.reshape(data=(5, 3))
    with warned("fc_weight"):
        executor.reshape(partial_shaping=True, data=(4, 2))


def test_sparse_data_may_change_its_batch_size():
    product = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), mx.sym.var("w_weight", shape=(3, 2)))
    module = ready(mx.mod.Module(product, label_names=None), (4, 3))
    x = draw(2, 3)
    module.forward(mx.io.DataBatch([mx.nd.array(x).tostype("csr")], None))
    close(module.get_outputs()[0], x.dot(weights(module)["w_weight"]))


def test_a_subclass_hears_of_the_automatic_reshape():
    class Listening(mx.mod.Module):
        def reshape(self, data_shapes, label_shapes=None):
            heard.append(data_shapes[0][1][0])
            super().reshape(data_shapes, label_shapes)

    heard = []
    module = ready(Listening(*pooled()), (4, 5, 3), (4, 1))
    for rows in (4, 2, 2, 4):
        infer(module, examples(rows))
    assert heard == [2, 4]


NORMS = {
    "BatchNorm": lambda data: mx.sym.BatchNorm(data, name="norm"),
    "InstanceNorm": lambda data: mx.sym.InstanceNorm(data, name="norm"),
    "PReLU": lambda data: mx.sym.LeakyReLU(data, act_type="prelu", name="norm"),
}


@of_every_kind
@pytest.mark.parametrize("norm", NORMS.values(), ids=list(NORMS))
def test_a_length_that_would_resize_the_weights_of_a_norm_is_refused(make, norm):
    module = ready(make(lambda: regression(dense(mx.sym.max(norm(mx.sym.var("data")), axis=1)))), (4, 5, 3), (4, 1))
    before = infer(module, examples(4))
    for length, key in ((9, 1), (3, 1), (9, 2)):
        with refused("norm_gamma", 5, length, error=mxfix.ShapeError):
            infer(module, examples(4, length, key))
    close(infer(module, examples(4)), before)


def test_a_borrower_keeps_its_states_when_its_lender_is_bound_anew():
    symbol = mx.sym.broadcast_add(mx.sym.var("data"), mx.sym.var("state", shape=(1, 1)))
    lender, borrower = (mx.mod.Module(symbol, label_names=None, state_names=["state"]) for _ in range(2))
    borrower.bind([("data", (2, 1))], shared_module=ready(lender, (2, 1)))
    borrower.set_states(value=2)
    lender.bind([("data", (2, 1))], force_rebind=True)
    close(infer(borrower, batch(np.zeros((3, 1)))), np.full((3, 1), 2))
