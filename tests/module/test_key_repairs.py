"""A repaired key is never another bucket than the right one."""

import collections
import os
import random
import warnings

import mxnet as mx
import numpy as np
import pytest
from models import TWO, batch, close, draw, infer, ready, refused, sum_of_steps, warned

import mxfix

TRIALS = 5_000 if os.environ.get("MXFIX_PROFILE") == "long" else 100
LENGTHS = [2, 4, 6, 8, 10, 12, 16, 20]
WORDS = ["tiny", "small", "short", "fair", "medium", "large", "long", "huge"]
LANGUAGES = ["en", "de", "fr"]

# From a length and a task to a key. The first ones serve one task only.
ONE_TASK = {
    "length": lambda length, task: length,
    "length + 1": lambda length, task: length + 1,
    "half": lambda length, task: length // 2,
    "twice": lambda length, task: length * 2,
    "index": lambda length, task: LENGTHS.index(length),
    "word": lambda length, task: WORDS[LENGTHS.index(length)],
    "padded": lambda length, task: f"len{length:02d}",
    "pair of lengths": lambda length, task: (length, length + 1),
}
SEVERAL_TASKS = {
    "language first": lambda length, task: (LANGUAGES[task], length),
    "task number": lambda length, task: (length, task),
    "task number like a length": lambda length, task: (length, 4 * task + 4),
    "string": lambda length, task: f"{LANGUAGES[task]}_{length}",
    "two numbers in a string": lambda length, task: f"task{task}-len{length}",
    "two words": lambda length, task: f"{LANGUAGES[task]}_{WORDS[LENGTHS.index(length)]}",
    "one word": lambda length, task: LANGUAGES[task] + WORDS[LENGTHS.index(length)],
    "hundreds": lambda length, task: length + 100 * task,
    "index into both": lambda length, task: LENGTHS.index(length) * 3 + task,
}


def pooled_by(data, kernel, stride):
    pooled = mx.sym.Pooling(mx.sym.swapaxes(data, 1, 2), kernel=(kernel,), stride=(stride,), pool_type="sum")
    return mx.sym.swapaxes(pooled, 1, 2)


