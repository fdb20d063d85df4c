"""The public errors, and the subclasses of them that also pass for MXNet's."""

from __future__ import annotations

import functools
import sys
from typing import Any


class MxfixWarning(UserWarning):
    """mxfix repaired something, or doubts that it was meant."""


class MxfixError(Exception):
    """mxfix refused a call, and changed nothing."""


class ShapeError(MxfixError):
    """The graph cannot run inputs of these shapes."""


class BucketError(ShapeError):
    """No one bucket can run the batch."""


class UnrollError(ShapeError):
    """The graph cannot safely be unrolled for another length."""


class GraphError(MxfixError):
    """A graph's JSON is malformed, too deep or ambiguous."""


class CheckpointError(MxfixError):
    """A checkpoint cannot be written or read."""


class ExportError(MxfixError):
    """A network cannot be exported to ONNX, or the exported file computes something else."""


def make(kind: type[MxfixError], message: str, also: tuple[type, ...] = ()) -> MxfixError:
    """An error that handlers written for stock MXNet still catch."""
    host = getattr(sys.modules.get("mxnet.base"), "MXNetError", None)
    bases: Any = (kind, *([host] if host else []), RuntimeError, *also)
    return _subclass(bases, also)(message)


@functools.lru_cache(maxsize=None)
def _subclass(bases: tuple[Any, ...], also: tuple[type, ...]) -> type[MxfixError]:
    kind = bases[0]

    def reduce(error: MxfixError) -> tuple[Any, ...]:
        return make, (kind, str(error), also), vars(error)

    # KeyError would put the message in quotes.
    members = {"__module__": "mxfix", "__doc__": kind.__doc__, "__reduce__": reduce, "__str__": Exception.__str__}
    return type(kind.__name__, bases, members)
