"""Pairs each row of an output with its own example and its own label."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.module.scoring import devices, lanes, loops, metrics, padding, predicting
else:
    __getattr__ = modules_on_first_use(__name__)
