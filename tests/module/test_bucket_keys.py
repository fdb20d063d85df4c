import collections

import mxnet as mx
import numpy as np
import pytest
from models import (
    Batches,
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
    sum_of_slices,
    sum_of_steps,
    warned,
    weights,
    words,
)

import mxfix

LENGTHS = [3, 4, 7, 9]
Pair = collections.namedtuple("Pair", "length tag")
SCHEMES = {
    "length": lambda length: length,
    "length + 1": lambda length: length + 1,
    "NumPy integer": np.int64,
    "index": LENGTHS.index,
    "tuple": lambda length: (length, 2),
    "named tuple": lambda length: Pair(length, "a"),
    "string": lambda length: f"len{length:02d}",
}


def predictor(sym_gen, key, shape, **options):
    return ready(mx.mod.BucketingModule(sym_gen, key, **options), shape, for_training=False)


def summed(module, x, axis=1):
    return x.sum(axis=axis).dot(weights(module)["fc_weight"].T)


def keyed(scheme, graph, **options):
    length_of = {SCHEMES[scheme](length): length for length in LENGTHS}
    return lambda key: graph(length_of[key], **options)


@mends("BucketingModule.forward")
@on_one_and_two_devices
def test_a_lagging_plan_trains_the_same_weights(context):
    lengths = [9, 4, 7, 3, 9, 4]

    def train(keys):
        made = [(words(4, length, seed), key) for seed, (length, key) in enumerate(zip(lengths, keys))]
        stale = [
            batch(x, x, key, provide_data=[("data", (4, key))], provide_label=[("label", (4, key))]) for x, key in made
        ]
        module = ready(mx.mod.BucketingModule(language_model, 9, context=context), (4, 9), (4, 9))
        module.fit(Batches(stale), num_epoch=2, optimizer="adam", eval_metric=mx.metric.Perplexity(None))
        assert [each.bucket_key for each in stale] == keys
        return module

    with warned("wrong bucket key"):
        lagging = train([9, *lengths[:-1]])
    assert_same_weights(lagging, train(lengths))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("layout", ["NTC", "TNC", "time-major, undeclared"])
@pytest.mark.parametrize("announced", [9, 3, None])
def test_the_right_key_is_derived(scheme, layout, announced):
    axis = 1 if layout == "NTC" else 0
    shape = (2, 9, 5) if axis else (9, 2, 5)
    description = mx.io.DataDesc("data", shape, **({"layout": layout} if len(layout) == 3 else {}))
    module = predictor(keyed(scheme, sum_of_steps, axis=axis), SCHEMES[scheme](9), [description])
    with warned("data"):
        for length, rows in ((7, 2), (4, 6), (7, 3)):
            x = draw(rows, length, 5) if axis else draw(length, rows, 5)
            close(infer(module, batch(x, key=announced and SCHEMES[scheme](announced))), summed(module, x, axis))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("graph", [sum_of_steps, sum_of_slices])
def test_right_keys_of_any_kind_pass_in_silence_and_each_graph_is_built_once(scheme, graph):
    built = []
    module = predictor(lambda key: built.append(key) or keyed(scheme, graph)(key), SCHEMES[scheme](7), (2, 7, 5))
    del built[:]
    for length in [3, 9, 4, 3, 7]:
        x = draw(2, length, 5)
        module.prepare(batch(x, key=SCHEMES[scheme](length)))
        close(infer(module, batch(x, key=SCHEMES[scheme](length))), summed(module, x))
    assert built == [SCHEMES[scheme](length) for length in (3, 9, 4)]


@pytest.mark.parametrize("scheme", ["length", "index"])
def test_a_derived_key_has_to_read_all_of_the_batch(scheme):
    module = predictor(keyed(scheme, sum_of_slices), SCHEMES[scheme](9), (2, 9, 5))
    x = draw(2, 7, 5)
    with warned("wrong bucket key"):
        close(infer(module, batch(x, key=SCHEMES[scheme](9))), summed(module, x))


