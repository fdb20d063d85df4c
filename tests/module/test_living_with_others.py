"""Threads, forks, pickles and the garbage collector."""

import copy
import gc
import pickle
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import pytest
from models import (
    assert_same_weights,
    batch,
    close,
    draw,
    infer,
    language_model,
    pooled,
    ready,
    run_code,
    step,
    sum_of_steps,
    weights,
    words,
)

import mxfix

pytestmark = pytest.mark.filterwarnings("ignore::mxfix.MxfixWarning")
LENGTHS = [3, 5, 4, 6, 3, 7, 5, 4]


class Turns:
    """Threads give way at each call inside mxfix, and nowhere else: early MXNet hangs if two enter it at once."""

    def __init__(self):
        self.lock, self.last, self.changes = threading.Lock(), None, 0

    def give_way(self, frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith(
            ("mxfix.module.rebind", "mxfix.module.bucketing")
        ):
            self.lock.release()
            time.sleep(1e-6)
            self.lock.acquire()
            self.changes += self.last != threading.get_ident()
            self.last = threading.get_ident()

    def take(self, action, argument):
        with self.lock:
            sys.setprofile(self.give_way)
            try:
                return action(argument)
            finally:
                sys.setprofile(None)


def test_each_thread_trains_a_module_of_its_own():
    # Before 1.3, MXNet's name manager is shared by all threads, so the graphs are built beforehand.
    graphs = {length: language_model(length) for length in LENGTHS}
    modules = [mx.mod.BucketingModule(graphs.__getitem__, 5) for _ in range(3)]
    modules += [mx.mod.Module(*graphs[5]) for _ in range(2)]
    modules = [ready(module, (4, 5), (4, 5), "sgd") for module in modules]

    def train(module):
        for number, length in enumerate(LENGTHS):
            rows = 2 + number % 3
            step(module, batch(words(rows, length), words(rows, length, seed=1), length if number % 2 else None))
        return weights(module)

    expected, turns = train(modules.pop(0)), Turns()
    with ThreadPoolExecutor(len(modules)) as pool:
        results = list(pool.map(lambda module: turns.take(train, module), modules))
        # MXNet 1.1 hangs if it frees an executor after the thread that bound it has ended.
        modules.clear()
        gc.collect()
        mx.nd.waitall()
    for trained in results:
        assert_same_weights(trained, expected)
    assert turns.changes > 100


def test_a_forked_child_goes_on_with_its_parents_module():
    code = """
        import os, mxfix, mxnet as mx
        graph = lambda n: (mx.sym.add_n(*mx.sym.split(mx.sym.var("data"), num_outputs=n, squeeze_axis=1)), ["data"], [])
        module = mx.mod.BucketingModule(graph, 5)
        module.bind([("data", (2, 5, 3))], for_training=False)
        module.init_params()
        def run(rows, length):
            module.forward(mx.io.DataBatch([mx.nd.ones((rows, length, 3))], bucket_key=5))
            print(module.get_outputs()[0].asnumpy().sum(), flush=True)
        run(2, 4)
        if os.fork() == 0:
            run(1, 4), run(3, 7)
            os._exit(0)
        os.wait()
        run(2, 3)
    """
    assert run_code(code).split() == ["24.0", "12.0", "63.0", "18.0"]


def unbound_module():
    return mx.mod.Module(*sum_of_steps(4))


def unbound_buckets():
    module = mx.mod.BucketingModule(sum_of_steps, 4)
    mxfix.limit_buckets(module, 4)
    return module


def refused_module():
    module = unbound_module()
    with pytest.raises(mxfix.ShapeError):
        module.bind([("data", (2,))])
    return module


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


copiers = pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])


@copiers
@pytest.mark.parametrize("make", [unbound_module, unbound_buckets, refused_module])
def test_an_unbound_module_can_be_copied(make, duplicate):
    module = make()
    module.logger = None  # by default the logging module, which nothing can copy
    twin, x = ready(duplicate(module), (2, 4, 3), for_training=False), draw(2, 4, 3)
    close(infer(twin, batch(x, key=4)), x.sum(1).dot(twin.get_params()[0]["fc_weight"].asnumpy().T))
    assert not module.binded


@copiers
def test_patched_functions_and_methods_can_be_copied(duplicate):
    for function in (mx.sym.load, mx.model.save_checkpoint, mx.rnn.encode_sentences):
        assert duplicate(function) is function
    for method in (mx.mod.Module.forward, mx.mod.Module.bind):
        assert duplicate(method) is method
    assert duplicate(pooled()[0].list_arguments)() == pooled()[0].list_arguments()


@copiers
def test_what_a_trained_module_hands_out_can_be_copied(duplicate):
    module = ready(mx.mod.BucketingModule(pooled, 5), (4, 5, 3), (4, 1), "adam")
    step(module, batch(draw(2, 3, 3), draw(2, 1), 3))
    metric = mx.metric.MSE()
    module.update_metric(metric, [mx.nd.ones((2, 1))])
    assert duplicate(metric).get() == metric.get()
    assert duplicate(module.symbol).tojson() == module.symbol.tojson()
    assert duplicate(module._curr_module._optimizer).num_update == 1
    close(duplicate(module.get_params())[0]["fc_weight"], module.get_params()[0]["fc_weight"].asnumpy())


@pytest.mark.parametrize("bucketing", [False, True])
def test_a_module_that_is_dropped_is_freed_at_once(bucketing):
    module = mx.mod.BucketingModule(language_model, 5) if bucketing else mx.mod.Module(*language_model(5))
    ready(module, (4, 5), (4, 5), "sgd")
    executors = weakref.WeakSet()
    gc.disable()
    try:
        for rows, length in [(4, 5), (2, 5), (4, 5), (2, 5), (2, 3), (6, 7)]:
            step(module, batch(words(rows, length), words(rows, length), 5))
            executors.update(getattr(module, "_curr_module", module)._exec_group.execs)
        assert len(executors) >= 4
        dropped = weakref.ref(module)
        del module
        assert (dropped(), len(executors)) == (None, 0)
    finally:
        gc.enable()
