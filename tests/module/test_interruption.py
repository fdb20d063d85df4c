"""Interrupts each kind of re-bind at every line that mxfix and MXNet's module code execute."""

import itertools
import os
import sys

import mxnet as mx
import numpy as np
import pytest
from models import assert_same_weights, batch, dense, ready, regression, step

import mxfix

WATCHED = tuple(os.path.dirname(package.__file__) for package in (mxfix, mx.mod))
pytestmark = pytest.mark.filterwarnings("ignore::mxfix.MxfixWarning")


def graph(length):
    steps = mx.sym.split(mx.sym.var("data"), num_outputs=length, squeeze_axis=True)
    return regression(dense(mx.sym.add_n(*steps)))


def examples(rows, length):
    random = np.random.RandomState(0)
    return batch(random.rand(rows, length, 2), random.rand(rows, 1), length)


def shapes(rows, length):
    return [("data", (rows, length, 2))], [("label", (rows, 1))]


def plain():
    return mx.mod.Module(*graph(3), context=[mx.cpu(0), mx.cpu(1)])


def bucketing():
    return mx.mod.BucketingModule(graph, 3)


def bucketing_on_two_devices():
    return mx.mod.BucketingModule(graph, 3, context=[mx.cpu(0), mx.cpu(1)])


def sequential():
    first = mx.mod.Module(mx.sym.tanh(mx.sym.var("data")), label_names=None)
    return mx.mod.SequentialModule().add(first).add(mx.mod.Module(*graph(3)), take_labels=True, auto_wiring=True)


ACTIONS = {
    "kept executors": (plain, lambda module: module.forward(examples(2, 3))),
    "reshape": (plain, lambda module: module.reshape(*shapes(2, 3))),
    "larger batch": (plain, lambda module: module.forward(examples(6, 3))),
    "unroll": (plain, lambda module: module.reshape(*shapes(4, 2))),
    "forced bind": (plain, lambda module: module.bind(*shapes(6, 3), force_rebind=True)),
    "new bucket on two devices": (bucketing_on_two_devices, lambda module: module.forward(examples(4, 2))),
    "new bucket": (bucketing, lambda module: module.forward(examples(4, 2))),
    "forced bind of buckets": (bucketing, lambda module: module.bind(*shapes(6, 3), force_rebind=True)),
    "forced bind of a chain": (sequential, lambda module: module.bind(*shapes(6, 3), force_rebind=True)),
}


def interrupted(action, module, done):
    """Run the action, with an interrupt at the first line that is not yet in `done`. False if there is none."""
    count = len(done)

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(WATCHED):
            return None
        place = (frame.f_code, frame.f_lineno)
        if event == "line" and place not in done:
            done.add(place)
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        action(module)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return len(done) > count


def view(module):
    """Every record of the shapes, which all have to be old, or all new."""
    inner = getattr(module, "_modules", None) or [getattr(module, "_curr_module", module)]
    groups = [each._exec_group for each in inner]
    return (
        module.binded,
        getattr(module, "_curr_bucket_key", None),
        [(each.binded, each.data_shapes, each._label_shapes, each.optimizer_initialized) for each in inner],
        [(group.data_shapes, group.batch_size, group.slices) for group in groups],
        [[executor.arg_dict["data"].shape for executor in group.execs] for group in groups],
    )


@pytest.mark.parametrize("name", ACTIONS)
def test_an_interrupted_module_is_wholly_old_or_wholly_new(name):
    make, action = ACTIONS[name]

    def trained():
        module = ready(make(), (4, 3, 2), (4, 1), "sgd")
        if name == "kept executors":
            action(module)
        step(module, examples(4, 3))
        return module

    finished, reference = trained(), trained()
    old = view(reference)
    action(finished)
    step(reference, examples(4, 3))
    done = set()
    for attempts in itertools.count():  # noqa: B007
        module = trained()
        if not interrupted(action, module, done):
            break
        assert view(module) in (old, view(finished))
        step(module, examples(4, 3))
        assert_same_weights(module, reference)
    assert attempts > 100


def test_an_error_in_sym_gen_leaves_a_forced_bind_undone():
    keys = [3, 3]
    module = ready(mx.mod.BucketingModule(lambda key: graph(keys.pop()), 3), (4, 3, 2), (4, 1), "sgd")
    before = view(module)
    with pytest.raises(IndexError):
        module.bind(*shapes(6, 3), force_rebind=True)
    assert view(module) == before