def test_opaque_keys_are_found_among_the_buckets_that_ran():
    module = predictor(lambda key: sum_of_steps({"short": 3, "long": 9}[key]), "long", (2, 9, 5))
    x = draw(4, 3, 5)
    with refused("long", "data", "set_key_rule", error=mxfix.BucketError):
        infer(module, batch(x, key="long"))
    infer(module, batch(x[:2], key="short"))
    with warned("short"):
        close(infer(module, batch(x, key="long")), summed(module, x))


def test_a_pair_of_lengths_is_derived():
    def sym_gen(key):
        sides = [mx.sym.split(mx.sym.var(name), num_outputs=n, squeeze_axis=1) for name, n in zip("st", key)]
        return mx.sym.add_n(*sides[0]) - mx.sym.add_n(*sides[1]), ["s", "t"], []

    module = predictor(sym_gen, (6, 6), [("s", (2, 6, 1)), ("t", (2, 6, 1))])
    source, target = draw(2, 3, 1), draw(2, 5, 1)
    with warned(r"\(3, 5\)"):
        module.forward(mx.io.DataBatch([mx.nd.array(source), mx.nd.array(target)], None, bucket_key=(5, 3)))
    close(module.get_outputs()[0], source.sum(1) - target.sum(1))


def test_two_different_buckets_that_fit_are_refused():
    def sym_gen(key):
        return sum_of_steps(9 if key == "long" else 3)[0] * len(key), ["data"], []

    module = predictor(sym_gen, "long", (2, 9, 5))
    for key in ("a", "bb"):
        infer(module, batch(draw(2, 3, 5), key=key))
    with refused("a", "bb", "all fit"):
        infer(module, batch(draw(2, 3, 5), key="long"))
    assert module._curr_bucket_key == "bb"


def test_a_batch_with_only_data_runs_in_the_default_bucket():
    module = predictor(sum_of_steps, 5, (2, 5, 3))
    x = draw(4, 5, 3)
    with warned("missing bucket key"):
        close(module.predict(mx.io.NDArrayIter(x, batch_size=2)), summed(module, x))
        close(infer(module, collections.namedtuple("Batch", "data")([mx.nd.array(x)])), summed(module, x))


def test_a_sym_gen_that_accepts_none_gets_it_as_on_stock():
    module = predictor(lambda key: (mx.sym.var("data") * (key or 7), ["data"], []), 2, (2, 3))
    close(infer(module, batch(np.ones((2, 3)))), np.full((2, 3), 7))


@mends("BucketingModule.switch_bucket")
def test_a_direct_switch_is_checked_against_its_shapes():
    module = predictor(sum_of_steps, 5, (2, 5, 3))
    with warned(3, 4):
        module.switch_bucket(3, [("data", [2, 4, 3])])
    assert (module._curr_bucket_key, sorted(module._buckets)) == (4, [4, 5])
    with refused(8, "no shapes"):
        module.switch_bucket(8, None)


@mends("BucketingModule.prepare")
def test_prepare_goes_by_the_arrays_when_the_description_is_stale():
    module = predictor(sum_of_steps, 5, (2, 5, 3))
    with warned(3, 4):
        module.prepare(batch(draw(2, 4, 3), key=3, provide_data=[("data", (2, 3, 3))]))
    assert (module._curr_bucket_key, sorted(module._buckets)) == (5, [4, 5])


def test_prepare_leaves_the_current_outputs_alone():
    module = predictor(sum_of_steps, 5, (2, 5, 3))
    before = infer(module, batch(draw(2, 5, 3), key=5))
    module.prepare(batch(draw(6, 5, 3), key=5))
    close(module.get_outputs()[0], before)


def test_an_error_in_sym_gen_propagates_for_the_announced_key():
    module = predictor(keyed("length", sum_of_steps), 9, (2, 9, 5))
    with pytest.raises(KeyError):
        infer(module, batch(draw(2, 9, 5), key=8))
    assert list(module._buckets) == [9]


