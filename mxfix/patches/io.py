"""Iterators and their helpers."""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Iterator, Sized
from numbers import Integral
from typing import Any, Callable

from mxfix import data, events
from mxfix.host import mx
from mxfix.host.iterators import pads_only_once, refuses_short_data
from mxfix.host.types import Batch, DataIter, Method, NDArray
from mxfix.module import scoring
from mxfix.patching import patch
from mxfix.undo import Temporarily

_INDEX = "_mxfix"  # where a BucketSentenceIter holds its SentenceIndex


@patch("mxnet.rnn.io", "BucketSentenceIter.__init__", "sentences")
def make_sentence_iter(
    original: Method,
    iterator: DataIter,
    sentences: Any,
    batch_size: int,
    buckets: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Skip empty buckets, and say how many sentences are really left out."""
    if not (isinstance(batch_size, Integral) and batch_size > 0 and (_is_unset(buckets) or isinstance(buckets, Sized))):
        return original(sentences, batch_size, buckets, *args, **kwargs)
    if _is_unset(buckets):
        # Stock reads the sentences once for this and once to keep them, which a generator does not survive.
        sentences = data.sentences.read_once(sentences) if isinstance(sentences, Iterator) else sentences
        buckets = data.sentences.automatic_buckets(Counter(map(len, sentences)), batch_size)
    elif isinstance(buckets, list):
        buckets.sort()  # stock sorts the caller's list, and programs go on to search it
    sentences = data.sentences.read_once(sentences)
    counts = Counter(map(len, sentences))
    used = data.sentences.used_buckets(counts, buckets)
    if all(getattr(type(iterator), name) is getattr(mx.rnn.BucketSentenceIter, name) for name in ("next", "reset")):
        data.sentences.report_left_out(counts, used, batch_size)
    else:
        events.stood_aside("counting the sentences left out", "a subclass of BucketSentenceIter makes the batches")
    vars(iterator)[_INDEX] = data.sentence_index.SentenceIndex(sentences, used)
    return original(sentences, batch_size, used, *args, **kwargs)


def _is_unset(buckets: Any) -> bool:
    return len(buckets) == 0 if isinstance(buckets, Sized) else not buckets


@patch("mxnet.rnn.io", "BucketSentenceIter.reset", "sentences")
def reset_sentence_iter(original: Method, iterator: DataIter) -> None:
    """Note where the shuffle puts each sentence."""
    index = vars(iterator).get(_INDEX)
    return original() if index is None else index.follow_reset(iterator, original)


@patch("mxnet.rnn.io", "BucketSentenceIter.next", "sentences")
def next_sentences(original: Method, iterator: DataIter) -> Batch:
    """Give the batch an `index`: the positions of its sentences in the corpus."""
    batch, index = original(), vars(iterator).get(_INDEX)
    if index is not None:
        index.mark(iterator, batch)
    return batch


def _takes_unknown_token() -> bool:
    return "unknown_token" in inspect.signature(mx.rnn.encode_sentences).parameters


@patch("mxnet.rnn.io mxnet.rnn", "encode_sentences", "sentences", needed=_takes_unknown_token)
def encode_sentences(
    original: Method,
    sentences: Any,
    vocab: Any = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> Any:
    """Give all unknown words one id, which no other word has."""
    if unknown_token and vocab is not None:
        sentences = data.sentences.with_unknown_token(sentences, vocab, unknown_token, start_label, invalid_label)
    elif unknown_token:
        events.fixed("unknown words", "A new vocabulary was built from the words, not from the unknown token alone.")
    return original(sentences, vocab, invalid_label, invalid_key, start_label)


@patch("mxnet.io", "ResizeIter.next", "buckets")
def next_resized(original: Method, iterator: DataIter) -> Batch:
    """Keep each batch's bucket key, so that workers can even out their numbers of batches."""
    batch, source = original(), iterator.current_batch
    # A subclass may hand out other arrays than those that the key stands for.
    if getattr(source, "bucket_key", None) is not None and batch.data is source.data:
        batch.bucket_key = source.bucket_key
        with contextlib.suppress(Exception):  # stock does not read these, so they may be properties that raise
            batch.provide_data = source.provide_data
            batch.provide_label = source.provide_label if batch.label is source.label else None
    return batch


@patch("mxnet.io", "MXDataIter.__init__", "scores")
def make_native_iter(original: Method, iterator: DataIter, *args: Any, **kwargs: Any) -> None:
    """Note whether it moves rows between passes, so that `score` can say so."""
    original(*args, **kwargs)
    setattr(
        iterator, scoring.padding.ROUNDS_BATCHES, str(kwargs.get("round_batch", True)).lower() not in ("false", "0")
    )


@patch("mxnet.io", "NDArrayIter.__init__", "scores", needed=refuses_short_data)
def make_array_iter(
    original: Method,
    iterator: DataIter,
    data: Any,
    label: Any = None,
    batch_size: int = 1,
    shuffle: bool = False,
    last_batch_handle: str = "pad",
    *args: Any,
    **kwargs: Any,
) -> None:
    """Accept fewer rows than one batch, if the batch is to be padded."""
    try:
        original(data, label, batch_size, shuffle, last_batch_handle, *args, **kwargs)
    except AssertionError:
        if last_batch_handle != "pad" or not 0 < getattr(iterator, "num_data", 0) < batch_size:
            raise
        # Only these three are set after the assertion.
        iterator.cursor, iterator.batch_size, iterator.last_batch_handle = -batch_size, batch_size, last_batch_handle


@patch("mxnet.io", "NDArrayIter.getdata", "scores", needed=pads_only_once)
def data_of_arrays(original: Method, iterator: DataIter) -> list[NDArray]:
    """Repeat the rows as often as it takes to fill a batch."""
    return _filled(original, iterator)


@patch("mxnet.io", "NDArrayIter.getlabel", "scores", needed=pads_only_once)
def labels_of_arrays(original: Method, iterator: DataIter) -> list[NDArray]:
    """Repeat the labels as often as it takes to fill a batch."""
    return _filled(original, iterator)


def _filled(read: Callable[[], list[NDArray]], iterator: DataIter) -> list[NDArray]:
    rows, batch_size = iterator.num_data, iterator.batch_size
    if not (0 < 2 * rows < batch_size and iterator.last_batch_handle == "pad" and iterator.cursor == 0):
        return read()
    with Temporarily(iterator, batch_size=rows):
        arrays = read()
    if arrays:
        events.fixed("few rows", f"{rows} rows were repeated to pad a batch of {batch_size}.")
    return [mx.nd.concatenate([array] * (batch_size // rows + 1))[:batch_size] for array in arrays]
