"""Programs that run on stock, however oddly they are written, give the same under mxfix."""

import collections
import copy
import types

import mxnet as mx
import numpy as np
import pytest
from models import (
    TWO,
    VERSION,
    Batches,
    batch,
    close,
    dense,
    draw,
    infer,
    mends,
    needs,
    pooled,
    ready,
    regression,
    step,
    sum_of_steps,
    warned,
    weights,
)

import mxfix


def same_both_ways(program):
    """Run the program strictly under mxfix and on stock, and return the result that they share."""
    results = []
    for mode in (mxfix.strict, mxfix.disabled):
        np.random.seed(0)
        with mode():
            results.append(program())
    np.testing.assert_equal(*results)
    return results[0]


def plain(kind=mx.mod.Module, label=(4, 1), **options):
    return ready(kind(*pooled()), (4, 5, 3), label, **options)


def buckets(kind=mx.mod.BucketingModule, label=(4, 1), **options):
    return ready(kind(pooled, 5), (4, 5, 3), label, **options)


plain_and_bucketing = pytest.mark.parametrize("make", [plain, buckets])


@plain_and_bucketing
@pytest.mark.parametrize("surplus", [["a.png"] * 4, None, np.zeros(9)])
def test_a_label_list_may_end_in_anything(make, surplus):
    def program():
        module = make(optimizer="sgd")
        for key in (5, 5, 4):
            data_batch = batch(draw(4, key if make is buckets else 5, 3), draw(4, 1), key)
            data_batch.label.append(surplus)
            step(module, data_batch)
        return weights(module)

    same_both_ways(program)


@plain_and_bucketing
@pytest.mark.parametrize("labels", [lambda: [draw(4, 1)], lambda: [mx.nd.ones((4, 1))], lambda: "cat", lambda: 7])
def test_a_predictor_without_labels_never_binds_those_of_its_batches(make, labels):
    def program():
        module, data_batch = make(label=None, for_training=False), batch(draw(4, 5, 3), key=5)
        data_batch.label = labels()
        return infer(module, data_batch), module.label_shapes

    assert same_both_ways(program)[1] is None


def test_a_metric_gets_labels_that_were_never_bound():
    module, data_batch, metric = (
        plain(label=None, for_training=False),
        batch(draw(4, 5, 3), draw(4, 1)),
        mx.metric.MSE(),
    )
    errors = infer(module, data_batch) - data_batch.label[0].asnumpy()
    module.update_metric(metric, data_batch.label)
    close(metric.get()[1], (errors**2).mean())


class Augmenting:
    """Draws new arrays at each read."""

    bucket_key, pad, provide_data = 5, 0, [("data", (4, 5, 3))]
    provide_label = [("label", (4, 1))]  # noqa: RUF012
    data = property(lambda self: [mx.nd.array(draw(4, 5, 3))])
    label = property(lambda self: [mx.nd.array(draw(4, 1))])


@plain_and_bucketing
def test_properties_are_read_as_often_as_on_stock(make):
    def program():
        module = make(optimizer="sgd")
        for _ in range(3):
            module.prepare(Augmenting())
            step(module, Augmenting())
        return weights(module), draw(1)

    same_both_ways(program)


def test_a_batch_of_properties_still_has_its_key_repaired():
    class Lazy(Augmenting):
        bucket_key, label, provide_label = 3, None, None
        data = property(lambda self: [mx.nd.ones((4, 5, 3))])

    module = ready(mx.mod.BucketingModule(sum_of_steps, 6), (4, 6, 3), for_training=False)
    with warned("wrong bucket key"):
        close(infer(module, Lazy()), np.full((4, 1), 5 * weights(module)["fc_weight"].sum()))


def test_a_description_that_stock_does_not_read_may_raise():
    class Request:
        data, label = [mx.nd.ones((4, 5, 3))], None
        provide_label = property(lambda self: 1 / 0)
        provide_data = provide_label

    same_both_ways(lambda: infer(plain(), Request()))


