"""Metrics: each example once, and each output against its own label."""

import struct
import zlib
from collections import OrderedDict

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import (
    TWO,
    VOCAB,
    Batches,
    assert_same_weights,
    close,
    draw,
    mends,
    needs,
    pooled,
    ready,
    refused,
    warned,
    weights,
    words,
)

import mxfix

SENTENCES = [np.random.RandomState(seed).randint(1, VOCAB, seed % 4 + 1) for seed in range(11)]
FOLLOWING = [(sentence * 2) % (VOCAB - 1) + 1 for sentence in SENTENCES]
fewer_examples = settings(max_examples=settings.default.max_examples // 3)


def devices(count):
    return [mx.cpu(device) for device in range(count)]


def bigrams(_key=None):
    """Has a row for each step, in the order of the data's axes."""
    scores = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCAB, output_dim=VOCAB, name="table")
    label = mx.sym.var("label").reshape((-1,))
    return mx.sym.SoftmaxOutput(scores.reshape((-1, VOCAB)), label, name="out"), ["data"], ["label"]


def chances(module):
    table = np.exp(weights(module)["table_weight"])
    return table / table.sum(axis=1, keepdims=True)


def bound_for(batches, module, **options):
    return ready(module, batches.provide_data, batches.provide_label, **options)


def values(scores):
    return [value for _, value in scores]


@fewer_examples
@given(st.integers(1, 4), st.integers(1, 3), st.sampled_from(["NT", "TN"]), st.integers(1, 3))
def test_sequences_score_the_same_at_every_batch_size_and_number_of_devices(count, share, layout, buckets):
    batches = mxfix.SequenceIter(SENTENCES, FOLLOWING, count * share, buckets, True, label_name="label", layout=layout)
    module = bound_for(batches, mx.mod.BucketingModule(bigrams, batches.default_bucket_key, context=devices(count)))
    right = chances(module)[np.concatenate(SENTENCES), np.concatenate(FOLLOWING)]
    close(values(module.score(batches, mx.metric.Perplexity(ignore_label=0))), [np.exp(-np.log(right).mean())])
    seen = []
    for (output,), _, batch in module.iter_predict(batches):
        close(output, chances(module)[batch.data[0].asnumpy().astype(int).ravel()])
        seen += batch.index.tolist()
    assert sorted(seen) == list(range(len(SENTENCES)))


def padded(x, y, batch_size, axis=0):
    """NDArrayIter's batches, with the batch on the given axis."""
    batches = list(mx.io.NDArrayIter(x, {"label": y}, batch_size))
    for batch in batches:
        batch.data, batch.label = (
            [mx.nd.array(each[0].asnumpy().swapaxes(0, axis))] for each in (batch.data, batch.label)
        )
    layout = "TN" if axis else "NT"
    data, label = ([mx.io.DataDesc(name, batches[0].data[0].shape, layout=layout)] for name in ("data", "label"))
    return Batches(batches, provide_data=data, provide_label=label)


@fewer_examples
@given(st.integers(1, 3), st.integers(0, 9), st.integers(0, 1))
def test_exact_scores_are_the_same_at_every_batch_size_and_number_of_devices(count, more, axis):
    x, y = words(7, 3), words(7, 3, seed=1)
    batches = padded(x, y, count + more, axis)
    module = bound_for(batches, mx.mod.Module(*bigrams(), context=devices(count)))
    with mxfix.configure(exact_scores=True):
        scores = module.score(batches, ["ce", mx.metric.Perplexity(None)])
    loss = -np.log(chances(module)[x, y]).mean()
    close(values(scores), [loss, np.exp(loss)])


@pytest.mark.parametrize("batch_size", [2, 4, 11])
def test_accuracy_counts_each_row_once(batch_size):
    x, y = draw(7, 3), np.arange(7) % 3
    batches = mx.io.NDArrayIter(x, y, batch_size)
    module = bound_for(batches, mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.var("data"), name="softmax"), context=TWO))
    close(values(module.score(batches, "acc")), [hits(y, x)])


