"""Trains a bucketed LSTM language model from an iterator whose bucket keys lag one batch behind its data.

Stock MXNet stops. Under mxfix the training finishes, with the weights of a run whose keys are right.
Then it trains once more with the cells fused, prints both times, and serves the checkpoint.
"""

import mxfix

# isort: split
import argparse
import collections
import os
import pydoc_data.topics
import random
import re
import sys
import tempfile
import time
from pathlib import Path

import mxnet as mx
import numpy as np

BUCKETS, BATCH_SIZE, WIDTH, VOCABULARY = [10, 20, 30, 40], 32, 96, 2000
PADDING, RARE = 0, 1


def encode(text):
    """Sentences as lists of word ids. Long ones are cut into pieces that fit the largest bucket."""
    sentences = [re.findall(r"\w+|[,;:]", part) for part in re.split(r"[.!?]\s|\n\s*\n", text.lower())]
    common = collections.Counter(word for words in sentences for word in words).most_common(VOCABULARY - 2)
    ids = {word: number for number, (word, _) in enumerate(common, 2)}
    longest = BUCKETS[-1]
    pieces = [words[start : start + longest] for words in sentences for start in range(0, len(words), longest)]
    return [[ids.get(word, RARE) for word in piece] for piece in pieces if len(piece) > 1]


def sym_gen(length):
    embedded = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCABULARY, output_dim=WIDTH, name="embed")
    steps, _ = mx.rnn.LSTMCell(WIDTH, prefix="lstm_").unroll(length, embedded, merge_outputs=True)
    scores = mx.sym.FullyConnected(mx.sym.reshape(steps, (-1, WIDTH)), num_hidden=VOCABULARY, name="next")
    label = mx.sym.reshape(mx.sym.var("softmax_label"), (-1,))
    loss = mx.sym.SoftmaxOutput(scores, label, use_ignore=True, ignore_label=PADDING, name="softmax")
    return loss, ["data"], ["softmax_label"]


class LaggingIter(mx.rnn.BucketSentenceIter):
    """The fault: each batch announces the key of the batch before it."""

    previous_key = None

    def next(self):
        batch = super().next()
        batch.bucket_key, self.previous_key = self.previous_key or batch.bucket_key, batch.bucket_key
        return batch


Run = collections.namedtuple("Run", "weights perplexity seconds")


def train(iterator_class, sentences, epochs, quiet=False):
    for seed in (random.seed, np.random.seed, mx.random.seed):
        seed(0)
    batches = iterator_class(sentences, BATCH_SIZE, list(BUCKETS), invalid_label=PADDING)
    module = mx.mod.BucketingModule(sym_gen, batches.default_bucket_key)
    metric = mx.metric.Perplexity(PADDING)

    def show(epoch, *_):
        print(f"  epoch {epoch + 1}: perplexity {metric.get()[1]:.1f}", flush=True)

    start = time.perf_counter()
    module.fit(
        batches,
        eval_metric=metric,
        initializer=mx.init.Xavier(),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.01},
        num_epoch=epochs,
        epoch_end_callback=None if quiet else show,
    )
    weights = {name: array.asnumpy() for name, array in module.get_params()[0].items()}
    return Run(weights, metric.get()[1], time.perf_counter() - start)


def serve(weights, sentences):
    """Saves a checkpoint, and scores sentences from its files alone: no sym_gen, labels, buckets or padding."""
    with tempfile.TemporaryDirectory() as folder:
        prefix, arrays = os.path.join(folder, "model"), {name: mx.nd.array(array) for name, array in weights.items()}
        mx.model.save_checkpoint(prefix, 0, sym_gen(BUCKETS[-1])[0], arrays, {})
        predictor = mxfix.Predictor.load(prefix, 0)
    print(f"\n{predictor}")
    shares = predictor.each(sentence[:-1] for sentence in sentences)
    of_next_words = [each[range(len(each)), sentence[1:]] for each, sentence in zip(shares, sentences)]
    perplexity = np.exp(-np.log(np.concatenate(of_next_words)).mean())
    print(f"  {len(sentences)} sentences, each at its own length: perplexity {perplexity:.1f}")


def main():
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")  # or MXNet logs a line at every bind
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text; by default, Python's own help topics")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    try:
        text = options.file.read_text("utf-8-sig") if options.file else "\n\n".join(pydoc_data.topics.topics.values())
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.file} as UTF-8 text: {error}")
    sentences = encode(text)
    sizes = collections.Counter(np.searchsorted(BUCKETS, [len(sentence) for sentence in sentences]))
    if sum(count >= BATCH_SIZE for count in sizes.values()) < 2 or options.epochs < 1:
        parser.error(f"this needs an epoch, and {BATCH_SIZE} sentences in each of two of the buckets {BUCKETS}")
    print(f"{len(sentences)} sentences, {sum(map(len, sentences))} words\n\nWrong keys, on stock MXNet:")
    try:
        with mxfix.disabled():
            train(LaggingIter, sentences, options.epochs)
    except (mx.base.MXNetError, AssertionError, RuntimeError, ValueError) as error:
        print("  stopped:", re.sub(r"(?s)^.*?(?=Error in operator)|\s*Stack trace.*", "", str(error)).strip())

    print("\nWrong keys, under mxfix:", flush=True)
    repaired = train(LaggingIter, sentences, options.epochs)
    print(f"\n{mxfix.report()}\n\nRight keys:")
    right = train(mx.rnn.BucketSentenceIter, sentences, options.epochs)
    difference = max(np.abs(repaired.weights[name] - weight).max() for name, weight in right.weights.items())
    print(f"\nLargest difference between the weights of the two runs: {difference}")

    print("\nRight keys, with the cells fused:", flush=True)
    with mxfix.configure(fuse_loops=True):
        fused = train(mx.rnn.BucketSentenceIter, sentences, options.epochs, quiet=True)
    for name, run in (("as cells", right), ("fused", fused)):
        print(f"  {name:>8}: {run.seconds:.1f} seconds; last perplexity: {run.perplexity:.1f}")
    serve(fused.weights, sentences[:200])
    return int(difference != 0 or abs(fused.perplexity / right.perplexity - 1) > 0.02)


if __name__ == "__main__":
    sys.exit(main())