@plain_and_bucketing
@pytest.mark.parametrize("pairs", [dict.items, lambda shapes: zip(shapes, shapes.values())], ids=["view", "zip"])
def test_shapes_may_come_from_any_iterable(make, pairs):
    def program():
        module = make(optimizer="sgd")
        module.bind(pairs({"data": (4, 5, 3)}), pairs({"label": (4, 1)}), force_rebind=True)
        outputs = []
        for rows in (4, 2, 3):
            shapes = {"provide_data": pairs({"data": (rows, 5, 3)}), "provide_label": pairs({"label": (rows, 1)})}
            outputs.append(infer(module, batch(draw(rows, 5, 3), draw(rows, 1), rows + 1, **shapes)))
        return outputs, module.label_shapes

    same_both_ways(program)


def test_a_batch_may_leave_its_last_inputs_as_they_are():
    def program():
        module = mx.mod.Module(mx.sym.var("a") - mx.sym.var("b"), ["a", "b"], None)
        shapes = [("a", (2, 1)), ("b", (2, 1))]
        ready(module, shapes, for_training=False)
        infer(module, mx.io.DataBatch([mx.nd.zeros((2, 1)), mx.nd.ones((2, 1))], None))
        return infer(module, mx.io.DataBatch([mx.nd.full((2, 1), 5)], None, provide_data=shapes))

    close(same_both_ways(program), np.full((2, 1), 4))


@pytest.mark.parametrize(
    "shapes", [["data", (2, 1)], [("data", 4)], [("data",)], [], None, 7, [("data", ("4", "5"))], {"data": (4, 5, 3)}]
)
@pytest.mark.parametrize("call", ["bind", "reshape", "bind buckets", "switch_bucket"])
def test_nonsense_raises_the_class_that_stock_raises(shapes, call):
    def error():
        module = mx.mod.Module(*pooled()) if call == "bind" else mx.mod.BucketingModule(pooled, 5)
        module = {"reshape": plain, "switch_bucket": buckets}.get(call, lambda: module)()
        with pytest.raises(Exception) as caught:
            getattr(module, call.split()[0])(*[9] * (call == "switch_bucket"), shapes)
        return caught.value

    with mxfix.disabled():
        kind = type(error())
    assert isinstance(error(), kind)


@pytest.mark.parametrize("name", ["partial", "_instance", "_original", "name"])
def test_an_input_may_have_any_name(name):
    module = ready(mx.mod.Module(mx.sym.var(name) * 2, [name], None), [(name, (4, 1))], for_training=False)
    close(infer(module, mx.io.DataBatch([mx.nd.ones((4, 1))], None)), np.full((4, 1), 2))


def test_a_switch_to_a_bound_bucket_ignores_its_shapes():
    def program():
        module = ready(mx.mod.BucketingModule(sum_of_steps, 5), (2, 5, 3), for_training=False)
        infer(module, batch(draw(2, 4, 3), key=4))
        for key in (5, 4):
            module.switch_bucket(key, [("data", (2, 5, 3))])
        return module.data_shapes

    assert same_both_ways(program) == [("data", (2, 4, 3))]


@pytest.mark.parametrize(("default", "own"), [("float32", "int32"), ("int32", "float32")])
def test_a_larger_bucket_may_have_its_own_dtype(default, own):
    def program():
        module = mx.mod.BucketingModule(lambda key: (mx.sym.var("data") % 7, ["data"], []), 1)
        ready(module, [mx.io.DataDesc("data", (1, 1), default)], for_training=False)
        values = mx.nd.array(np.array([[2**24 + 1, 3.5]], own), dtype=own)
        description = mx.io.DataDesc("data", (1, 2), np.dtype(own).type)
        return infer(module, mx.io.DataBatch([values], None, bucket_key=2, provide_data=[description]))

    assert same_both_ways(program).dtype == own


