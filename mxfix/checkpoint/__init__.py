"""The files of a checkpoint: one reader, one safe writer, and the layouts of recurrent weights."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.checkpoint import formats, reader, saving, weights
else:
    __getattr__ = modules_on_first_use(__name__)
