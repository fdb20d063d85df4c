"""Executors that are kept, and buckets that are not."""

import copy
import gc
import os
import weakref

import mxnet as mx
import numpy as np
import pytest
from models import (
    VERSION,
    arrays,
    assert_same_weights,
    batch,
    close,
    dense,
    draw,
    infer,
    language_model,
    needs,
    on_one_and_two_devices,
    pooled,
    ready,
    run_code,
    step,
    sum_of_slices,
    sum_of_steps,
    words,
)

import mxfix


def predictor(rows=4):
    module = mx.mod.Module(dense(mx.sym.var("data"), width=16), label_names=None)
    return ready(module, (rows, 8), for_training=False)


def executors_used(module, sizes):
    """How many different executors serve these batch sizes."""
    seen = []
    for rows in sizes:
        infer(module, batch(draw(rows, 8)))
        seen.append(module._exec_group.execs[0])
    return len(set(map(id, seen)))


def after_meeting(sizes):
    module = predictor(max(sizes))
    executors_used(module, sizes)
    return module


@pytest.mark.parametrize(("kept", "expected"), [(None, 4), (3, 4), (2, 12), (0, 12)])
def test_a_size_that_returns_finds_its_executor_within_the_limit(kept, expected):
    with mxfix.configure(kept_executors=kept):
        assert executors_used(after_meeting([1, 2, 3, 4]), [1, 2, 3, 4] * 3) == expected


def test_forty_sizes_in_turn_still_find_eight_executors_in_each_round():
    assert executors_used(after_meeting(range(1, 41)), list(range(1, 41)) * 4) == 40 + 3 * 32


def test_after_crowded_traffic_a_few_sizes_are_kept_again():
    module = predictor(40)
    executors_used(module, list(range(1, 41)) * 2)
    assert executors_used(module, [11, 12, 13, 14] * 10) <= 2 * 4


def test_without_crowding_a_size_that_returns_late_is_kept_at_once():
    module = predictor(40)
    executors_used(module, range(1, 17))
    assert executors_used(module, [1, 2, 3] * 10) == 3


def test_the_switch_turns_reuse_off():
    with mxfix.disabled("reuse"):
        assert executors_used(predictor(), [1, 2] * 3) == 6


def test_a_limit_cannot_be_negative():
    with pytest.raises(ValueError, match="kept_bytes"):
        mxfix.configure(kept_bytes=-1)


def test_a_thousand_shapes_leave_only_the_last_few_executors():
    module, alive = predictor(), weakref.WeakSet()
    for rows in range(1, 1001):
        module.reshape([("data", (rows * 37 % 1000 + 1, 8))])
        alive.add(module._exec_group.execs[0])
    gc.collect()
    assert len(alive) <= 8 + 2  # those kept, the current one, and the one whose memory they share


@on_one_and_two_devices
def test_training_on_kept_executors_equals_training_on_new_ones(context):
    batches = [batch(draw(rows, length, 3), draw(rows, 1)) for rows, length in [(4, 5), (2, 5), (6, 7), (2, 3)] * 3]

    def trained():
        module = ready(mx.mod.Module(*pooled(), context=context), (4, 5, 3), (4, 1), "sgd")
        for each in batches:
            step(module, each)
        return module

    with mxfix.disabled():
        stock = trained()
    assert_same_weights(trained(), stock)


@pytest.mark.parametrize("allow_missing", [False, True])
def test_new_weights_reach_earlier_sizes(allow_missing):
    module = predictor()
    for _ in range(3):
        weight = draw(16, 8)
        module.set_params(arrays({"fc_weight": weight}), {}, allow_missing=allow_missing)
        for rows in (2, 6, 4):
            x = draw(rows, 8)
            close(infer(module, batch(x)), x.dot(weight.T))


def test_input_gradients_that_the_caller_holds_are_not_overwritten():
    module = ready(mx.mod.Module(mx.sym.square(mx.sym.var("data")), label_names=None), (1, 3), inputs_need_grad=True)
    held = []
    for rows in (2, 4, 2, 4):
        x = draw(rows, 3)
        module.forward(batch(x), is_train=True)
        module.backward([mx.nd.ones(x.shape)])
        held.append((x, module.get_input_grads()[0]))
    for x, gradient in held:
        close(gradient, 2 * x)