@pytest.mark.parametrize(("key", "length"), [(7, 11), (13, 15)])
def test_a_key_that_ignores_steps_warns_and_runs_as_on_stock(key, length):
    module = predictor(sum_of_slices, 13, (2, 13, 3))
    x = draw(2, length, 3)
    with warned("data", key, length, "set_key_rule") as caught:
        for _ in range(2):
            close(infer(module, batch(x, key=key)), summed(module, x[:, :key]))
    assert len(caught) == 1


def test_a_key_that_folds_time_into_the_batch_warns():
    def sym_gen(length):
        return dense(mx.sym.sum(mx.sym.reshape(mx.sym.var("data"), (-1, length, 3)), axis=1)), ["data"], []

    module = predictor(sym_gen, 12, (2, 12, 3))
    infer(module, batch(draw(2, 6, 3), key=6))
    with warned("folds", 4, 8):
        assert infer(module, batch(draw(2, 8, 3), key=4)).shape == (4, 1)


def test_a_key_may_select_a_prefix_of_full_length_data():
    module = predictor(sum_of_slices, 6, (2, 6, 3))
    x = draw(2, 6, 3)
    for key in (6, 2, 4):
        close(infer(module, batch(x, key=key)), summed(module, x[:, :key]))


def test_a_graph_that_ignores_its_key_takes_any_length():
    module = ready(mx.mod.BucketingModule(pooled, 10), (2, 10, 3), (2, 1))
    for key, length in ((10, 7), (5, 4), (5, 12)):
        x = draw(2, length, 3)
        close(infer(module, batch(x, draw(2, 1), key)), summed(module, x) / length)


def test_a_rule_settles_every_doubt():
    module = predictor(sum_of_slices, 13, (2, 13, 3))
    x = draw(2, 11, 3)
    mxfix.set_key_rule(module, lambda shapes: shapes["data"][1] - 1)
    with mxfix.strict():
        close(infer(module, batch(x, key=7)), summed(module, x[:, :10]))
    mxfix.set_key_rule(module, lambda shapes: 12)
    with refused(12, "rule"):
        infer(module, batch(x, key=11))
    with pytest.raises(TypeError, match="BucketingModule"):
        mxfix.set_key_rule(mx.mod.Module(*pooled()), len)


def test_a_rule_holds_for_batches_that_have_long_run_without_one():
    module, x = predictor(sum_of_slices, 6, (2, 6, 3)), draw(2, 6, 3)
    for _ in range(4):
        close(infer(module, batch(x, key=6)), summed(module, x))
    mxfix.set_key_rule(module, lambda shapes: 2)
    for _ in range(4):
        close(infer(module, batch(x, key=6)), summed(module, x[:, :2]))


def test_a_new_bucket_inherits_dtype_and_layout():
    description = mx.io.DataDesc("data", (5, 4, 3), np.float64, "TNC")
    module = predictor(lambda key: sum_of_steps(key, axis=0), 5, [description], context=[mx.cpu(0), mx.cpu(1)])
    x = np.random.rand(3, 4, 3)
    data_batch = mx.io.DataBatch(
        [mx.nd.array(x, dtype="float64")], None, bucket_key=3, provide_data=[("data", x.shape)]
    )
    np.testing.assert_allclose(infer(module, data_batch), summed(module, x, axis=0), rtol=1e-12)


def test_unnamed_layers_are_shared():
    module = predictor(lambda key: (dense(mx.sym.mean(mx.sym.var("data"), axis=1), None), ["data"], []), 5, (2, 5, 3))
    (weight,) = weights(module).values()
    x = draw(2, 4, 3)
    close(infer(module, batch(x, key=4)), x.mean(axis=1).dot(weight.T))


def test_a_weight_that_the_default_bucket_lacks_is_refused_by_name():
    def sym_gen(length):
        mean = mx.sym.mean(mx.sym.var("data"), axis=1)
        return dense(dense(mean, "short_only", 3) if length < 10 else mean), ["data"], []

    module = predictor(sym_gen, 13, (2, 13, 3))
    with refused("short_only_weight", 7, 13):
        infer(module, batch(draw(2, 13, 3), key=7))
    assert list(module._buckets) == [13]


