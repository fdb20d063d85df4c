"""The short way to open a bucket has to end where the ladder does."""

import warnings

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import (
    batch,
    close,
    dense,
    draw,
    infer,
    pooled,
    ready,
    refused,
    regression,
    step,
    sum_of_slices,
    warned,
    weights,
)

import mxfix
from mxfix.bucketing import routing


def split(length):
    return regression(dense(mx.sym.add_n(*mx.sym.split(mx.sym.var("data"), num_outputs=length, squeeze_axis=True))))


def sliced(length):
    return regression(sum_of_slices(length)[0])


def folded(length):
    return regression(dense(mx.sym.sum(mx.sym.reshape(mx.sym.var("data"), (-1, length, 3)), axis=1)))


def test_ordinary_buckets_are_opened_without_the_ladder(monkeypatch):
    module = ready(mx.mod.BucketingModule(split, 6), (2, 6, 3), (2, 1))
    monkeypatch.delattr(routing, "Ladder")
    module.switch_bucket(5, [("data", (2, 5, 3))], [("label", (2, 1))])
    module.prepare(batch(draw(2, 4, 3), draw(2, 1), 4))
    x = draw(4, 3, 3)
    close(infer(module, batch(x, draw(4, 1), 3)), x.sum(axis=1).dot(weights(module)["fc_weight"].T))
    assert sorted(module._buckets) == [3, 4, 5, 6]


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
        return split({"long": 8, "short": 5}[key])

    module, x = ready(mx.mod.BucketingModule(sym_gen, "long"), (2, 8, 3), (2, 1)), draw(2, 5, 3)
    with pytest.raises(OSError, match="busy"):
        infer(module, batch(x, draw(2, 1), "short"))
    with warned("short"):
        close(infer(module, batch(x, draw(2, 1), "long")), x.sum(axis=1).dot(weights(module)["fc_weight"].T))


mostly_zero = st.sampled_from([0, 0, 0, 0, 1, -1])
calls = st.tuples(
    st.sampled_from(["step", "infer", "infer without labels", "prepare", "switch"]),
    st.sampled_from([2, 2, 3]),
    st.integers(2, 7),
    mostly_zero,
    mostly_zero,
)


def make_call(module, action, rows, length, key_error, description_error):
    random, key = np.random.RandomState(length), length + key_error
    labels = None if action == "infer without labels" else random.rand(rows, 1)
    described = [("data", (rows, length + description_error, 3))]
    example = batch(random.rand(rows, length, 3), labels, key, provide_data=described)
    if action == "switch":
        return module.switch_bucket(key, described, example.provide_label)
    if action == "prepare":
        return module.prepare(example)
    return step(module, example) if action == "step" else infer(module, example).tolist()


def history(sym_gen, program):
    """All that a program can see of each call."""
    built, seen = [], []
    module = mx.mod.BucketingModule(lambda key: built.append(key) or sym_gen(key), 8)
    ready(module, (3, 8, 3), (3, 1), "sgd")
    for call in program:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", mxfix.MxfixWarning)
            try:
                result = make_call(module, *call)
            except mxfix.MxfixError as error:
                result = str(error)
        said = [str(each.message) for each in caught if each.category is mxfix.MxfixWarning]
        bound = {key: (each.data_shapes, each.label_shapes) for key, each in module._buckets.items()}
        seen.append((result, said, bound, module._curr_bucket_key, list(built)))
    return seen, weights(module)["fc_weight"].tolist()


@given(st.sampled_from([split, sliced, folded, pooled]), st.lists(calls, min_size=2, max_size=8))
def test_the_short_way_changes_nothing_that_a_program_can_see(sym_gen, program):
    # Messages name operators, and before MXNet 1.3 those are numbered through the whole process.
    with mx.name.NameManager(), pytest.MonkeyPatch.context() as patched:
        patched.setattr(routing, "open_if_sibling", lambda *arguments: False)
        by_the_ladder = history(sym_gen, program)
    with mx.name.NameManager():
        assert history(sym_gen, program) == by_the_ladder
