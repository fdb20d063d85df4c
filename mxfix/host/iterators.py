"""How MXNet's iterators differ between versions."""

from __future__ import annotations

from mxfix.host import mx


def refuses_short_data() -> bool:
    """Up to 1.3, NDArrayIter asserts that there are rows for a whole batch."""
    return not hasattr(mx.io.NDArrayIter, "_batchify")


def pads_only_once() -> bool:
    """Up to 1.6, NDArrayIter goes round its rows only once to fill a batch."""
    return not hasattr(mx.io.NDArrayIter, "_tile")
