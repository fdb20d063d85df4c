"""Prints how many MB this process has grown by, halfway through one workload and at its end. Linux only."""

import os
import random
import sys
import warnings

from workloads import batch, language_model, mx, mxfix, predict, ready, small_lstm, train


def resident_mb():
    mx.nd.waitall()
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def many_buckets():
    module = ready(mx.mod.BucketingModule(language_model, 160), batch(32, 160, labelled=True))
    train(module, batch(32, 160, labelled=True))
    mxfix.limit_buckets(module, 32)
    return 160, lambda number: train(module, batch(32, number * 37 % 160 + 1, labelled=True))


def many_shapes():
    hidden = mx.sym.tanh(mx.sym.dot(mx.sym.var("data"), mx.sym.var("projection_weight", shape=(16, 64))))
    module = ready(mx.mod.Module(mx.sym.sum(hidden, axis=1), label_names=None), batch(4, 8, 16))
    shapes = [(rows, length, 16) for rows in range(1, 26) for length in range(1, 41)]
    random.Random(0).shuffle(shapes)  # or the second half would only show that larger batches need more
    return len(shapes), lambda number: predict(module, batch(*shapes[number]))


def growing_images():
    layer = mx.sym.relu(mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=32, name="wide"))
    scores = mx.sym.Convolution(layer, kernel=(1, 1), num_filter=2, name="score")
    module = ready(mx.mod.Module(scores, label_names=None), batch(1, 3, 64, 64))
    sides = [*range(600, 632, 4), *[64] * 8]
    return len(sides), lambda number: predict(module, batch(1, 3, sides[number], sides[number]))


def many_repairs():
    module, example = ready(mx.mod.BucketingModule(small_lstm, 5), batch(4, 5)), batch(4, 3)
    example.bucket_key = 4
    return 100_000, lambda number: predict(module, example)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mxfix.MxfixWarning)
    count, run = {each.__name__: each for each in (many_buckets, many_shapes, growing_images, many_repairs)}[
        sys.argv[1]
    ]()
    start = resident_mb()
    for number in range(count):
        run(number)
        if number + 1 in (count // 2, count):
            print(resident_mb() - start)
