"""Weights and optimizer states where a kvstore, a borrowed optimizer or the host's copy comes into it."""

import mxnet as mx
import numpy as np
import pytest
from models import (
    ONE,
    TWO,
    Batches,
    arrays,
    assert_same_weights,
    batch,
    close,
    infer,
    mends,
    needs,
    ready,
    refused,
    regression,
    step,
    two_heads,
    warned,
    weights,
)

import mxfix

SHAPES = [("data", (6, 3))], [("label", (6, 1))]
X, Y = np.cos(np.arange(18)).reshape(6, 3), np.ones((6, 1))
FIVES = {"fc_weight": np.full((1, 3), 5), "fc_bias": np.full(1, 5)}


def linear(name="fc", **options):
    score = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name=name)
    return ready(mx.mod.Module(*regression(score), **options), (6, 3), (6, 1))


def on_stock_and_under_mxfix(program):
    with mxfix.disabled():
        expected = program()
    actual = program()
    assert sorted(actual) == sorted(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name])


@mends("Module.update", "Module.set_params")
@pytest.mark.parametrize("compression", [None, {"type": "2bit", "threshold": 0.5}], ids=["plain", "compressed"])
def test_training_goes_on_from_new_weights(compression):
    module = linear(context=TWO, compression_params=compression)
    module.init_optimizer("device", optimizer_params={"learning_rate": 1e-7})
    step(module, batch(X, Y))
    module.set_params(arrays(FIVES), {}, allow_missing=True)
    step(module, batch(X, Y))
    assert_same_weights(module, FIVES)


@pytest.mark.parametrize("compression", [None, {"type": "2bit", "threshold": 0.5}], ids=["plain", "compressed"])
def test_fit_and_weights_that_are_swapped_back_use_the_kvstore_exactly_as_stock(compression, monkeypatch):
    calls = []
    for name in {"push", "pull", "pushpull"} & set(vars(mx.kv.KVStore)):
        method = getattr(mx.kv.KVStore, name)
        monkeypatch.setattr(mx.kv.KVStore, name, lambda *a, method=method, **k: calls.append(1) or method(*a, **k))

    def program():
        del calls[:]
        module = linear(context=[mx.cpu(device) for device in range(3)], compression_params=compression)
        module.fit(Batches([batch(X, Y)]), eval_metric="mse", kvstore="device", optimizer="adam", num_epoch=8)
        live = weights(module)
        for values in (FIVES, live):
            module.set_params(arrays(values), {})
        step(module, batch(X, Y))
        return {**weights(module), "calls": len(calls)}

    on_stock_and_under_mxfix(program)


def custom_store(names):
    class Store(mx.kv.KVStoreBase):
        type, rank, num_workers = "custom", 0, 1

        def is_capable(self, capability):
            return True

        def set_optimizer(self, optimizer):
            self.held, self.rule = {}, mx.optimizer.get_updater(optimizer)

        def broadcast(self, key, value, out, priority=0):
            self.held[key] = value.copy()

        def pushpull(self, key, value, out=None, priority=0):
            self.rule(key, value[0], self.held[key])
            self.held[key].copyto(out[0])

        def save_optimizer_states(self, fname):
            names.append(fname)

        load_optimizer_states = save_optimizer_states

    return Store()


@needs(1, 7)
def test_a_custom_store_gets_only_stocks_calls_and_no_update_loses_new_weights(tmp_path):
    names, module, prefix = [], linear(), str(tmp_path / "model")
    module.fit(Batches([batch(X, Y)]), eval_metric="mse", kvstore=custom_store(names), num_epoch=2)
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    module.load_optimizer_states("anywhere")
    assert names == [prefix + "-0001.states", "anywhere"]
    before = weights(module)
    module.set_params(arrays(FIVES), {})
    with refused("fc_weight", "init_optimizer", error=mxfix.CheckpointError):
        step(module, batch(X, Y))
    assert_same_weights(module, FIVES)
    module.set_params(arrays(before), {})
    step(module, batch(X, Y))
    module.set_params(arrays(FIVES), {})
    module.init_optimizer(custom_store(names), optimizer_params={"learning_rate": 1e-7}, force_init=True)
    step(module, batch(X, Y))
    assert_same_weights(module, FIVES)


def test_weights_that_are_set_through_a_sharer_without_an_optimizer_reach_the_kvstore():
    module, sharer = linear(context=TWO), linear(context=TWO)
    sharer.bind(*SHAPES, for_training=False, force_rebind=True, shared_module=module)
    module.init_optimizer(optimizer_params={"learning_rate": 1e-7})
    sharer.set_params(arrays(FIVES), {})
    step(module, batch(X, Y))
    assert_same_weights(module, FIVES)


