"""What `mx.rnn`'s sentence helpers should do before and after they run."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from typing import Any, Sequence

from mxfix import events
from mxfix.errors import BucketError

_TOLERATED_SHARE = 0.1


def usable_buckets(lengths: Counter[int], batch_size: int, buckets: Sequence[int] | None) -> list[int]:
    """The buckets that hold any sentence, in a list of our own."""
    if buckets is None or len(buckets) == 0:
        buckets = [length for length, count in lengths.items() if length > 0 and count >= batch_size]
        if not buckets:
            most = max((count for length, count in lengths.items() if length > 0), default=0)
            message = (
                f"No bucket can be formed: batch_size is {batch_size}, and at most {most} sentences share a length."
            )
            raise _refusal(message, "Lower batch_size, or pass buckets=mxfix.suggest_buckets(lengths, count).")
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
    outcome = events.WARN if too_small or lost > _TOLERATED_SHARE * total else events.FIX
    remedy = "Use fewer buckets, a larger last one or a smaller batch; `mxfix buckets` proposes some."
    events.emit(events.Notice(outcome, "sentences left out", message, remedy, BucketError))


def with_unknown_token(
    sentences: Any, vocab: dict[Any, int], unknown_token: Any, start_label: int, invalid_label: int
) -> list[list[Any]]:
    """The sentences with each unknown word replaced; the token enters `vocab` under an id that no word has."""
    known = [[word if word in vocab else unknown_token for word in sentence] for sentence in sentences]
    if unknown_token not in vocab and any(unknown_token in sentence for sentence in known):
        taken = {*vocab.values(), invalid_label}
        vocab[unknown_token] = next(label for label in itertools.count(start_label) if label not in taken)
        events.fixed("unknown words", f"Unknown words were given the id {vocab[unknown_token]}, which no word has.")
    return known
