"""Compares SequenceIter with stock's BucketSentenceIter on a million sentences. Linux only.

Each runs in a process of its own: it is built, and then read for one shuffled epoch, with a label for every word.
Memory is how far the process's peak lies above what the sentences and their labels already took.
"""

import argparse
import contextlib
import io
import json
import resource
import subprocess
import sys
import time

import mxfix

# isort: split
import mxnet as mx
import numpy as np

BUCKETS, BATCH_SIZE, VOCABULARY = [10, 20, 30, 40, 50, 60], 32, 10_000


def corpus(count):
    random, words = np.random.RandomState(0), list(range(VOCABULARY))
    lengths = np.clip(random.gamma(4, 5, count).astype(int), 1, BUCKETS[-1])
    starts = random.randint(1, VOCABULARY - BUCKETS[-1], count)
    return [words[start : start + length] for start, length in zip(starts, lengths)]


def stock(sentences, _labels):
    mxfix.disable()
    with contextlib.redirect_stdout(io.StringIO()):
        return mx.rnn.BucketSentenceIter(sentences, BATCH_SIZE, BUCKETS, invalid_label=0)


def ours(sentences, labels):
    return mxfix.SequenceIter(sentences, labels, BATCH_SIZE, BUCKETS, shuffle=True)


ITERATORS = {"BucketSentenceIter": stock, "SequenceIter": ours}


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def measure(build, count):
    sentences = corpus(count)
    labels = [[*sentence[1:], 0] for sentence in sentences]
    before, start = peak_mb(), time.perf_counter()
    batches = build(sentences, labels)
    built = time.perf_counter()
    rows = sum(batch.data[0].shape[0] for batch in batches)
    batches.reset()
    mx.nd.waitall()
    return {"build": built - start, "epoch": time.perf_counter() - built, "memory": peak_mb() - before, "rows": rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=1_000_000)
    parser.add_argument("--only", choices=ITERATORS, help="measure one iterator in this process, and print JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(ITERATORS[options.only], options.sentences)))
    else:
        print("| Iterator | Build (s) | Epoch and reset (s) | Memory (MB) | Sentences yielded |\n|---|---|---|---|---|")
        for name in ITERATORS:
            command = [sys.executable, __file__, "--only", name, "--sentences", str(options.sentences)]
            figures = json.loads(subprocess.check_output(command))
            print("| `{}` | {build:.1f} | {epoch:.1f} | {memory:.0f} | {rows:,} |".format(name, **figures))