def errors(module, x, y):
    error = x.mean(axis=1).dot(weights(module)["fc_weight"].T) - y
    return [np.abs(error).mean(), (error**2).mean(), np.sqrt((error**2).mean())]


@mends("BaseModule.score", "DataParallelExecutorGroup.update_metric")
@pytest.mark.parametrize("batch_size", [4, 3, 20])
def test_mean_errors_weigh_each_row_the_same(batch_size):
    x, y = draw(7, 2, 3), draw(7, 1)
    batches = mx.io.NDArrayIter(x, {"label": y}, batch_size)
    module = bound_for(batches, mx.mod.Module(*pooled(), context=TWO))
    for wrapped in (batches, mx.io.PrefetchingIter(mx.io.NDArrayIter(x, {"label": y}, batch_size))):
        close(values(module.score(wrapped, ["mae", "mse", "rmse"])), errors(module, x, y))
    sequences = mxfix.SequenceIter(x, y, batch_size, label_name="label")
    close(values(module.score(sequences, ["mae", "mse", "rmse"])), errors(module, x, y))


@mends("BaseModule.fit")
def test_both_metrics_of_fit_are_exact(caplog):
    x, y = draw(7, 2, 3), draw(7, 1)
    train, validation = (mx.io.NDArrayIter(x, {"label": y}, 4) for _ in range(2))
    module = bound_for(train, mx.mod.Module(*pooled()))
    with caplog.at_level("INFO"):
        module.fit(train, validation, "rmse", num_epoch=1, optimizer_params={"learning_rate": 0})
    close(
        [record.args[-1] for record in caplog.records if "-rmse" in record.getMessage()], errors(module, x, y)[2:] * 2
    )


def squared(label, output):
    return ((label - output) ** 2).sum(), label.size


@pytest.mark.parametrize("whose", ["iterator", "metric", "switch"])
def test_ones_own_iterator_or_metric_and_the_switch_give_stocks_score(whose, mxfix_events):
    x, y = draw(7, 2, 3), draw(7, 1)
    batches = mx.io.NDArrayIter(x, {"label": y}, 5)
    if whose == "iterator":
        batches = Batches(list(batches), provide_data=batches.provide_data, provide_label=batches.provide_label)
    module, metric = bound_for(batches, mx.mod.Module(*pooled())), squared if whose == "metric" else "mse"
    with mxfix.disabled():
        expected = module.score(batches, metric)
    with mxfix.strict(), mxfix.configure(exact_scores=False if whose == "switch" else None):
        assert module.score(batches, metric) == expected
    assert [(event.outcome, event.cause) for event in mxfix_events] == [("warn", "rows counted twice")]
    assert "the 3 rows counted twice" in str(mxfix.report())
    with mxfix.configure(exact_scores=True):
        close(values(module.score(batches, metric)), errors(module, x, y)[1:2])


def test_in_a_list_of_metrics_only_mxnets_own_lose_the_padding():
    x, y, wrapped = draw(7, 2, 3), draw(7, 1), np.arange(10) % 7
    batches = mx.io.NDArrayIter(x, {"label": y}, 5)
    module = bound_for(batches, mx.mod.Module(*pooled()))
    expected = [errors(module, x, y)[1], errors(module, x[wrapped], y[wrapped])[1]]
    close(values(module.score(batches, ["mse", squared])), expected)


def test_without_padding_mean_errors_are_stocks_to_the_bit():
    batches = mx.io.NDArrayIter(draw(15, 2, 3), {"label": draw(15, 1)}, 5)
    module = bound_for(batches, mx.mod.Module(*pooled(), context=TWO))
    with mxfix.disabled():
        expected = module.score(batches, ["mae", "mse", "rmse"])
    assert module.score(batches, ["mae", "mse", "rmse"]) == expected


