"""Propose the buckets that pad a corpus least.

The corpus is UTF-8 text with one sentence on each line and white space between words. Blank lines are skipped.
"""

from __future__ import annotations

import argparse
from collections import Counter
from typing import Any, Iterator, TextIO

from mxfix.data.bucket_lengths import best_buckets
from mxfix.data.sentences import left_out, occupancy
from mxfix.progress import with_progress
from mxfix.tables import table
from mxfix.tools.commands.arguments import UsageError, positive

LONGEST_LINE = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="the text file")
    parser.add_argument("--count", type=positive, required=True, metavar="N", help="the most buckets to use")
    parser.add_argument("--batch-size", type=positive, required=True, metavar="B", help="sentences in a batch")
    parser.add_argument("--max-length", type=positive, metavar="L", help="leave out sentences of more words")
    parser.add_argument("--min-size", type=positive, default=1, metavar="S", help="the fewest sentences in a bucket")
    parser.add_argument("--plot", metavar="FILE", help="draw the lengths and the bucket edges (needs the extra `plot`)")


def execute(options: argparse.Namespace) -> int:
    figure = _new_figure() if options.plot else None
    lengths = _read_lengths(options.corpus)
    limit = options.max_length or max(lengths)
    kept = Counter({length: count for length, count in lengths.items() if length <= limit})
    if not kept:
        raise UsageError(f"--max-length {limit} leaves no sentence: the shortest has {min(lengths)} words")
    if sum(kept.values()) < options.min_size:
        raise UsageError(f"--min-size {options.min_size} is more than all {sum(kept.values())} sentences")
    proposed = best_buckets(kept, options.count, options.min_size)
    count = min(options.count, max(kept))
    even = [-(-max(kept) * step // count) for step in range(1, count + 1)]
    rows = [
        (name, _padding(kept, buckets), left_out(lengths, buckets, options.batch_size), buckets)
        for name, buckets in {"proposed": proposed, "evenly spaced": even}.items()
    ]
    print(f"{sum(lengths.values())} sentences, {_words(lengths)} words, {min(lengths)} to {max(lengths)} words long\n")
    print(table(["", "padding", "sentences left out", "buckets"], rows))
    print("", *_advice(lengths, proposed, options.batch_size), sep="\n")
    if figure is not None:
        _plot(figure, lengths, proposed, options.plot)
    return 0


def _words(lengths: Counter[int]) -> int:
    return sum(length * count for length, count in lengths.items())


def _padding(lengths: Counter[int], buckets: list[int]) -> str:
    cells = sum((bucket or 0) * count for bucket, count in occupancy(lengths, buckets).items())
    return f"{cells - _words(lengths)} ({1 - _words(lengths) / cells:.1%})"


def _advice(lengths: Counter[int], buckets: list[int], batch_size: int) -> Iterator[str]:
    counts = occupancy(lengths, buckets)
    if counts[None]:
        yield f"Sentences over --max-length: {counts[None]}. They count as left out; cut or remove them."
    too_small = [bucket for bucket in buckets if counts[bucket] < batch_size]
    if too_small:
        yield f"Buckets {too_small} cannot fill one batch. Try --min-size {batch_size}, or --max-length for outliers."
    yield "BucketSentenceIter leaves out what does not fill a bucket's last batch. mxfix.SequenceIter yields it."


def _read_lengths(path: str) -> Counter[int]:
    try:
        with open(path, encoding="utf-8-sig") as stream:
            lengths = _count_lengths(stream)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    if not lengths:
        raise UsageError(f"{path} holds no sentence")
    return lengths


def _count_lengths(stream: TextIO) -> Counter[int]:
    lengths: Counter[int] = Counter()
    lines = iter(lambda: stream.readline(LONGEST_LINE + 1), "")
    for number, line in enumerate(with_progress(lines, "lines"), 1):
        if len(line) > LONGEST_LINE:
            raise UsageError(f"line {number} has over {LONGEST_LINE} characters; put one sentence on each line")
        if "\0" in line:
            raise UsageError(f"line {number} holds a NUL character; the corpus must be UTF-8 text")
        lengths[len(line.split())] += 1
    del lengths[0]
    return lengths


def _new_figure() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("--plot needs matplotlib: install it, or mxfix's extra `plot`") from None
    return Figure(figsize=(8, 4), constrained_layout=True)


def _plot(figure: Any, lengths: Counter[int], buckets: list[int], path: str) -> None:
    axes = figure.subplots()
    axes.bar(list(lengths), list(lengths.values()), width=1, label="sentences")
    edges = [bucket + 0.5 for bucket in buckets]
    axes.vlines(edges, 0, max(lengths.values()), colors="tab:red", linestyles="dashed", label="bucket edges")
    axes.set(xlabel="words in a sentence", ylabel="sentences")
    axes.legend()
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {path}: {error}") from None
