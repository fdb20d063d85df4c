"""Runs each workload on stock MXNet and under mxfix, and prints the ratios.

Times are compared within one process, in short rounds that alternate, since two processes differ by more than
the effects that are measured. "Stock" is mxfix.disabled(), which takes every wrapper out.
"""

import argparse
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

import graphs
from workloads import (
    batch,
    fused_language_model,
    language_model,
    mobilenet,
    mx,
    mxfix,
    np,
    predict,
    ready,
    sentence_pairs,
    small_lstm,
    train,
    translator,
)

FEWEST_ROUNDS = 3
BUCKETS_IN_A_TURN = 50
PATCHED, STOCK = contextlib.nullcontext, mxfix.disabled


def calls(action, pairs, repeats):
    """A round runs once untimed, since switching mxfix empties its caches and the interpreter's."""

    def timed():
        for pair in pairs * max(2, repeats):
            action(*pair)
        start = time.perf_counter()
        for pair in pairs * repeats:
            action(*pair)
        return (time.perf_counter() - start) / (len(pairs) * repeats)

    return timed


def against_stock(timed):
    """The very same module on both sides, so that its place in memory cannot count."""
    return (PATCHED, timed), (STOCK, timed)


def training_step():
    examples = [batch(32, length, labelled=True) for length in (20, 10)]
    module = ready(mx.mod.BucketingModule(language_model, 20), examples[0])
    return against_stock(calls(train, [(module, each) for each in examples], 2))


def small_inference():
    examples = [batch(4, length) for length in (6, 4)]
    module = ready(mx.mod.BucketingModule(small_lstm, 6), examples[0])
    return against_stock(calls(predict, [(module, each) for each in examples], 50))


def new_bucket():
    def timed():
        module = ready(mx.mod.BucketingModule(language_model, 30), batch(32, 30, labelled=True))
        examples = [batch(32, length, labelled=True) for length in (10, 20, 25)]
        mx.nd.waitall()
        start = time.perf_counter()
        for each in examples:
            module.prepare(each)
        return (time.perf_counter() - start) / len(examples)

    return against_stock(timed)


def cycling(symbol, shape, repeats, mode):
    examples = [batch(rows, *shape) for rows in (1, 2, 3, 4)]
    steady = [ready(mx.mod.Module(symbol, label_names=None), each) for each in examples]
    module = ready(mx.mod.Module(symbol, label_names=None), examples[-1])
    changing = calls(predict, [(module, each) for each in examples], repeats)
    return (mode, changing), (mode, calls(predict, list(zip(steady, examples)), repeats))


def many_shapes():
    """Forty shapes in random order, where eight are kept."""
    examples = [batch(rows, 5) for rows in np.random.RandomState(0).permutation(40) + 1]
    module = ready(mx.mod.Module(small_lstm(5)[0], label_names=None), batch(40, 5))

    def timed():
        for each in examples:
            predict(module, each)
        start = time.perf_counter()
        for each in examples:
            predict(module, each)
        return (time.perf_counter() - start) / len(examples)

    return against_stock(timed)


def thousand_buckets(sym_gen, keys, example):
    """A whole round is too long to compare with another, so the sides take turns within it.

    The last key is the default one. The first bucket of a turn is untimed, since switching mxfix empties its caches.
    """
    *examples, largest = map(example, keys)

    def open_some(module, first):
        module.prepare(examples[first])
        start = time.perf_counter()
        for each in examples[first + 1 : first + BUCKETS_IN_A_TURN]:
            module.prepare(each)
        return time.perf_counter() - start

    def timed_in_turns():
        modules, seconds = {}, np.zeros(2)
        for mode in PATCHED, STOCK:
            with mode():
                modules[mode] = ready(mx.mod.BucketingModule(sym_gen, keys[-1]), largest)
        for turn, first in enumerate(range(0, len(examples), BUCKETS_IN_A_TURN), start=1):
            sides = [(mode, functools.partial(open_some, module, first)) for mode, module in modules.items()]
            seconds += one_round(sides, turn)
        return seconds

    return timed_in_turns