@pytest.mark.skipif(VERSION < (1, 8), reason="only fused executors copy their weights")
@pytest.mark.parametrize(("copies", "expected"), [(4, 4), (3, 8)])
def test_fused_executors_are_bounded_by_bytes(copies, expected):
    """One copy is the snapshot with which the weights are compared."""
    with mxfix.configure(kept_bytes=copies * 16 * 8 * 4):
        assert executors_used(after_meeting([1, 2, 3, 4]), [1, 2, 3, 4] * 2) == expected


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads the memory in use from /proc")
def test_batch_sizes_do_not_multiply_large_weights():
    code = """
        import mxfix, mxnet as mx, os
        layer = mx.sym.Convolution(mx.sym.var("data"), kernel=(2, 2), num_filter=4096, no_bias=True, name="conv")
        module = mx.mod.Module(layer, label_names=None)
        module.bind([("data", (8, 1024, 2, 2))], for_training=False)
        module.init_params(mx.init.One())
        for rows in (8, *range(1, 9)):
            module.forward(mx.io.DataBatch([mx.nd.ones((rows, 1024, 2, 2))], None))
            assert module.get_outputs()[0].asnumpy().min() == 4096
            print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    """
    first, *_, last = map(int, run_code(code).split())
    assert last - first < 4 * 4096 * 4096 * 4


def sentences(length):
    return batch(words(4, length), words(4, length, seed=1), length)


@on_one_and_two_devices
def test_a_limit_on_buckets_changes_no_result_and_builds_no_graph_twice(context):
    def trained(limit):
        built, most = [], 0
        module = mx.mod.BucketingModule(lambda key: built.append(key) or language_model(key), 7, context=context)
        mxfix.limit_buckets(module, limit)
        ready(module, (4, 7), (4, 7), "adam")
        for length in [2, 3, 4, 5, 2, 7, 3, 6, 4, 2]:
            module.prepare(sentences(5))
            step(module, sentences(length))
            most = max(most, len(module._buckets))
        assert sorted(key for key in built if key != 7) == [2, 3, 4, 5, 6]
        return module, most

    (limited, few), (unlimited, many) = trained(3), trained(None)
    assert (few, many) == (3, 6)
    assert_same_weights(limited, unlimited)


def bucketing(keys):
    module = ready(mx.mod.BucketingModule(sum_of_steps, 9), (2, 9, 3), for_training=False)
    for key in keys:
        infer(module, batch(draw(2, key, 3), key=key))
    return module


def test_the_least_recently_used_bucket_goes_and_comes_back_by_its_key_alone():
    x, module = draw(2, 2, 3), bucketing([])
    mxfix.limit_buckets(module, 3)
    expected = infer(module, batch(x, key=2))
    for key in (3, 2, 4):
        infer(module, batch(draw(2, key, 3), key=key))
    assert set(module._buckets) == {9, 2, 4}
    module.switch_bucket(3, None)
    assert (set(module._buckets), module.data_shapes[0].shape) == ({9, 4, 3}, (2, 3, 3))
    np.testing.assert_array_equal(infer(module, batch(x, key=2, provide_data=None)), expected)


def test_a_limit_takes_effect_at_once_and_frees_the_executors():
    module = bucketing([2, 3, 4])
    executor = weakref.ref(module._buckets[2]._exec_group.execs[0])
    mxfix.limit_buckets(module, 2)
    assert (set(module._buckets), executor()) == ({9, 4}, None)


def test_a_limit_counts_the_use_of_buckets_that_have_long_run_without_one():
    module = bucketing([2, 3] * 4)
    mxfix.limit_buckets(module, 3)
    for key in (3, 2, 3, 2, 4):
        infer(module, batch(draw(2, key, 3), key=key))
    assert set(module._buckets) == {9, 2, 4}


