"""Building, listing and binding graphs. The entries have the form of those in run.py, which times them."""

import contextlib
import copy
import time
from unittest import mock

from workloads import mobilenet, mx, mxfix

from mxfix.recent import Recent
from mxfix.subgraphs.ordering import ranks
from mxfix.subgraphs.partitioning import checking

PATCHED, STOCK = contextlib.nullcontext, mxfix.disabled


def seconds(action, repeats):
    def timed():
        start = time.perf_counter()
        for _ in range(repeats):
            action()
        return (time.perf_counter() - start) / repeats

    return timed


def early_exit(x):
    hidden = mx.sym.FullyConnected(x, num_hidden=2)
    return mx.sym.contrib.cond(mx.sym.sum(hidden) > 0, lambda: mx.sym.relu(hidden) + x, lambda: x * 1)


def hundred_conds():
    def build():
        network = mx.sym.var("x")
        for _ in range(100):
            network = early_exit(network)

    return (PATCHED, seconds(build, 1)), (STOCK, seconds(build, 1))


def listing_beside_a_partition():
    """Another symbol, which also has an input named "data", keeps its order by ranks."""
    towers = [mx.sym.Convolution(mx.sym.var(name), kernel=(1, 1), num_filter=1, name=name) for name in ("data", "side")]
    left, right = towers
    fused = (mx.sym.Activation(left, act_type="relu") + right).get_backend_symbol("MKLDNN")
    assert ranks.RANK in fused.tojson()
    timed = seconds(mobilenet().list_arguments, 50)
    return (PATCHED, timed), (lambda: mock.patch.object(ranks, "_ranked_names", set()), timed)


def binding_resnet(is_first):
    """For inference, so that MKLDNN partitions it. A first bind finds no verdict and no notes from the one before."""
    network = mx.gluon.model_zoo.vision.resnet50_v1()(mx.sym.var("data"))

    def timed():
        symbol = copy.copy(network) if is_first else network
        mx.nd.waitall()  # the engine is still zeroing the last executor's arrays, and would fall ever further behind
        with mock.patch.object(checking, "_VERDICTS", Recent(1) if is_first else checking._VERDICTS):
            return seconds(lambda: symbol.simple_bind(mx.cpu(), "null", data=(1, 3, 224, 224)), 1)()

    return (PATCHED, timed), (STOCK, timed)


TIMED = {
    "first bind of ResNet-50 / stock": (lambda: binding_resnet(is_first=True), 1.10),
    "later bind of ResNet-50 / stock": (lambda: binding_resnet(is_first=False), 1.10),
    "building 100 conds / stock": (hundred_conds, 2.0),
    "list_arguments beside a partition / alone": (listing_beside_a_partition, 1.05),
}
