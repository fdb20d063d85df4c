"""Iterators and their helpers."""

from __future__ import annotations

import inspect
from collections import Counter
from typing import Any

from mxfix.data import sentences as sentence_rules
from mxfix.host import mx
from mxfix.patching import patch


@patch("mxnet.rnn.io", "BucketSentenceIter.__init__", "sentences")
def make_sentence_iter(
    original: Any, iterator: Any, sentences: Any, batch_size: int, buckets: Any = None, *args: Any, **kwargs: Any
) -> None:
    """Skip empty buckets, leave the arguments alone, and say how many sentences are really left out."""
    sentences = sentences if hasattr(sentences, "__len__") else list(sentences)
    lengths = Counter(map(len, sentences))
    usable = sentence_rules.usable_buckets(lengths, batch_size, buckets)
    sentence_rules.report_left_out(lengths, usable, batch_size)
    original(sentences, batch_size, usable, *args, **kwargs)


def _takes_unknown_token() -> bool:
    return "unknown_token" in inspect.signature(mx.rnn.encode_sentences).parameters


@patch("mxnet.rnn.io mxnet.rnn", "encode_sentences", "sentences", needed=_takes_unknown_token)
def encode_sentences(
    original: Any,
    sentences: Any,
    vocab: Any = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> Any:
    """Give all unknown words one id, which no other word has."""
    if vocab is not None and unknown_token:
        sentences = sentence_rules.with_unknown_token(sentences, vocab, unknown_token, start_label, invalid_label)
    # With no vocabulary there are no unknown words, yet stock would replace every word by the token.
    return original(sentences, vocab, invalid_label, invalid_key, start_label)


@patch("mxnet.io", "ResizeIter.next", "buckets")
def next_resized(original: Any, iterator: Any) -> Any:
    """Keep each batch's bucket key, so that workers can even out their numbers of batches."""
    batch, source = original(), iterator.current_batch
    if getattr(source, "bucket_key", None) is not None:
        for name in ("bucket_key", "provide_data", "provide_label"):
            setattr(batch, name, getattr(source, name, None))
    return batch
