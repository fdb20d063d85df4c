import mxnet as mx
import pytest
from models import (
    Batches,
    batch,
    dense,
    draw,
    language_model,
    needs,
    pooled,
    refused,
    sum_of_slices,
    sum_of_steps,
    towers,
    two_heads,
    words,
)

import mxfix
from mxfix.testing import assert_input_order, assert_same_outputs, check_buckets


def rows_of_the_table(sym_gen, batches, default):
    with pytest.raises(AssertionError) as caught:
        check_buckets(sym_gen, Batches(batches), default)
    return [" ".join(line.split()) for line in str(caught.value).splitlines()[2:]]


def announcing(*pairs):
    return [batch(draw(2, length, 3), key=key) for length, key in pairs]


@pytest.mark.mxfix(max_binds=0)
def test_right_keys_pass_with_no_bind_and_leave_the_iterator_reset():
    sentences = [list(row) for length in (3, 5, 8) for row in words(4, length)]
    for layout in ("NT", "TN"):
        source = mx.rnn.BucketSentenceIter(sentences, 4, label_name="label", invalid_label=0, layout=layout)

        def sym_gen(length, layout=layout):
            steps = mx.sym.split(mx.sym.var("data"), num_outputs=length, axis=layout.index("T"))
            return mx.sym.add_n(*steps), ["data"], []

        check_buckets(language_model if layout == "NT" else sym_gen, source)
        assert len(list(source)) == 3


def test_every_batch_with_a_wrong_or_missing_key_is_listed():
    rows = rows_of_the_table(sum_of_steps, announcing((5, 5), (4, 3), (3, 3), (4, 3), (2, None), (7, 5)), 5)
    assert len(rows) == 3
    assert rows[0].startswith("1, 3 3 (2, 4, 3) Operator split0 objects")
    assert rows[1] == "4 None (2, 2, 3) The batch has no bucket key."
    assert rows[2].startswith("5 5 (2, 7, 3)")


def test_a_key_that_leaves_steps_unread_is_listed():
    (row,) = rows_of_the_table(sum_of_slices, announcing((6, 6), (4, 4), (5, 4)), 6)
    assert row.startswith("2 4 (2, 5, 3) The graph")


def test_every_weight_that_buckets_cannot_share_is_listed():
    def flat(length):
        data = mx.sym.var("data")
        return dense(data, "first") + dense(data, "second"), ["data"], []

    rows = rows_of_the_table(flat, announcing((5, 5), (4, 4)), 5)
    assert [row.split("'")[1] for row in rows] == ["first_weight", "second_weight"]
    assert "is (1, 15) and would have to be (1, 12)" in rows[0]
    (row,) = rows_of_the_table(two_heads, [batch(draw(2, 5, 3), draw(2, 1), key) for key in ("left", "both")], "left")
    assert row.endswith("has no weight 'right_weight'.")


def test_an_error_in_sym_gen_is_one_row_among_the_others():
    rows = rows_of_the_table(lambda key: sum_of_steps({5: 5, 3: 3}[key]), announcing((5, 5), (4, 4), (2, 3)), 5)
    assert len(rows) == 2
    assert "sym_gen raised KeyError(4" in rows[0]


def test_a_state_is_not_taken_for_a_weight_when_the_batch_size_changes():
    def stateful(length):
        return mx.sym.sum(mx.sym.var("data"), axis=1) + mx.sym.var("hidden"), ["data"], []

    check_buckets(stateful, Batches([*announcing((5, 5), (4, 4)), batch(draw(1, 4, 3), key=4)]), 5)


def test_nothing_to_check_is_no_pass():
    with refused("no batch", error=AssertionError):
        check_buckets(pooled, [], 5)
    with refused("default_bucket_key", error=TypeError):
        check_buckets(pooled, announcing((5, 5)))
    with refused("default bucket", error=AssertionError):
        check_buckets(sum_of_steps, Batches(announcing((5, 5))), 4)


def test_input_order_names_each_position_that_differs():
    a, b, c = map(mx.sym.var, "abc")
    assert_input_order(a + b + c, a * (b - c))
    with refused(r"1 +b +c", r"2 +c +b", error=AssertionError):
        assert_input_order(a + b + c, a + c + b)
    with refused(r"2 +c +\(none\)", error=AssertionError):
        assert_input_order(a + b + c, a + b)


@needs(1, 8)
def test_the_assertions_catch_stocks_reordering():
    shapes = dict.fromkeys(["left", "right"], (2, 3, 4, 4))
    fused = towers().get_backend_symbol("MKLDNN")
    assert_input_order(towers(), fused)
    assert_same_outputs(towers(), fused, **shapes)
    with mxfix.disabled(), pytest.raises(AssertionError, match="differs"):
        assert_input_order(towers(), towers().get_backend_symbol("MKLDNN"))


def test_same_outputs_takes_word_ids_and_statistics():
    assert_same_outputs(
        language_model(6)[0], mxfix.unroll(language_model(4)[0], data=(2, 6)), data=(2, 6), label=(2, 6)
    )
    normalised = mx.sym.BatchNorm(mx.sym.var("data"), name="norm")
    assert_same_outputs(normalised, mx.sym.identity(normalised), data=(2, 3))


A, B = mx.sym.var("a"), mx.sym.var("b")


@pytest.mark.parametrize(
    ("original", "transformed", "named"),
    [
        (A - B, B - A, "differs"),
        ((A + B) * 1e-9, (A - B) * 1e-9, "differs"),
        (mx.sym.log(A) + B, mx.sym.log(A * 2) + B, "differs"),
        (mx.sym.log(-mx.sym.abs(A)) + B, A + B, "not finite"),
        (A + B, mx.sym.sum(A + B), "shapes differ"),
        (A + B, A + mx.sym.var("c"), "lacks"),
    ],
)
def test_other_outputs_fail(original, transformed, named):
    with refused(named, error=AssertionError):
        assert_same_outputs(original, transformed, a=(4, 3), b=(4, 3))


def test_a_missing_or_unknown_shape_is_named():
    with refused("typo", error=ValueError):
        assert_same_outputs(A + B, A + B, a=(2,), typo=(2,))
