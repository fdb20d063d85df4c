"""Labels that nobody listed or described, and word ids that have no gradient."""

import mxnet as mx
import numpy as np
import pytest
from models import (
    Batches,
    arrays,
    assert_same_weights,
    batch,
    close,
    dense,
    draw,
    infer,
    mends,
    on_one_and_two_devices,
    ready,
    refused,
    weights,
    words,
)

import mxfix


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def flattened(data, label, length):
    return mx.sym.SoftmaxOutput(mx.sym.reshape(data, (-1, 3)), mx.sym.reshape(label, (-1,)))


def transposed(data, label, length):
    return flattened(data, mx.sym.transpose(label), length)


def step_by_step(data, label, length):
    steps = [mx.sym.split(each, num_outputs=length, squeeze_axis=True) for each in (data, label)]
    return mx.sym.concat(*[mx.sym.expand_dims(mx.sym.SoftmaxOutput(*pair), 1) for pair in zip(*steps)])


@on_one_and_two_devices
@pytest.mark.parametrize("head", [flattened, transposed, step_by_step])
@pytest.mark.parametrize("listed", [["target"], []], ids=["listed", "unlisted"])
@pytest.mark.parametrize("bucketing", [False, True])
def test_a_predictor_needs_neither_value_nor_shape_of_a_label(head, listed, bucketing, context):
    def sym_gen(length):
        return head(mx.sym.var("data"), mx.sym.var("target"), length), ["data"], listed

    module = mx.mod.BucketingModule(sym_gen, 4, context=context) if bucketing else None
    module = module or mx.mod.Module(*sym_gen(4), context=context)
    module.bind([("data", (2, 4, 3))], for_training=False)
    module.set_params({}, {})
    for rows, length in ((2, 4), (6, 4), (4, 5 if bucketing else 4), (2, 4)):
        x = draw(rows, length, 3)
        close(infer(module, batch(x, key=length)).reshape(x.shape), softmax(x))
    assert weights(module) == {}


def classifier():
    return mx.sym.SoftmaxOutput(dense(mx.sym.var("data"), width=3), name="prob")


@pytest.mark.parametrize("saved_with_label", [False, True])
def test_a_loaded_classifier_takes_any_batch_size(saved_with_label, tmp_path):
    saved = {"fc_weight": draw(3, 2), **({"prob_label": np.zeros(8)} if saved_with_label else {})}
    mx.model.save_checkpoint(str(tmp_path / "zoo"), 0, classifier(), arrays(saved), {})
    module = mx.mod.Module.load(str(tmp_path / "zoo"), 0, label_names=None)
    module.bind([("data", (1, 2))], for_training=False)
    for rows in (1, 4):
        x = draw(rows, 2)
        close(infer(module, batch(x)), softmax(x.dot(saved["fc_weight"].T)))


def test_an_unlisted_label_is_trained_on():
    data = batch(draw(4, 2), np.array([0, 1, 2, 1]), provide_label=[("prob_label", (4,))])
    modules = [mx.mod.Module(classifier(), label_names=names) for names in (None, ["prob_label"])]
    for module in modules:
        module.fit(Batches([data]), num_epoch=2, initializer=mx.init.One())
    assert_same_weights(*modules)


def test_a_label_under_another_name_is_refused_with_both():
    module = mx.mod.Module(classifier(), label_names=["prob_label"])
    with refused("softmax_label", "prob_label", error=KeyError):
        module.fit(mx.io.NDArrayIter(draw(4, 2), np.zeros(4), batch_size=4), num_epoch=1)


def test_a_label_that_is_given_a_value_stays_a_weight_as_on_stock():
    def trained():
        loss = mx.sym.LinearRegressionOutput(dense(mx.sym.var("data")), mx.sym.var("goal"))
        module = mx.mod.Module(loss, label_names=None, fixed_param_names=["goal"])
        module.bind([("data", (2, 3))])
        module.set_params(arrays({"fc_weight": np.ones((1, 3)), "goal": np.full(2, 9)}), {})
        module.init_optimizer()
        module.forward_backward(batch(np.ones((2, 3))))
        module.update()
        return weights(module)

    with mxfix.disabled():
        stock = trained()
    assert_same_weights(trained(), stock)


