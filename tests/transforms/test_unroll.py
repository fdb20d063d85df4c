import mxnet as mx
import pytest
from composed import evaluate
from hypothesis import example, given
from hypothesis import strategies as st
from models import (
    VOCAB,
    assert_same_weights,
    batch,
    close,
    dense,
    draw,
    infer,
    language_model,
    on_one_and_two_devices,
    ready,
    refused,
    step,
    sum_of_slices,
    warned,
    words,
)
from recurrent import ENDINGS, FRONTS, LOOPS, Recipe, split, structure

import mxfix


def assert_equals_hand_built(build, old, new, shapes, **options):
    unrolled, expected = mxfix.unroll(build(*old), **options, **shapes), build(*new)
    assert structure(unrolled) == structure(expected)
    for actual, right in zip(evaluate(unrolled, shapes), evaluate(expected, shapes)):
        close(actual, right)


sizes = st.integers(2, 6)
recipes = st.builds(Recipe, *map(st.sampled_from, (list(LOOPS), ["NTC", "TNC"], ENDINGS, FRONTS)), sizes, sizes)


@given(recipes, st.tuples(st.integers(4, 6), st.integers(4, 6)), st.tuples(st.integers(1, 8), st.integers(1, 8)))
def test_every_listed_form_equals_the_network_built_by_hand(recipe, old, new):
    # An image with as many features as there are words may pass for a sequence.
    is_ambiguous = "unsqueezed" in recipe.loop or (recipe.front.startswith("image") and new[0] == 5)
    trained_on = recipe.shapes(*old) if is_ambiguous else None
    assert_equals_hand_built(recipe.build, old, new, recipe.shapes(*new), trained_on=trained_on)


@example(Recipe("hand-written unsqueezed split", "TNC", "merged", "words", 2, 2), 1, 2)
@example(Recipe("hand-written unsqueezed split", "TNC", "merged", "words", 2, 2), 2, 4)
@example(Recipe("hand-written slice_axis", "TNC", "merged", "words", 2, 2), 1, 2)
@given(recipes, st.integers(1, 3), st.integers(1, 6))
def test_a_very_short_loop_gives_equality_or_a_refusal(recipe, old, new):
    try:
        shapes, trained_on = recipe.shapes(new, new), recipe.shapes(old, old)
        assert_equals_hand_built(recipe.build, (old, old), (new, new), shapes, trained_on=trained_on)
    except mxfix.UnrollError:
        assert old != new


def lstm(length, merge=False, name="data", **options):
    return mx.rnn.LSTMCell(4, prefix=name + "_").unroll(length, mx.sym.var(name), merge_outputs=merge, **options)


def encoder_decoder(encoded, decoded):
    return lstm(decoded, True, "target", begin_state=lstm(encoded)[1])[0]


def attention(encoded, decoded):
    memory, states = lstm(encoded, merge=True)
    cell, outputs = mx.rnn.LSTMCell(4, prefix="decoder_"), []
    for x in split(mx.sym.var("target"), decoded, 1):
        weights = mx.sym.softmax(mx.sym.batch_dot(memory, mx.sym.expand_dims(states[0], 2)), axis=1)
        output, states = cell(mx.sym.concat(x, mx.sym.sum(mx.sym.broadcast_mul(memory, weights), axis=1)), states)
        outputs.append(output)
    return mx.sym.stack(*outputs, axis=1)


def summary_in_each_step(encoded, decoded):
    summary = lstm(encoded)[0][-1]
    inputs = [mx.sym.concat(x, summary) for x in split(mx.sym.var("target"), decoded, 1)]
    return mx.rnn.GRUCell(4).unroll(decoded, inputs, begin_state=[summary], merge_outputs=True)[0]


@pytest.mark.parametrize("build", [encoder_decoder, attention, summary_in_each_step])
@pytest.mark.parametrize(("old", "new"), [((4, 4), (7, 2)), ((5, 6), (5, 1)), ((6, 5), (5, 6)), ((4, 4), (6, 4))])
def test_an_encoder_and_a_decoder_have_lengths_of_their_own(build, old, new):
    assert_equals_hand_built(build, old, new, {"data": (4, new[0], 4), "target": (4, new[1], 4)})


def two_layers(length):
    data = mx.sym.var("data")
    lower = mx.sym.Dropout(mx.rnn.LSTMCell(4).unroll(length, data, merge_outputs=True)[0], p=0.5) + data
    return mx.rnn.GRUCell(4).unroll(length, lower, merge_outputs=True)[0]


def with_states(length):
    outputs, states = lstm(length, True, begin_state=[mx.sym.var("h", shape=(4, 4)), mx.sym.zeros((4, 4))])
    return mx.sym.Group([outputs, *map(mx.sym.BlockGrad, states)])


