import mxnet as mx
import numpy as np
import pytest
from models import (
    ONE,
    TWO,
    arrays,
    assert_same_weights,
    batch,
    close,
    dense,
    draw,
    infer,
    mends,
    on_one_and_two_devices,
    pooled,
    ready,
    step,
    two_heads,
    warned,
    weights,
)

import mxfix

OPTIMIZERS = sorted(set(mx.optimizer.Optimizer.opt_registry) - {"ccsgd", "test", "sgld", "groupadagrad"})


def difference():
    return mx.sym.var("query") - 2 * mx.sym.var("answer")


def difference_module(bucketing=False):
    names = ["query", "answer"]
    module = mx.mod.BucketingModule(lambda key: (difference(), names, []), 1) if bucketing else None
    return ready(
        module or mx.mod.Module(difference(), names, None), [(name, (2, 3)) for name in names], for_training=False
    )


def named_batch(key=1, **values):
    descriptions = [(name, value.shape) for name, value in values.items()]
    return mx.io.DataBatch([mx.nd.array(v) for v in values.values()], None, bucket_key=key, provide_data=descriptions)


def iterator(data, label=None, rows=2):
    """Yields in the given order; NDArrayIter by itself sorts by name."""
    source = mx.io.NDArrayIter(dict(data), label and dict(label), batch_size=rows)
    source.data, source.label = ([(name, mx.nd.array(values)) for name, values in side or ()] for side in (data, label))
    return source


def examples(key, seed=0):
    random = np.random.RandomState(seed)
    return batch(random.rand(4, 5, 3), random.rand(4, 1), key)


def heads(context=ONE, optimizer=None, **options):
    return ready(mx.mod.BucketingModule(two_heads, "both", context=context, **options), (4, 5, 3), (4, 1), optimizer)


@pytest.mark.parametrize("bucketing", [False, True])
def test_named_inputs_reach_their_own_input_and_surplus_ones_are_left_out(bucketing):
    module = difference_module(bucketing)
    for rows, key in ((2, 1), (5, 1), (2, 2), (2, 1), (5, 1)):
        query, answer = draw(rows, 3), draw(rows, 3)
        for order in ({"note": draw(7), "answer": answer, "query": query}, {"query": query, "answer": answer}):
            data_batch = named_batch(key, **order)
            close(infer(module, data_batch), query - 2 * answer)
            assert len(data_batch.data) == len(order)


@pytest.mark.parametrize("rows", [2, 3])
def test_names_on_the_iterator_count_too_and_leave_the_bound_order(rows):
    module, query, answer = difference_module(), draw(6, 3), draw(6, 3)
    source = iterator([("annotation", draw(6, 3)), ("answer", answer), ("query", query)], rows=rows)
    close(module.predict(source), query - 2 * answer)
    close(np.concatenate([outputs[0].asnumpy() for outputs, _, _ in module.iter_predict(source)]), query - 2 * answer)
    close(infer(module, mx.io.DataBatch([mx.nd.array(query), mx.nd.array(answer)], None)), query - 2 * answer)


def test_an_iterator_with_other_names_keeps_stocks_order():
    first, second = draw(4, 3), draw(4, 3)
    close(difference_module().predict(iterator([("answer", first), ("other", second)])), first - 2 * second)


@mends("BaseModule.fit", "BaseModule.score", "Module.update_metric")
def test_fit_and_score_match_data_and_labels_by_name():
    data = [("query", draw(8, 3)), ("answer", draw(8, 3))]
    labels = [("near", draw(8, 1)), ("far", draw(8, 1) + 9)]

    def train(data, labels):
        gap = difference()
        outputs = [mx.sym.LinearRegressionOutput(dense(gap, n + "_fc"), mx.sym.var(n)) for n in ("near", "far")]
        module = mx.mod.Module(mx.sym.Group(outputs), ["query", "answer"], ["near", "far"])
        ready(module, [("query", (2, 3)), ("answer", (2, 3))], [("near", (2, 1)), ("far", (2, 1))])
        module.fit(iterator(data, labels), num_epoch=2, eval_metric="mse", initializer=mx.init.One(), force_init=True)
        return module, module.score(iterator(data, labels), "mse")[0][1]

    (module, score), (twin, right_score) = train(data[::-1], labels[::-1]), train(data, labels)
    assert_same_weights(module, twin)
    assert score == right_score


def test_fit_binds_without_the_surplus_inputs():
    x, y = draw(4, 5, 3), draw(4, 1)
    modules = [mx.mod.Module(*pooled()) for _ in range(2)]
    for module, data, labels in zip(modules, ([], [("aaa", draw(4, 2))]), ([], [("id", draw(4))])):
        source = iterator([*data, ("data", x)], [*labels, ("label", y)])
        module.fit(source, num_epoch=1, eval_metric="mse", initializer=mx.init.One())
    assert_same_weights(*modules)


@mends("BucketingModule.get_params")
@on_one_and_two_devices
def test_get_params_covers_every_bucket(context):
    module = heads(context, "sgd")
    before = weights(module)
    for key in ("left", "right"):
        step(module, examples(key))
    assert all((weights(module)[name] != value).all() for name, value in before.items())