def test_a_limit_puts_no_settled_key_in_doubt():
    module, x = ready(mx.mod.BucketingModule(sum_of_slices, 8), (2, 8, 3), for_training=False), draw(2, 8, 3)
    expected = infer(module, batch(x, key=5))
    infer(module, batch(x[:, :6], key=6))
    mxfix.limit_buckets(module, 50)
    with mxfix.strict():
        close(infer(module, batch(x, key=5)), expected)


def test_a_monitored_module_goes_back_to_a_batch_whose_labels_have_spare_rows():
    module, x = ready(mx.mod.Module(*pooled()), (5, 5, 3), (5, 1)), draw(4, 5, 3)
    module.install_monitor(mx.mon.Monitor(1000))
    for rows in (4, 2, 4):
        infer(module, batch(x[:rows], draw(rows, 1)))
    expected = infer(module, batch(x, draw(6, 1)))
    infer(module, batch(x[:2], draw(2, 1)))
    close(infer(module, batch(x, draw(6, 1))), expected)


def test_a_module_and_its_shallow_copy_take_turns_at_any_batch_size():
    module, x = predictor(), draw(4, 8)
    expected = infer(module, batch(x))
    twins = [module, copy.copy(module)]
    random = np.random.RandomState(0)
    for which, rows in zip(random.randint(0, 2, 60), random.randint(2, 5, 60)):
        close(infer(twins[which], batch(x[:rows])), expected[:rows])


def test_a_limit_needs_a_bucketing_module_and_room_for_two():
    with pytest.raises(ValueError, match="at least 2"):
        mxfix.limit_buckets(bucketing([]), 1)
    with pytest.raises(TypeError, match="BucketingModule"):
        mxfix.limit_buckets(predictor(), 2)


@needs(1, 6)
def test_a_checkpoint_holds_evicted_buckets_too(tmp_path):
    module, prefix = bucketing([2, 3, 4, 5]), str(tmp_path / "model")
    mxfix.limit_buckets(module, 2)
    module.save_checkpoint(prefix, 0)
    assert sorted(mx.nd.load(f"{prefix}.buckets")[0].asnumpy()) == [2, 3, 4, 5, 9]
    weight = module.get_params()[0]["fc_weight"]
    for key in (2, 3, 4, 5):
        x = draw(2, key, 3)
        output = mx.sym.load(f"{prefix}-{key}-symbol.json").eval(data=mx.nd.array(x), fc_weight=weight)[0]
        close(output, x.sum(1).dot(weight.asnumpy().T))


def test_sizes_above_the_bound_one_are_kept_once_the_largest_has_come():
    module = predictor(1)
    executors_used(module, [1, 2, 3, 4] * 2)
    assert executors_used(module, [1, 2, 3, 4] * 3) == 4


def intact_outputs(seed):
    """For each call, which of the outputs before it still hold their values."""
    random = np.random.RandomState(seed)
    widths = random.choice([2, 8, 8, 30], random.randint(1, 5))

    def graph(_key=None):
        net = mx.sym.mean(mx.sym.var("data"), axis=1)
        for number, width in enumerate(widths):
            net = mx.sym.concat(net, mx.sym.tanh(dense(net, f"fc{number}", int(width))))
        return net, ["data"], []

    module = mx.mod.BucketingModule(graph, 2) if seed % 2 else mx.mod.Module(*graph())
    ready(module, (int(random.choice([1, 4, 20])), 2, 8), for_training=bool(random.randint(2)))
    held, intact = [], set()
    for call, rows in enumerate(random.choice([1, 2, 4, 7, 20, 90], 20)):
        length = int(random.randint(1, 4))
        module.forward(batch(random.rand(rows, length, 8), key=length), is_train=False)
        held.append((module.get_outputs()[0], module.get_outputs()[0].asnumpy()))
        mx.nd.waitall()
        intact |= {(call, at) for at, (output, values) in enumerate(held) if (output.asnumpy() == values).all()}
    return intact


@pytest.mark.parametrize("seed", range(12))
def test_an_output_that_the_program_holds_is_overwritten_no_sooner_than_on_stock(seed):
    with mxfix.disabled():
        on_stock = intact_outputs(seed)
    assert on_stock <= intact_outputs(seed)


