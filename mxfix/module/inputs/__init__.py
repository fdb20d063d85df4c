"""What a batch is, shape inference, and whether a graph fits."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.module.inputs import batch
else:
    __getattr__ = modules_on_first_use(__name__)