def test_two_modules_on_one_kvstore_keep_each_others_states(tmp_path):
    def program(reloads):
        store, modules = mx.kv.create("local"), [linear("left"), linear("right")]
        for module in modules:
            module.init_optimizer(store, "adam")
        for module in modules:
            step(module, batch(X, Y))
        if reloads:
            modules[1].save_optimizer_states(str(tmp_path / "states"))
            modules[1].load_optimizer_states(str(tmp_path / "states"))
        step(modules[0], batch(-X, Y))
        return weights(modules[0])

    assert_same_weights(program(reloads=True), program(reloads=False))


class Delegating(mx.optimizer.Optimizer):
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def create_state_multi_precision(self, *arguments):
        return self.inner.create_state_multi_precision(*arguments)

    def update_multi_precision(self, *arguments):
        self.inner.update_multi_precision(*arguments)


def test_an_optimizer_that_delegates_resumes_exactly(tmp_path):
    unstopped, resumed = linear(), linear()
    for module in (unstopped, resumed):
        module.init_optimizer(None, Delegating(mx.optimizer.Adam(0.1, rescale_grad=1 / 6)))
    for _ in range(2):
        step(unstopped, batch(X, Y))
    unstopped.save_optimizer_states(str(tmp_path / "states"))
    resumed.set_params(*unstopped.get_params())
    resumed.load_optimizer_states(str(tmp_path / "states"))
    for module in (unstopped, resumed):
        step(module, batch(X, Y))
    assert resumed._optimizer.num_update == 3
    assert_same_weights(resumed, unstopped)


def test_a_twin_that_borrows_plain_sgd_trains_as_on_stock():
    def program():
        lender, borrower = linear("left"), linear("right")
        schedule = mx.lr_scheduler.FactorScheduler(1, 0.5)
        lender.init_optimizer(optimizer_params={"learning_rate": 0.1, "wd": 0.5, "lr_scheduler": schedule})
        borrower.borrow_optimizer(lender)
        for module in (lender, borrower) * 2:
            step(module, batch(X, Y))
        return {**weights(lender), **weights(borrower)}

    on_stock_and_under_mxfix(program)


@pytest.mark.parametrize("context", [ONE, TWO])
def test_a_twin_that_borrows_momentum_has_its_own_and_spares_its_bias(context):
    lender, borrower, alone = (linear(name, context=context) for name in ("left", "right", "right"))
    for module in (lender, alone):
        module.init_optimizer(None, optimizer_params={"learning_rate": 0.1, "wd": 0.5, "momentum": 0.9})
    borrower.borrow_optimizer(lender)
    for module in (lender, borrower, alone) * 2:
        step(module, batch(X, Y))
    assert_same_weights(borrower, alone)


@pytest.mark.parametrize("context", [ONE, TWO])
def test_edits_to_the_hosts_copy_are_kept_and_reach_a_forced_rebind(context):
    def program():
        module = linear(context=context)
        module.init_optimizer()
        step(module, batch(X, Y))
        module.get_params()[0]["fc_weight"][:] = 7
        edited = weights(module)
        module.bind(*SHAPES, force_rebind=True)
        return {**edited, "output": infer(module, batch(X, Y))}

    on_stock_and_under_mxfix(program)


def test_an_edit_survives_when_only_a_smaller_sharer_has_trained():
    score = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")

    def program():
        owner = ready(
            mx.mod.Module(*regression(mx.sym.FullyConnected(score, num_hidden=1, name="top"))), (6, 3), (6, 1)
        )
        owner.init_optimizer()
        sharer = mx.mod.Module(*regression(score))
        sharer.bind(*SHAPES, shared_module=owner)
        step(sharer, batch(X, Y))
        sharer.get_params()[0]["fc_weight"][:] = 7
        return {**weights(sharer), **weights(owner)}

    on_stock_and_under_mxfix(program)


@needs(1, 3)
@pytest.mark.parametrize("reads_first", [True, False])
def test_sparse_weights_are_whole_after_a_forced_rebind_and_new_ones_reach_the_store(reads_first):
    score = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), mx.sym.var("w", shape=(4, 1), stype="row_sparse"))
    module, ones = mx.mod.Module(*regression(score)), mx.nd.ones((4, 1)).tostype("row_sparse")
    shapes = [("data", (2, 4))], [("label", (2, 1))]
    module.bind(*shapes)
    module.init_params(arg_params={"w": ones})
    module.init_optimizer(mx.kv.create("local"), optimizer_params={"learning_rate": 0.1})
    halves = [
        mx.io.DataBatch([mx.nd.array(rows).tostype("csr")], [mx.nd.zeros((2, 1))]) for rows in np.split(np.eye(4), 2)
    ]
    for half in halves:
        module.prepare(half, lambda each: {"w": each.data[0].indices})
        step(module, half)
    if reads_first:
        module.set_params(*module.get_params())
    module.bind(*shapes, force_rebind=True)
    close(infer(module, halves[0]), np.full((2, 1), 0.95))
    ones.copyto(module.get_params()[0]["w"])
    module.set_params(*module.get_params())
    module.prepare(halves[0], lambda each: {"w": each.data[0].indices})
    step(module, halves[0])
    close(module.get_params()[0]["w"], [[0.95], [0.95], [1], [1]])
    module.set_params({"w": ones * 7}, {}, allow_missing=True)
    close(module.get_params()[0]["w"], np.full((4, 1), 7))