def test_a_smaller_bucket_gets_an_array_of_its_own_dtype():
    module = ready(mx.mod.BucketingModule(lambda key: (mx.sym.var("data") % 7, ["data"], []), 4), (1, 4))
    ids = mx.nd.array(np.array([[2**24 + 1]], "int32"), dtype="int32")
    described = [mx.io.DataDesc("data", (1, 1), "int32")]
    assert infer(module, mx.io.DataBatch([ids], None, bucket_key=1, provide_data=described)) == (2**24 + 1) % 7


def test_a_bucket_may_have_its_own_layout():
    def program():
        def sym_gen(axis):
            return mx.sym.sum(mx.sym.var("data"), axis=axis - 1), ["data"], []

        module = mx.mod.BucketingModule(sym_gen, 1, context=TWO)
        ready(module, [mx.io.DataDesc("data", (6, 4, 3), layout="TNC")], for_training=False)
        return infer(module, batch(draw(4, 6, 3), key=2))

    assert same_both_ways(program).shape == (4, 3)


def test_a_subclass_may_map_keys_and_wrap_its_graphs():
    class Coarse(mx.mod.BucketingModule):
        def switch_bucket(self, bucket_key, data_shapes, label_shapes=None):
            super().switch_bucket({"short": 2}.get(bucket_key, bucket_key), data_shapes, label_shapes)

        def _call_sym_gen(self, key):
            symbol, *names = super()._call_sym_gen(key)
            return (symbol * 2, *names)

    def program():
        module = ready(Coarse(sum_of_steps, 4), (2, 4, 3), for_training=False)
        return [infer(module, batch(draw(2, 2, 3), key="short")) for _ in range(3)]

    same_both_ways(program)


def test_a_subclass_may_bind_another_graph_in_reshape():
    class Rebuilding(mx.mod.Module):
        def reshape(self, data_shapes, label_shapes=None):
            self._symbol = sum_of_steps(data_shapes[0][1][1])[0] / data_shapes[0][1][1]
            self.bind(data_shapes, for_training=False, force_rebind=True)

    def program():
        module = ready(Rebuilding(*sum_of_steps(4)), (2, 4, 3), for_training=False)
        chain = mx.mod.SequentialModule().add(module)
        chain.binded = chain.params_initialized = True
        return [infer(each, batch(draw(2, length, 3))) for each in (module, chain) for length in (7, 3, 3)]

    same_both_ways(program)


def test_an_override_of_reshape_does_not_bring_stale_descriptions_back():
    class Listening(mx.mod.Module):
        def reshape(self, *shapes):
            super().reshape(*shapes)

    stale = batch(draw(6, 5, 3), provide_data=[("data", (4, 5, 3))])
    assert infer(plain(Listening), stale).shape == (6, 1)


def two_inputs(kind=mx.mod.Module):
    module = kind(mx.sym.var("b") - mx.sym.var("a"), ["b", "a"], None)
    source = mx.io.NDArrayIter(collections.OrderedDict(a=np.ones((2, 1)), b=np.full((2, 1), 3)), batch_size=2)
    return ready(module, [("b", (2, 1)), ("a", (2, 1))], for_training=False), source


def test_a_subclass_may_reorder_its_inputs_and_the_report_says_so():
    class Swapping(mx.mod.Module):
        def forward(self, data_batch, is_train=None):
            assert type(data_batch) is mx.io.DataBatch
            data_batch.data = data_batch.data[::-1]
            super().forward(data_batch, is_train)

    close(same_both_ways(lambda: mx.mod.Module.predict(*two_inputs(Swapping)).asnumpy()), np.full((2, 1), 2))
    assert "names of a batch's arrays" in [row["what"] for row in mxfix.report().to_dict()["stood_aside"]]
    assert "an override or a callback" in str(mxfix.report())


def test_a_callback_sees_the_iterator():
    module, source, seen = plain(), Batches([batch(draw(4, 5, 3), draw(4, 1))]), []
    module.fit(
        source,
        num_epoch=1,
        force_init=True,
        eval_metric="mse",
        batch_end_callback=lambda at: seen.append(at.locals["data_iter"]),
    )
    assert seen[0] is source


