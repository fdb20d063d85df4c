"""What is seen of a running program, and the summary by which two runs are compared."""

from __future__ import annotations

import hashlib
import json
from typing import Any, NamedTuple, Sequence

from mxfix.events import Event

FORWARD, BACKWARD, UPDATE, METRIC, RESULT = "forward pass", "backward pass", "update", "metric", "returned value"
# A watched call raised, and the program may go on; or the program is over.
ERROR, END = "error", "end"
FINISHES, OUT_OF_STEPS = "finishes", "reaches the limit of steps"


class Array(NamedTuple):
    name: str
    values: Any  # NumPy's, which is not imported here: a program may have to set its variables first


class Observation(NamedTuple):
    kind: str
    place: str = ""  # the user's file and line
    arrays: Sequence[Array] = ()
    # For an error or an end: what happened, as in "raises KeyError", and then all that a handler would take it for.
    outcomes: Sequence[str] = ()
    detail: str = ""
    failed: str = ""  # for an error, the kind of observation that the call would have made
    has_children: bool = False  # by now the program has started processes, which are not watched
    events: Sequence[Event] = ()  # since the observation before

    def summary(self) -> Summary:
        digest = hashlib.sha256()
        for name, values in self.arrays:
            # Outputs are read by position, and MXNet numbers unnamed ones by how many graphs were built before.
            digest.update(repr(("" if self.kind == FORWARD else name, values.shape, str(values.dtype))).encode())
            digest.update(values.tobytes())
        scores = [[name, float(values)] for name, values in self.arrays if self.kind == METRIC and not values.shape]
        return Summary(self.kind, digest.hexdigest(), self.place if self.outcomes else "", list(self.outcomes), scores)


class Summary(NamedTuple):
    """Of one size however large the arrays are, so that a whole run of them fits in a small file."""

    kind: str
    digest: str
    failed_at: str
    outcomes: list[str]
    scores: list[list[Any]]  # a metric's names and values

    def to_line(self) -> str:
        return json.dumps(self) + "\n"

    @staticmethod
    def from_line(line: str) -> Summary:
        return Summary(*json.loads(line))

    def is_matched_by(self, other: Summary) -> bool:
        """A refusal matches the error that stock raised on the same line, if that error's handlers catch it."""
        if self.outcomes:
            return (self.kind, self.failed_at) == (other.kind, other.failed_at) and self.outcomes[0] in other.outcomes
        return (self.kind, self.digest, self.outcomes) == (other.kind, other.digest, other.outcomes)


def exit_outcome(code: int) -> str:
    return f"exits with code {code}" if code else FINISHES