def intact_after_smaller_batches(seed):
    """Beside a value whose size stays the same, a smaller batch may need more blocks of memory than a larger one."""
    random, net = np.random.RandomState(seed), mx.sym.var("data")
    for number, width in enumerate(random.choice([2, 3, 16, 64, 300], 4)):
        net = mx.sym.tanh(dense(net, f"fc{number}", int(width)))
        net = mx.sym.broadcast_add(net, (net * 2).sum(axis=0, keepdims=True).sum(axis=1, keepdims=True) / 1000)
    module, held, intact = ready(mx.mod.Module(net, label_names=None), (40, 5)), [], set()
    for call, rows in enumerate(random.choice([1, 3, 9, 30], 14)):
        module.forward(batch(random.rand(rows, 5)), is_train=False)
        held.append((module.get_outputs()[0], module.get_outputs()[0].asnumpy()))
        intact |= {(call, at) for at, (output, values) in enumerate(held) if (output.asnumpy() == values).all()}
    return intact


def test_nor_is_it_where_a_smaller_batch_adds_to_the_pool():
    with mxfix.disabled():
        on_stock = list(map(intact_after_smaller_batches, range(20)))
    assert [seed for seed, intact in enumerate(on_stock) if not intact <= intact_after_smaller_batches(seed)] == []


def through_kvstore(array, values):
    store = mx.kv.create("local")
    store.init(0, mx.nd.array(values))
    store.pull(0, out=array)


WRITES = {
    "in place": lambda array, values: array.__setitem__(slice(None), values),
    "kvstore": through_kvstore,
    "one row": lambda array, values: mx.nd.array(values)[15].copyto(array[15]),
}


@on_one_and_two_devices
@pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))
@pytest.mark.parametrize("reshapes_first", [False, True])
def test_a_kept_executor_sees_weights_that_were_written_in_any_way(write, reshapes_first, context):
    module = ready(
        mx.mod.Module(dense(mx.sym.var("data"), width=16), label_names=None, context=context),
        (6, 8),
        for_training=False,
    )
    first = draw(16, 8)
    for call, rows in enumerate([2, 4, 6] * 6):
        if reshapes_first:
            module.reshape([("data", (rows, 8))])
        if call > 5 and call % 2:
            values = first if call % 4 == 1 else draw(16, 8)
            for array in module._exec_group.param_arrays[0]:
                write(array, values)
        x = draw(rows, 8)
        close(infer(module, batch(x)), x.dot(module._exec_group.param_arrays[0][0].asnumpy().T))


def test_a_kept_executor_sees_a_weight_that_comes_as_an_input():
    layer = mx.sym.FullyConnected(mx.sym.var("data"), mx.sym.var("given") * 2, num_hidden=16, no_bias=True)
    module = mx.mod.Module(layer, ["data", "given"], None)
    ready(module, [("data", (4, 8)), mx.io.DataDesc("given", (16, 8), layout="CH")], for_training=False)
    for rows in [2, 3, 4] * 3:
        x, weight = draw(rows, 8), draw(16, 8)
        close(infer(module, mx.io.DataBatch([mx.nd.array(x), mx.nd.array(weight)])), 2 * x.dot(weight.T))


def test_the_pool_of_memory_stops_growing_with_ever_larger_shapes():
    code = """
import mxfix, mxnet as mx
def run(rows):
    module.forward(mx.io.DataBatch([mx.nd.ones((rows, 1))]))
    assert module.get_outputs()[0].asnumpy().tolist() == [10_000] * rows
    return int(open("/proc/self/statm").read().split()[1]) * 4096 // 10**6
module = mx.mod.Module(mx.sym.sum(mx.sym.tile(mx.sym.var("data"), (1, 10_000)), axis=1), label_names=None)
module.bind([("data", (2, 1))], for_training=False)
module.init_params()
sizes = [run(rows) for rows in [2, *range(1000, 1012), 2]]
print(sizes[-1] - sizes[0])
"""
    assert int(run_code(code)) < 6 * 40  # each of the twelve needs 40 MB