def test_a_bucket_gets_the_callers_own_batch():
    class Inner(mx.mod.Module):
        def forward(self, data_batch, is_train=None):
            seen.append(data_batch)
            super().forward(data_batch, is_train)

    seen, module, data_batch = [], buckets(), batch(draw(4, 3, 3), key=3)
    module.prepare(data_batch)
    module._buckets[3].__class__ = Inner
    module.forward(data_batch)
    assert seen[0] is data_batch


def test_a_time_major_chain_takes_a_smaller_batch():
    options = {"label_names": None, "context": TWO}
    first, second = mx.mod.Module(mx.sym.mean(mx.sym.var("data"), axis=0), **options), dense(mx.sym.var("data"))
    chain = mx.mod.SequentialModule().add(first).add(mx.mod.Module(second, **options), auto_wiring=True)
    ready(chain, [mx.io.DataDesc("data", (5, 4, 4), layout="TNC")], for_training=False)
    x = draw(5, 2, 4)
    described = [mx.io.DataDesc("data", x.shape, layout="TNC")]
    close(infer(chain, batch(x, provide_data=described)), x.mean(0).dot(weights(chain)["fc_weight"].T))


@mends("Executor.copy_params_from", when=VERSION >= (1, 8))
def test_weights_copied_into_an_executor_reach_it_and_the_kept_ones():
    module = ready(mx.mod.Module(dense(mx.sym.var("data"), width=16), label_names=None), (4, 8), for_training=False)
    for rows in (2, 4, 2):
        infer(module, batch(draw(rows, 8)))
    weight = draw(16, 8)
    module._exec_group.execs[0].copy_params_from({"fc_weight": mx.nd.array(weight)})
    for rows in (2, 4):
        x = draw(rows, 8)
        close(infer(module, batch(x)), x.dot(weight.T))


@needs(1, 5)
def test_batches_vary_under_numpy_shape_semantics():
    with mx.np_shape(True):
        module = ready(mx.mod.Module(mx.sym.var("data") * 2, label_names=None), (1, 3), for_training=False)
        for rows in (1, 6, 5):
            close(infer(module, batch(np.ones((rows, 3)))), np.full((rows, 3), 2))


@needs(1, 3)
@pytest.mark.parametrize("ignored", [{}, {"sample_weight": 2}, {"sample_weight": [9, 9]}])
def test_an_executor_resizes_an_input_whatever_its_name_and_ignores_what_is_no_tuple(ignored):
    def program():
        executor = (dense(mx.sym.var("data")) * mx.sym.var("sample_weight")).simple_bind(mx.cpu(), data=(4, 3))
        return executor.reshape(True, data=(2, 3), **ignored).arg_dict["sample_weight"].shape

    assert same_both_ways(program) == (2, 1)


@needs(1, 5)
@pytest.mark.parametrize("group", ["buckets", "rebind"])
def test_a_group_that_is_off_repairs_nothing(group):
    module = mx.mod.BucketingModule(sum_of_steps, 8) if group == "buckets" else mx.mod.Module(*sum_of_steps(8))
    with mxfix.disabled(group), pytest.raises((RuntimeError, mx.base.MXNetError), match="evenly divide"):
        infer(ready(module, (2, 8, 3), for_training=False), batch(draw(2, 7, 3), key=4))


def test_a_forced_bind_forgets_the_graphs_that_were_tried():
    scale = types.SimpleNamespace(value=1)
    module = mx.mod.BucketingModule(lambda key: (sum_of_steps(key)[0] * scale.value, ["data"], []), 6)
    ready(module, (2, 6, 3), for_training=False)
    with warned():
        infer(module, batch(draw(2, 5, 3), key=4))
    scale.value = 0
    module.bind([("data", (2, 6, 3))], for_training=False, force_rebind=True)
    assert not infer(module, batch(draw(2, 4, 3), key=4)).any()


def test_the_executor_group_and_its_list_stay_the_same_objects():
    module = plain()
    group, executors = module._exec_group, module._exec_group.execs
    for rows in (2, 4, 2):
        infer(module, batch(draw(rows, 5, 3), draw(rows, 1)))
        assert group.get_outputs()[0].shape == executors[0].outputs[0].shape == (rows, 1)