@on_one_and_two_devices
def test_a_decoder_on_word_ids_hands_back_its_states_gradient(context):
    def sym_gen(length):
        embedded = mx.sym.Embedding(mx.sym.var("words"), input_dim=12, output_dim=3, name="embed")
        steps = mx.sym.split(embedded, num_outputs=length, squeeze_axis=True)
        return mx.sym.MakeLoss(mx.sym.add_n(*steps) * mx.sym.var("start")), ["words", "start"], []

    def shapes(rows, length):
        return [("words", (rows, length)), ("start", (rows, 3))]

    module = ready(mx.mod.BucketingModule(sym_gen, 5, context=context), shapes(2, 5), inputs_need_grad=True)
    for rows, length in ((2, 3), (2, 5), (4, 3)):
        ids = words(rows, length)
        given = [mx.nd.array(ids), mx.nd.ones((rows, 3))]
        module.forward_backward(mx.io.DataBatch(given, None, bucket_key=length, provide_data=shapes(rows, length)))
        of_ids, of_state = module.get_input_grads()
        close(of_ids, np.zeros(ids.shape))
        close(of_state, weights(module)["embed_weight"][ids].sum(1))
    assert "BlockGrad" not in module.symbol.tojson()


def with_margin(_key=None):
    """Its output depends on its label."""
    label = mx.sym.var("label")
    scores = dense(mx.sym.BatchNorm(mx.sym.var("data"), name="norm"), width=3)
    return mx.sym.MakeLoss(mx.sym.square(scores - label)), ["data"], ["label"]


MAKERS = {
    "plain": lambda graph: mx.mod.Module(*graph()),
    "bucketing": lambda graph: mx.mod.BucketingModule(graph, 1),
}
plain_and_bucketing = pytest.mark.parametrize("make", MAKERS.values(), ids=list(MAKERS))


@plain_and_bucketing
@pytest.mark.parametrize("for_training", [False, True])
@pytest.mark.parametrize("is_train", [None, False, True])
def test_a_pass_that_no_gradient_follows_ignores_labels_that_were_not_bound(make, for_training, is_train):
    x, y = draw(4, 2), draw(4, 3)

    def outputs():
        module, seen = ready(make(with_margin), (4, 2), for_training=for_training), []
        for key in (1, 2, 1):
            module.forward(batch(x, y, key, provide_label=None), is_train)
            seen.append(module.get_outputs()[0].asnumpy())
        return seen

    with mxfix.disabled():
        expected = outputs()
    np.testing.assert_array_equal(outputs(), expected)


@mends("Module.backward")
@plain_and_bucketing
def test_a_gradient_gets_the_labels_that_its_pass_went_without(make):
    unlabelled, right = (ready(make(with_margin), (4, 2), label, inputs_need_grad=True) for label in (None, (4, 3)))
    x, y = draw(4, 2), draw(4, 3)
    for module in (unlabelled, right):
        given = batch(x, y, 1)
        module.forward(given, is_train=True)
        given.label[0][:] = 0
        module.backward()
    close(unlabelled.get_input_grads()[0], right.get_input_grads()[0].asnumpy())
    close(infer(unlabelled, batch(x, y, 1)), infer(right, batch(x, y, 1)))


@plain_and_bucketing
def test_a_metric_gets_outputs_with_the_labels_that_they_depend_on(make):
    unlabelled, right = (ready(make(with_margin), (4, 2), label, for_training=False) for label in (None, (4, 3)))
    batches = Batches([batch(draw(4, 2), draw(4, 3), 1) for _ in range(2)])
    assert unlabelled.score(batches, "loss") == right.score(batches, "loss")


