"""Which sequences make up each batch of an epoch, and which worker gets it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mxfix.data.columns import Array


class Planned(NamedTuple):
    """One batch."""

    length: int  # of its bucket
    positions: Array


def in_batches(members: dict[int, Array], batch_size: int) -> list[Planned]:
    """Bucket after bucket, each ending with what is left of it."""
    return [
        Planned(length, positions[start : start + batch_size])
        for length, positions in members.items()
        for start in range(0, len(positions), batch_size)
    ]


def dealt(batches: list[Planned], num_parts: int, part_index: int) -> list[Planned]:
    """One worker's batches. The largest are halved until every worker gets equally many."""
    batches = list(batches)
    while len(batches) % num_parts:
        at = max(reversed(range(len(batches))), key=lambda at: len(batches[at].positions))
        length, positions = batches[at]
        if len(positions) == 1:
            raise ValueError(
                f"{len(batches)} sequences in batches of one cannot give {num_parts} workers equally many batches. "
                "Use a larger batch_size, fewer buckets or fewer workers."
            )
        batches[at : at + 1] = [Planned(length, half) for half in np.array_split(positions, 2)]
    return batches[part_index::num_parts]
