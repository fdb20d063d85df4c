"""How an export is refused."""

from __future__ import annotations

from mxfix import events
from mxfix.errors import ExportError


def refusal(message: str, remedy: str = "") -> Exception:
    return events.refusal(events.Notice(events.REFUSE, "export", message, remedy, ExportError))
