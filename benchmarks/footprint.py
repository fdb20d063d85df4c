"""How much a process that serves grows, over 10,000 distinct shapes and over 10,000 threads that come and go.

Each workload has a process of its own, and its largest request comes first. Linux only. Exits with 1 unless the
second half of each is level.
"""

import multiprocessing
import os
import random
import sys
import threading

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

from memory import resident_mb
from workloads import language_model, mx, mxfix, np

from mxfix.tables import table

MARKS, MOST_GROWTH_MB = (1_000, 5_000, 10_000), 10


def serving(symbol, shape):
    sizes = symbol.infer_shape(data=shape, **({"label": shape} if "label" in symbol.list_arguments() else {}))
    named = zip(symbol.list_arguments() + symbol.list_auxiliary_states(), sizes[0] + sizes[2])
    return mxfix.Predictor(
        symbol, {name: mx.nd.ones(size) / 9 for name, size in named if name not in ("data", "label")}
    )


def in_any_order(shapes):
    return [shapes.pop(), *random.Random(0).sample(shapes, len(shapes))]


def lstm():
    shapes = [(rows, length) for rows in range(1, 51) for length in range(1, 201)]
    return serving(language_model(35, 16)[0], (2, 35)), map(np.ones, in_any_order(shapes))


def convolutions():
    layer = mx.sym.var("data")
    for _ in range(3):
        layer = mx.sym.relu(mx.sym.BatchNorm(mx.sym.Convolution(layer, kernel=(3, 3), pad=(1, 1), num_filter=8)))
    pooled = mx.sym.Pooling(layer, kernel=(1, 1), global_pool=True, pool_type="avg")
    shapes = [(1, 3, height, width) for height in range(8, 108) for width in range(8, 108)]
    return serving(mx.sym.FullyConnected(pooled, num_hidden=5), (1, 3, 8, 8)), map(np.ones, in_any_order(shapes))


def threads():
    predictor = serving(language_model(35, 16)[0], (2, 35))

    def on_a_new_thread(request):
        thread = threading.Thread(target=predictor, args=[request])
        thread.start()
        thread.join()

    return on_a_new_thread, [np.ones((2, 6))] * MARKS[-1]


def growth(workload):
    """Megabytes since the first request, at each mark."""
    serve, requests = workload()
    sizes = []
    for served, request in enumerate(requests, 1):
        serve(request)
        if served in (1, *MARKS):
            sizes.append(resident_mb())
    return [size - sizes[0] for size in sizes[1:]]


def main():
    workloads = [lstm, convolutions, threads]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        found = pool.map(growth, workloads, 1)
    rows = [[each.__name__, *(f"{size:+.0f}" for size in sizes)] for each, sizes in zip(workloads, found)]
    print(table(["MB after", *map(str, MARKS)], rows))
    return int(any(sizes[-1] - sizes[-2] > MOST_GROWTH_MB for sizes in found))


if __name__ == "__main__":
    sys.exit(main())
