"""Process-wide settings. Wrappers read them at call time."""

from __future__ import annotations

import operator
from typing import Any

from mxfix.environment import starting_mode

GROUPS = {
    "numpy": "MXNet on today's NumPy and Python. Always on",
    "buckets": "Bucket keys are checked against the arrays",
    "sentences": "`BucketSentenceIter` and `encode_sentences`",
    "rebind": "Binding and reshaping succeed, or change nothing",
    "unroll": "A plain `Module` is unrolled again for a new length. Needs `rebind`",
    "reuse": "Recent executors are kept. Needs `rebind`",
    "names": "Inputs, weights and optimizer state follow their names",
    "checkpoints": "Checkpoints are whole, and training resumes exactly",
    "scores": "`predict` and metrics pair each row with its own example and label",
    "order": "Inputs keep their order through partitioning",
    "partitioning": "Partitioning never changes a value",
    "control_flow": "`foreach`, `while_loop` and `cond` keep their inputs apart",
}
SWITCHABLE = frozenset(GROUPS) - {"numpy"}


class Settings:
    def __init__(self, mode: str) -> None:
        self.off = SWITCHABLE if mode == "off" else frozenset()
        self.strict = mode == "strict"
        self.kept_executors = 8
        self.kept_bytes = 64 * 2**20
        self.max_unroll_steps = 10_000
        self.fuse_loops = False
        self.exact_scores: bool | None = None  # None: only with MXNet's own iterators and metrics
        # What a module has cached holds only while this stays the same.
        self.generation = 0

    def is_on(self, group: str) -> bool:
        return group not in self.off


settings = Settings(starting_mode())


class Change:
    """Takes effect at once; used in a `with` statement, it is undone at the end."""

    def __init__(self, **values: Any) -> None:
        self._earlier = {name: getattr(settings, name) for name in values}
        self._set(values)

    def _set(self, values: dict[str, Any]) -> None:
        vars(settings).update(values)
        if set(values) != {"strict"}:
            settings.generation += 1

    def __enter__(self) -> None:
        return None

    def __exit__(self, *failure: object) -> None:
        self._set(self._earlier)


def strict(enabled: bool = True) -> Change:
    """Raise an error wherever mxfix would repair or warn. A call, or a context manager."""
    return Change(strict=bool(enabled))


def configure(
    *,
    kept_executors: int | None = None,
    kept_bytes: int | None = None,
    max_unroll_steps: int | None = None,
    fuse_loops: bool | None = None,
    exact_scores: bool | None = None,
) -> Change:
    """Change limits and features; those not named stay as they are. A call, or a context manager."""
    features = {"fuse_loops": fuse_loops, "exact_scores": exact_scores}
    given = {"kept_executors": kept_executors, "kept_bytes": kept_bytes, "max_unroll_steps": max_unroll_steps}
    limits = {name: operator.index(value) for name, value in given.items() if value is not None}
    for name, value in limits.items():
        if value < 0:
            raise ValueError(f"{name} must be 0 or more, not {value}")
    return Change(**limits, **{name: bool(value) for name, value in features.items() if value is not None})
