"""One device divides nothing, so there stock runs time-major data that has lost its layout, and counts axis 0 as rows.

mxfix keeps the layout, to know where the examples lie. Where MXNet's count of rows shows, it gives stock's.
"""

from __future__ import annotations

from mxfix.host.types import ExecutorGroup
from mxfix.module.inputs.descriptions import as_on_stock, inherits_layout, rows_of
from mxfix.undo import Temporarily


def with_stocks_rows(group: ExecutorGroup) -> Temporarily:
    """Inside a `with` statement, the group has the batch size that it would have on stock, if stock could bind it."""
    inputs = [*group.data_shapes, *(group.label_shapes or ())]
    if len(group.execs) == 1 and any(map(inherits_layout, inputs)):
        counts = {rows_of([as_on_stock(each)]) for each in inputs}
        if len(counts) == 1:
            return Temporarily(group, batch_size=min(counts), slices=[slice(0, min(counts))])
    return Temporarily(group)