@pytest.mark.parametrize("declares_shape", [False, True])
@pytest.mark.parametrize("announced", [7, 13])
def test_a_weight_that_depends_on_the_length_is_refused_by_name(announced, declares_shape):
    def sym_gen(length):
        steps = mx.sym.concat(*mx.sym.split(mx.sym.var("data"), num_outputs=length, squeeze_axis=1))
        weight = mx.sym.var("fc_weight", **({"shape": (1, 39)} if declares_shape else {}))
        return mx.sym.FullyConnected(steps, weight, num_hidden=1, no_bias=True, name="fc"), ["data"], []

    module = predictor(sym_gen, 13, (2, 13, 3))
    with refused("fc_weight", 21, 39, "data"):
        infer(module, batch(draw(2, 7, 3), key=announced))


def test_asking_prints_nothing(capfd):
    module = predictor(sum_of_steps, 5, (2, 5, 3))
    capfd.readouterr()
    with warned():
        infer(module, batch(draw(2, 4, 3), key=3))
    assert capfd.readouterr().out == ""


@mends("ResizeIter.next")
def test_a_resized_iterator_keeps_the_keys():
    resized = mx.io.ResizeIter(Batches([batch(draw(2, length, 3), key=length) for length in (5, 4)]), 3)
    assert [each.bucket_key for each in resized] == [5, 4, 5]


@pytest.mark.parametrize("steps_of", [lambda key: key // 2, lambda key: (key or 32) // 2], ids=["halved", "or default"])
def test_a_missing_key_is_not_one_that_merely_builds_the_default_graph(steps_of):
    def mean(key):
        return mx.sym.sum(mx.sym.var("data"), axis=1) / steps_of(key), ["data"], []

    module, x = predictor(mean, 32, (2, 16, 3)), draw(2, 8, 3)
    with refused("no key", error=mxfix.BucketError):
        infer(module, batch(x, provide_data=None))
    close(infer(module, batch(x, key=16)), x.mean(axis=1))


def test_a_missing_key_is_the_default_where_sym_gen_ignores_every_key():
    module, x = ready(mx.mod.BucketingModule(pooled, 5), (2, 5, 3), (2, 1)), draw(2, 8, 3)
    with warned("missing bucket key", 5):
        close(infer(module, batch(x, provide_data=None)), x.mean(axis=1).dot(weights(module)["fc_weight"].T))


def regression_of_steps(length):
    return regression(dense(mx.sym.add_n(*mx.sym.split(mx.sym.var("data"), num_outputs=length, squeeze_axis=True))))


def test_a_reshape_that_loses_values_is_refused_under_the_expected_key():
    def pairs_of_steps(_length):
        return dense(mx.sym.reshape(mx.sym.var("data"), (-1, 6), name="pairs")), ["data"], []

    module = ready(mx.mod.BucketingModule(pairs_of_steps, 6), (1, 6, 3), for_training=False)
    infer(module, batch(draw(1, 4, 3), key=4))
    with refused("pairs"):
        infer(module, batch(draw(1, 5, 3), key=5))
    assert sorted(module._buckets) == [4, 6]


def test_a_key_whose_graph_once_failed_to_build_can_still_repair_another():
    failures = [OSError("busy")]

    def sym_gen(key):
        if key == "short" and failures:
            raise failures.pop()
        return regression_of_steps({"long": 8, "short": 5}[key])

    module, x = ready(mx.mod.BucketingModule(sym_gen, "long"), (2, 8, 3), (2, 1)), draw(2, 5, 3)
    with pytest.raises(OSError, match="busy"):
        infer(module, batch(x, draw(2, 1), "short"))
    with warned("short"):
        close(infer(module, batch(x, draw(2, 1), "long")), x.sum(axis=1).dot(weights(module)["fc_weight"].T))
