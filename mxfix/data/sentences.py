"""What `mx.rnn`'s sentence helpers should do before and after they run."""

from __future__ import annotations

import bisect
import copy
import itertools
from collections import Counter
from typing import Any, Iterable, Sequence

from mxfix import events
from mxfix.errors import BucketError

_TOLERATED_SHARE = 0.1


def read_once(sentences: Iterable[Any]) -> Sequence[Any]:
    """The sentences in a form that can be read again. A stream may give others next time, or reuse its buffer."""
    return sentences if type(sentences) is list else [copy.copy(sentence) for sentence in sentences]


def automatic_buckets(lengths: Counter[int], batch_size: int) -> list[int]:
    """The lengths that fill a batch by themselves."""
    buckets = [length for length, count in lengths.items() if length > 0 and count >= batch_size]
    if not buckets:
        most = max((count for length, count in lengths.items() if length > 0), default=0)
        message = f"No bucket can be formed: batch_size is {batch_size}, and at most {most} sentences share a length."
        raise _refusal(message, "Lower batch_size, name the buckets, or use mxfix.SequenceIter.")
    return buckets


def used_buckets(lengths: Counter[int], buckets: Sequence[int]) -> list[int]:
    """The buckets that hold any sentence, in a list of our own."""
    used = sorted(bucket for bucket in occupancy(lengths, buckets) if bucket is not None)
    if not used:
        shortest = f"the shortest sentence has {min(lengths)} words" if lengths else "there are no sentences"
        raise _refusal(
            f"No bucket can be formed: the largest is {max(buckets)}, and {shortest}.", "Add a larger bucket."
        )
    return used


def _refusal(message: str, remedy: str) -> Exception:
    also = (ValueError, IndexError)
    return events.refusal(events.Notice(events.REFUSE, "no bucket", message, remedy, BucketError, also))


def occupancy(lengths: Counter[int], buckets: Sequence[int]) -> Counter[int | None]:
    """How many sentences each bucket gets; those that are too long count under None."""
    edges: list[Any] = sorted(buckets)
    places = [*edges, None]
    found: Counter[int | None] = Counter()
    for length, count in lengths.items():
        found[places[bisect.bisect_left(edges, length)]] += count
    return found


def left_out(lengths: Counter[int], buckets: Sequence[int], batch_size: int) -> int:
    """Sentences that an epoch never sees: those too long, and each bucket's remainder."""
    return sum(count if bucket is None else count % batch_size for bucket, count in occupancy(lengths, buckets).items())


def report_left_out(lengths: Counter[int], buckets: Sequence[int], batch_size: int) -> None:
    lost, total = left_out(lengths, buckets, batch_size), sum(lengths.values())
    if not lost:
        return
    counts = occupancy(lengths, buckets)
    too_small = sorted(bucket for bucket, count in counts.items() if bucket is not None and count < batch_size)
    message = f"BucketSentenceIter leaves out {lost} of {total} sentences in each epoch; {counts[None]} are too long."
    if too_small:
        message += f"\nBuckets {too_small} cannot fill one batch of {batch_size}, and are never used."
    remedy = "Use mxfix.SequenceIter, which yields every sentence; `mxfix buckets` proposes buckets that hold them."
    tell = events.emit if too_small or lost > _TOLERATED_SHARE * total else events.noted
    tell(events.Notice(events.WARN, "sentences left out", message, remedy, BucketError))


def with_unknown_token(
    sentences: Any, vocab: dict[Any, int], unknown_token: Any, start_label: int, invalid_label: int
) -> list[list[Any]]:
    """The sentences with each unknown word replaced; the token enters `vocab` under an id that no word has."""
    words = [list(sentence) for sentence in sentences]
    if all(word in vocab for sentence in words for word in sentence):
        return words
    if unknown_token not in vocab:
        taken = {*vocab.values(), invalid_label}
        vocab[unknown_token] = next(label for label in itertools.count(start_label) if label not in taken)
    events.fixed("unknown words", f"Unknown words were all given the id {vocab[unknown_token]}, which no word has.")
    return [[word if word in vocab else unknown_token for word in sentence] for sentence in words]