def thousand_pairs():
    return thousand_buckets(translator, list(itertools.product(range(1, 33), repeat=2)), sentence_pairs)


def thousand_lengths():
    return thousand_buckets(fused_language_model, range(1, 1002), lambda length: batch(4, length, labelled=True))


def executor_reshape(symbol, **shapes):
    executor = symbol.simple_bind(mx.cpu(), "null", **shapes)
    smaller = [{name: (rows, *shape[1:]) for name, shape in shapes.items()} for rows in (1, 2, 3)]
    return against_stock(calls(lambda each: executor.reshape(**each), [(each,) for each in smaller], 2))


def unrolled_lengths():
    examples = [batch(4, length) for length in (8, 4, 6, 10)]
    modules = mx.mod.Module(small_lstm(8)[0], label_names=None), mx.mod.BucketingModule(small_lstm, 8)
    ready_modules = [ready(module, examples[0]) for module in modules]
    return [(PATCHED, calls(predict, [(module, each) for each in examples], 25)) for module in ready_modules]


def unrolling(length):
    def seconds(build):
        def timed():
            source = small_lstm(12)[0]  # a new one, so that its analysis is timed too
            start = time.perf_counter()
            build(source)
            return time.perf_counter() - start

        return PATCHED, timed

    return seconds(lambda source: mxfix.unroll(source, data=(4, length))), seconds(lambda _: small_lstm(length))


TIMED = {
    "training step / stock": (training_step, 1.02),
    "small inference / stock": (small_inference, 1.06),
    "new bucket / stock": (new_bucket, 1.15),
    "LSTM, sizes 1-4 / steady": (lambda: cycling(small_lstm(5)[0], (5,), 25, PATCHED), 1.15),
    "LSTM, sizes 1-4 / steady, on stock": (lambda: cycling(small_lstm(5)[0], (5,), 2, STOCK), None),
    "MobileNet, sizes 1-4 / steady": (lambda: cycling(mobilenet(), (3, 64, 64), 4, PATCHED), 2.0),
    "MobileNet, sizes 1-4 / steady, on stock": (lambda: cycling(mobilenet(), (3, 64, 64), 1, STOCK), None),
    "LSTM, 40 sizes / stock": (many_shapes, 1.05),
    "1,000 buckets of cells / stock": (thousand_pairs, 1.15),
    "1,000 buckets of ten operators / stock": (thousand_lengths, None),
    "Executor.reshape, LSTM / stock": (
        lambda: executor_reshape(language_model(10)[0], data=(4, 10), label=(4, 10)),
        1.2,
    ),
    "Executor.reshape, MobileNet / stock": (lambda: executor_reshape(mobilenet(), data=(4, 3, 64, 64)), 1.2),
    "four lengths / BucketingModule": (unrolled_lengths, 1.15),
    "unroll for 50 / cell.unroll": (lambda: unrolling(50), 2.5),
    "unroll for 500 / cell.unroll": (lambda: unrolling(500), 2.5),
    **graphs.TIMED,
}


def one_round(sides, number):
    """The seconds of each side. `sides` are two pairs of a mode and what to time, or one function that times both."""
    if callable(sides):
        return sides()
    seconds = [0, 0]
    for side in (1, 0) if number % 2 else (0, 1):
        mode, timed = sides[side]
        with mode():
            seconds[side] = timed()
    return seconds


def compare(sides, budget):
    """The quartiles of the ratio, the median seconds of each side, and how many rounds fitted into the budget."""
    rounds, deadline = [], time.perf_counter() + budget
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append(one_round(sides, len(rounds)))
    seconds = np.array(rounds)
    return np.percentile(seconds[:, 0] / seconds[:, 1], [25, 50, 75]), np.median(seconds, axis=0), len(rounds)


