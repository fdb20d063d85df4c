"""Parameters, optimizer state and checkpoints, by name."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.module.training import (
        family,
        first_update,
        loading,
        master_copies,
        optimizer,
        parameters,
        resume,
        stores,
        switching_off,
    )
else:
    __getattr__ = modules_on_first_use(__name__)