@plain_and_bucketing
@pytest.mark.parametrize(("bound", "given"), [(None, (4, 7)), ((4,), (6,))], ids=["another task", "spare rows"])
def test_a_label_that_does_not_fit_is_refused_only_for_a_gradient(make, bound, given):
    def graph(_key=None):
        return mx.sym.SoftmaxOutput(dense(mx.sym.var("data"), width=3), mx.sym.var("label")), ["data"], ["label"]

    module, x = ready(make(graph), (4, 2), bound, "sgd"), draw(4, 2)
    module.forward(batch(x, np.zeros(4), 1))
    module.forward(batch(x, np.zeros(given), 1))
    close(module.get_outputs()[0], softmax(x.dot(weights(module)["fc_weight"].T)))
    with refused("label", error=mxfix.ShapeError):
        module.backward()
    module.forward(batch(x, np.zeros(4), 1))
    module.backward()


def test_a_label_that_only_a_blocked_output_reads_is_no_reason_to_refuse_a_gradient():
    data = mx.sym.var("data")
    net = mx.sym.Group([mx.sym.MakeLoss(data * 2), mx.sym.BlockGrad(data + mx.sym.var("label"))])
    module = ready(mx.mod.Module(net, label_names=["label"]), (4, 2), inputs_need_grad=True)
    module.forward_backward(batch(draw(4, 2), draw(4, 7)))
    close(module.get_input_grads()[0], np.full((4, 2), 2))


@plain_and_bucketing
def test_a_member_of_a_chain_without_take_labels_never_uses_them(make):
    def shifted(_key=None):
        return dense(mx.sym.var("data"), "first", 3) - mx.sym.var("label"), ["data"], ["label"]

    def trained():
        chain = mx.mod.SequentialModule().add(make(shifted))
        chain.add(mx.mod.Module(*with_margin()), take_labels=True, auto_wiring=True)
        chain.bind([("data", (4, 2))], [("label", (4, 3))])
        chain.init_params(mx.init.One())
        chain.init_optimizer()
        chain.forward_backward(given)
        chain.update()
        return weights(chain)

    given = batch(draw(4, 2), draw(4, 3), 1)
    with mxfix.disabled():
        expected = trained()
    assert_same_weights(trained(), expected)


def error_and_result(result):
    return mx.sym.Group([mx.sym.MakeLoss(mx.sym.square(result - mx.sym.var("label"))), result])


def test_a_gradient_belongs_to_the_dropout_mask_that_the_program_saw():
    module = mx.mod.Module(error_and_result(mx.sym.Dropout(mx.sym.var("data"))), label_names=["label"])
    ready(module, (4, 9), inputs_need_grad=True).forward(batch(np.ones((4, 9)), np.ones((4, 9))), is_train=True)
    seen = module.get_outputs()[1].asnumpy()
    module.backward([mx.nd.ones((4, 9)), mx.nd.zeros((4, 9))])
    close(module.get_input_grads()[0], 2 * (seen - 1) * seen)


def test_a_pass_is_run_again_from_its_own_states_and_never_from_other_weights():
    result = mx.sym.var("data") * mx.sym.var("w_weight") + mx.sym.var("state")
    module = mx.mod.Module(error_and_result(result), label_names=["label"], state_names=["state"])
    ready(module, (1, 1), for_training=False).set_states(value=0)
    metric, example = mx.metric.Loss(), batch(np.zeros((1, 1)), np.full((1, 1), 4))
    module.forward(example)
    module.set_states(value=3)
    module.update_metric(metric, example.label)
    assert (metric.get()[1], module.get_states(False)[0][0].asnumpy().item()) == (8, 3)
    module.bind([("data", (1, 1))], for_training=False, force_rebind=True)
    module.forward(example)
    module.set_params({"w_weight": mx.nd.ones((1, 1))}, {})
    with refused("label_shapes"):
        module.update_metric(metric, example.label)