def test_a_metric_that_a_callback_resets_is_exact_for_the_batches_since():
    x, y = draw(11, 2, 3), draw(11, 1)
    batches = mx.io.NDArrayIter(x, {"label": y}, 4)
    module = bound_for(batches, mx.mod.Module(*pooled()))
    scores = module.score(batches, "rmse", batch_end_callback=lambda at: at.nbatch or at.eval_metric.reset())
    close(values(scores), errors(module, x[4:], y[4:])[2:])


def test_padding_is_left_out_of_a_graph_with_its_batch_size_written_in():
    x, y = words(7, 3), words(7, 3, seed=1)
    scores = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCAB, output_dim=VOCAB, name="table")
    net = mx.sym.SoftmaxOutput(scores.reshape((15, VOCAB)), mx.sym.var("label").reshape((15,)))
    batches = mx.io.NDArrayIter(x, {"label": y}, 5)
    module = bound_for(batches, mx.mod.Module(net, label_names=["label"]))
    close(values(module.score(batches, "ce")), [-np.log(chances(module)[x, y]).mean()])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_last_batch_of_one_row_does_not_make_a_correlation_undefined():
    x, y = draw(5, 2, 3), draw(5, 1)
    module = ready(mx.mod.Module(*pooled()), (4, 2, 3), (4, 1))
    found, full = (module.score(mx.io.NDArrayIter(x[:n], {"label": y[:n]}, 4), "pearsonr") for n in (5, 4))
    assert found == full


@needs(1, 3)
def test_each_devices_own_batch_has_its_own_padding():
    x, y = draw(4, 2, 3), draw(4, 1)
    parts = [mx.io.DataBatch([mx.nd.array(x[at : at + 2])], [mx.nd.array(y[at : at + 2])], pad=1) for at in (0, 2)]
    module, batches = ready(mx.mod.Module(*pooled(), context=TWO), x.shape, y.shape), Batches(parts)
    batches.batches = [parts]
    with mxfix.configure(exact_scores=True):
        close(values(module.score(batches, "mae")), errors(module, x[::2], y[::2])[:1])


def test_an_override_that_hands_on_the_labels_is_exact_and_one_that_changes_them_is_left_alone():
    class Passing(mx.mod.Module):
        def forward(self, data_batch, is_train=None):
            super().forward(data_batch, is_train)

    class Copying(mx.mod.Module):
        def update_metric(self, eval_metric, labels):
            super().update_metric(eval_metric, [label.copy() for label in labels])

    x, y = draw(7, 2, 3), draw(7, 1)
    batches, wrapped = mx.io.NDArrayIter(x, {"label": y}, 5), np.arange(10) % 7
    for kind, rows in ((Passing, slice(None)), (Copying, wrapped)):
        module = bound_for(batches, kind(*pooled()))
        with mxfix.configure(exact_scores=True):
            close(values(module.score(batches, "mae")), errors(module, x[rows], y[rows])[:1])


def test_a_module_that_delegates_to_one_of_mxnets_is_exact():
    x, y = draw(7, 2, 3), draw(7, 1)
    batches = mx.io.NDArrayIter(x, {"label": y}, 5)
    inner, outer = bound_for(batches, mx.mod.Module(*pooled())), mx.mod.BaseModule()
    vars(outer).update(binded=True, params_initialized=True, forward=inner.forward, update_metric=inner.update_metric)
    with mxfix.configure(exact_scores=True):
        close(values(outer.score(batches, "mae")), errors(inner, x, y)[:1])


def test_steps_are_not_left_out_in_place_of_examples():
    batches = padded(words(7, 3), words(7, 3, seed=1), 4, axis=1)
    batches.batch_size = 4
    module = ready(mx.mod.Module(*bigrams()), (3, 4), (3, 4))
    expected = module.score(batches, "ce")
    with mxfix.configure(exact_scores=True), warned("batch axis"):
        assert module.score(batches, "ce") == expected


