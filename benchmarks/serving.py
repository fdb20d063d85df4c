"""Serves mixed requests with a Predictor, a stock BucketingModule and a hand-written FusedRNNCell, and compares.

The network is a language model with two LSTM layers. A request has 1 to 8 rows of 3 to 40 words. The predictor and the
BucketingModule are new in each round, so their times include the first meeting with each shape; the FusedRNNCell has
met every shape before its clock starts. Needs MXNet 1.6 or later, and Linux for the memory.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

from memory import resident_mb
from workloads import VOCAB, mx, mxfix, np

LONGEST = 40
LEAST_SPEED = {64: 15, 200: 10}
MOST_TIME = 3
MOST_GROWTH_MB = 2


def requests(count, seed):
    random = np.random.RandomState(seed)
    shapes = zip(random.randint(1, 9, count), random.randint(3, LONGEST + 1, count))
    return [random.randint(0, VOCAB, shape).astype("float32") for shape in shapes]


def fused_cell(width):
    return mx.rnn.FusedRNNCell(width, num_layers=2, mode="lstm", prefix="lstm_")


def network(cell, length, width):
    embedded = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCAB, output_dim=width, name="embed")
    steps, _ = cell.unroll(length, embedded, merge_outputs=True)
    scores = mx.sym.FullyConnected(mx.sym.reshape(steps, (-1, width)), num_hidden=VOCAB, name="score")
    return mx.sym.softmax(scores, name="softmax")


def weights(width):
    """The same numbers, packed for the fused cell and for plain cells."""
    cell = fused_cell(width)
    symbol = network(cell, LONGEST, width)
    shapes = zip(symbol.list_arguments(), symbol.infer_shape(data=(1, LONGEST))[0])
    flat = {name: mx.nd.random.normal(0, 0.1, shape) for name, shape in shapes if name != "data"}
    return flat, cell.unfuse().pack_weights(cell.unpack_weights(flat))


def stock_module(width, params):
    def sym_gen(length):
        return network(fused_cell(width).unfuse(), length, width), ["data"], []

    module = mx.mod.BucketingModule(sym_gen, LONGEST)
    module.bind([("data", (8, LONGEST))], for_training=False)
    module.set_params(params, {})

    def serve(data):
        described = [mx.io.DataDesc("data", data.shape)]
        module.forward(mx.io.DataBatch([mx.nd.array(data)], bucket_key=data.shape[1], provide_data=described))
        return module.get_outputs()[0].asnumpy()

    return serve


def bound_by_hand(width, params, traffic):
    executors = {}
    for data in traffic:
        symbol = network(fused_cell(width), data.shape[1], width)
        executors[data.shape] = symbol.bind(mx.cpu(), {**params, "data": mx.nd.array(data)}, grad_req="null")
        executors[data.shape].forward()[0].wait_to_read()
    return lambda data: executors[data.shape].forward(data=data)[0].asnumpy()


def timed(serve, traffic):
    """Milliseconds for each request, and the answer to the last."""
    mx.nd.waitall()
    start = time.perf_counter()
    for data in traffic:
        answer = serve(data)
    return (time.perf_counter() - start) * 1000 / len(traffic), answer


def one_round(width, seed, prefix):
    """In a process of its own, since MKLDNN remembers every shape that the process has met."""
    warnings.filterwarnings("ignore", "NTC layout")
    traffic, (flat, by_layer) = requests(100, seed), weights(width)
    mx.model.save_checkpoint(prefix, 0, network(fused_cell(width).unfuse(), LONGEST, width), by_layer, {})
    start = time.perf_counter()
    predictor = mxfix.Predictor.load(prefix, 0)
    loading = (time.perf_counter() - start) * 1000
    ours, answer = timed(predictor, traffic)
    with mxfix.disabled():
        stock, stock_answer = timed(stock_module(width, by_layer), traffic)
        by_hand, hand_answer = timed(bound_by_hand(width, flat, traffic), traffic)
    for other in (stock_answer, hand_answer):
        np.testing.assert_allclose(answer, other, rtol=1e-3, atol=1e-6)
    return loading, ours, stock, by_hand


def memory_after(predictor, counts):
    sizes, traffic = [], requests(counts[-1], seed=0)
    for served, data in enumerate(traffic, 1):
        predictor(data)
        if served in counts:
            sizes.append(resident_mb())
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the median of this many is shown")
    rounds = parser.parse_args().rounds
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for width, least in LEAST_SPEED.items():
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                times = [pool.apply(one_round, (width, seed, f"{folder}/lstm{width}")) for seed in range(rounds)]
            loading, ours, stock, by_hand = map(statistics.median, zip(*times))
            print(f"Width {width}: {ours:.2f} ms a request, after {loading:.0f} ms of loading")
            print(f"  BucketingModule {stock:.2f} ms: {stock / ours:.1f} times its speed (target {least})")
            print(
                f"  FusedRNNCell {by_hand:.2f} ms: {ours / by_hand:.2f} times its time (target {MOST_TIME})", flush=True
            )
            results += [stock / ours >= least, ours / by_hand <= MOST_TIME]
        early, late = memory_after(mxfix.Predictor.load(f"{folder}/lstm64", 0), (3_000, 10_000))
    print(f"Memory from request 3,000 to request 10,000: {late - early:+.1f} MB (target: level)")
    return int(not all(results) or late - early > MOST_GROWTH_MB)


if __name__ == "__main__":
    sys.exit(main())
