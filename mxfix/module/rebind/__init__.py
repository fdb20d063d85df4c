"""A Module's record, and how it moves to other shapes."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.module.rebind import (
        bind,
        executor_reshape,
        forward,
        handoff,
        labels,
        lanes,
        layouts,
        notes,
        record,
        reshape,
        transaction,
    )
else:
    __getattr__ = modules_on_first_use(__name__)