@mends("BucketingModule.symbol")
def test_fit_holds_the_callers_own_epoch_callbacks_and_gives_them_the_default_graph():
    batches, graphs, seen = mxfix.SequenceIter(SENTENCES, FOLLOWING, 4, [4, 9], label_name="label"), [], []
    module, callbacks = mx.mod.BucketingModule(bigrams, 9), [lambda epoch, symbol, *_: graphs.append(symbol)]
    module.fit(batches, None, "ce", callbacks, lambda at: seen.append(at.locals["epoch_end_callback"]), num_epoch=1)
    assert seen[0] is callbacks
    assert graphs[0] is module._buckets[9].symbol
    assert module.symbol is module._buckets[4].symbol


@pytest.mark.parametrize("pad", [np.array([1, 0]), "none", 2.5, -1])
def test_a_pad_that_stock_never_reads_may_be_anything(pad):
    x, y = draw(4, 2, 3), draw(4, 1)
    module = ready(mx.mod.Module(*pooled()), x.shape, y.shape)
    batches = Batches([mx.io.DataBatch([mx.nd.array(x)], [mx.nd.array(y)], pad)])
    close(values(module.score(batches, "mae")), errors(module, x, y)[:1])


def test_buckets_train_on_several_devices_as_on_one():
    def train(count):
        batches = mxfix.SequenceIter(SENTENCES, FOLLOWING, 3, [1, 2, 4], True, label_name="label", layout="TN")
        module = bound_for(batches, mx.mod.BucketingModule(bigrams, 4, context=devices(count)))
        module.fit(batches, batches, "ce", num_epoch=2, optimizer_params={"learning_rate": 0.5})
        return module

    assert_same_weights(train(3), train(1))


def test_what_cannot_be_exact_warns():
    x, y = draw(6, 2), np.arange(6) % 2
    batches = mx.io.NDArrayIter(x, {"label": y}, 4)
    classes = mx.sym.SoftmaxOutput(mx.sym.var("data"), mx.sym.var("label"))
    module = bound_for(batches, mx.mod.Module(classes, label_names=["label"]))
    total = bound_for(batches, mx.mod.Module(mx.sym.sum(classes), label_names=["label"]))
    with mxfix.configure(exact_scores=True):
        with warned("f1", "micro"):
            module.score(batches, "f1")
        with warned("roll_over"):
            module.score(mx.io.NDArrayIter(x, {"label": y}, 4, last_batch_handle="roll_over"), "acc")
        with warned("batch axis"):
            close(values(total.score(batches, "loss")), [4])


@mends("MXDataIter.__init__")
def test_an_iterator_that_rounds_its_batches_warns_and_the_remedy_is_exact(tmp_path):
    np.savetxt(str(tmp_path / "rows.csv"), np.arange(7))
    rows = {"data_csv": str(tmp_path / "rows.csv"), "data_shape": (1,), "batch_size": 5}
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(mx.sym.var("data"), name="softmax"))
    ready(module, (5, 1), [("softmax_label", (5,))], for_training=False)
    with mxfix.configure(exact_scores=True):
        unrounded = mx.io.CSVIter(round_batch=False, **rows)
        assert [values(module.score(unrounded, "loss")) for _ in range(2)] == [[3], [3]]
        with warned("round_batch=False"):
            module.score(mx.io.CSVIter(**rows), "loss")


def test_a_subclass_of_a_mean_error_is_exact():
    class Named(mx.metric.RMSE):
        pass

    x, y = draw(7, 2, 3), draw(7, 1)
    batches = mxfix.SequenceIter(x, y, 5, label_name="label")
    module = bound_for(batches, mx.mod.Module(*pooled()))
    close(values(module.score(batches, Named())), errors(module, x, y)[2:])


