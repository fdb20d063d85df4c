"""Serves a GRU that resets before its product, which the RNN operator cannot compute, and runs it piece by piece.

A request has 1 to 8 rows of 3 to 120 steps. The predictor is held against the same network written by hand as a
`foreach` in a CachedOp. Both are new in each round, so their times include the first meeting with each shape. ONNX
Runtime gets the exported file. Needs MXNet 1.9, and Linux for the memory.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

from exported import session_of
from memory import resident_mb
from workloads import VOCAB, mx, mxfix, np

S = mx.sym
WIDTH, TRAINED = 64, 35
MOST_TIME, MOST_SLOWDOWN, MOST_GROWTH_MB = 1.25, 1.2, 10


def dense(name, x, width, variables, **options):
    weights = [variables.setdefault(each, S.var(each)) for each in (f"{name}_weight", f"{name}_bias")]
    return S.FullyConnected(x, *weights, num_hidden=width, **options)


def cell(x, h, variables):
    gates = dense("x_gates", x, 2 * WIDTH, variables) + dense("h_gates", h, 2 * WIDTH, variables)
    update, reset = S.split(S.sigmoid(gates), num_outputs=2)
    new = S.tanh(dense("x_new", x, WIDTH, variables) + dense("h_new", reset * h, WIDTH, variables))
    return h + update * (new - h)


def embedded():
    return S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=WIDTH, name="embed")


def unrolled():
    variables, h = {}, S.zeros((0, WIDTH))
    for x in S.split(embedded(), num_outputs=TRAINED, axis=1, squeeze_axis=True):
        h = cell(x, h, variables)
    return dense("score", h, VOCAB, variables)


def by_hand(weights):
    variables = {}
    _, (h,) = S.contrib.foreach(
        lambda x, states: ([], [cell(x, states[0], variables)]), S.swapaxes(embedded(), 0, 1), [S.var("start")]
    )
    symbol = dense("score", h, VOCAB, variables)
    operator, names = mx.nd.CachedOp(symbol), symbol.list_inputs()

    def serve(data):
        arrays = {**weights, "data": mx.nd.array(data), "start": mx.nd.zeros((len(data), WIDTH))}
        return operator(*map(arrays.get, names)).asnumpy()

    return serve


def trained():
    symbol = unrolled()
    shapes = zip(symbol.list_arguments(), symbol.infer_shape(data=(1, TRAINED))[0])
    weights = {name: mx.nd.random.normal(0, 0.1, shape) for name, shape in shapes if name != "data"}
    return mxfix.Predictor(symbol, weights), weights


def words(rows, length):
    return np.random.randint(0, VOCAB, (rows, length))


def one_round(seed):
    """Milliseconds for each request. They take turns request by request, so a busy machine slows all alike."""
    np.random.seed(seed)
    predictor, weights = trained()
    with tempfile.TemporaryDirectory() as folder:
        session = session_of(predictor, folder, data=(1, TRAINED))
    with mxfix.disabled():
        hand_written = by_hand(weights)
    times = np.zeros(3)
    for turn in range(100):
        data, answers = words(np.random.randint(1, 9), np.random.randint(3, 121)), []
        servers = [predictor, hand_written, lambda ids: session.run(None, {"data": ids})[0]]
        for position in np.roll(range(3), turn):
            with mxfix.disabled() if position == 1 else contextlib.nullcontext():
                start = time.perf_counter()
                answers.append(servers[position](data))
                times[position] += time.perf_counter() - start
        np.testing.assert_allclose(answers[1:], answers[:-1], atol=1e-4)
    return times * 10


def word_times(predictor, rounds=40):
    """The median microseconds of `step` for each of 200 words."""
    times = np.zeros((rounds, 200))
    for row in times:
        states = None
        for position, word in enumerate(words(200, 1)):
            start = time.perf_counter()
            _, states = predictor.step(states, [word])
            row[position] = time.perf_counter() - start
    return np.median(times, axis=0) * 1e6


def memory_growth(predictor):
    """Megabytes over 1,000 distinct lengths of one row, and over the same of two rows.

    A larger request comes first, since it needs the most room.
    """
    predictor(words(2, 1001))
    sizes = [resident_mb()]
    for rows in (1, 2):
        for length in np.random.permutation(1000) + 1:
            predictor(words(rows, length))
        sizes.append(resident_mb())
    return np.diff(sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="the median of this many is shown")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [pool.apply(one_round, (seed,)) for seed in range(parser.parse_args().rounds)]
    ours, hand_written, exported = map(statistics.median, zip(*rounds))
    print(f"Predictor {ours:.2f} ms a request; ONNX Runtime {exported:.2f} ms")
    print(f"foreach by hand {hand_written:.2f} ms: {ours / hand_written:.2f} times its time (target {MOST_TIME})")
    predictor, _ = trained()
    _, second, *_, last = word_times(predictor)
    print(f"step: word 2 {second:.0f} us, word 200 {last:.0f} us: {last / second:.2f} times (target {MOST_SLOWDOWN})")
    first, growth = memory_growth(predictor)
    print(
        f"Memory over 1,000 distinct lengths: {first:+.0f} MB; over 1,000 more shapes: {growth:+.0f} MB (target: level)"
    )
    return int(ours / hand_written > MOST_TIME or last / second > MOST_SLOWDOWN or growth > MOST_GROWTH_MB)


if __name__ == "__main__":
    sys.exit(main())