FORMS = {
    "a second loop over merged outputs": two_layers,
    "given and returned states": with_states,
    "all but the first output": lambda n: mx.sym.concat(*lstm(n)[0][1:], dim=0),
    "reversed": lambda n: mx.sym.concat(*lstm(n)[0][::-1], dim=1),
    "first and last": lambda n: (lambda steps: steps[0] - steps[-1])(lstm(n)[0]),
    "last by a slice": lambda n: mx.sym.slice_axis(lstm(n, True)[0], 1, -1, None),
    "all steps in one row": lambda n: mx.sym.reshape(merged(n), (-1, n * 4)),
    "rows regrouped by the length": lambda n: mx.sym.reshape(mx.sym.reshape(merged(n), (-1, 4)), (-1, n, 4)),
    "stacked rows, regrouped": lambda n: mx.sym.reshape(mx.sym.concat(*lstm(n)[0], dim=0), (-1, 4, 4)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("old", [4, 5])
def test_further_forms(form, old):
    assert_equals_hand_built(FORMS[form], [old], [7], {"data": (4, 7, 4)})


def scaled_steps(length):
    state = 0
    for x in split(mx.sym.var("data"), length, 1):
        state = mx.sym.tanh(state + mx.sym._internal._div_scalar(x, scalar=length, name="culprit"))
    return state


def free_running(length):
    cell, (outputs, states) = mx.rnn.LSTMCell(4, prefix="culprit_"), lstm(length)
    output = outputs[-1]
    for _ in range(length):
        output, states = cell(output, states)
    return output


def merged(length):
    return lstm(length, merge=True)[0]


HIDDEN_LENGTHS = {
    "mean": lambda n: mx.sym._internal._div_scalar(mx.sym.add_n(*lstm(n)[0]), scalar=n * 4, name="culprit"),
    "inside the loop": scaled_steps,
    "loss scale": lambda n: mx.sym.MakeLoss(merged(n), grad_scale=1 / n, name="culprit"),
    "middle step": lambda n: mx.sym.tanh(lstm(n)[0][2], name="culprit"),
    "last but one": lambda n: mx.sym.tanh(lstm(n)[0][-2], name="culprit"),
    "first half": lambda n: mx.sym.concat(*lstm(n)[0][: n // 2], name="culprit"),
    "weight for each step": lambda n: mx.sym.add_n(*[dense(x, f"culprit{t}") for t, x in enumerate(lstm(n)[0])]),
    "gain for each step": lambda n: mx.sym.add_n(
        *[mx.sym.elemwise_mul(x, mx.sym.var(f"culprit{t}")) for t, x in enumerate(lstm(n)[0])]
    ),
    "weight over all steps": lambda n: dense(merged(n), "culprit"),
    "slice along time": lambda n: mx.sym.slice_axis(merged(n), 1, n - 1, n, name="culprit"),
    "halves": lambda n: mx.sym.reshape(merged(n), (0, -1, n // 2, 4), name="culprit"),
    "pooling": lambda n: mx.sym.Pooling(
        mx.sym.expand_dims(merged(n), 1), kernel=(n, 1), pool_type="max", name="culprit"
    ),
    "count of ones": lambda n: mx.sym.broadcast_div(merged(n), mx.sym.sum(mx.sym.ones((n,), name="culprit"))),
    "positions": lambda n: mx.sym.broadcast_add(merged(n), mx.sym.sum(mx.sym.arange(n, name="culprit"))),
    "cropped input": lambda n: mx.sym.add_n(
        *split(mx.sym.slice_axis(mx.sym.var("data"), 1, 0, n, name="culprit"), n, 1)
    ),
    "last four steps": lambda n: mx.rnn.GRUCell(4, "culprit_").unroll(4, split(mx.sym.var("data"), n, 1)[-4:])[0][-1],
    "decoder without input": free_running,
}


@pytest.mark.parametrize("form", HIDDEN_LENGTHS)
@pytest.mark.parametrize("rows", [6, 4])
def test_a_length_that_may_be_hiding_is_refused_by_operator(form, rows):
    with refused(r"culprit\w*", "BucketingModule", error=mxfix.UnrollError):
        mxfix.unroll(HIDDEN_LENGTHS[form](6), data=(rows, 12, 4))


def test_the_user_may_vouch_for_a_constant():
    def halved(length):
        return mx.sym._internal._mul_scalar(merged(length), scalar=0.5, name="half")

    for vouched in (["half"], "_mul_scalar"):
        assert_equals_hand_built(halved, [5], [2], {"data": (3, 2, 4)}, length_free=vouched)


def test_labels_need_no_shape():
    recipe = Recipe("lstm", "NTC", "loss per step", "words", 2, 3)
    assert structure(mxfix.unroll(recipe.build(5, 0), words=(2, 8))) == structure(recipe.build(8, 0))
    assert mxfix.unroll(language_model(5)[0], data=(2, 8)).infer_shape(data=(2, 8), label=(2, 8))[1] == [(16, VOCAB)]


def test_long_sequences_need_no_recursion_and_the_limit_refuses():
    assert mxfix.unroll(merged(4), data=(1, 1500, 2)).infer_shape(data=(1, 1500, 2))[1] == [(1, 1500, 4)]
    assert mxfix.unroll(merged(1200), data=(1, 2, 2)).infer_shape(data=(1, 2, 2))[1] == [(1, 2, 4)]
    with refused(10**8, "max_unroll_steps"):
        mxfix.unroll(merged(4), data=(1, 10**8, 2))
    with mxfix.configure(max_unroll_steps=9), refused(10, 9):
        mxfix.unroll(merged(4), data=(1, 10, 2))


@on_one_and_two_devices
def test_training_on_mixed_lengths_matches_a_bucketing_module(context, tmp_path):
    symbol = language_model(6)[0]
    plain = ready(mx.mod.Module(symbol, ["data"], ["label"], context=context), (4, 6), (4, 6), "adam")
    bucketing = ready(mx.mod.BucketingModule(language_model, 6, context=context), (4, 6), (4, 6), "adam")
    with warned("unrolled again", 3, 6):
        for rows, length in ((4, 6), (4, 3), (2, 9), (4, 1), (6, 3), (4, 6), (4, 9)):
            x = words(rows, length)
            for module in (plain, bucketing):
                step(module, batch(x, x, length))
        close(infer(plain, batch(words(4, 5))), infer(bucketing, batch(words(4, 5), key=5)))
    assert_same_weights(plain, bucketing)
    plain.save_checkpoint(str(tmp_path / "model"), 0)
    assert plain.symbol is symbol
    assert structure(mx.sym.load(str(tmp_path / "model-symbol.json"))) == structure(symbol)
    with mxfix.disabled():
        step(plain, batch(words(4, 6), words(4, 6)))


def test_a_checkpoint_is_bound_and_served_at_other_lengths(tmp_path):
    def build(length):
        return mx.sym.Group(lstm(length)[0])

    trained = ready(mx.mod.Module(build(6), label_names=None), (2, 6, 3), for_training=False)
    trained.save_checkpoint(str(tmp_path / "model"), 0)
    served = mx.mod.Module.load(str(tmp_path / "model"), 0, label_names=None)
    with warned("unrolled again"):
        served.bind([("data", (2, 3, 3))], for_training=False)
        for length in (3, 9, 6, 1):
            x = draw(2, length, 3)
            reference = ready(mx.mod.Module(build(length), label_names=None), x.shape, for_training=False)
            for module in (served, reference):
                module.forward(batch(x))
            assert served.output_names == reference.output_names
            close(mx.nd.concat(*served.get_outputs()), mx.nd.concat(*reference.get_outputs()).asnumpy())


def test_a_module_that_cannot_be_unrolled_is_refused_unchanged():
    module = ready(mx.mod.Module(HIDDEN_LENGTHS["mean"](6), label_names=None), (2, 6, 3))
    with refused("data", 6, 14, "culprit", "BucketingModule", error=mxfix.UnrollError):
        infer(module, batch(draw(2, 14, 3)))
    assert module.data_shapes[0].shape == (2, 6, 3)


def test_strict_mode_and_the_switch_refuse_to_unroll():
    module = ready(mx.mod.Module(merged(6), label_names=None), (2, 6, 3))
    for setting in (mxfix.strict, lambda: mxfix.disabled("unroll")):
        with setting(), refused("data"):
            infer(module, batch(draw(2, 4, 3)))


def test_what_stock_runs_on_part_of_the_data_only_warns():
    module = ready(mx.mod.Module(sum_of_slices(4)[0], label_names=None), (2, 4, 3))
    x = draw(2, 6, 3)
    with warned("mxfix.unroll", 4, 6):
        close(infer(module, batch(x)), infer(module, batch(x[:, :4])))
    unsqueezed = mx.sym.add_n(*split(mx.sym.var("data"), 3, 1, squeeze=False))
    with warned("mxfix.unroll"):
        assert infer(ready(mx.mod.Module(unsqueezed, label_names=None), (2, 3, 3)), batch(x)).shape == (2, 2, 3)
    sliced = Recipe("hand-written slice_axis", "NTC", "last", "words", 2, 3).build(4, 0)
    with warned("mxfix.unroll"):
        mx.mod.Module(sliced, ["words"], None).bind([("words", (2, 6))])


def test_steps_of_several_values_follow_the_bound_shapes():
    def build(length):
        return mx.rnn.GRUCell(4).unroll(length, split(mx.sym.var("data"), length, 1, squeeze=False))[0][-1]

    module, reference = (ready(mx.mod.Module(build(n), label_names=None), (2, 3 * n)) for n in (4, 7))
    x = draw(2, 21)
    with warned(7, 4):
        close(infer(module, batch(x)), infer(reference, batch(x)))