@mends("_split_input_slice", "DataParallelExecutorGroup.get_input_grads")
@pytest.mark.parametrize(("count", "rows"), [(3, 2), (4, 1), (4, 6)])
def test_spare_devices_add_nothing_to_training(count, rows):
    x, y = draw(2 * count + rows, 2, 3), draw(2 * count + rows, 1)

    def train(context):
        batches = mxfix.SequenceIter(x, y, 2 * count, label_name="label")
        module = bound_for(batches, mx.mod.Module(*pooled(), context=context), inputs_need_grad=True)
        module.fit(batches, eval_metric="mse", num_epoch=2, optimizer_params={"learning_rate": 0.5})
        return module

    several, one = train(devices(count)), train(devices(1))
    assert_same_weights(several, one)
    close(several.get_input_grads()[0], one.get_input_grads()[0].asnumpy())


def test_a_small_batch_counts_once_through_mxnets_wrappers_and_in_a_loop_of_ones_own():
    x, y = draw(4, 2, 3), draw(4, 1)
    batches = mxfix.SequenceIter(x, y, 3, label_name="label")
    module = bound_for(batches, mx.mod.Module(*pooled(), context=devices(3)))
    with refused("data", 1, 3):
        module.forward(mx.io.DataBatch([mx.nd.array(x[:1])], [mx.nd.array(y[:1])], pad=0))
    expected = x.mean(axis=1).dot(weights(module)["fc_weight"].T)
    for batch in batches:
        module.forward(batch)
        close(module.get_outputs()[0], expected[batch.index])
    close(module.predict(mx.io.ResizeIter(batches, len(batches))), expected)
    close(values(module.score(mx.io.PrefetchingIter(batches), "mae")), errors(module, x, y)[:1])


X = np.random.RandomState(0).rand(4, 2)
MOOD, TOPIC = X.argmin(axis=1), X.argmax(axis=1)


def crossed(second=lambda data: mx.sym.SoftmaxOutput(-data, name="mood")):
    """The outputs are topic and mood, and the labels mood and topic. Each label is its output's answer."""
    data = mx.sym.var("data")
    net = mx.sym.Group([mx.sym.SoftmaxOutput(data, name="topic"), second(data)])
    batches = mx.io.NDArrayIter(X, OrderedDict(mood_label=MOOD, topic_label=TOPIC), 4)
    return bound_for(batches, mx.mod.Module(net, label_names=["mood_label", "topic_label"], context=TWO)), batches


def hits(label, output):
    return (output.argmax(axis=1) == label).mean()


@mends("DataParallelExecutorGroup.update_metric")
def test_each_output_is_scored_against_its_own_label():
    module, batches = crossed()
    assert values(module.score(batches, ["acc", hits])) == [1, 1]


def test_a_predictor_bound_without_labels_pairs_them_too():
    module, batches = crossed()
    module.bind(batches.provide_data, for_training=False, force_rebind=True)
    assert values(module.score(batches, "acc")) == [1]


def test_metrics_that_pair_for_themselves_get_what_stock_gives():
    class Reversing(mx.metric.Accuracy):
        def update(self, labels, preds):
            super().update(labels[::-1], preds)

    module, batches = crossed()
    named = mx.metric.Accuracy(output_names=["mood_output", "topic_output"])
    on_purpose = mx.metric.Accuracy(output_names=["mood_output"], label_names=["topic_label"])
    assert values(module.score(batches, [Reversing(), named, on_purpose])) == [1, 1, 0]


@pytest.mark.parametrize("step", [1, -1], ids=["as they came", "put in order by the caller"])
def test_labels_given_by_hand_are_paired_rightly(step):
    (module, batches), metric = crossed(), mx.metric.Accuracy()
    batch = next(batches)
    module.forward(batch)
    module.update_metric(metric, batch.label[::step])
    assert metric.get()[1] == 1


def test_a_wrong_pair_that_cannot_be_mended_warns():
    module, batches = crossed(lambda data: mx.sym.broadcast_mul(data, mx.sym.var("mood_label").reshape((-1, 1))))
    with warned("topic_output", "label_names"):
        module.score(batches, "acc")