def test_with_names_off_new_weights_stay_out_of_the_kvstore():
    def program(off):
        with mxfix.disabled(*off):
            module = linear(context=TWO)
            module.init_optimizer()
            step(module, batch(X, Y))
            module.init_params(None, arrays({"fc_bias": FIVES["fc_bias"]}), allow_missing=True, force_init=True)
            step(module, batch(X, Y))
            return weights(module)

    assert_same_weights(program(["names"]), program([]))


def with_buckets_in_two_orders():
    module = ready(mx.mod.BucketingModule(two_heads, "both"), (6, 1, 3), (6, 1), "sgd")
    for key in ("both", "swapped"):
        step(module, batch(X[:, None], Y, key))
    return module, batch(X[:, None], Y, "swapped")


def with_new_weights_for_the_kvstore():
    module = linear(context=TWO)
    module.init_optimizer()
    module.set_params(arrays(FIVES), {})
    return module, batch(X, Y)


def with_loaded_counts():
    module = linear()
    module.init_optimizer()
    module.save_optimizer_states("states")
    module.load_optimizer_states("states")
    return module, batch(X, Y)


@pytest.mark.parametrize(
    ("start", "lost"),
    [
        (with_buckets_in_two_orders, "position"),
        (with_new_weights_for_the_kvstore, "kvstore"),
        (with_loaded_counts, "counts"),
    ],
)
def test_switching_off_in_training_warns_of_what_cannot_be_kept(start, lost, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, data_batch = start()
    with mxfix.disabled():
        infer(module, data_batch)
    with warned(lost), mxfix.disabled():
        step(module, data_batch)
    with mxfix.strict(), refused(lost):
        mxfix.disable()
    del module
    mxfix.disable()
    mxfix.enable()


@needs(1, 7)
@pytest.mark.parametrize("keeps_a_copy", [True, False])
def test_a_custom_store_that_does_get_the_new_weights_is_not_refused(keeps_a_copy):
    module, store = linear(), custom_store([])
    module.init_optimizer(store, optimizer_params={"learning_rate": 1e-7})
    module.set_params(arrays(FIVES), {})
    if keeps_a_copy:
        for name, value in arrays(FIVES).items():
            store.broadcast(name, value, [])
    else:
        store.pushpull = lambda key, value, out, priority: store.rule(key, value[0], out[0])
    step(module, batch(X, Y))
    assert_same_weights(module, FIVES)


@needs(1, 3)
@mends("Module.prepare")
def test_old_rows_are_not_fetched_over_sparse_weights_that_the_store_cannot_take():
    score = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), mx.sym.var("w", shape=(4, 1), stype="row_sparse"))
    module = mx.mod.Module(*regression(score), compression_params={"type": "2bit"})
    module.bind([("data", (2, 4))], [("label", (2, 1))])
    module.init_params(arg_params={"w": mx.nd.ones((4, 1)).tostype("row_sparse")})
    module.init_optimizer(mx.kv.create("device"))
    module.set_params({"w": mx.nd.full((4, 1), 7).tostype("row_sparse")}, {}, allow_missing=True)
    for call in (module.get_params, lambda: module.prepare(None, lambda _: {"w": mx.nd.arange(4)})):
        with refused("'w'", "kvstore"):
            call()


@needs(1, 3)
@pytest.mark.parametrize("kvstore", [None, "local"])
def test_new_half_precision_weights_reach_the_optimizers_own_copy(kvstore):
    def trained(*values):
        bias = mx.sym.Cast(mx.sym.var("half_bias", shape=(1, 1), dtype="float16"), dtype="float32")
        module = ready(mx.mod.Module(*regression(mx.sym.broadcast_add(mx.sym.var("data"), bias))), (6, 1), (6, 1))
        settings = {"learning_rate": 1e-4, "momentum": 0.5, "multi_precision": True}
        module.init_optimizer(kvstore and mx.kv.create(kvstore), optimizer_params=settings)
        step(module, batch(Y, Y))
        own = weights(module)["half_bias"]
        for value in values:
            module.set_params({"half_bias": mx.nd.array(own if value is None else [[value]], dtype="float16")}, {})
        for _ in range(9):
            step(module, batch(Y, Y))
        return weights(module)["half_bias"]

    assert abs(trained(7) - 7) < 0.1
    assert trained(7, None) == trained()