def test_a_forced_bind_takes_weights_of_a_new_shape_from_the_host():
    def program():
        module = plain()
        module.get_params()[0]["fc_weight"] = mx.nd.ones((1, 7))
        module.bind([("data", (4, 5, 7))], for_training=False, force_rebind=True)
        return infer(module, batch(draw(4, 5, 7)))

    same_both_ways(program)


def test_sym_gen_may_ask_the_module_whether_it_trains_and_the_default_key_may_change():
    def program():
        holder = types.SimpleNamespace(for_training=None)
        module = mx.mod.BucketingModule(
            lambda key: (sum_of_steps(key)[0] * (2 if holder.for_training else 3), ["data"], []), 4
        )
        holder = ready(module, (2, 4, 3), for_training=False)
        module._default_bucket_key = 6
        module.bind([("data", (2, 6, 3))], force_rebind=True)
        return infer(module, batch(draw(2, 6, 3), key=6))

    same_both_ways(program)


def test_a_shallow_copy_goes_its_own_way():
    def program():
        module = plain(optimizer="sgd")
        twin = copy.copy(module)
        twin.bind([("data", (2, 5, 3))], [("label", (2, 1))], for_training=False, force_rebind=True)
        infer(twin, batch(draw(3, 5, 3), draw(3, 1)))
        step(module, batch(draw(2, 5, 3), draw(2, 1)))
        return infer(twin, batch(draw(3, 5, 3), draw(3, 1))), weights(module)

    same_both_ways(program)


def test_overrides_may_switch_twice_and_recode_the_batch_after_prepare():
    class Model(mx.mod.BucketingModule):
        def switch_bucket(self, key, data_shapes, label_shapes=None):
            super().switch_bucket(6, data_shapes, label_shapes)
            super().switch_bucket(key, data_shapes, label_shapes)

        def forward(self, data_batch, is_train=None):
            super().forward(batch(np.eye(3)[data_batch.data[0].asnumpy().astype(int)], key=3), is_train)

    def program():
        module = ready(Model(sum_of_steps, 6), (2, 6, 3), for_training=False)
        ids = batch(np.ones((2, 3)), key=3, provide_data=[("data", (2, 3, 3))])
        return module.predict(Batches([ids, ids])).asnumpy()

    same_both_ways(program)


def test_a_predictor_takes_labels_with_spare_rows_and_any_monitor():
    class Watcher:
        __slots__ = ()

        def install(self, executor):
            pass

    def program():
        module = plain()
        module.install_monitor(Watcher())
        return [infer(module, batch(draw(rows, 5, 3), draw(labels, 1))) for rows, labels in ((4, 6), (2, 2))]

    same_both_ways(program)


def test_a_graph_may_be_composed_in_place_after_its_bucket_failed_to_open():
    def program():
        data, scale = mx.sym.var("data"), mx.sym.var("scale_weight", shape=(1, 1))
        graphs = {key: mx.sym.broadcast_mul(data.slice_axis(1, 0, key).reshape((2, key)), scale) for key in (3, 6)}
        module = ready(mx.mod.BucketingModule(lambda key: (graphs[key], ["data"], None), 6), (2, 6), None, "sgd")
        with pytest.raises((RuntimeError, mx.base.MXNetError)):
            module.switch_bucket(3, [("data", (2, 2))])
        graphs[3]._compose(data=mx.sym.broadcast_add(scale * 0, data))  # now the weight is listed first
        module.forward(batch(np.ones((2, 3)), key=3))
        module.backward([mx.nd.ones((2, 3))])
        module.update()
        return weights(module)

    same_both_ways(program)


def test_reading_weights_never_makes_another_bucket_current(monkeypatch):
    """What the reader sees in the middle of its call is what another thread would see."""
    module, seen = buckets(optimizer="sgd"), []
    step(module, batch(draw(4, 3, 3), draw(4, 1), key=3))
    group = module._buckets[5]._exec_group
    read = group.get_params
    monkeypatch.setattr(group, "get_params", lambda *held: seen.append(module.data_shapes[0].shape) or read(*held))
    module.get_params()
    assert seen == [(4, 3, 3)]


