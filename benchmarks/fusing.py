"""Times two recurrent layers over 35 steps: as cells on stock MXNet, fused by mxfix, and as a FusedRNNCell.

The three take turns within one process, and a ratio is the median of the rounds' ratios. Each number of threads, and
each measurement of memory, gets a process of its own. The memory is read from /proc, so that part needs Linux.

Every part is bounded by time. A part that is stopped makes the exit code 1: on a busy machine, two threads can spend
minutes waiting for each other.
"""

import argparse
import functools
import operator
import os
import statistics
import subprocess
import sys
import time
import warnings

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

from memory import resident_mb
from workloads import VOCAB, batch, mx, mxfix, predict, ready, train

from mxfix.tables import table

STEPS, LAYERS, BUCKETS = 35, 2, 40
# A process is stopped this many seconds after its rows' time is up.
GRACE = 20
STOCK, FUSED, BY_HAND = "stock", "mxfix", "hand-written"
SETTINGS = {STOCK: mxfix.disabled, FUSED: lambda: mxfix.configure(fuse_loops=True), BY_HAND: mxfix.disabled}
# The least speed as a multiple of stock's, and the most time as a multiple of the hand-written network's.
TARGETS = {
    ("training", 64): (3, 1.25),
    ("training", 200): (2, 1.25),
    ("inference", 64): (5, 1.15),
    ("inference", 200): (3, 1.15),
    ("opening a bucket", 64): (1, float("inf")),
}


def network(way, mode, width, trains, length):
    if way == BY_HAND:
        cell = mx.rnn.FusedRNNCell(width, LAYERS, mode, prefix="rnn_")
    else:
        cell = mx.rnn.SequentialRNNCell()
        for layer in range(LAYERS):
            cell.add({"lstm": mx.rnn.LSTMCell, "gru": mx.rnn.GRUCell}[mode](width, prefix=f"rnn{layer}_"))
    embedded = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCAB, output_dim=width, name="embed")
    rows = mx.sym.reshape(cell.unroll(length, embedded, merge_outputs=True)[0], (-1, width))
    scores = mx.sym.FullyConnected(rows, num_hidden=VOCAB, name="out")
    if not trains:
        return mx.sym.softmax(scores), ["data"], []
    return mx.sym.SoftmaxOutput(scores, mx.sym.reshape(mx.sym.var("label"), (-1,))), ["data"], ["label"]


def steady(way, mode, width, trains):
    """A function that times one round. Its first call is untimed, since switching mxfix empties its caches."""
    example, action = (batch(32, STEPS, labelled=True), train) if trains else (batch(1, STEPS), predict)
    module = ready(mx.mod.Module(*network(way, mode, width, trains, STEPS)), example)
    repeats = 2 if trains else 30

    def timed(clock):
        action(module, example)
        start = clock()
        for _ in range(repeats):
            action(module, example)
        return (clock() - start) / repeats

    return timed


def bucketed(way, mode, width, longest):
    module = mx.mod.BucketingModule(functools.partial(network, way, mode, width, True), longest)
    return ready(module, batch(32, longest, labelled=True))


def opening(way, mode, width):
    def timed(clock):
        module, example = bucketed(way, mode, width, STEPS + 1), batch(32, STEPS, labelled=True)
        mx.nd.waitall()
        start = clock()
        module.prepare(example)
        mx.nd.waitall()
        return clock() - start

    return timed


def row(workload, mode, width, seconds, clock):
    timers, times = {}, {way: [] for way in SETTINGS}
    deadline = time.monotonic() + seconds
    for way, setting in SETTINGS.items():
        with setting():
            is_steady = workload in ("training", "inference")
            timers[way] = steady(way, mode, width, workload == "training") if is_steady else opening(way, mode, width)
    while not times[STOCK] or time.monotonic() < deadline:
        for way, setting in SETTINGS.items():
            with setting():
                times[way].append(timers[way](clock))
    speed = statistics.median(map(operator.truediv, times[STOCK], times[FUSED]))
    overhead = statistics.median(map(operator.truediv, times[FUSED], times[BY_HAND]))
    verdict = "-"
    if mode == "lstm" and os.environ["OMP_NUM_THREADS"] == "1":
        least_speed, most_overhead = TARGETS[workload, width]
        verdict = "met" if speed >= least_speed and overhead <= most_overhead else "MISSED"
    milliseconds = [f"{statistics.median(times[way]) * 1000:.2f}" for way in SETTINGS]
    return [workload, mode, width, len(times[STOCK]), *milliseconds, f"{speed:.2f}", f"{overhead:.2f}", verdict]


def print_times(modes, seconds, clock):
    rows = [row(workload, mode, width, seconds, clock) for mode in modes for workload, width in TARGETS]
    times = [f"{way} ms" for way in SETTINGS]
    heads = ["workload", "cell", "width", "rounds", *times, "speed/stock", "time/hand", "target"]
    print(f"Threads: {os.environ['OMP_NUM_THREADS']}\n{table(heads, rows)}\n", flush=True)


def print_memory(way):
    start = resident_mb()
    with SETTINGS[way]():
        module = bucketed(way, "lstm", 64, BUCKETS)
        for length in range(BUCKETS, 0, -1):
            train(module, batch(32, length, labelled=True))
        print(f"Memory of {BUCKETS} buckets, each trained once, width 64, {way}: {resident_mb() - start:.0f} MB")


def run_part(threads, arguments, limit):
    """In a process of its own. Returns whether it ended in time."""
    command = [sys.executable, __file__, *sys.argv[1:], *arguments]
    try:
        subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": str(threads)}, check=True, timeout=limit)
    except subprocess.TimeoutExpired:
        print(
            f"Stopped after {limit:.0f} s: {' '.join(arguments)}, threads: {threads}. Is the machine busy?", flush=True
        )
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each row of times")
    parser.add_argument("--cells", nargs="+", choices=["lstm", "gru"], help="time only these, in this process")
    parser.add_argument("--memory", choices=SETTINGS, help="measure only this memory, in this process")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, which a busy machine disturbs less")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "NTC layout")  # all three read the same batches
    if options.memory:
        return print_memory(options.memory)
    if options.cells:
        return print_times(options.cells, options.seconds, time.process_time if options.cpu_time else time.perf_counter)
    limit = len(TARGETS) * options.seconds + GRACE
    finished = [
        run_part(1, ["--cells", "lstm"], limit),
        run_part(1, ["--cells", "gru"], limit),
        run_part(2, ["--cells", "lstm"], limit),
        *(run_part(1, ["--memory", way], GRACE) for way in SETTINGS),
    ]
    return 0 if all(finished) else 1


if __name__ == "__main__":
    sys.exit(main())
