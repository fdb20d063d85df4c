"""On the CPU, the RNN operator of MXNet 1.8 and 1.9 accepts `use_sequence_length` and then runs over the padding."""

from __future__ import annotations

import re

from mxfix import events
from mxfix.errors import GraphError
from mxfix.host.types import Context, Symbol

_ASKS = re.compile(r"\nOp:RNN, Name=(.*)\n(?:(?!-{20}).*\n)*?\tuse_sequence_length=(?:1|true)\n", re.IGNORECASE)


def refuse_if_ignored(symbol: Symbol, context: Context) -> None:
    """Earlier versions fail too, but only when the operator runs."""
    for name in [] if context.device_type == "gpu" else _ASKS.findall(symbol.debug_str()):
        message = f"Operator {name} asks for use_sequence_length, which on the CPU it ignores: it reads the padding."
        remedy = (
            "Run one direction at a time, with SequenceReverse before and after a backward one, and SequenceMask or "
            "SequenceLast on the outputs; or use Gluon's cell.unroll(valid_length=...)."
        )
        raise events.refusal(events.Notice(events.REFUSE, "sequence lengths ignored", message, remedy, GraphError))