@pytest.mark.parametrize("named_by", ["batch", "iterator"])
def test_arrays_that_the_program_put_in_the_bound_order_stay_so(named_by):
    difference = mx.sym.sum(mx.sym.var("user"), axis=1) - mx.sym.sum(mx.sym.var("item"), axis=1)
    module = ready(mx.mod.Module(difference, ["user", "item"], []), [("user", (4, 3)), ("item", (4, 5))])
    described = [("item", (4, 5)), ("user", (4, 3))]
    pairs = [(draw(rows, 3), draw(rows, 5)) for rows in (4, 2, 4)]
    given = [
        mx.io.DataBatch(list(map(mx.nd.array, pair)), pad=0, provide_data=described if named_by == "batch" else None)
        for pair in pairs
    ]
    with warned("names in doubt"):
        found = module.predict(Batches(given, provide_data=described))
    close(found, np.concatenate([user.sum(1) - item.sum(1) for user, item in pairs]))


def test_names_still_hold_where_only_the_rows_are_stale():
    module = ready(mx.mod.Module(mx.sym.var("a") - mx.sym.var("b"), ["a", "b"], []), [("a", (4, 3)), ("b", (4, 3))])
    a, b = draw(6, 3), draw(6, 3)
    given = mx.io.DataBatch([mx.nd.array(b), mx.nd.array(a)], provide_data=[("b", (4, 3)), ("a", (4, 3))])
    for _ in range(2):
        close(infer(module, given), a - b)


@pytest.mark.parametrize("bucketing", [False, True])
@pytest.mark.parametrize("layout", ["NTC", "TNC"])
def test_descriptions_that_agree_on_fewer_rows_ask_for_part_of_a_buffer(bucketing, layout):
    def graph(_key=None):
        return regression(dense(mx.sym.mean(mx.sym.var("data"), axis=layout.index("T"))))

    def described(rows):
        shape = (rows, 5, 3) if layout == "NTC" else (5, rows, 3)
        return [mx.io.DataDesc("data", shape, layout=layout)], [mx.io.DataDesc("label", (rows, 1))]

    def program():
        module = mx.mod.BucketingModule(graph, 1) if bucketing else mx.mod.Module(*graph())
        ready(module, *described(4), "sgd")
        seen = []
        for rows, key in [(4, 1), (2, 2), (3, 2), (4, 2), (2, 2), (3, 3), (3, 3)]:
            if not bucketing and key == 3:
                module.reshape(*described(rows))
            step(module, mx.io.DataBatch([x], [y], 0, None, key, *described(rows)))
            seen.append(module.get_outputs()[0].asnumpy())
        return seen, weights(module)

    x, y = (mx.nd.array(draw(*side[0].shape)) for side in described(4))
    with mxfix.disabled():
        expected = program()
    assert len(expected[0][-1]) == 3
    with warned("rows not described"):
        np.testing.assert_equal(program(), expected)


@mends("Module.output_shapes", "Module.backward")
@pytest.mark.parametrize("bucketing", [False, True])
def test_on_one_device_time_major_data_without_its_layout_counts_its_rows_as_on_stock(bucketing):
    def graph(_key=None):
        return mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, flatten=False, name="fc"), ["data"], []

    def program():
        module = mx.mod.BucketingModule(graph, 10) if bucketing else mx.mod.Module(*graph())
        ready(module, [mx.io.DataDesc("data", (10, 3, 4), layout="TNC")])
        module.forward(batch(draw(5, 3, 4), key=5))
        module.init_optimizer()
        for steps in (5, 10):  # stock takes the start of a longer gradient
            module.backward([mx.nd.array(draw(steps, 3, 2))])
            module.update()
        return weights(module), module.output_shapes

    assert same_both_ways(program)[1] == [("fc_output", (5, 3, 2))]