BODIES = {
    "split": lambda data, n: mx.sym.add_n(*mx.sym.split(data, num_outputs=n, squeeze_axis=True)) / n,
    "unsqueezed split": lambda data, n: mx.sym.sum(mx.sym.add_n(*mx.sym.split(data, num_outputs=n)), axis=1) / n,
    "slices": lambda data, n: mx.sym.sum(mx.sym.add_n(*[mx.sym.slice_axis(data, 1, t, t + 1) for t in range(n)]), 1),
    "reshape": lambda data, n: mx.sym.mean(mx.sym.reshape(data, (-1, n, 3)), axis=1),
    "strided": lambda data, n: mx.sym.add_n(*mx.sym.split(pooled_by(data, 2, 2), num_outputs=n // 2, squeeze_axis=1)),
    "kernel": lambda data, n: mx.sym.mean(pooled_by(data, n, 1), axis=1) / n,
    "any length, divided": lambda data, n: mx.sym.sum(data, axis=1) / n,
    "any length": lambda data, n: mx.sym.mean(data, axis=1),
}
HEADS = {
    "constant": lambda total, task: total * [1, -1, 2][task],
    "constant like a length": lambda total, task: total + [4, 8, 12][task],
    "operator": lambda total, task: [mx.sym.sin, mx.sym.cos, mx.sym.tanh][task](total),
    "attribute": lambda total, task: mx.sym.Activation(total, act_type=["relu", "tanh", "sigmoid"][task]),
    "feature": lambda total, task: mx.sym.slice_axis(total, 1, task, task + 1),
}


def trial(seed):
    """Whether a batch with a wrong or missing key is "right", "refused" or "wrong", or "runs on stock"."""
    choose = random.Random(seed)
    scheme = choose.choice(sorted({**ONE_TASK, **SEVERAL_TASKS}))
    key_of, tasks = {**ONE_TASK, **SEVERAL_TASKS}[scheme], range(3 if scheme in SEVERAL_TASKS else 1)
    body, head = BODIES[choose.choice(sorted(BODIES))], HEADS[choose.choice(sorted(HEADS))]
    meaning = {key_of(length, task): (length, task) for length in LENGTHS for task in tasks}

    def sym_gen(key):
        length, task = meaning[key]
        return head(body(mx.sym.var("data"), length), task), ["data"], []

    seen = [(choose.choice(LENGTHS), choose.choice(tasks)) for _ in range(choose.randint(1, 4))]
    module = ready(mx.mod.BucketingModule(sym_gen, key_of(*seen[0])), (2, seen[0][0], 3), for_training=False)
    for length, task in seen[1:]:
        module.prepare(batch(np.zeros((2, length, 3)), key=key_of(length, task)))
    # A batch without a key can only be meant for a task that the program has used.
    length, task = choose.choice(LENGTHS), choose.choice(seen)[1] if seed % 3 == 0 else choose.choice(tasks)
    announced = None if seed % 3 == 0 else key_of(choose.choice([n for n in LENGTHS if n != length]), task)
    x = np.random.RandomState(seed).rand(choose.choice([2, 4]), length, 3)
    try:
        answer = infer(module, batch(x, key=announced))
    except mxfix.BucketError:
        return "refused"
    if module._curr_bucket_key == announced:
        return "runs on stock"
    right = sym_gen(key_of(length, task))[0].eval(data=mx.nd.array(x))[0].asnumpy()
    return "right" if right.shape == answer.shape and np.allclose(answer, right, atol=1e-5) else "wrong"


def test_no_random_key_scheme_on_no_random_graph_runs_another_bucket():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mxfix.MxfixWarning)
        outcomes = [trial(seed) for seed in range(TRIALS)]
    counts = collections.Counter(outcomes)
    print(counts)
    assert [seed for seed, outcome in enumerate(outcomes) if outcome == "wrong"] == []
    assert counts["right"] > counts["refused"]


@pytest.mark.parametrize("scheme", ["language first", "task number", "string", "two numbers in a string", "hundreds"])
def test_a_repair_keeps_the_task(scheme):
    key_of = SEVERAL_TASKS[scheme]
    meaning = {key_of(length, task): (length, task) for length in LENGTHS for task in range(2)}

    def sym_gen(key):
        length, task = meaning[key]
        return HEADS["constant"](BODIES["split"](mx.sym.var("data"), length), task), ["data"], []

    module = ready(mx.mod.BucketingModule(sym_gen, key_of(16, 0)), (2, 16, 3), for_training=False)
    for length, task in ((12, 0), (8, 1)):
        infer(module, batch(draw(2, length, 3), key=key_of(length, task)))
    x = draw(2, 12, 3)
    with warned("wrong bucket key"):
        close(infer(module, batch(x, key=key_of(8, 1))), -x.mean(1))
    with refused("set_key_rule"):
        infer(module, batch(x))


def recurrence(length, backward=False):
    steps = list(mx.sym.split(mx.sym.var("data"), num_outputs=length, squeeze_axis=True))
    state, *rest = steps[::-1] if backward else steps
    for each in rest:
        state = mx.sym.tanh(state * 0.5 + each)
    return state * 1, ["data"], []


def test_a_repair_keeps_the_direction():
    module = ready(mx.mod.BucketingModule(lambda key: recurrence(abs(key), key < 0), 12), (2, 12, 3))
    with refused("set_key_rule"):
        infer(module, batch(draw(2, 12, 3), key=-10))


def test_a_loop_of_two_steps_is_the_same_network():
    module = ready(mx.mod.BucketingModule(lambda key: recurrence(LENGTHS[key]), 5), (2, 12, 3))
    with warned("bucket 5"):
        infer(module, batch(draw(2, 12, 3), key=0))


def test_a_part_that_follows_the_label_moves_too_and_one_that_may_follow_the_rows_is_refused():
    def sym_gen(key):
        return mx.sym.sum(recurrence(key[0])[0]) + mx.sym.sum(mx.sym.var("label")) / key[1], ["data"], ["label"]

    module = ready(mx.mod.BucketingModule(sym_gen, (12, 4)), (4, 12, 3), (4, 10), for_training=False)
    with refused("set_key_rule"):
        infer(module, batch(draw(6, 8, 3), draw(6, 10), (12, 4)))
    module = ready(mx.mod.BucketingModule(sym_gen, (12, 10)), (4, 12, 3), (4, 10), for_training=False)
    infer(module, batch(draw(4, 5, 3), draw(4, 6), (5, 6)))
    with warned(r"\(7, 8\)"):
        infer(module, batch(draw(4, 7, 3), draw(4, 8), (12, 10)))


def test_a_graph_that_takes_any_length_confirms_no_key():
    def sym_gen(frames):
        return mx.sym.sum(pooled_by(mx.sym.var("data"), 2, 2), axis=1) / frames, ["data"], []

    module = ready(mx.mod.BucketingModule(sym_gen, 20), (2, 40, 3), for_training=False)
    with refused("set_key_rule"):
        infer(module, batch(draw(2, 16, 3)))


def test_a_default_key_that_does_not_fit_is_named():
    with refused("default_bucket_key", 5):
        mx.mod.BucketingModule(sum_of_steps, 5).bind([("data", (2, 6, 3))])


def test_a_missing_layout_is_shown_and_works_when_written():
    module = mx.mod.BucketingModule(lambda key: sum_of_steps(key, axis=0), 6, context=TWO)
    with refused("layout") as caught:
        module.bind([("data", (6, 4, 3))])
    module.bind([eval(str(caught.value).rpartition("bind: ")[2].rstrip("."))])
    assert module.data_shapes[0].layout == "TNC"