@mends("BucketingModule.set_params")
def test_set_params_covers_every_bucket():
    module = heads()
    infer(module, examples("left"))
    new = {"left_weight": draw(1, 3), "right_weight": draw(1, 3)}
    module.set_params(arrays(new), {}, allow_missing=True, allow_extra=True)
    assert module._curr_bucket_key == "left"
    assert_same_weights(module, new)


@mends("BucketingModule.init_params")
def test_init_params_covers_every_bucket():
    module = heads()
    infer(module, examples("left"))
    module.init_params(mx.init.Zero(), force_init=True)
    assert not infer(module, examples("right")).any()


def test_a_partial_init_keeps_the_trained_values_of_the_rest():
    module, twin = heads(optimizer="sgd"), heads(optimizer="sgd")
    for each in (module, twin):
        step(each, examples("both"))
    module.init_params(None, arrays({"left_weight": np.ones((1, 3))}), {}, allow_missing=True, force_init=True)
    assert_same_weights(module, {**weights(twin), "left_weight": np.ones((1, 3))})


def borrower_of(owner, key):
    borrower = mx.mod.Module(*two_heads(key), context=owner._context)
    borrower.bind([("data", (4, 5, 3))], [("label", (4, 1))], shared_module=owner)
    return borrower


@mends("Module.get_params", "Module.borrow_optimizer")
def test_modules_that_share_see_each_others_updates_and_use_one_state_for_each_name():
    owner, alone = (ready(mx.mod.Module(*two_heads("both")), (4, 5, 3), (4, 1), "sgd") for _ in range(2))
    borrower = borrower_of(owner, "swapped")
    for seed, module in enumerate([owner, borrower, owner, borrower]):
        weights(owner)
        step(module, examples(None, seed))
        step(alone, examples(None, seed))
    assert_same_weights(owner, alone)


@mends("Module.init_optimizer")
def test_a_new_optimizer_starts_from_the_familys_current_weights():
    owner = ready(mx.mod.Module(*two_heads("both"), context=TWO), (4, 5, 3), (4, 1), "sgd")
    borrower = borrower_of(owner, "swapped")
    step(borrower, examples(None))
    trained = infer(borrower, examples(None))
    owner.init_optimizer(force_init=True)
    close(infer(owner, examples(None)), trained)


def test_new_weights_reach_a_kvstore_that_updates():
    modules = [ready(mx.mod.Module(*pooled(), context=context), (4, 5, 3), (4, 1), "sgd") for context in (ONE, TWO)]
    for module in modules:
        step(module, examples(None))
        module.set_params(arrays({"fc_weight": np.full((1, 3), 5)}), {})
        step(module, examples(None))
    assert_same_weights(*modules)


def test_a_fixed_weight_may_be_absent_from_a_bucket():
    module = heads(optimizer="sgd", fixed_param_names=["right_weight"])
    before = weights(module)
    for key in ("left", "swapped"):
        step(module, examples(key))
    assert (weights(module)["right_weight"] == before["right_weight"]).all()
    assert (weights(module)["left_weight"] != before["left_weight"]).all()


@mends("BucketingModule.init_optimizer")
@pytest.mark.parametrize(
    ("context", "kvstore"), [(TWO, "local"), (ONE, None), (TWO, None)], ids=["kvstore", "one", "two"]
)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_state_counts_and_multipliers_belong_to_a_name(optimizer, context, kvstore):
    def train(first, keys):
        module = heads(context)
        module.switch_bucket(first, [("data", (4, 5, 3))], [("label", (4, 1))])
        module.init_optimizer(kvstore, optimizer, {"wd": 0.1, **({"momentum": 0.9} if optimizer == "sgd" else {})})
        module._curr_module._optimizer.set_lr_mult({"left_weight": 0.3})
        module._curr_module._optimizer.set_wd_mult({"right_weight": 4})
        for seed, key in enumerate(keys):
            step(module, examples(key, seed))
        return module

    assert_same_weights(train("right", ["swapped", "both", "swapped"]), train("both", ["both"] * 3))


@on_one_and_two_devices
def test_a_weight_that_the_bucket_does_not_use_is_not_updated(context):
    module = heads(context, "adam")
    step(module, examples("both"))
    before = weights(module)
    step(module, examples("right"))
    assert (weights(module)["left_weight"] == before["left_weight"]).all()


@mends("BucketingModule.update")
def test_buckets_that_were_bound_without_mxfix_follow_names_too():
    with mxfix.disabled():
        module, twin = heads(optimizer="sgd"), heads(optimizer="sgd")
        for each, key in ((module, "swapped"), (twin, "both")):
            step(each, examples("both"))
            each.forward_backward(examples(key, 1))
    module.update()
    twin.update()
    assert_same_weights(module, twin)


def test_arrays_in_the_binds_order_stay_there_when_an_iterator_describes_its_longest_inputs_sorted():
    class Longest(mx.io.DataIter):
        provide_data, provide_label = (mx.io.DataDesc("d", (1, 9)), mx.io.DataDesc("q", (1, 3))), None

        def __iter__(self):
            return (mx.io.DataBatch([mx.nd.ones((1, q)), mx.nd.ones((1, d))], pad=0) for q, d in ((3, 9), (2, 7)))

    module = mx.mod.Module(mx.sym.var("q").sum(1) * 100 + mx.sym.var("d").sum(1), ["q", "d"], None)
    with warned("by position"):
        close(ready(module, [("q", (1, 3)), ("d", (1, 9))]).predict(Longest()), [309, 207])