def test_two_outputs_may_share_a_label():
    data, label = mx.sym.var("data"), mx.sym.var("label")
    net = mx.sym.Group([mx.sym.SoftmaxOutput(sign * data, label) for sign in (1, -1)])
    batches = mx.io.NDArrayIter(X, {"label": TOPIC}, 4)
    module = bound_for(batches, mx.mod.Module(net, label_names=["label"]))
    assert values(module.score(batches, ["acc", mx.metric.np(hits, allow_extra_outputs=True)])) == [0.5, 1]


def scored(symbol, x, y, size, metric, layout="NCHW"):
    rows = mx.io.NDArrayIter(x, y, size, label_name="label")
    module = mx.mod.Module(symbol, label_names=[each.name for each in rows.provide_label])
    module.bind(
        *([mx.io.DataDesc(*each, layout=layout) for each in side] for side in (rows.provide_data, rows.provide_label))
    )
    module.init_params()
    return module, rows, module.score(rows, metric)[0][1]


def as_it_is(name="label"):
    return mx.sym.LinearRegressionOutput(mx.sym.var("data"), mx.sym.var(name))


@pytest.mark.parametrize("metric", ["mse", "mae", "rmse"])
def test_each_output_weighs_the_same_in_a_mean_error_with_padding_too(metric):
    data = mx.sym.var("data")
    heads = [mx.sym.LinearRegressionOutput(each, name=name) for name, each in (("a", data.sum(1, True)), ("b", data))]
    x, y = np.random.rand(9, 20), OrderedDict(a_label=np.random.rand(9, 1), b_label=np.random.rand(9, 20))
    close(scored(mx.sym.Group(heads), x, y, 4, metric)[2], scored(mx.sym.Group(heads), x, y, 9, metric)[2])


def test_an_infinite_error_stays_infinite():
    assert scored(as_it_is(), np.array([[np.inf], [0], [0]]), np.zeros((3, 1)), 2, "mae")[2] == np.inf


def test_a_short_last_batch_has_only_its_share_of_a_mean_over_batches():
    y = np.arange(101.0) % 2
    classifier = mx.sym.SoftmaxOutput(mx.sym.var("data"), mx.sym.var("label"))
    close(scored(classifier, np.stack([1 - y, y], 1), y, 50, "f1")[2], 100 / 101)


def test_a_penalty_with_as_many_entries_as_the_batch_has_rows_is_not_cut():
    penalty = mx.sym.Group([as_it_is(), mx.sym.var("w", shape=(4,), init=mx.init.One()) * mx.sym.arange(4)])
    with warned("batch axis"):
        score = scored(penalty, np.zeros((5, 1)), np.zeros((5, 1)), 4, mx.metric.Loss())[2]
    assert score == 6 / 8


def test_the_pad_of_ndarrayiter_counts_steps_of_time_major_data():
    x = np.random.rand(9, 4, 2)
    with warned("batch axis"):
        module, rows, _ = scored(as_it_is(), x, x, 4, "mse", layout="TNC")
    close(module.predict(rows), x)


@needs(1, 5)
def test_images_that_roll_over_all_count(tmp_path):
    chunks = b"IHDR" + struct.pack(">IIB4B", 1, 1, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(4)), b"IEND"
    framed = [struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks]
    (tmp_path / "dot.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    images = mx.image.ImageIter(
        4, (3, 1, 1), 1, None, None, str(tmp_path), imglist=[[0, "dot.png"]] * 9, last_batch_handle="roll_over"
    )
    module, metric = (
        mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.var("data").flatten(), name="softmax")),
        mx.metric.Accuracy(),
    )
    module.bind(images.provide_data, images.provide_label)
    module.init_params()
    for _ in range(2):
        module.score(images, metric)
        assert metric.num_inst == 8
