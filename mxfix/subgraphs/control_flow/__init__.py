"""Loops, branches and sequence lengths give the results and gradients that they say."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.subgraphs.control_flow import calls, checkpoints, rnn_calls
else:
    __getattr__ = modules_on_first_use(__name__)