def growth(workload, mode):
    command = [sys.executable, str(Path(__file__).with_name("memory.py")), workload]
    printed = subprocess.run(command, env={**os.environ, "MXFIX": mode}, stdout=subprocess.PIPE, check=True).stdout
    return [float(number) for number in printed.split()]


def print_memory():
    patched, stock = (growth("many_buckets", mode)[-1] for mode in ("on", "off"))
    print(
        f"160 buckets, limit 32: {patched:.0f} MB against {stock:.0f} MB on stock, {patched / stock:.2f} (target 0.5)"
    )
    patched, stock = (growth("growing_images", mode)[-1] for mode in ("on", "off"))
    print(f"growing images, then small ones: {patched:.0f} MB against {stock:.0f} MB on stock")
    for workload, mode in (("many_shapes", "on"), ("many_shapes", "off"), ("many_repairs", "on")):
        half, whole = growth(workload, mode)
        print(f"{workload}, mxfix {mode}: {half:.1f} MB halfway, {whole:.1f} MB at the end")


# Stock MXNet imports on this NumPy only if it is given `numpy.bool`.
IMPORTS = "import mxfix, mxnet", "import numpy; numpy.bool = bool; import mxnet"
PAIRS_OF_IMPORTS = 41


def seconds_to_run(code, bytecode):
    """In a new process. Bytecode is cached in the given folder, as it is for an installed package."""
    timed = f"from time import perf_counter as clock; start = clock(); {code}; print(clock() - start)"
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", timed], env=environment))


def print_commands():
    with tempfile.TemporaryDirectory() as bytecode:
        pairs = np.array([[seconds_to_run(code, bytecode) for code in IMPORTS] for _ in range(PAIRS_OF_IMPORTS + 1)])[
            1:
        ]
    low, middle, high = np.percentile(pairs[:, 0] / pairs[:, 1], [25, 50, 75])
    times = " / ".join(f"{1000 * each:.0f}" for each in np.median(pairs, axis=0))
    print(f"importing MXNet, with mxfix / stock: {middle:.3f} ({low:.3f} to {high:.3f})  {times} ms (target 1.04)")
    with tempfile.NamedTemporaryFile("w") as corpus:
        lengths = np.random.RandomState(0).lognormal(3, 0.6, 1_000_000).astype(int) + 1
        corpus.writelines("word " * length + "\n" for length in lengths)
        corpus.flush()
        start = time.perf_counter()
        command = ["buckets", corpus.name, "--count", "10", "--batch-size", "32"]
        subprocess.check_output([sys.executable, "-m", "mxfix", *command])
        print(f"mxfix buckets, a million lines: {time.perf_counter() - start:.1f} s (target 10)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="?", default="", help="run the rows whose name holds this text, 'memory' or 'commands'"
    )
    parser.add_argument("--seconds", type=float, default=15, help="for each row of times")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mxfix.MxfixWarning)
    warnings.filterwarnings("ignore", "NTC layout")  # both sides read the same batches
    print(f"MXNet {mx.__version__}, NumPy {np.__version__}, Python {sys.version.split()[0]}")
    for name, (make, target) in TIMED.items():
        if options.only in name:
            (low, middle, high), seconds, rounds = compare(make(), options.seconds)
            verdict = "" if target is None else f"target {target}: {'met' if middle <= target else 'MISSED'}"
            if make is thousand_lengths:  # a bucket may also take 2 ms more than on stock
                verdict = f"target 2 ms more for each: {'met' if seconds[0] - seconds[1] <= 2 else 'MISSED'}"
            times = " / ".join(f"{1000 * each:.3f}" for each in seconds)
            print(
                f"{name:42} {middle:6.3f} ({low:.3f} to {high:.3f})  {times} ms, {rounds} rounds  {verdict}", flush=True
            )
    if options.only in "memory":
        print_memory()
    if options.only in "commands":
        print_commands()


if __name__ == "__main__":
    main()
